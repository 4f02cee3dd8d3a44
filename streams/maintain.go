package streams

import (
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/streams/event"
)

const (
	tidyEvery  = time.Second
	flushEvery = 5 * time.Second
)

// maintain runs retention and writes the cursors until the store closes.
func (st *Store) maintain() {
	defer close(st.maintained)
	tick := time.NewTicker(tidyEvery)
	defer tick.Stop()
	for ticks := 1; ; {
		select {
		case <-st.closing:
			return
		case <-st.tidyNow:
			st.step.begin(st.clock)
		case <-tick.C:
			st.step.begin(st.clock)
			st.clock.watch()
			event.TrimBuffers()
			for _, s := range st.Streams() {
				s.mendHead()
				s.probe()
			}
			if ticks%int(flushEvery/tidyEvery) == 0 {
				_ = st.Flush() // a failure is logged, and the cursors stay due
				st.keepReserve()
			}
			ticks++
		}
		st.Tidy()
		st.step.end()
	}
}

// step records since when a loop has been busy with one thing.
type step struct{ since atomic.Int64 }

func (s *step) begin(c *clock) { s.since.Store(int64(c.running()) + 1) }
func (s *step) end()           { s.since.Store(0) }

func (s *step) took(c *clock) time.Duration {
	if since := s.since.Load(); since != 0 {
		return c.running() - time.Duration(since)
	}
	return 0
}

// Stuck is how long the slowest of the store's loops has been in one step,
// such as an fsync. No step waits for a destination. Maintenance takes every
// stream's lock each second, so a deadlock shows too.
func (st *Store) Stuck() time.Duration {
	longest := st.step.took(st.clock)
	for _, s := range st.Streams() {
		longest = max(longest, s.writer.step.took(st.clock))
	}
	return longest
}
