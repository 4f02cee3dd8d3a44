package streams

import (
	"slices"
	"strconv"
	"time"

	"github.com/outfall/outfall/streams/event"
)

// Relayed says how many of a stream's events come out of another. Their times
// were assigned before their frames were written, perhaps in another boot.
type Relayed uint8

// The shares of relayed events.
const (
	NoneRelayed Relayed = iota
	SomeRelayed
	AllRelayed
)

// SetRelayed is for a stream that tasks write to.
func (s *Stream) SetRelayed(relayed Relayed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relayed = relayed
}

// correction puts right the times that this node assigned to one frame's events.
type correction struct {
	frame Clocks
	// eras is the frame's boot, and own the index of the frame's era.
	eras    []era
	own     int
	relayed Relayed
}

// correction reports whether the frame may need any.
func (s *Stream) correction(frame Clocks, v view) (c correction, needed bool) {
	clock := s.store.clock
	if v == asStored {
		return c, false
	}
	c = correction{frame: frame, eras: clock.known.Load().of(frame.Boot, v)}
	after := len(c.eras)
	for after > 0 && c.eras[after-1].Since > frame.Uptime {
		after--
	}
	if c.own = after - 1; c.own < 0 || stepped(c.eras[c.own].Booted, frame.booted()) {
		own := era{Boot: frame.Boot, Booted: frame.booted(), Synchronised: frame.Synchronised, Wrong: clock.beforeAnyBuild(frame.Wall)}
		if len(c.eras) == 0 && !own.Wrong {
			return c, false
		}
		c.eras, c.own = slices.Insert(slices.Clone(c.eras), after, own), after
	}
	if len(c.eras) == 1 && !c.eras[0].Wrong {
		return c, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.relayed = s.relayed
	return c, true
}

// target is the era whose clock is believed for the times of era i: the next
// that was synchronised, or else the last that is not plainly wrong.
func (c *correction) target(i int) (_ era, exists bool) {
	if next := slices.IndexFunc(c.eras[i:], func(e era) bool { return e.Synchronised && !e.Wrong }); next >= 0 {
		return c.eras[i+next], true
	}
	for _, e := range slices.Backward(c.eras) {
		if !e.Wrong {
			return e, true
		}
	}
	return era{}, false
}

// shift is what corrects a time of era i.
func (c *correction) shift(i int) (by int64, certain bool) {
	to, certain := c.target(i)
	if certain && stepped(to.Booted, c.eras[i].Booted) {
		by = to.Booted - c.eras[i].Booted
	}
	return by, certain
}

// assignedIn finds the era of a time. That is the frame's, unless the clock was
// set while the event was on its way to the log.
func (c *correction) assignedIn(t int64, marked bool) (i int, found bool) {
	for i = c.own; i >= 0; i-- {
		e := c.eras[i]
		// A step is noticed up to one round of maintenance after it happens.
		earliest, latest := e.Since-2*tidyEvery, c.frame.Uptime
		if i < c.own {
			latest = c.eras[i+1].Since
		}
		if c.relayed != NoneRelayed {
			earliest = 0
		}
		// Whoever relays a wrong time has been given it with the mark.
		fits := marked == e.Wrong || !marked && c.relayed != AllRelayed
		if uptime := time.Duration(t - e.Booted); fits && earliest <= uptime && uptime < latest+leastStep {
			return i, true
		}
	}
	return c.own, c.relayed == NoneRelayed
}

// apply is for event.Batch.Retimed.
func (c *correction) apply(e *event.Event) (changed bool) {
	var scratch [16]byte
	thisBoot := strconv.AppendUint(scratch[:0], c.frame.Boot, 16)
	boot, marked := e.Attrs.Get(event.AttrTimeBoot)
	if marked && string(boot) != string(thisBoot) {
		return false
	}
	i, found := c.assignedIn(e.Time, marked)
	if !found {
		return false
	}
	by, certain := c.shift(i)
	switch e.Time += by; {
	case certain && marked:
		e.Attrs = e.Attrs.Without(event.AttrTimeUncertain, event.AttrTimeBoot)
	case !certain && !marked:
		e.Attrs = e.Attrs.With(event.AttrTimeUncertain, "true").With(event.AttrTimeBoot, string(thisBoot))
	default:
		return by != 0
	}
	return true
}

// wallOf is when a frame was written, as well as that is known.
func (s *Stream) wallOf(f spot) int64 {
	c, needed := s.correction(f.Clocks, everything)
	if !needed {
		return f.Wall
	}
	by, _ := c.shift(c.own)
	return f.Wall + by
}

// viewChange says under which view the events from an offset on are read.
type viewChange struct {
	From uint64 `json:"from"`
	View view   `json:"view"`
}

// FixTimes is for a consumer that rebuilds its state from the log. It has the
// events from offset on corrected by what is known now, on every reading of
// them, and leaves earlier ones as they were read. It returns once that is on disk.
func (sub *Subscription) FixTimes(offset uint64) error {
	s, r := sub.stream, &sub.record
	now := s.store.firmView()
	s.mu.Lock()
	sub.timesFixed = true
	if last, _ := r.viewAt(offset); last != now {
		needed := r.Cursor
		if r.Hold != nil {
			needed = min(needed, *r.Hold)
		}
		for len(r.Views) > 1 && r.Views[1].From <= needed {
			r.Views = r.Views[1:]
		}
		r.Views = append(slices.DeleteFunc(r.Views, func(c viewChange) bool { return c.From >= offset }), viewChange{offset, now})
		sub.viewsDue = true
		s.store.dirty.Store(true)
	}
	due := sub.viewsDue
	s.mu.Unlock()
	if !due {
		return nil
	}
	err := s.store.FlushFirmly()
	s.mu.Lock()
	defer s.mu.Unlock()
	sub.viewsDue = err != nil
	return err
}

// viewAt gives the view that FixTimes chose for an offset, and the offset at which it ends.
func (r *cursorRecord) viewAt(offset uint64) (v view, until uint64) {
	v = plainView
	for _, change := range r.Views {
		if change.From > offset {
			return v, change.From
		}
		v = change.View
	}
	return v, notDraining
}
