package streams

import (
	"context"
	"io"
	"math"
	"time"

	"github.com/outfall/outfall/policy"
)

// Reader cuts a subscription's backlog into ranges. One goroutine calls Next,
// and a subscription has one reader at a time.
type Reader struct {
	// Enough, if set before Next, is the size from which a range waits for no
	// more events. It still takes all that are there.
	Enough int64

	sub                 *Subscription
	batchBytes          int64
	maxEvents, maxBytes int64
	maxAge              policy.BufferAge
	wake                chan struct{}
	walker              walker
	// open is the range being formed, and opened the frame that it starts in.
	open   *Range
	opened spot

	// Guarded by the stream's lock: the first offset that is in no range yet,
	// and the one at which a draining reader ends.
	next, stop uint64

	// behind is the reader that LiveFirst gave. On that one fillsIn is set, and
	// passed, which the stream's lock guards, holds what it has yet to cut.
	behind  *Reader
	fillsIn bool
	passed  []span
}

const notDraining = math.MaxUint64

// Read starts reading at the cursor. The caller closes the reader.
func (sub *Subscription) Read(size policy.BatchSize, maxAge policy.BufferAge) *Reader {
	r := &Reader{
		sub: sub, maxAge: maxAge, wake: make(chan struct{}, 1), stop: notDraining,
		walker: walker{sub: sub, addr: unknownAddr},
	}
	r.maxEvents, r.batchBytes = size.Limits()
	r.maxBytes = r.batchBytes
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	r.next, sub.reader = sub.record.Cursor, r
	return r
}

// Close ends the reading. What is not settled goes to the next reader.
func (r *Reader) Close() {
	s := r.sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.sub.reader != r {
		return
	}
	r.sub.reader, r.sub.sending = nil, nil
	r.sub.resolveDoubts(span{0, math.MaxUint64}, r.sub.record.countDropped)
	r.sub.keepDecoded(liveFrame{})
	s.trimRing()
}

// Limit bounds the ranges to come below their batch size, in place of any
// earlier limit. It is called between calls of Next.
func (r *Reader) Limit(bytes int64) { r.maxBytes = min(r.batchBytes, bytes) }

// Drain makes Next stop waiting for ranges to fill, and end with io.EOF after
// the events that the stream has now. Any goroutine may call it.
func (r *Reader) Drain() {
	s := r.sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	r.stop = min(r.stop, s.history.End)
	signal(r.wake)
	if r.behind != nil {
		r.behind.stop = r.stop
		signal(r.behind.wake)
	}
}

