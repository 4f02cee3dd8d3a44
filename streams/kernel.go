package streams

import (
	"hash/fnv"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// kernel reads this machine's clocks. It keeps what is too slow to ask for each frame.
type kernel struct {
	start time.Time // with a monotonic reading
	boot  uint64
	// These are the wall clock and the uptime, less the time since start. The first
	// changes when the clock is set, and both when the machine has been suspended.
	wallBase, uptimeBase atomic.Int64
	synchronised         atomic.Bool
	// measured is the time since start at which all this was last asked.
	measured atomic.Int64
}

// ThisMachine reads the kernel's clocks.
func ThisMachine() Machine {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil { // a reboot would look like a step, and shift times that are right
		return thisProcess()
	}
	hash := fnv.New64a()
	_, _ = hash.Write(id)
	k := &kernel{start: time.Now(), boot: hash.Sum64()}
	k.measure()
	return k.read
}

// thisProcess takes each opening of a store for a boot of its own.
func thisProcess() Machine {
	start, boot := time.Now(), drawEpoch()
	return func() Clocks {
		now := time.Now()
		return Clocks{Wall: now.UnixNano(), Boot: boot, Uptime: now.Sub(start)}
	}
}

// measure takes readings until it has some with no pause between them, which would look like a step.
func (k *kernel) measure() {
	for {
		var uptime unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every Linux that runs Go has it
		now := time.Now()
		if elapsed := int64(now.Sub(k.start)); now.Sub(before) < leastStep/10 {
			k.uptimeBase.Store(uptime.Nano() - elapsed)
			state, err := unix.Adjtimex(new(unix.Timex))
			k.synchronised.Store(err == nil && state != unix.TIME_ERROR)
			k.measured.Store(elapsed)
			k.wallBase.Store(now.UnixNano() - elapsed)
			return
		}
	}
}

func (k *kernel) read() Clocks {
	for {
		now := time.Now()
		elapsed := now.Sub(k.start)
		if elapsed-time.Duration(k.measured.Load()) < tidyEvery/2 && !stepped(now.UnixNano()-int64(elapsed), k.wallBase.Load()) {
			return Clocks{Wall: now.UnixNano(), Synchronised: k.synchronised.Load(), Boot: k.boot, Uptime: time.Duration(k.uptimeBase.Load()) + elapsed}
		}
		k.measure()
	}
}
