package streams

import (
	"slices"
	"time"
)

// OffsetAt gives the offset of the first event that was stored at or after a
// time, by the node's wall clock as far as that has been corrected.
func (s *Stream) OffsetAt(t time.Time) (uint64, error) {
	return s.seek(func(f spot) bool { return !time.Unix(0, s.wallOf(f)).Before(t) })
}

// Move describes a move of a cursor.
type Move struct {
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
	// Again counts settled events that are pending again, and Skipped pending
	// ones that are dropped.
	Again   uint64 `json:"again"`
	Skipped uint64 `json:"skipped"`
}

// MoveTo puts the cursor at the offset, or at the nearest one that the stream
// has. Events that go out again do so under a new generation. Unless the move
// is only forward, nothing may be reading the subscription. The caller flushes.
func (sub *Subscription) MoveTo(offset uint64, dryRun bool) Move {
	s, r := sub.stream, &sub.record
	s.mu.Lock()
	defer s.mu.Unlock()
	offset = min(max(offset, min(s.earliest(), r.Cursor)), s.history.End)
	after := span{offset, s.history.End}
	move := Move{From: r.Cursor, To: offset, Again: after.len() - r.countPending(after), Skipped: r.countPending(span{0, offset})}
	if dryRun {
		return move
	}
	sub.drop(span{0, offset}, DropSkipped)
	if move.Again > 0 {
		r.cutAt(offset)
		r.Pins, r.Generation, r.Rewound = nil, r.Generation+1, r.Rewound+move.Again
		s.store.dirty.Store(true)
	}
	s.trimRing()
	return move
}

// SetPaused stores whether an operator holds the sink. It changes nothing in
// the stream: a paused sink keeps its backlog as any other. The caller flushes.
func (sub *Subscription) SetPaused(paused bool) {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	sub.record.Paused = paused
	sub.stream.store.dirty.Store(true)
}

// Paused gives what SetPaused stored.
func (sub *Subscription) Paused() bool {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	return sub.record.Paused
}

// Watch gives a subscription that holds nothing back and is not stored. It
// starts at the offset, or at the nearest one that the stream has. The caller
// closes its reader and then calls end.
func (s *Stream) Watch(offset uint64) (sub *Subscription, end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub = &Subscription{stream: s, watcher: true}
	sub.record.Cursor = min(max(offset, s.earliest()), s.history.End)
	s.subs = append(s.subs, sub)
	return sub, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subs = slices.DeleteFunc(s.subs, func(other *Subscription) bool { return other == sub })
		s.trimRing()
	}
}
