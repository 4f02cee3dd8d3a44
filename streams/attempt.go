package streams

import (
	"maps"
	"slices"
)

// doubt is events that max_lag or eviction took while they were being sent. The
// cursor has passed them, and the end of the attempt says whether they were lost.
type doubt struct {
	span
	reason DropReason
}

// Attempt says that the range is being sent, until end is called. It gives
// ErrGap if some of its events have been counted as dropped by now.
func (r *Range) Attempt() (end func(), err error) {
	sub := r.sub
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	if sub.record.countPending(r.span) < r.len() {
		return nil, ErrGap
	}
	if !r.pinned {
		r.view = sub.stream.store.clock.known.Load().view
	}
	sub.sending = append(sub.sending, r)
	sub.stream.store.sending.change(0, r.bytes)
	return func() {
		sub.stream.store.sending.change(r.bytes, 0)
		sub.stream.mu.Lock()
		defer sub.stream.mu.Unlock()
		sub.sending = slices.DeleteFunc(sub.sending, func(other *Range) bool { return other == r })
		sub.resolveDoubts(r.span, sub.record.countDropped)
	}, nil
}

// The methods below are called with the stream's lock held.

// putInDoubt notes the pending events of a span that are being sent, and gives their number.
func (sub *Subscription) putInDoubt(lost span, reason DropReason) (count uint64) {
	for _, r := range sub.sending {
		for _, part := range sub.record.pending(lost.within(r.span)) {
			sub.doubts = append(sub.doubts, doubt{part, reason})
			count += sub.settle(part)
		}
	}
	return count
}

// resolveDoubts hands those within a span over to be counted.
func (sub *Subscription) resolveDoubts(decided span, count func(DropReason, uint64)) {
	var left []doubt
	for _, d := range sub.doubts {
		inside := d.within(decided)
		if inside.len() == 0 {
			left = append(left, d)
			continue
		}
		count(d.reason, inside.len())
		sub.stream.store.dirty.Store(true)
		for _, outside := range []span{{d.From, inside.From}, {inside.To, d.To}} {
			if outside.len() > 0 {
				left = append(left, doubt{outside, d.reason})
			}
		}
	}
	sub.doubts = left
}

func (sub *Subscription) inDoubt() (count uint64) {
	for _, d := range sub.doubts {
		count += d.len()
	}
	return count
}

// stored is the record as a restart must find it, which will not learn the end of any attempt.
func (sub *Subscription) stored() cursorRecord {
	record := sub.record.clone()
	for _, d := range sub.doubts {
		record.countDropped(d.reason, d.len())
	}
	return record
}

// Outcome is what a send that succeeded left undelivered, and where it left the sink.
type Outcome struct {
	// DeadLetters are synced already.
	DeadLetters uint64                `json:"dead_letters,omitempty"`
	Dropped     map[DropReason]uint64 `json:"dropped,omitempty"`
	// Position, unless nil, becomes the sink's own place in the same step.
	Position []byte `json:"-"`
}

// Delivered settles the range as taken by the destination, but for what the
// outcome counts. It gives how many events that delivers.
func (r *Range) Delivered(o Outcome) (count uint64) {
	r.settle(func(sub *Subscription) {
		record := &sub.record
		count = sub.settle(r.span)
		sub.resolveDoubts(r.span, func(_ DropReason, events uint64) { count += events })
		take := func(events uint64) uint64 {
			events = min(events, count)
			count -= events
			return events
		}
		record.DeadLetters += take(o.DeadLetters)
		for _, reason := range slices.Sorted(maps.Keys(o.Dropped)) {
			record.countDropped(reason, take(o.Dropped[reason]))
		}
		record.Delivered += count
		if o.Position != nil {
			record.Position = o.Position
			sub.stream.store.dirty.Store(true)
		}
	})
	return count
}
