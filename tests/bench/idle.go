package main

import (
	"os"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

var _ = register("idle", (*bench).idle)

func (b *bench) idle() table {
	const rest = 2 * time.Second
	run := func(binary func(rig.T) string) func(rig.T) []float64 {
		return func(t rig.T) []float64 {
			receiver := rig.NewReceiver(t, &rig.Ledger{Corpus: b.corpus}).Up()
			node := b.node(t).Configure(rig.Config{Sinks: []string{rig.PushSink("out", receiver.URL)}})
			node.Binary = binary(t)
			uncache(t, node.Binary)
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
		[]row{{"slim build", run(b.slimBinary)}, {"full build", run(func(rig.T) string { return b.binary })}},
	}
}
