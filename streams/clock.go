package streams

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Clocks is when a frame was written.
type Clocks struct {
	// Wall is the wall clock in nanoseconds since 1970, which may be wrong.
	Wall int64
	// Synchronised is set if the kernel called the wall clock synchronised.
	Synchronised bool
	// Boot tells the machine's boots apart, and Uptime is the time since it.
	// With them a wrong Wall can be corrected from any right one of that boot.
	Boot   uint64
	Uptime time.Duration
	// Running is how long the node has run, over all its restarts. Ages come
	// from it alone, so no step of the wall clock deletes anything.
	Running time.Duration
}

// booted is when the wall clock says that the machine booted. Only a step changes it.
func (c Clocks) booted() int64 { return c.Wall - int64(c.Uptime) }

// Machine reads a machine's clocks, all but Running.
type Machine func() Clocks

// FirstRelease is a day before which no Outfall ran.
var FirstRelease = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// clock is the node's running clock, and what it knows of the wall clock.
type clock struct {
	start   time.Time // with a monotonic reading
	base    time.Duration
	machine Machine
	logger  *slog.Logger
	built   time.Time
	// trusted is the last time that the kernel called synchronised.
	trusted atomic.Int64
	wait    atomic.Int64

	// mu orders the changes of known, which is replaced whole.
	mu    sync.Mutex
	known atomic.Pointer[timeline]
	// saveMu guards saved, the timeline that the disk has.
	saveMu sync.Mutex
	saved  *timeline
}

func newClock(o Options) *clock {
	c := &clock{start: time.Now(), machine: o.Clock, logger: o.Log, built: o.Built}
	if c.machine == nil {
		c.machine = thisProcess()
	}
	c.known.Store(newTimeline(nil))
	return c
}

// watch notices a change of the wall clock on a node that stores nothing.
func (c *clock) watch() {
	if now := c.read(); now.Synchronised && !c.known.Load().last().Wrong {
		c.trusted.Store(now.Wall)
	}
}

// resumeFrom makes the clock start no earlier than a stored reading. It is
// called only while the store opens.
func (c *clock) resumeFrom(running time.Duration) { c.base = max(c.base, running) }

func (c *clock) running() time.Duration { return c.base + time.Since(c.start) }

// read gives a reading whose era is known.
func (c *clock) read() Clocks {
	now := c.machine()
	if !c.known.Load().last().covers(now) {
		now = c.beginEra()
	}
	now.Running = c.running().Truncate(time.Millisecond)
	return now
}

// beginEra reads again, since a reading from before a step may get here after one from after it.
func (c *clock) beginEra() Clocks {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, known := c.machine(), c.known.Load()
	last := known.last()
	if last.covers(now) {
		return now
	}
	wall := time.Unix(0, now.Wall)
	next := era{
		Boot: now.Boot, Since: now.Uptime, Booted: now.booted(), Noted: view(c.running()) + plainView + 1, Synchronised: now.Synchronised,
		Wrong: c.beforeAnyBuild(now.Wall) || !now.Synchronised && (wall.Before(c.built) || now.Wall < c.trusted.Load()),
	}
	next.Noted = max(next.Noted, last.Noted+1)
	c.known.Store(newTimeline(append(slices.Clone(known.eras), next)))
	switch {
	case next.Wrong:
		c.logger.Warn("the clock is plainly wrong; events are stored, and their times are corrected if it is set in this boot", "time", wall)
	case last.Boot == now.Boot && stepped(last.Booted, next.Booted):
		c.logger.Info("the clock was set", "by", time.Duration(next.Booted-last.Booted).Round(time.Millisecond))
	}
	return now
}

// beforeAnyBuild is the test for a time whose own build is not known.
func (c *clock) beforeAnyBuild(wall int64) bool {
	return !c.built.IsZero() && wall < FirstRelease.UnixNano()
}

// ClockState is how far the wall clock can be believed.
type ClockState string

// The states of the wall clock.
const (
	ClockSynchronised   ClockState = "synchronised"
	ClockUnsynchronised ClockState = "unsynchronised"
	ClockWrong          ClockState = "wrong"
)

// ClockStates lists them all.
var ClockStates = []ClockState{ClockSynchronised, ClockUnsynchronised, ClockWrong}

// ClockStats describes the wall clock.
type ClockStats struct {
	State ClockState `json:"state"`
	// WaitSeconds is what is left of node.clock_wait, while sinks wait.
	WaitSeconds float64 `json:"wait_seconds,omitempty"`
	// Steps counts the times that it was set in this boot, and StepSeconds is their sum.
	Steps       int     `json:"steps"`
	StepSeconds float64 `json:"step_seconds"`
}

// Clock describes the wall clock now.
func (st *Store) Clock() ClockStats {
	now := st.clock.read()
	eras := st.clock.known.Load().of(now.Boot, everything)
	stats := ClockStats{State: ClockUnsynchronised, WaitSeconds: st.clock.waitLeft().Seconds()}
	for i, e := range eras[1:] {
		if stepped(eras[i].Booted, e.Booted) {
			stats.Steps++
			stats.StepSeconds += time.Duration(e.Booted - eras[i].Booted).Seconds()
		}
	}
	if eras[len(eras)-1].Wrong {
		stats.State = ClockWrong
	} else if now.Synchronised {
		stats.State = ClockSynchronised
	}
	return stats
}

// SetClockWait sets node.clock_wait.
func (st *Store) SetClockWait(wait time.Duration) { st.clock.wait.Store(int64(wait)) }

// waitLeft is how much longer consumers wait for the clock to be set. The wait
// begins once in a boot, so restarts do not prolong it.
func (c *clock) waitLeft() time.Duration {
	if !c.known.Load().last().Wrong {
		return 0
	}
	now := c.read()
	eras := c.known.Load().of(now.Boot, everything)
	if slices.ContainsFunc(eras, func(e era) bool { return !e.Wrong }) {
		return 0
	}
	return max(0, time.Duration(c.wait.Load())-(now.Uptime-eras[0].Since))
}

// WaitsForClock reports whether the consumer should take no events yet, since
// their times may soon be corrected. It never holds up a publisher or costs an event.
func (sub *Subscription) WaitsForClock() bool {
	s := sub.stream
	if s.store.clock.waitLeft() == 0 {
		return false
	}
	oldest, pending := sub.oldestPending()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch wal := s.settings.WAL; {
	case !wal.Enabled && sub.reader != nil && sub.reader.stop != notDraining: // they would die with the process
		return false
	case !pending:
		return true
	case wal.Enabled && !sub.record.Required && s.store.clock.running()-oldest.Running >= wal.Retain.Std()/2:
		return false
	}
	return !sub.pressed(oldest)
}

// ClockEra gives a number that changes whenever the wall clock is set.
func (s *Stream) ClockEra() int64 { return int64(s.store.clock.known.Load().last().Noted) }
