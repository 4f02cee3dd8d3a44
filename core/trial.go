package core

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/check"
	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

const (
	fleetOrigin = "fleet"
	// checkWait bounds one check of a sink that is on trial.
	checkWait = 15 * time.Second
)

// trial is what the node needs to judge a fleet's revision, and to undo it.
//
// A wrong destination may take events as well as refuse them. So each sink that
// starts with another during a trial holds the log from where it started, which
// reaches the disk with its cursor, and going back rewinds it to there.
type trial struct {
	// destinations are those from before the trial.
	destinations map[cursorName][32]byte
	goingBack    bool
	marks        map[cursorName]trialStart
	// changed names the connectors that the revision started. before and totals are from just before that.
	changed []string
	before  status.Node
	totals  map[cursorName]streams.Totals
}

// trialStart is a sink's state when the trial first touched it.
type trialStart struct {
	sub    *streams.Subscription
	cursor uint64
	// noLetters is set if it is known to have had no dead letters.
	noLetters bool
}

// beginTrial is called with changing held.
func (n *Node) beginTrial(earlier *registry.Definition) {
	t := &trial{destinations: map[cursorName][32]byte{}, marks: map[cursorName]trialStart{}}
	for _, s := range earlier.Sinks {
		t.destinations[cursorName{s.Stream, s.ID}] = s.Destination
	}
	n.member.trial, n.member.reprieve = t, reprieveOf(earlier)
}

// undoTrial gives what a starting node runs. If the last process ended in a
// trial, that is the revision from before, since the one on trial may be what
// ended it. The agent then deploys that again.
func (n *Node) undoTrial(def *registry.Definition) *registry.Definition {
	before, interrupted := fleet.Interrupted(string(def.Node.DataDir))
	if !interrupted {
		return def
	}
	if n.registry.Current().Origin == fleetOrigin {
		for _, s := range def.Sinks {
			if stream := n.store.Find(streams.Name{ID: s.Stream}); stream != nil {
				sub := stream.Subscribe(s.ID, s.Consumer, s.OneOff)
				if from, held := sub.Held(); held {
					n.rewindTo(s.ID, sub, from)
					sub.Hold(nil)
				}
			}
		}
		if r, err := n.registry.Revision(before); err == nil { // else the agent says why it cannot go back
			def = def.Salvage(r.Bundle)
		}
	}
	n.beginTrial(def)
	return def
}

// guardTrial is called as a definition is applied, once every sink has its
// cursor and before those are saved. Neither fresh nor stale sinks are running.
func (n *Node) guardTrial(fresh, stale []*sink) {
	// A task's hold is its own, and its output cannot be taken back.
	isTask := func(s *sink) bool { return s.task != nil }
	fresh = slices.DeleteFunc(slices.Clone(fresh), isTask)
	t := n.member.trial
	switch {
	case t == nil:
		for _, s := range fresh {
			s.sub.Hold(nil) // one that a crash left behind
		}
	case t.goingBack:
		for _, s := range slices.Concat(stale, fresh) {
			m, marked := t.marks[cursorName{s.def.Stream, s.def.ID}]
			if marked && n.rewindTo(s.def.ID, s.sub, m.cursor) && m.noLetters { // every letter is then a copy of a pending event
				_, _ = s.letters.Purge() // a failure to write the cursors is logged, and tried again
			}
		}
	default:
		// Not sooner, or what a sink delivered on its way out would speak for its successor.
		if t.totals == nil {
			t.totals = n.totals()
		}
		letters := describeLetters(n.store.Streams())
		for _, s := range fresh {
			name := cursorName{s.def.Stream, s.def.ID}
			_, marked := t.marks[name]
			// What the same destination has taken must not go to it again.
			if marked || t.destinations[name] == s.def.Destination && s.def.Config.Settings().Delivery.Mode == policy.AtLeastOnce {
				continue
			}
			_, cursor, _ := s.sub.Bounds()
			t.marks[name] = trialStart{s.sub, cursor, letters[s.def.ID].Pending == 0}
			s.sub.Hold(&cursor)
		}
	}
}

// rewindTo reports whether there were settled events from the offset on, and all are pending again.
func (n *Node) rewindTo(id string, sub *streams.Subscription, offset uint64) bool {
	_, cursor, _ := sub.Bounds()
	move := sub.MoveTo(min(offset, cursor), false)
	if move.Again > 0 {
		n.options.Log.Warn("events that a sink was given during a trial are pending again", "sink", id, "events", move.Again)
	}
	return move.Again > 0 && move.To <= offset
}

