package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/tests/rig"
)

// cpus are the two that the benchmark uses.
type cpus struct{ harness, daemon int }

func findCPUs(t rig.T) cpus {
	var allowed unix.CPUSet
	rig.Must(t, unix.SchedGetaffinity(0, &allowed))
	var found []int
	for cpu := 0; len(found) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			found = append(found, cpu)
		}
	}
	if len(found) < 2 {
		t.Fatalf("the benchmark needs two cores")
	}
	return cpus{found[0], found[len(found)-1]}
}

// useCores gives this process and the daemons one core each, or has them share two.
func (b *bench) useCores(t rig.T, cores int) {
	var own, theirs unix.CPUSet
	own.Set(b.cpus.harness)
	theirs.Set(b.cpus.daemon)
	if cores == 2 {
		own.Set(b.cpus.daemon)
		theirs = own
	}
	b.launch.CPUs = &theirs
	runtime.GOMAXPROCS(cores)
	// The second pass catches a thread that was started during the first.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		rig.Must(t, err)
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			rig.Must(t, err)
			_ = unix.SchedSetaffinity(id, &own) // It fails only for a thread that has ended.
		}
	}
}

// ownCPUTime is the user and system time that the senders and receivers took.
func ownCPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Linux always has this clock.
	return time.Duration(used.Nano())
}

func machine(t rig.T, dir string) string {
	var system unix.Utsname
	rig.Must(t, unix.Uname(&system))
	cpuInfo, err := os.ReadFile("/proc/cpuinfo")
	rig.Must(t, err)
	model := runtime.GOARCH
	for line := range strings.Lines(string(cpuInfo)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			model = strings.TrimSpace(value)
		}
	}
	return fmt.Sprintf("%s, %d cores, Linux %s, %s, %s", model, runtime.NumCPU(),
		unix.ByteSliceToString(system.Release[:]), fileSystem(t, dir), runtime.Version())
}

// fileSystem names the type of the file system that holds dir.
func fileSystem(t rig.T, dir string) string {
	var stat unix.Stat_t
	rig.Must(t, unix.Stat(dir, &stat))
	device := fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	rig.Must(t, err)
	for line := range strings.Lines(string(mounts)) {
		if mount, source, ok := strings.Cut(line, " - "); ok && strings.Fields(mount)[2] == device {
			return strings.Fields(source)[0]
		}
	}
	return "an unknown file system"
}
