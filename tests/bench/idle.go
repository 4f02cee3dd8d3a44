package main

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/tests/rig"
)

var _ = register("idle", (*bench).idle)

func (b *bench) idle() table {
	const rest = 2 * time.Second
	run := func(tags string) func(rig.T) []float64 {
		return func(t rig.T) []float64 {
			receiver := rig.NewReceiver(t, &rig.Ledger{Corpus: b.corpus}).Up()
			node := b.node(t).Configure(rig.Config{Sinks: []string{rig.PushSink("out", receiver.URL)}})
			node.Binary = install(t, tags)
			file, err := os.Stat(node.Binary)
			rig.Must(t, err)
			node.Start()
			startUp := time.Since(node.Started)
			time.Sleep(rest)
			idle := node.ResidentBytes()
			receiver.Ledger.Send(t, rig.Load{URL: node.URL(), Events: 1})
			node.AwaitDrained("out")
			time.Sleep(rest)
			return []float64{mebibytes(idle), mebibytes(node.ResidentBytes()), mebibytes(node.PeakBytes()), startUp.Seconds() * 1e3, mebibytes(file.Size())}
		}
	}
	return table{
		"A node from http to http_push, built as for a release, at rest. Memory includes the pages of the binary, which starting up maps and then gives back.",
		[]column{{"Idle MiB", 1, true}, {"MiB after an event and a scrape", 1, true}, {"Peak MiB", 1, true}, {"Start-up ms", 1, true}, {"Binary MiB", 1, true}},
		[]row{{"slim build", run("slim")}, {"full build", run("")}},
	}
}

// install builds the daemon as for a release.
func install(t rig.T, tags string) (binary string) {
	binary = filepath.Join(t.TempDir(), "outfall")
	rig.Output(t, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-ldflags=-s -w", "-tags="+tags, "-o", binary, "github.com/outfall/outfall/cmd/outfall")
	uncache(t, binary)
	return binary
}

// uncache leaves a program on disk and not in the page cache, as after a boot.
// How a file came into the cache decides how much of it a fault maps.
func uncache(t rig.T, program string) {
	file, err := os.Open(program)
	rig.Must(t, err)
	defer file.Close()
	rig.Must(t, file.Sync())
	rig.Must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