// Next waits for the next range. It counts the gaps that it passes. After an
// error from the disk it can be called again.
func (r *Reader) Next(ctx context.Context) (*Range, error) {
	var timer *time.Timer
	for {
		if r.behind != nil && r.open == nil {
			if err := r.passBacklog(); err != nil {
				return nil, err
			}
		}
		closed, err := r.extend()
		r.walker.close()
		if err != nil {
			return nil, err
		}
		var expired <-chan time.Time
		if !closed {
			wait, timed, err := r.patience()
			if err != nil {
				return nil, err
			}
			if closed = timed && wait <= 0; timed && !closed {
				if timer == nil {
					timer = time.NewTimer(wait)
					defer timer.Stop()
				}
				timer.Reset(wait)
				expired = timer.C
			}
		}
		if closed {
			formed := r.open
			if r.open = nil; !formed.pinned {
				formed.view = r.sub.stream.store.clock.known.Load().view
			}
			return formed, nil
		}
		select {
		case <-r.wake:
		case <-expired:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// patience is how much longer the open range may wait for more events.
func (r *Reader) patience() (wait time.Duration, timed bool, err error) {
	s := r.sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.open == nil {
		if r.drained() {
			return 0, false, io.EOF
		}
		return 0, false, nil
	}
	if r.stop != notDraining || r.sub.pressed(r.opened) || r.Enough > 0 && r.open.bytes >= r.Enough {
		return 0, true, nil
	}
	age := s.store.clock.running() - r.opened.Running
	wait, timed = r.maxAge.Remaining(age)
	if lag := r.sub.maxLag; lag != nil && lag.Age > 0 && (!timed || lag.Age.Std()/2-age < wait) {
		return lag.Age.Std()/2 - age, true, nil
	}
	return wait, timed, nil
}

// pressed reports whether the events from a frame on can wait no longer, or they
// would come to hold up publishers or be lost. The stream's lock is held.
func (sub *Subscription) pressed(oldest spot) bool {
	s := sub.stream
	room := int64(s.settings.Buffer.Size)
	if s.settings.WAL.Enabled {
		room = int64(s.settings.WAL.MaxBytes)
		if s.store.tight() {
			room = s.settings.WAL.SegmentBytes()
		}
	}
	behind, age := s.endAddr-oldest.addr, s.store.clock.running()-oldest.Running
	return s.stalled > 0 || 2*behind > room || !sub.maxLag.Allows(2*behind, 2*age)
}

// extend adds to the open range what the stream has now, and reports whether
// the range can take no more.
func (r *Reader) extend() (closed bool, err error) {
	for {
		available, pinned := r.available()
		if r.open != nil && (available.From != r.open.To || pinned != nil) {
			return true, nil
		}
		if available.len() == 0 {
			return false, nil
		}
		missing, err := r.walker.find(available.From)
		switch {
		case err != nil:
			return false, err
		case missing.len() > 0:
			r.sub.lose(missing)
		case r.open != nil && r.open.epoch != r.walker.first.Epoch:
			return true, nil
		case pinned != nil:
			r.begin(available.From)
			r.open.Repinned, r.open.pinned, r.open.view = true, true, pinned.View
			r.take(available.To, pinned.Bytes)
			return true, nil
		case r.fill(available):
			return true, nil
		}
	}
}

// available gives the next offsets that may form one range, and the pin that
// fixes them if there is one.
func (r *Reader) available() (span, *pin) {
	s, record := r.sub.stream, &r.sub.record
	s.mu.Lock()
	defer s.mu.Unlock()
	available := record.nextPending(r.share())
	if available.From != r.next {
		r.walker.close()
		r.next, r.walker.addr = available.From, unknownAddr
	}
	for _, p := range record.Pins {
		if p.From > available.From {
			available.To = min(available.To, p.From)
			break
		}
		if p.To > available.From {
			available.To = min(available.To, p.To)
			return available, &p
		}
	}
	return available, nil
}

// fill adds what fits of the frame that the walker is on, and reports whether
// the range is full.
func (r *Reader) fill(available span) (full bool) {
	w := &r.walker
	events, bytes := r.maxEvents, r.maxBytes
	if r.open != nil {
		events, bytes = events-int64(r.open.len()), bytes-r.open.bytes
	}
	wanted := span{available.From, min(available.To, w.end(), available.From+uint64(events))}
	size := int64(w.bytes)
	if whole := wanted.len() == uint64(w.count); !whole || size > bytes {
		// A range that is more than half full ends between frames, which
		// spares decoding one to measure its events.
		if whole && bytes < r.maxBytes/2 {
			return true
		}
		slice, err := w.events(wanted, asStored)
		if err != nil {
			r.sub.lose(span{wanted.From, w.end()})
			return false
		}
		fitting := slice.Fitting(bytes)
		if fitting == 0 && r.open != nil {
			return true
		}
		fitting = max(fitting, 1)
		full = fitting < slice.Len()
		wanted.To, size = wanted.From+uint64(fitting), int64(slice.Cut(0, fitting).Bytes())
	}
	if r.open == nil {
		r.begin(wanted.From)
	}
	r.take(wanted.To, size)
	return full || int64(wanted.len()) == events || size >= bytes
}

func (r *Reader) begin(offset uint64) {
	r.opened = r.walker.spot
	r.open = &Range{sub: r.sub, span: span{offset, offset}, epoch: r.opened.first.Epoch, addr: r.opened.addr}
}

func (r *Reader) take(upTo uint64, bytes int64) {
	r.open.To, r.open.bytes = upTo, r.open.bytes+bytes
	r.sub.stream.mu.Lock()
	defer r.sub.stream.mu.Unlock()
	r.next = upTo
}
