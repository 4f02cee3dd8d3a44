package core

import (
	"maps"
	"slices"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/deliver"
	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

func addresses(def *registry.Definition) (listening []connectors.Socket) {
	for _, s := range def.Sources {
		if s.Enabled {
			listening = append(listening, s.Config.Traits().Listen...)
		}
	}
	return listening
}

func (n *Node) openStreams(def *registry.Definition) error {
	for _, name := range streamNames(def) {
		if _, err := n.store.Stream(name); err != nil {
			return err
		}
	}
	return nil
}

func streamNames(def *registry.Definition) (names []streams.Name) {
	for _, s := range def.Streams {
		names = append(names, streams.Name{ID: s.ID})
	}
	for _, s := range consumers(def) {
		names = append(names, streams.Name{ID: s.ID, Dead: true})
	}
	return names
}

// apply makes the node run def. saveCursors is called once the subscriptions
// are in place, before anything new starts. changing is held.
func (n *Node) apply(def *registry.Definition, saveCursors func()) status.Reloaded {
	result := status.Reloaded{ConfigHash: def.Hash}
	for _, warning := range slices.Concat(def.Held, def.Warnings) {
		result.Warnings = append(result.Warnings, warning.String())
	}
	for _, warning := range n.stateWarnings(def) {
		n.options.Log.Warn(warning)
		result.Warnings = append(result.Warnings, warning)
	}
	// Every connector is given the node's id and labels.
	sameNode := n.id(def) == n.id(n.def) && maps.Equal(def.Node.Labels, n.def.Node.Labels)

	// Sinks go first, and sources last and briefly, so that capture goes on
	// while a sink takes its time to stop.
	wanted := map[identity]bool{}
	for _, d := range consumers(def) {
		wanted[identify(&d.Connector)] = true
	}
	stale := slices.DeleteFunc(slices.Clone(n.sinks), func(s *sink) bool {
		return sameNode && wanted[identify(&s.def.Connector)]
	})
	each(stale, (*sink).stop)
	n.configureStreams(def)
	n.applyUplink(def)
	sinks, fresh := n.subscribe(def, stale)
	n.guardTrial(fresh, stale)
	saveCursors()
	for _, s := range stale {
		result.Stopped = append(result.Stopped, s.String())
	}
	for _, s := range fresh {
		if s.shouldRun() {
			n.startSink(def, s)
			result.Started = append(result.Started, s.String())
		}
	}
	sources := n.replaceSources(def, sameNode, &result)
	defined := setOf(streamNames(def))
	for _, s := range n.store.Streams() {
		if !defined[s.Name()] {
			s.Undefine()
		}
	}
	n.followFleet(def)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.def, n.sources, n.sinks = def, sources, sinks
	return result
}

// identity is the same for a connector that need not restart.
type identity struct {
	id          string
	enabled     bool
	fingerprint [32]byte
}

func identify(c *registry.Connector) identity { return identity{c.ID, c.Enabled, c.Fingerprint} }

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}

func byID[T interface{ id() string }](all []T) map[string]T {
	found := make(map[string]T, len(all))
	for _, c := range all {
		found[c.id()] = c
	}
	return found
}

func (n *Node) configureStreams(def *registry.Definition) {
	n.store.SetMinFree(def.Node.MinFree)
	n.store.SetClockWait(def.Node.ClockWait.Std())
	configure := func(name streams.Name, settings policy.Stream) {
		n.store.Find(name).Configure(n.member.reprieve.stream(name, settings))
	}
	for _, s := range def.Streams {
		configure(streams.Name{ID: s.ID}, s.Stream)
	}
	for _, s := range consumers(def) {
		configure(streams.Name{ID: s.ID, Dead: true}, s.DeadLetters.Stream())
	}
}

// subscribe gives every sink its cursor, and marks all other cursors removed.
// It gives all the sinks, and those among them that are not running yet.
func (n *Node) subscribe(def *registry.Definition, stale []*sink) (sinks, fresh []*sink) {
	readers, forwarded := map[string][]string{}, map[string]bool{}
	before, isStale := byID(n.sinks), setOf(stale)
	for _, d := range consumers(def) {
		readers[d.Stream] = append(readers[d.Stream], d.ID)
		forwarded[d.Stream] = forwarded[d.Stream] || d.Config.Traits().Forwards
		s := &sink{def: d, meter: new(deliver.Meter), dialer: new(sockets.Dialer)}
		s.sub = n.store.Find(streams.Name{ID: d.Stream}).Subscribe(d.ID, n.member.reprieve.consumer(&d), d.OneOff)
		s.letters = deliver.OpenDeadLetters(n.store.Find(streams.Name{ID: d.ID, Dead: true}))
		if d.Config.Traits().Leaves != "" {
			s.receipts = n.store.Find(streams.Name{ID: registry.ReceiptsOf(d.ID)})
		}
		sinks = append(sinks, s)
		old := before[d.ID]
		if old != nil {
			s.meter, s.dialer = old.meter, old.dialer
			if old.sub != s.sub { // it reads another stream now
				s.sub.SetPaused(old.sub.Paused())
			}
		}
		s.task = n.taskOptions(def, s, old)
		if old == nil || isStale[old] {
			fresh = append(fresh, s)
		} else {
			s.consumer, s.running = old.consumer, old.running
		}
	}
	n.member.reprieve.addReaders(readers)
	for _, s := range n.store.Streams() {
		if s.Name().Dead {
			deliver.OpenDeadLetters(s) // also those of a removed sink stay until purged
		} else {
			s.KeepOnly(readers[s.Name().ID])
			s.SetForwarded(forwarded[s.Name().ID])
		}
	}
	return sinks, fresh
}

func (n *Node) replaceSources(def *registry.Definition, sameNode bool, result *status.Reloaded) (sources []*source) {
	wanted := map[identity]bool{}
	for _, d := range def.Sources {
		wanted[identify(&d.Connector)] = true
	}
	stale := slices.DeleteFunc(slices.Clone(n.sources), func(s *source) bool {
		return sameNode && wanted[identify(&s.def.Connector)]
	})
	each(stale, (*source).stop)
	for _, s := range stale {
		result.Stopped = append(result.Stopped, "source "+s.def.ID)
	}
	n.listeners.KeepOnly(addresses(def))
	before, isStale := byID(n.sources), setOf(stale)
	for _, d := range def.Sources {
		s := before[d.ID]
		if s == nil || isStale[s] {
			s = newSource(d, n.store.Find(streams.Name{ID: d.Stream}), s)
			if d.Enabled {
				s.start(n.env(def, d.Connector, "source", new(sockets.Dialer)))
				result.Started = append(result.Started, "source "+d.ID)
			}
		}
		sources = append(sources, s)
	}
	return sources
}

// find gives the connector with this id, or nil.
func find[T interface{ id() string }](all []T, id string) (found T) {
	if i := slices.IndexFunc(all, func(c T) bool { return c.id() == id }); i >= 0 {
		return all[i]
	}
	return found
}