// inTrial runs do with changing held.
func (h host) inTrial(do func(*trial)) {
	h.changing.Lock()
	defer h.changing.Unlock()
	if h.member.trial == nil {
		h.beginTrial(h.def)
	}
	do(h.member.trial)
}

func (h host) Try(bundle []byte, note string) error {
	before := h.Stats()
	h.inTrial(func(t *trial) { t.before, t.totals = before, nil })
	deployed, err := h.DeployBundle(bundle, fleetOrigin, note)
	h.inTrial(func(t *trial) { t.changed = deployed.Started })
	return forAgent(err)
}

func (h host) GoBack(to uint64, note string) error {
	h.inTrial(func(t *trial) { t.goingBack = true })
	_, err := h.Rollback(to, fleetOrigin, note)
	h.inTrial(func(t *trial) { t.goingBack = false })
	return forAgent(err)
}

func forAgent(err error) error {
	if errors.Is(err, errStopping) {
		return fleet.ErrStopping
	}
	return err
}

func (h host) Spare() {
	h.inTrial(func(t *trial) {
		for _, m := range t.marks {
			if m.sub.HoldsTooMuch() {
				m.sub.Hold(nil)
			}
		}
		if slices.ContainsFunc(h.store.Streams(), func(s *streams.Stream) bool {
			return !s.Name().Dead && s.Trouble() != nil && !t.wasTroubled(s.Name().ID)
		}) {
			h.endReprieve()
		}
	})
}

func (h host) Settle() {
	h.inTrial(func(t *trial) {
		for _, m := range t.marks {
			m.sub.Hold(nil)
		}
		h.member.trial = nil
		h.endReprieve()
	})
}

func (t *trial) wasTroubled(stream string) bool {
	return slices.ContainsFunc(t.before.Streams, func(old status.Stream) bool { return old.ID == stream && old.Trouble != "" })
}

func (h host) Vitals() (vitals []fleet.Vital) {
	var t trial
	var def *registry.Definition
	h.inTrial(func(now *trial) { t, def = *now, h.def })
	node := h.Stats()
	_, sinks := h.connectors()
	add := func(role string, c *status.Connector, v fleet.Vital) {
		if v.Name, v.State = role+" "+c.ID, c.State; c.LastError != nil {
			v.Error = c.LastError.Message
		}
		if slices.Contains(t.changed, v.Name) {
			vitals = append(vitals, v)
		}
	}
	for i := range node.Sources {
		if s := &node.Sources[i]; !s.ByStream {
			add("source", &s.Connector, fleet.Vital{})
		}
	}
	for i := range node.Tasks {
		s := &node.Tasks[i]
		taken, failed := since(t.totals[cursorName{s.Stream, status.TaskPrefix + s.ID}], s.Totals).Delivered, s.Failed
		if j := slices.IndexFunc(t.before.Tasks, func(old status.Task) bool { return old.ID == s.ID }); j >= 0 {
			failed -= min(failed, t.before.Tasks[j].Failed)
		}
		add("task", &s.Connector, fleet.Vital{Delivered: taken - min(taken, failed), Refused: failed})
	}
	for i := range node.Sinks {
		s := &node.Sinks[i]
		if running := find(sinks, s.ID); running != nil && s.State != status.Removed {
			counted := since(t.totals[cursorName{s.Stream, s.ID}], s.Totals)
			add("sink", &s.Connector, fleet.Vital{
				Delivered: counted.Delivered, Refused: counted.DeadLetters + counted.Dropped[streams.DropGaveUp],
				Backlog: s.LagEvents, Check: h.checkOf(def, running),
			})
		}
	}
	for i := range node.Streams {
		s := &node.Streams[i]
		if s.Trouble != "" && !t.wasTroubled(s.ID) {
			vitals = append(vitals, fleet.Vital{Name: "stream " + s.ID, State: status.Blocked, Error: s.Trouble})
		}
	}
	return vitals
}

// checkOf gives a sink's check, which takes the same way out as its sends, or nil.
func (h host) checkOf(def *registry.Definition, s *sink) func(context.Context) connectors.Finding {
	checker, ok := s.def.Config.(connectors.Checker)
	if !ok {
		return nil
	}
	return func(ctx context.Context) connectors.Finding {
		var held atomic.Bool
		env, _ := h.sinkEnv(def, s)
		dial := env.Dial
		env.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			held.Store(errors.Is(err, uplink.ErrHeld))
			return conn, err
		}
		finding := check.One(ctx, checker, env, checkWait)
		if held.Load() {
			return connectors.Doubt("it waits for the uplink")
		}
		return finding
	}
}
