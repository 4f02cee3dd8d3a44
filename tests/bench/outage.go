package main

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/outfall/outfall/tests/rig"
)

var (
	_ = register("outage", (*bench).outage)
	_ = register("backlog", (*bench).backlog)
)

// eachRelay makes a row for Outfall, and one for the peer if it is there.
func (b *bench) eachRelay(run func(rig.T, relay) []float64) []row {
	rows := []row{{"Outfall", func(t rig.T) []float64 { return run(t, b.outfall) }}}
	if b.vlagent != "" {
		rows = append(rows, row{"vlagent", func(t rig.T) []float64 { return run(t, b.peer) }})
	}
	return rows
}

// stall starts a daemon whose receiver is down and sends it a bulk load. It
// also returns how much the data directory took before.
func (b *bench) stall(t rig.T, setUp relay, events int) (d *daemon, receiver *rig.Receiver, emptyBytes int64) {
	receiver = rig.NewReceiver(t, &rig.Ledger{Corpus: b.corpus})
	d = setUp(t, receiver)
	d.start()
	emptyBytes = rig.DiskBytes(t, d.dataDir)
	receiver.Ledger.Send(t, to(d.url, bulk(events)))
	return d, receiver, emptyBytes
}

func (b *bench) outage() table {
	events := max(1, b.events/2)
	return table{
		format(float64(events), 0) + " events in bulk, with the receiver down, and then up. Disk is the growth of the data directory. " +
			"vlagent is restarted in between, which writes out its memory queue. It then sends its blocks still compressed, " +
			"so its drain rate may be that of the receiver's decompression.",
		[]column{{"Disk per payload byte", 3, true}, {"Drained events/s", 0, false}, {"Peak MiB", 1, true}},
		b.eachRelay(func(t rig.T, setUp relay) []float64 {
			d, receiver, emptyBytes := b.stall(t, setUp, events)
			peak := d.PeakBytes()
			if d.queuesInMemory {
				d.Stop()
				d.start()
			}
			disk := float64(rig.DiskBytes(t, d.dataDir)-emptyBytes) / (float64(events) * b.corpus.MeanBytes())
			return []float64{disk, drain(t, receiver), mebibytes(max(peak, d.PeakBytes()))}
		}),
	}
}

func (b *bench) backlog() table {
	waiting := func(bytes float64) row {
		return row{humanize.Bytes(uint64(bytes)), func(t rig.T) []float64 {
			d, receiver, _ := b.stall(t, b.outfall, 1+int(bytes/b.corpus.MeanBytes()))
			filling := d.PeakBytes()
			d.Stop()
			d.start()
			startUp, ready := time.Since(d.Started), d.PeakBytes()
			rate := drain(t, receiver)
			return []float64{startUp.Seconds() * 1e3, mebibytes(filling), mebibytes(ready), mebibytes(d.PeakBytes()), rate}
		}}
	}
	return table{
		"Outfall takes this much payload with the receiver down, is restarted, and drains it. Start-up ends when /readyz says so.",
		[]column{{"Start-up ms", 1, true}, {"Peak MiB filling", 1, true}, {"Peak MiB when ready", 1, true}, {"Peak MiB draining", 1, true}, {"Drained events/s", 0, true}},
		[]row{waiting(400 * float64(b.events)), waiting(4 * float64(b.events))},
	}
}
