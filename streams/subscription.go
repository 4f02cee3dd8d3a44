package streams

import (
	"maps"
	"slices"

	"github.com/outfall/outfall/policy"
)

// DropReason says why events will never reach a sink.
type DropReason string

// The reasons for which events are dropped.
const (
	// DropMaxLag: the sink fell further behind than its max_lag.
	DropMaxLag DropReason = "max_lag"
	// DropEvicted: the ring or the log needed the room.
	DropEvicted DropReason = "evicted"
	// DropCorrupt: their frame is damaged or missing.
	DropCorrupt DropReason = "corrupt"
	// DropGaveUp: a best_effort send failed.
	DropGaveUp DropReason = "gave_up"
	// DropRemoved: the sink was removed, and the log needed the room.
	DropRemoved DropReason = "removed"
	// DropRestart: the log is off, and the node restarted.
	DropRestart DropReason = "restart"
	// DropSkipped: an operator passed over them.
	DropSkipped DropReason = "skipped"
	// DropNoValue: they hold nothing for the sink, such as no number for metrics.
	DropNoValue DropReason = "no_value"
	// DropDiscarded: the destination dropped them without saying which.
	DropDiscarded DropReason = "discarded"
)

// DropReasons lists them all.
var DropReasons = []DropReason{
	DropMaxLag, DropEvicted, DropCorrupt, DropGaveUp, DropRemoved, DropRestart, DropSkipped, DropNoValue, DropDiscarded,
}

// Totals counts a subscription's settled events, over all restarts.
type Totals struct {
	Delivered   uint64 `json:"delivered"`
	DeadLetters uint64 `json:"dead_letters"`
	// Rewound counts the events that a rewind made pending again.
	Rewound uint64                `json:"rewound,omitempty"`
	Dropped map[DropReason]uint64 `json:"dropped,omitempty"`
}

// cursorRecord is what the cursor file holds of a subscription.
type cursorRecord struct {
	Name string `json:"name"`
	settled
	Totals
	Required bool `json:"required"`
	OneOff   bool `json:"one_off,omitempty"`
	Paused   bool `json:"paused,omitempty"`
	// Removed is where the backlog of a sink that has left the definition ends.
	Removed *uint64 `json:"removed,omitempty"`
	// Generation rises when events are sent again on purpose.
	Generation uint64 `json:"generation,omitempty"`
	// Pins are the ranges that must go out again with the same bounds, in order.
	Pins []pin `json:"pins,omitempty"`
	// Position is the sink's own place in its destination.
	Position []byte `json:"position,omitempty"`
	// Hold is the offset from which the log stays, even behind the cursor.
	Hold *uint64 `json:"hold,omitempty"`
	// Views are what FixTimes stored, in order.
	Views []viewChange `json:"views,omitempty"`
}

type pin struct {
	span
	Bytes int64 `json:"bytes"`
	View  view  `json:"view,omitempty"`
}

func (r *cursorRecord) clone() cursorRecord {
	c := *r
	c.Ahead, c.Pins, c.Dropped = slices.Clone(r.Ahead), slices.Clone(r.Pins), maps.Clone(r.Dropped)
	c.Views = slices.Clone(r.Views)
	return c
}

func (r *cursorRecord) countDropped(reason DropReason, events uint64) {
	if events == 0 {
		return
	}
	if r.Dropped == nil {
		r.Dropped = map[DropReason]uint64{}
	}
	r.Dropped[reason] += events
}

// Subscription is one consumer's cursor on a stream. It exists, and holds its
// backlog, whether or not anything reads through it.
type Subscription struct {
	stream *Stream

	// The rest is guarded by the stream's lock.
	record cursorRecord
	// written is the cursor as the last write stored it, and durable the lesser
	// of that and the one before, which is all that retention trusts.
	written, durable uint64
	// awaited is set on one that starts at the latest event, until it is on
	// disk. The log takes no events meanwhile: after a crash it would start
	// after events that it should get.
	awaited bool
	// watcher is set on one that is not stored, and that is no sink's.
	watcher bool
	// timesFixed is set once FixTimes has been called, and viewsDue while what it chose is not on disk.
	timesFixed, viewsDue bool
	maxLag               *policy.MaxLag
	reader               *Reader
	// sending is the ranges that are with the sink.
	sending []*Range
	doubts  []doubt
	// oldest is the first good frame at or after oldestFrom, which was the
	// cursor when last asked.
	oldest     spot
	oldestFrom uint64
}

// Subscribe gives the subscription with this name, which resumes from its
// cursor if it has one. A oneOff subscription holds nothing once it is removed.
func (s *Stream) Subscribe(name string, c policy.Consumer, oneOff bool) *Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.find(name)
	if sub == nil {
		// With the cursor file lost, this sink may well have had a backlog.
		start, latest := s.earliest(), c.StartFrom == policy.Latest && !s.store.replaying.Load()
		if latest {
			start = s.history.End
		}
		sub = &Subscription{stream: s, written: start, durable: start, awaited: latest, record: cursorRecord{Name: name, settled: settled{Cursor: start}}}
		s.subs = append(s.subs, sub)
		s.store.dirty.Store(true)
	}
	r := &sub.record
	if r.Removed != nil {
		if oneOff && c.StartFrom == policy.Latest {
			sub.settle(span{*r.Removed, s.history.End}) // what other runs brought in
		}
		sub.drop(span{0, s.floor}, DropRemoved)
		if !s.settings.WAL.Enabled {
			sub.drop(span{*r.Removed, s.ringStart()}, DropRemoved)
		}
	}
	if r.Removed != nil || r.Required != c.Required || r.OneOff != oneOff {
		s.store.dirty.Store(true)
	}
	r.Removed, r.Required, r.OneOff, sub.maxLag = nil, c.Required, oneOff, c.MaxLag
	s.trimRing()
	return sub
}

