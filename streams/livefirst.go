package streams

import (
	"time"

	"github.com/outfall/outfall/policy"
)

const (
	// freshFor is how long past max_buffer_age an event counts as new.
	freshFor = time.Second
	// maxGaps bounds the stretches of backlog between delivered events, since the
	// cursor file lists them. At the bound events go in order until one is filled.
	maxGaps = 256
)

// LiveFirst makes the reader pass over a backlog and go on with new events. It
// gives the reader of what is passed over, which ends when this one is closed.
func (r *Reader) LiveFirst() *Reader {
	r.sub.stream.mu.Lock()
	defer r.sub.stream.mu.Unlock()
	r.behind = &Reader{
		sub: r.sub, maxAge: policy.SendAtOnce, wake: make(chan struct{}, 1), stop: notDraining, fillsIn: true,
		walker: walker{sub: r.sub, addr: unknownAddr}, maxEvents: r.maxEvents, batchBytes: r.batchBytes, maxBytes: r.batchBytes,
	}
	return r.behind
}

// passBacklog hands the events that are no longer new to the reader behind, if
// they are more than one range would hold. It passes no pin: that range may be
// stored already, and must go again while the destination remembers it.
func (r *Reader) passBacklog() error {
	s, record := r.sub.stream, &r.sub.record
	available, pinned := r.available()
	if available.len() == 0 || pinned != nil {
		return nil
	}
	defer r.walker.close()
	if missing, err := r.walker.find(available.From); err != nil || missing.len() > 0 {
		return err
	}
	oldest, since := r.walker.spot, s.store.clock.running()-freshFor-max(0, time.Duration(r.maxAge))
	s.mu.Lock()
	waiting := int64(record.countPending(span{available.From, s.history.End}))
	mayPass := len(record.Ahead) < maxGaps
	s.mu.Unlock()
	if !mayPass || oldest.Running >= since || waiting <= r.maxEvents && waiting*int64(oldest.bytes/oldest.count) <= r.maxBytes {
		return nil
	}
	fresh, err := s.seek(func(f spot) bool { return f.Running >= since })
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range record.Pins {
		if p.To > r.next {
			fresh = min(fresh, p.From)
		}
	}
	if r.stop == notDraining && fresh > r.next {
		r.behind.passed = append(r.behind.passed, span{r.next, fresh})
		r.next, r.walker.addr = fresh, unknownAddr
		signal(r.behind.wake)
	}
	return nil
}

// share gives the offsets that are the reader's to cut next. The stream's lock is held.
func (r *Reader) share() span {
	if !r.fillsIn {
		return span{r.next, min(r.sub.stream.history.End, r.stop)}
	}
	for ; len(r.passed) > 0; r.passed = r.passed[1:] {
		if rest := (span{max(r.next, r.passed[0].From), r.passed[0].To}); r.sub.record.countPending(rest) > 0 {
			return rest
		}
	}
	return span{r.next, r.next}
}

// drained reports whether a draining reader has cut its last range. The stream's lock is held.
func (r *Reader) drained() bool {
	if r.fillsIn {
		return r.stop != notDraining && len(r.passed) == 0
	}
	return r.next >= r.stop
}
