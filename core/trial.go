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
// starts during a trial holds the log from where it started, which reaches the
// disk with its cursor, and going back rewinds it to there.
type trial struct {
	// interrupted is set until the sinks have started, if the trial was the last process's.
	interrupted bool
	goingBack   bool
	marks       map[cursorName]trialStart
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

// guardTrial is called as a definition is applied, once every sink has its
// cursor and before those are saved. Neither fresh nor stale sinks are running.
func (n *Node) guardTrial(def *registry.Definition, fresh, stale []*sink) {
	n.joinFleet(def)
	// A task's hold is its own, and its output cannot be taken back.
	isTask := func(s *sink) bool { return s.task != nil }
	fresh, stale = slices.DeleteFunc(slices.Clone(fresh), isTask), slices.DeleteFunc(slices.Clone(stale), isTask)
	t := n.member.trial
	if t == nil {
		for _, s := range fresh {
			s.sub.Hold(nil) // one that a crash left behind
		}
		return
	}
	if t.marks == nil {
		t.marks, t.totals = map[cursorName]trialStart{}, n.totals()
	}
	letters := describeLetters(n.store.Streams())
	for _, s := range slices.Concat(stale, fresh) {
		name := cursorName{s.def.Stream, s.def.ID}
		m, marked := t.marks[name]
		switch {
		case marked:
		case t.interrupted:
			m.cursor, marked = s.sub.Held()
		default:
			_, m.cursor, _ = s.sub.Bounds()
			m.noLetters = letters[s.def.ID].Pending == 0
		}
		m.sub = s.sub
		m.sub.Hold(new(m.cursor))
		t.marks[name] = m
		// The crash may have come after the revision was taken back, and before the rewind.
		if marked && (t.goingBack || t.interrupted) {
			n.rewindTo(s, m)
		}
	}
	t.interrupted = false
}

func (n *Node) rewindTo(s *sink, m trialStart) {
	_, cursor, _ := s.sub.Bounds()
	move := s.sub.MoveTo(min(m.cursor, cursor), false)
	if move.Again == 0 {
		return
	}
	n.options.Log.Warn("events that a sink was given during a trial are pending again", "sink", s.def.ID, "events", move.Again)
	if m.noLetters && move.To <= m.cursor { // every letter is then a copy of a pending event
		_, _ = s.letters.Purge() // a failure to write the cursors is logged, and tried again
	}
}

// inTrial runs do with changing held.
func (h host) inTrial(do func(*trial)) {
	h.changing.Lock()
	defer h.changing.Unlock()
	if h.member.trial == nil {
		h.member.trial = new(trial)
	}
	do(h.member.trial)
}

func (h host) Try(bundle []byte, note string) error {
	before := h.Stats()
	h.inTrial(func(t *trial) { t.before = before })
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
	})
}

func (h host) Settle() {
	h.inTrial(func(t *trial) {
		for _, m := range t.marks {
			m.sub.Hold(nil)
		}
		h.member.trial = nil
	})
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
		if s.Trouble != "" && !slices.ContainsFunc(t.before.Streams, func(old status.Stream) bool { return old.ID == s.ID && old.Trouble != "" }) {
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
		env, dial := h.env(def, s.def.Connector, "sink", s.dialer), h.link.Port(s.def.ID).Dialer(s.dialer)
		env.Log = connectors.ScrubLog(env.Log, s.def.Config)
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