// earliest is the offset of the oldest event that can be read.
func (s *Stream) earliest() uint64 {
	if !s.settings.WAL.Enabled {
		return s.ringStart()
	}
	return s.floor
}

func (s *Stream) find(name string) *Subscription {
	if i := slices.IndexFunc(s.subs, func(sub *Subscription) bool { return sub.record.Name == name }); i >= 0 {
		return s.subs[i]
	}
	return nil
}

// KeepOnly marks every subscription but those named as removed. A removed
// one keeps the backlog that it has now, until the log needs the room.
func (s *Stream) KeepOnly(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.subs {
		r := &sub.record
		if sub.watcher || slices.Contains(names, r.Name) {
			continue
		}
		if r.Removed == nil {
			end := r.Cursor
			if r.Required {
				end = s.history.End
			}
			r.Removed, r.Required, sub.maxLag = &end, r.Required && !r.OneOff, nil
			s.store.dirty.Store(true)
		}
		if !s.settings.WAL.Enabled {
			sub.evict(span{s.ringStart(), s.history.End})
		}
		if backlog := sub.lag(); backlog > 0 && r.Required {
			s.logger.Warn("a sink that is no longer defined has a backlog, which is kept until the log needs the room",
				"sink", r.Name, "events", backlog)
		}
	}
	s.trimRing()
}

// Stream is the stream that the subscription reads.
func (sub *Subscription) Stream() *Stream { return sub.stream }

// Position gives the sink's own place that goes with the cursor.
func (sub *Subscription) Position() []byte {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	return sub.record.Position
}

// SetPosition replaces it. It reaches the disk with the cursor.
func (sub *Subscription) SetPosition(position []byte) {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	sub.record.Position = position
	sub.stream.store.dirty.Store(true)
}

// Flush returns once the cursor is on disk.
func (sub *Subscription) Flush() error { return sub.stream.store.Flush() }

// The methods below are called with the stream's lock held.

// backlog is the offsets that are this subscription's business.
func (sub *Subscription) backlog() span {
	if sub.record.Removed != nil {
		return span{sub.record.Cursor, *sub.record.Removed}
	}
	return span{sub.record.Cursor, sub.stream.history.End}
}

func (sub *Subscription) lag() uint64 { return sub.record.countPending(sub.backlog()) }

// settle takes a span out of the backlog, and gives how much of it was in it.
func (sub *Subscription) settle(done span) uint64 {
	r := &sub.record
	count := r.add(done)
	if count == 0 {
		return 0
	}
	r.Pins = slices.DeleteFunc(r.Pins, func(p pin) bool { return r.countPending(p.span) == 0 })
	sub.keepDecoded(liveFrame{})
	if !sub.watcher {
		sub.stream.store.dirty.Store(true)
	}
	return count
}

func (sub *Subscription) drop(lost span, reason DropReason) uint64 {
	var doubtful uint64
	if reason == DropMaxLag || reason == DropEvicted {
		doubtful = sub.putInDoubt(lost, reason)
	}
	count := sub.settle(lost)
	sub.record.countDropped(reason, count)
	return count + doubtful
}

// evict counts events that are about to be removed.
func (sub *Subscription) evict(lost span) {
	if sub.record.Removed != nil {
		sub.drop(span{lost.From, min(lost.To, *sub.record.Removed)}, DropRemoved)
	} else {
		sub.drop(lost, DropEvicted)
	}
}

// recover fits a stored cursor to the log as it was found. The two agree up
// to the offset agreed; the cursor file knew of events up to knownEnd.
func (sub *Subscription) recover(agreed, knownEnd uint64) {
	s, r := sub.stream, &sub.record
	if agreed < knownEnd {
		s.logger.Warn("the cursor file describes other events than the log holds; some may be sent again", "sink", r.Name)
		r.cutAt(agreed)
		r.add(span{0, s.floor})
		r.Pins = slices.DeleteFunc(r.Pins, func(p pin) bool { return p.To > agreed })
		if r.Removed != nil {
			end := min(*r.Removed, s.history.End)
			r.Removed = &end
		}
		s.store.dirty.Store(true)
	}
	sub.written = r.Cursor
}

// dropBelowFloor counts what went from the log while the cursor on disk stayed behind.
func (sub *Subscription) dropBelowFloor() {
	if lost := (span{0, sub.stream.floor}); sub.record.Required && sub.record.Removed == nil {
		if count := sub.drop(lost, DropCorrupt); count > 0 {
			sub.stream.logger.Error("the start of the log is missing, or the cursor file is older than it", "sink", sub.record.Name, "events", count)
		}
	} else {
		sub.evict(lost)
	}
}

// forgotten reports whether a removed sink's cursor has no more use: nothing
// that it has passed is left, so the same sink added again repeats nothing.
func (sub *Subscription) forgotten() bool {
	return sub.record.Removed != nil && sub.lag() == 0 && sub.record.Cursor <= sub.stream.floor
}
