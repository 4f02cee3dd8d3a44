package core

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/streams/event"
)

// behindAfter is how much longer than max_buffer_age an event may wait for a
// working sink before that sink counts as behind.
const behindAfter = 5 * time.Second

// Ready says why the node cannot take events, or nil. A destination that is
// down is no such reason.
func (n *Node) Ready() error {
	if n.stopping.Load() {
		return errStopping
	}
	for _, s := range n.store.Streams() {
		if err := s.Trouble(); err != nil && !s.Name().Dead {
			return fmt.Errorf("stream %s: %w", s.Name().ID, err)
		}
	}
	sources, _ := n.connectors()
	for _, s := range sources {
		if state := s.status().State; s.opening() || state.Failing() && len(s.def.Config.Traits().Listen) > 0 {
			return fmt.Errorf("source %s is %s", s.def.ID, state)
		}
	}
	return nil
}

// Stats describes the node as it is now.
func (n *Node) Stats() status.Node {
	node := n.describe()
	n.trends.Fill(&node)
	n.separateTasks(&node)
	n.describeUplink(&node)
	n.describeFlash(&node)
	n.describeRevision(&node)
	n.describeFleet(&node)
	return node
}

// cursorName names one sink's cursor on one stream.
type cursorName struct{ stream, sink string }

// totals gives what each cursor has counted so far.
func (n *Node) totals() map[cursorName]streams.Totals {
	totals := map[cursorName]streams.Totals{}
	for _, s := range n.store.Streams() {
		if !s.Name().Dead {
			for _, c := range s.Stats().Cursors {
				totals[cursorName{s.Name().ID, c.Name}] = c.Totals
			}
		}
	}
	return totals
}

// describe gives all of the status that needs no samples. Tasks are among its sinks.
func (n *Node) describe() status.Node {
	n.mu.Lock()
	def, sources, sinks := n.def, n.sources, n.sinks
	node := status.Node{
		ID: n.id(def), Version: n.options.Version, ConfigHash: def.Hash, Started: n.started, Time: time.Now(),
		Reloads: n.reloads, BudgetUsedBytes: n.budget.Used(),
		Sources: make([]status.Source, 0, len(sources)), Streams: make([]status.Stream, 0, len(def.Streams)),
		Sinks: make([]status.Sink, 0, len(sinks)),
	}
	n.mu.Unlock()
	node.Clock = n.store.Clock()
	node.DiskFreeBytes, node.MinFreeBytes = n.store.Disk()
	if err := n.store.CursorTrouble(); err != nil {
		node.RepeatsPossible = err.Error()
	}

	sinkOf, onFull := make(map[string]*sink, len(sinks)), make(map[string]policy.OnFull, len(def.Streams))
	for _, s := range sinks {
		sinkOf[s.def.ID] = s
	}
	for i := range def.Streams {
		onFull[def.Streams[i].ID] = def.Streams[i].WAL.OnFull
	}
	all, troubled := n.store.Streams(), map[string]bool{}
	letters := describeLetters(all)
	for _, s := range all {
		if s.Name().Dead {
			continue
		}
		stats, id := s.Stats(), s.Name().ID
		if stats.Defined || stats.DiskBytes > 0 {
			node.Streams = append(node.Streams, describeStream(&stats, onFull[id]))
		}
		if stats.Trouble != nil {
			troubled[id] = true
		}
		for i := range stats.Cursors {
			c := &stats.Cursors[i]
			if sink, shown := describeSink(&stats, c, sinkOf[c.Name], letters[c.Name]); shown {
				sink.SinceStart = since(n.totalsAtStart[cursorName{id, c.Name}], c.Totals)
				node.Sinks = append(node.Sinks, sink)
			}
		}
	}
	for _, s := range sources {
		source := s.status()
		if source.State == status.Running && troubled[source.Stream] {
			source.State, source.ByStream = status.Blocked, true
		}
		node.Sources = append(node.Sources, source)
	}
	return node
}

