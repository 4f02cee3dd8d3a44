package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

// sample is what one run took.
type sample struct {
	Events     int     `json:"events"`
	Seconds    float64 `json:"seconds"`
	CPUSeconds float64 `json:"cpu_seconds"`
	PeakMiB    float64 `json:"peak_mib"`
}

func (s sample) rate() float64 { return float64(s.Events) / s.Seconds }

func (s sample) cpuNanos() float64 { return 1e9 * s.CPUSeconds / float64(s.Events) }

type reading struct {
	at  time.Time
	cpu time.Duration
}

// during measures a running process for as long as work takes.
func (j *job) during(p *rig.Process, work func()) sample {
	defer j.record(p)()
	return j.meter(p, reading{time.Now(), p.CPUTime()}, work)
}

// fromStart measures a process from its start until done.
func (j *job) fromStart(p *rig.Process, done func() bool) sample {
	defer j.record(p)()
	return j.meter(p, reading{at: p.Started}, func() { j.await(p, done) })
}

// toExit measures a process from its start until it has succeeded.
func (j *job) toExit(p *rig.Process) sample {
	defer j.record(p)()
	elapsed, peak := awaitExit(p)
	return sample{j.events, elapsed.Seconds(), p.CPUTime().Seconds(), mebibytes(peak)}
}

// meter takes the rate from the middle nine tenths of the CPU time. A run is so
// short that a handshake, or the timer of a last short batch, would else decide it.
func (j *job) meter(p *rig.Process, first reading, work func()) sample {
	trace, stop := []reading{first}, make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(2 * time.Millisecond):
				trace = append(trace, reading{time.Now(), p.CPUTime()})
			}
		}
	})
	func() {
		defer reader.Wait()
		defer close(stop)
		work()
	}()
	trace = append(trace, reading{time.Now(), p.CPUTime()})
	busy := trace[len(trace)-1].cpu - first.cpu
	when := func(cpu time.Duration) time.Time {
		i := max(1, slices.IndexFunc(trace, func(r reading) bool { return r.cpu >= first.cpu+cpu }))
		before, after := trace[i-1], trace[i]
		share := float64(first.cpu+cpu-before.cpu) / float64(max(1, after.cpu-before.cpu))
		return before.at.Add(time.Duration(share * float64(after.at.Sub(before.at))))
	}
	return sample{j.events, when(busy-busy/20).Sub(when(busy/20)).Seconds() / 0.9, busy.Seconds(), mebibytes(p.PeakBytes())}
}

// await asks done only now and then, and mostly once the process has gone quiet,
// since a scrape takes the daemon's time.
func (j *job) await(p *rig.Process, done func() bool) {
	const pause = 10 * time.Millisecond
	began := time.Now()
	for asked := (time.Time{}); ; {
		before := p.CPUTime()
		time.Sleep(pause)
		exited, quiet, waited := p.Exited(), p.CPUTime()-before < pause/50, time.Since(asked)
		if exited || quiet && waited > max(6*pause, time.Since(began)/8) || waited > time.Second && time.Since(began) > time.Second {
			if asked = time.Now(); done() {
				return
			} else if exited {
				j.t.Fatalf("the process ended early")
			}
		}
	}
}

// awaitExit gives how long a process that succeeds has run, and its peak memory.
func awaitExit(process *rig.Process) (elapsed time.Duration, peakBytes int64) {
	for ; !process.Exited(); time.Sleep(2 * time.Millisecond) {
		peakBytes = max(peakBytes, process.PeakBytes())
	}
	elapsed = time.Since(process.Started)
	process.Expect(0)
	return elapsed, peakBytes
}

// record has perf watch a process, if that was asked for, until report is called.
func (j *job) record(p *rig.Process) (report func()) {
	if !j.profile {
		return func() {}
	}
	file := filepath.Join(j.t.TempDir(), "perf.data")
	perf := rig.Launch{}.Start(j.t, "perf", "record", "--no-buildid", "--no-bpf-event", "-o", file, "-p", strconv.Itoa(p.Pid()))
	rig.Await(j.t, "perf", func() bool {
		info, err := os.Stat(file)
		return err == nil && info.Size() > 0 || perf.Exited()
	})
	return func() {
		_ = syscall.Kill(perf.Pid(), syscall.SIGINT) // It ends by itself with its process.
		rig.Await(j.t, "perf", perf.Exited)
		lines := strings.Split(string(rig.Output(j.t, "perf", "report", "--quiet", "--stdio", "--sort=symbol", "-i", file)), "\n")
		for _, line := range lines[:min(len(lines), 12)] {
			fmt.Fprintln(os.Stderr, "        ", strings.ReplaceAll(strings.TrimRight(line, " -"), module, ""))
		}
	}
}
