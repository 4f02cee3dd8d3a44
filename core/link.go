package core

import (
	"github.com/outfall/outfall/core/forecast"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
)

// applyUplink is called with changing held, before any new sink starts.
func (n *Node) applyUplink(def *registry.Definition) {
	var sinks []uplink.Sink
	for _, s := range def.Sinks {
		if !s.Enabled {
			continue
		}
		settings, traits := s.Config.Settings(), s.Config.Traits()
		// Other sinks make way for their new events by keeping their ranges short.
		yields := settings.CatchUp == policy.LiveFirst && traits.Pinned
		sinks = append(sinks, uplink.Sink{ID: s.ID, LinkUse: settings.LinkUse, Local: traits.Local, Yields: yields})
	}
	n.link.Configure(uplink.Options{Dir: string(def.Node.DataDir), Now: n.store.Moment, Log: n.log}, def.Node.Uplink, sinks)
}

// describeUplink is called once the rest of the description is there.
func (n *Node) describeUplink(node *status.Node) {
	node.Uplink = n.link.Stats()
	var spenders []forecast.Spender
	for i := range node.Sinks {
		s := &node.Sinks[i]
		if s.State == status.Paused || s.State == status.Removed {
			continue
		}
		port := n.link.Port(s.ID)
		// A sink with nothing to send has not asked for its interface.
		if lacks := port.WaitsFor(); lacks != "" {
			if s.State, s.WaitsFor = status.Waiting, lacks; s.Behind {
				s.DrainSeconds = nil
			}
		} else if account, spends := port.Account(); spends {
			spenders = append(spenders, forecast.Spender{
				Sink: s, Priority: account.Priority, Allowance: account.Allowance, BytesPerEvent: account.PerEvent, Spent: s.WaitsFor == uplink.Renewal,
			})
		}
	}
	n.trends.FitBudget(node, spenders)
}