func describeLetters(all []*streams.Stream) map[string]status.Letters {
	letters := map[string]status.Letters{}
	for _, s := range all {
		if !s.Name().Dead {
			continue
		}
		if stats := s.Stats(); len(stats.Cursors) > 0 && stats.End > 0 {
			c := stats.Cursors[0]
			letters[stats.Name.ID] = status.Letters{
				Pending: c.LagEvents, DiskBytes: stats.DiskBytes, Lost: c.Dropped[streams.DropEvicted] + c.Dropped[streams.DropCorrupt],
			}
		}
	}
	return letters
}

// since gives what was counted between two readings. The counts of a sink
// that was removed and forgotten begin again, so they can fall.
func since(before, now streams.Totals) streams.Totals {
	rise := func(from, to uint64) uint64 { return to - min(from, to) }
	counted := streams.Totals{
		Delivered: rise(before.Delivered, now.Delivered), DeadLetters: rise(before.DeadLetters, now.DeadLetters),
		Rewound: rise(before.Rewound, now.Rewound), Dropped: maps.Clone(now.Dropped),
	}
	for reason, count := range now.Dropped {
		if counted.Dropped[reason] = rise(before.Dropped[reason], count); counted.Dropped[reason] == 0 {
			delete(counted.Dropped, reason)
		}
	}
	return counted
}

func describeStream(s *streams.Stats, onFull policy.OnFull) status.Stream {
	stream := status.Stream{
		ID: s.Name.ID, Defined: s.Defined, Logged: s.Logged, Floor: s.Floor, End: s.End,
		DiskBytes: s.DiskBytes, HeldBytes: s.HeldBytes, MaxBytes: s.MaxBytes, RingBytes: s.RingBytes,
		WrittenBytes: s.WrittenBytes, Rolls: s.Rolls, Trims: s.Trims, Fsyncs: s.Fsyncs, OnFull: onFull,
	}
	if s.Trouble != nil {
		stream.Trouble, stream.Full = s.Trouble.Error(), errors.Is(s.Trouble, event.ErrFull)
	}
	for _, c := range s.Cursors {
		if c.Holding {
			stream.HeldBy = c.Name
		}
	}
	return stream
}

// describeSink describes a cursor. defined is the sink of that name, if any.
func describeSink(stream *streams.Stats, c *streams.CursorStats, defined *sink, letters status.Letters) (_ status.Sink, shown bool) {
	s := status.Sink{
		Connector: status.Connector{ID: c.Name, Stream: stream.Name.ID, State: status.Removed},
		Required:  c.Required, Totals: c.Totals, Cursor: c.Cursor,
		LagEvents: c.LagEvents, LagBytes: c.LagBytes, LagSeconds: c.LagAge.Seconds(), Behind: c.LagEvents > 0,
	}
	if defined == nil || defined.def.Stream == s.Stream {
		s.Letters = letters
	}
	if defined == nil || defined.def.Stream != s.Stream {
		return s, s.LagEvents+s.Letters.Pending+s.Dropped[streams.DropRemoved] > 0
	}
	meter := defined.meter.Stats()
	s.Kind, s.State, s.LastError = defined.def.Kind, meter.State, meter.LastError
	s.WaitsFor = meter.WaitsFor
	if !defined.def.Enabled {
		s.State, s.WaitsFor = status.Disabled, ""
	} else if c.Paused {
		s.State, s.WaitsFor = status.Paused, ""
	}
	settings := defined.def.Config.Settings()
	if s.State == status.Running {
		s.Behind = c.LagAge > max(0, time.Duration(settings.MaxBufferAge))+behindAfter
	}
	if lag := defined.def.MaxLag; lag != nil {
		s.MaxLagBytes, s.MaxLagSeconds = int64(lag.Bytes), lag.Age.Std().Seconds()
	}
	s.Retries, s.Sends = meter.Retries, meter.Sends
	s.SentBytes, s.ReceivedBytes = defined.dialer.Sent.Load(), defined.dialer.Received.Load()
	switch mode := settings.Delivery.Mode; {
	case !stream.Logged:
		s.Guarantee = string(policy.BestEffort)
	case mode == policy.AtLeastOnce && (meter.ExactlyOnce || defined.def.Config.Traits().ExactlyOnce):
		s.Guarantee = "exactly_once"
	default:
		s.Guarantee = string(mode)
	}
	return s, true
}
