package streams

import (
	"hash/fnv"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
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

// Machine reads a machine's clocks, all but Running.
type Machine func() Clocks

// ClockStats describes the wall clock.
type ClockStats struct{}

// SetClockWait sets node.clock_wait.
func (st *Store) SetClockWait(time.Duration) {}

// clock is the node's running clock.
type clock struct {
	start        time.Time // with a monotonic reading
	base         time.Duration
	boot         uint64
	bootToStart  atomic.Int64
	synchronised atomic.Bool
}

func newClock() *clock {
	c := &clock{start: time.Now()}
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		hash := fnv.New64a()
		_, _ = hash.Write(id)
		c.boot = hash.Sum64()
	}
	c.askKernel()
	return c
}

// askKernel refreshes what is too slow to ask for each frame.
func (c *clock) askKernel() {
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) == nil {
		c.bootToStart.Store(uptime.Nano() - int64(time.Since(c.start)))
	}
	state, err := unix.Adjtimex(new(unix.Timex))
	c.synchronised.Store(err == nil && state != unix.TIME_ERROR)
}

// resumeFrom makes the clock start no earlier than a stored reading. It is
// called only while the store opens.
func (c *clock) resumeFrom(running time.Duration) { c.base = max(c.base, running) }

func (c *clock) running() time.Duration { return c.base + time.Since(c.start) }

func (c *clock) read() Clocks {
	now := time.Now()
	elapsed := now.Sub(c.start)
	return Clocks{
		Wall: now.UnixNano(), Synchronised: c.synchronised.Load(),
		Boot: c.boot, Uptime: time.Duration(c.bootToStart.Load()) + elapsed,
		Running: (c.base + elapsed).Truncate(time.Millisecond),
	}
}
