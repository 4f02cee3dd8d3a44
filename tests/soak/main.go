// Command soak runs one node for a long time under a memory cap, through random
// outages, reloads and kills, and then reads back from every destination.
//
// It passes if each sink's counts add up to what its destination holds, nothing
// that was acknowledged is missing, the node never ended by itself, and it used
// no more memory, goroutines, files or disk late in a long life than early in it.
// It takes root, for the cgroup. OUTFALL_SEED chooses the faults.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

const (
	memoryCap = 128 << 20
	// Each tick brings so many events by each way; Modbus is polled about twice.
	tick               = 100 * time.Millisecond
	httpEach, mqttEach = 20, 10
	// Nothing kills the node between these parts of the run, or a leak could not show.
	calmFrom, calmUntil = 0.2, 0.85
)

func main() {
	duration := flag.Duration("duration", 30*time.Minute, "how long events and faults go on; at least 2m")
	binary := flag.String("binary", "", "the daemon; by default it is built")
	flag.Parse()
	var problems []string
	rig.Run(os.TempDir(), func(t rig.T) {
		if *duration < 2*time.Minute {
			t.Fatalf("-duration must be at least 2m, to tell a leak from warming up")
		}
		s := newSite(t, *binary)
		faults := newFaults(s, *duration)
		use := run(s, faults, *duration)
		fmt.Printf("\n%v under a cap of %d MiB: %v\n", *duration, memoryCap>>20, faults)
		problems = append(use.report(s), readBack(s)...)
	})
	// Out here, since a failure within would bury the tables under the log of every process.
	if len(problems) > 0 {
		fmt.Printf("\nFAIL\n  %s\n", strings.Join(problems, "\n  "))
		os.Exit(1)
	}
	fmt.Println("\nPASS")
}

// run is one loop, so that no sample or message meets a server that is half up.
func run(s *site, faults *faults, duration time.Duration) *usage {
	senders := s.http.Start(s.t, rig.Load{URL: s.node.URL(), PerRequest: httpEach, Pause: tick, Broken: rig.Abandon})
	use, start := new(usage), time.Now()
	for ticks := 0; time.Since(start) < duration; ticks++ {
		time.Sleep(tick)
		s.publish()
		s.wantAlive()
		elapsed := time.Since(start)
		part := float64(elapsed) / float64(duration)
		calm := part > calmFrom && part < calmUntil
		if ticks%5 == 0 {
			use.sample(s, calm)
		}
		if ticks%600 == 0 {
			s.t.Logf("%8v  %v", elapsed.Round(time.Second), use)
		}
		faults.step(elapsed, calm)
	}
	faults.end()
	senders.AwaitAccepted(1)
	senders.Stop()
	s.publish()
	s.plc.Kill()
	return use
}
