package streams

import (
	"errors"
	"math"
	"slices"

	"github.com/outfall/outfall/streams/event"
)

// ErrGap means that some of a range's events were trimmed or damaged after it
// was formed. They have been counted; Range.Pending gives the rest.
var ErrGap = errors.New("some of the range's events are gone from the stream")

// Range is consecutive events of one epoch that a subscription has yet to settle.
type Range struct {
	sub *Subscription
	span
	epoch uint64
	bytes int64
	// addr is at or before the frame of the first event.
	addr int64
	// view decides the events' times. A pin fixes it.
	view   view
	pinned bool
	// Repinned is set on a range that was pinned by an earlier reader, and so
	// may have been sent already.
	Repinned bool
}

var _ event.Range = (*Range)(nil)

// First is the id of the first event's place in the stream.
func (r *Range) First() event.ID { return event.ID{Epoch: r.epoch, Offset: r.From} }

// Len is the number of events.
func (r *Range) Len() int { return int(r.len()) }

// Bytes is about the size of the payloads.
func (r *Range) Bytes() int { return int(min(r.bytes, math.MaxInt32)) }

// Each reads the events from the ring or the log.
func (r *Range) Each(visit func(event.Slice) error) error {
	return r.sub.walk(r.span, r.addr, r.view, visit, func(missing span) error {
		r.sub.lose(missing)
		return ErrGap
	})
}

// walk visits the events of a span, and the gaps between them.
func (sub *Subscription) walk(rest span, addr int64, v view, visit func(event.Slice) error, gap func(span) error) error {
	w := walker{sub: sub, addr: addr}
	defer w.close()
	for rest.len() > 0 {
		missing, err := w.find(rest.From)
		if err != nil {
			return err
		}
		var slice event.Slice
		if missing.len() == 0 {
			if slice, err = w.events(sub.viewed(rest, v)); err != nil {
				missing = span{rest.From, w.end()}
			}
		}
		if missing.len() > 0 {
			rest.From, err = missing.To, gap(missing)
		} else {
			rest.From, err = rest.From+uint64(slice.Len()), visit(slice)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// viewed gives the start of a span that is read under one view, and that view: v, unless FixTimes chose.
func (sub *Subscription) viewed(rest span, v view) (span, view) {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	if sub.timesFixed || v == asFixed {
		var until uint64
		v, until = sub.record.viewAt(rest.From)
		rest.To = min(rest.To, until)
	}
	return rest, v
}

// EachPending visits the subscription's backlog as it is now, and settles
// nothing. It passes over what is damaged or is trimmed meanwhile.
func (sub *Subscription) EachPending(visit func(event.Slice) error) error {
	sub.stream.mu.Lock()
	parts := sub.record.pending(sub.backlog())
	sub.stream.mu.Unlock()
	for _, part := range parts {
		if err := sub.walk(part, unknownAddr, everything, visit, func(span) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

func (r *Range) part(s span) *Range {
	share := float64(s.len()) / float64(r.len())
	return &Range{sub: r.sub, span: s, epoch: r.epoch, bytes: int64(share * float64(r.bytes)), addr: r.addr, view: r.view, pinned: r.pinned}
}

// Cut gives the range's events from index i up to j.
func (r *Range) Cut(i, j int) *Range {
	return r.part(span{r.From + uint64(max(i, 0)), r.From + uint64(min(j, r.Len()))})
}

// Halves splits a range of two or more events.
func (r *Range) Halves() []*Range { return []*Range{r.Cut(0, r.Len()/2), r.Cut(r.Len()/2, r.Len())} }

// Pending gives the parts of the range that are still to be settled, and
// whether that is all of it.
func (r *Range) Pending() (parts []*Range, whole bool) {
	s := r.sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.sub.record.countPending(r.span) == r.len() {
		return nil, true
	}
	for _, part := range r.sub.record.pending(r.span) {
		parts = append(parts, r.part(part))
	}
	return parts, false
}

// Generation tells a range from the same one sent again on purpose.
func (r *Range) Generation() uint64 {
	r.sub.stream.mu.Lock()
	defer r.sub.stream.mu.Unlock()
	return r.sub.record.Generation
}

// PinAs stores the bounds of the parts in place of the range's own, and
// returns once they are on disk. Until they are settled, any later reader
// forms the same ranges, with the same times. A range is first pinned as itself.
func (r *Range) PinAs(parts ...*Range) error {
	s, record := r.sub.stream, &r.sub.record
	if !r.pinned {
		r.view, r.pinned = s.store.firmView(), true
	}
	s.mu.Lock()
	record.Pins = slices.DeleteFunc(record.Pins, func(p pin) bool { return p.From < r.To && r.From < p.To })
	at := slices.IndexFunc(record.Pins, func(p pin) bool { return p.From >= r.To })
	if at < 0 {
		at = len(record.Pins)
	}
	for i, part := range parts {
		part.view, part.pinned = r.view, true
		record.Pins = slices.Insert(record.Pins, at+i, pin{part.span, part.bytes, r.view})
	}
	s.store.dirty.Store(true)
	s.mu.Unlock()
	return s.store.Flush()
}

// SetAside settles the range as dead letters, which are synced already.
func (r *Range) SetAside() {
	r.settle(func(sub *Subscription) { sub.record.DeadLetters += sub.settle(r.span) })
}

// GaveUp settles the range as dropped by a best_effort sink.
func (r *Range) GaveUp() { r.settle(func(sub *Subscription) { sub.drop(r.span, DropGaveUp) }) }

func (r *Range) settle(count func(*Subscription)) {
	s := r.sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	count(r.sub)
	s.trimRing()
}
