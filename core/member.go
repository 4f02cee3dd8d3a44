package core

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

// member is the node's part in a fleet.
type member struct {
	// agent is nil until the node has belonged to a fleet, and then stays.
	agent atomic.Pointer[fleet.Agent]
	// changing guards the rest. stop ends the agent, and waits for it.
	stop func()
	// trial is nil unless one is on.
	trial    *trial
	reprieve reprieve
}

// joinFleet makes the agent, if the node has a fleet or a trial to end. changing is held.
func (n *Node) joinFleet(def *registry.Definition) {
	if n.member.agent.Load() != nil || def.Fleet == nil && n.member.trial == nil {
		return
	}
	agent := fleet.NewAgent(fleet.Options{
		Host: host{n}, DataDir: string(def.Node.DataDir), Machine: strings.Join(n.store.Identity(), " "),
		Build: n.options.Version, Dial: n.link.Dial, Log: n.log,
	})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	n.member.agent.Store(agent)
	n.member.stop = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		n.changing.Lock() // until the definition has been applied
		stopping := n.stopping.Load()
		n.changing.Unlock()
		if !stopping {
			agent.Run(ctx)
		}
	}()
}

// followFleet is called with changing held, as each definition is applied.
func (n *Node) followFleet(def *registry.Definition) {
	n.joinFleet(def)
	agent := n.member.agent.Load()
	if agent == nil {
		return
	}
	settings := fleet.Settings{ID: n.id(def), Labels: def.Node.Labels}
	// A one-off run has other sinks than the node, and could not judge a revision.
	if def.Fleet != nil && !slices.ContainsFunc(def.Sinks, func(s registry.Sink) bool { return s.OneOff }) {
		settings.Fleet, settings.Heartbeat = def.Fleet, def.Fleet.Beat(def.Node.Uplink)
	}
	agent.Configure(settings)
}

// leaveFleet is called first when the node stops.
func (n *Node) leaveFleet() {
	n.changing.Lock() // a reload that is under way may be making the agent
	stop := n.member.stop
	n.changing.Unlock()
	if stop != nil {
		stop()
	}
}

func (n *Node) describeFleet(node *status.Node) {
	if agent := n.member.agent.Load(); agent != nil {
		node.Fleet = agent.Status()
	}
}

// host is the node as its agent sees it.
type host struct{ *Node }

func (h host) Revision() (number uint64, byFleet bool) {
	r := h.registry.Current()
	return r.Number, r.Origin == fleetOrigin
}

func (h host) Load() (load fleet.Load) {
	node := h.describe()
	for i := range node.Sinks {
		if s := &node.Sinks[i]; s.State != status.Removed {
			load.BacklogEvents, load.BacklogBytes = load.BacklogEvents+s.LagEvents, load.BacklogBytes+s.LagBytes
			if s.State.Failing() {
				load.Failing++
			}
		}
	}
	for i := range node.Sources {
		if node.Sources[i].State.Failing() {
			load.Failing++
		}
	}
	return load
}
