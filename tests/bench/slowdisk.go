package main

import (
	"os"
	"os/exec"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

var _ = register("fsync", (*bench).slowDisk)

// slowDisk shows who waits for an fsync that takes as long as on an SD card.
func (b *bench) slowDisk() table {
	if _, err := exec.LookPath("strace"); err != nil {
		return table{method: "**Not run**: strace, which delays the fsyncs, is not installed."}
	}
	delayed := rig.Strace(os.DevNull, "fsync,fdatasync", "--inject=fsync,fdatasync:delay_exit=10ms")
	return table{
		"32 senders post single events to one stream of Outfall. One more posts to a second stream, and one to a third whose log is off: " +
			"each should wait for its own fsync alone. Then the first stream's sink drains a backlog under that load.",
		[]column{
			{"Busy stream, requests/s", 0, true}, {"Requests per fsync", 1, false}, {"Second stream, ms a request", 2, false},
			{"Log off, ms a request", 2, false}, {"Drained events/s", 0, true},
		},
		[]row{
			{"10 ms added to each fsync", func(t rig.T) []float64 { return b.shareFsyncs(t, delayed) }},
			{"this disk", func(t rig.T) []float64 { return b.shareFsyncs(t, nil) }},
		},
	}
}

func (b *bench) shareFsyncs(t rig.T, wrapper []string) []float64 {
	const window = 2 * time.Second
	streams := []string{"busy", "second", "unlogged"}
	config := rig.Config{Streams: []string{"id: unlogged, wal: {enabled: false}"}}
	var receivers []*rig.Receiver
	var urls []string
	for _, stream := range streams {
		address, receiver := rig.Address(t), rig.NewReceiver(t, &rig.Ledger{Corpus: b.corpus})
		config.Sources = append(config.Sources, rig.HTTPSource(stream, address)+", stream: "+stream)
		config.Sinks = append(config.Sinks, rig.PushSink(stream, receiver.URL)+", stream: "+stream)
		receivers, urls = append(receivers, receiver), append(urls, "http://"+address+"/ingest")
	}
	busy, second, unlogged := receivers[0], receivers[1].Up(), receivers[2].Up()
	node := b.node(t).Configure(config).Start()
	backlog := max(1, b.events/4)
	busy.Ledger.Send(t, to(urls[0], bulk(backlog)))
	node.Stop()

	node.Launch.Wrapper = wrapper
	fsyncs := func() int64 { return node.Metrics().Sum("outfall_stream_fsync_seconds_count", "stream=busy") }
	node.Start()
	fsyncsBefore := fsyncs()
	loads := []*rig.Senders{
		busy.Ledger.Start(t, to(urls[0], single(0))),
		second.Ledger.Start(t, rig.Load{URL: urls[1]}),
		unlogged.Ledger.Start(t, rig.Load{URL: urls[2]}),
	}
	time.Sleep(window)
	rate := func(s *rig.Senders) float64 { return perSecond(s.Accepted(), time.Since(s.Started)) }
	figures := []float64{rate(loads[0]), float64(loads[0].Accepted()) / float64(fsyncs()-fsyncsBefore), 1e3 / rate(loads[1]), 1e3 / rate(loads[2])}
	// These two would take the core from the sink without showing anything more.
	loads[1].Stop()
	loads[2].Stop()

	var counts rig.Counts
	busy.Up()
	rig.Await(t, "the backlog to drain", func() bool {
		counts = busy.Counts()
		return counts.Distinct >= backlog
	})
	figures = append(figures, perSecond(counts.Distinct, counts.LastArrival.Sub(busy.FirstRequest())))
	loads[0].Stop()
	for _, receiver := range receivers {
		receiver.AwaitAll(t)
	}
	return figures
}
