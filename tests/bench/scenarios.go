package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/outfall/outfall/tests/rig"
)

type scenario struct {
	name  string
	table func(*bench) table
}

var scenarios = []scenario{
	{"bulk", func(b *bench) table { return b.compare(b.corpus, bulk(b.events)) }},
	{"single", func(b *bench) table { return b.compare(b.corpus, single(b.requests)) }},
	{"outage", (*bench).outage},
	{"backlog", (*bench).backlog},
	{"fanout", (*bench).fanout},
	{"hung", (*bench).hung},
	{"logs", func(b *bench) table { return b.compare(rig.Logs(b.seed, 70_000), bulk(b.events)) }},
	{"large", func(b *bench) table {
		// The same bytes as in bulk, in all and in a request.
		load := bulk(max(1, b.events/25))
		load.PerRequest /= 25
		return b.compare(rig.Waveforms(b.seed, 3000), load)
	}},
	{"file", (*bench).file},
	{"fsync", (*bench).slowDisk},
	{"kafka-sink", func(b *bench) table { return b.kafkaSmall().sink() }},
	{"kafka-sink-large", func(b *bench) table { return b.kafkaLarge().sink() }},
	{"kafka-source", func(b *bench) table { return b.kafkaSmall().source() }},
	{"kafka-source-large", func(b *bench) table { return b.kafkaLarge().source() }},
	{"nats-sink", func(b *bench) table { return b.natsSink(b.natsSmall()) }},
	{"nats-sink-large", func(b *bench) table { return b.natsSink(b.natsLarge()) }},
	{"nats-source", func(b *bench) table { return b.natsSource(b.natsSmall()) }},
	{"nats-source-large", func(b *bench) table { return b.natsSource(b.natsLarge()) }},
	{"mqtt-source", func(b *bench) table { return b.mqttSmall().source("3.1.1", 1000) }},
	{"mqtt-source-20", func(b *bench) table { return b.mqttSmall().source("3.1.1", 20) }},
	{"mqtt-source-v5", func(b *bench) table { return b.mqttSmall().source("5", 20) }},
	{"mqtt-sink", func(b *bench) table { return b.mqttSmall().sink("3.1.1") }},
	{"mqtt-sink-v5", func(b *bench) table { return b.mqttSmall().sink("5") }},
	{"mqtt-source-large", func(b *bench) table { return b.mqttLarge().source("3.1.1", 1000) }},
	{"mqtt-source-20-large", func(b *bench) table { return b.mqttLarge().source("3.1.1", 20) }},
	{"mqtt-source-v5-large", func(b *bench) table { return b.mqttLarge().source("5", 20) }},
	{"mqtt-sink-large", func(b *bench) table { return b.mqttLarge().sink("3.1.1") }},
	{"mqtt-sink-v5-large", func(b *bench) table { return b.mqttLarge().sink("5") }},
	{"parquet", func(b *bench) table { return b.parquetNarrow().speed() }},
	{"parquet-wide", func(b *bench) table { return b.parquetWide().speed() }},
	{"parquet-size", func(b *bench) table { return b.parquetNarrow().size() }},
	{"parquet-size-wide", func(b *bench) table { return b.parquetWide().size() }},
	{"mcap", (*bench).mcapState},
	{"mcap-scans", (*bench).mcapScans},
	{"mcap-images", (*bench).mcapImages},
	// Real readings may repeat a time with another value, which this sink sets aside.
	{"remote-write", func(b *bench) table { return b.remoteWrite(rig.Telemetry(b.seed, 70_000), bulk(b.events)) }},
	{"remote-write-large", func(b *bench) table {
		return b.remoteWrite(rig.Waveforms(b.seed, 3000), rig.Load{Events: max(1, b.events/100), PerRequest: 40, Connections: 8})
	}},
	{"clickhouse", func(b *bench) table { return clickhouseLoad(b.parquetNarrow()).speed() }},
	{"clickhouse-wide", func(b *bench) table { return clickhouseLoad(b.parquetWide()).speed() }},
	{"upload", (*bench).upload},
	{"tcp", func(b *bench) table { return b.smallLogs(1).tcp() }},
	{"tcp-large", func(b *bench) table { return b.largeLogs(1).tcp() }},
	{"syslog", func(b *bench) table { return b.smallLogs(2).syslog() }},
	{"syslog-large", func(b *bench) table { return b.largeLogs(2).syslog() }},
	{"loki-splunk", func(b *bench) table { return b.smallLogs(2).draining() }},
	{"loki-splunk-large", func(b *bench) table { return b.largeLogs(2).draining() }},
	{"otlp", func(b *bench) table { return b.otlp(b.corpus, bulk(b.events/4)) }},
	{"otlp-large", func(b *bench) table { return b.otlp(b.waveforms(), b.waveformLoad(4)) }},
	{"node-to-node", func(b *bench) table { return b.nodeToNode(b.corpus, bulk(b.events)) }},
	{"node-to-node-large", func(b *bench) table { return b.nodeToNode(b.waveforms(), b.waveformLoad(1)) }},
	{"node-to-node-slow-link", (*bench).slowLink},
	{"can", (*bench).canReplay},
	{"modbus", (*bench).modbus},
	{"opcua", (*bench).opcua},
	{"task", func(b *bench) table { return b.taskNarrow().filter() }},
	{"task-wide", func(b *bench) table { return b.taskWide().filter() }},
	{"task-jq", func(b *bench) table { return b.taskNarrow().reshape("jq") }},
	{"task-jq-wide", func(b *bench) table { return b.taskWide().reshape("jq") }},
	{"task-benthos", func(b *bench) table { return b.taskNarrow().reshape("benthos") }},
	{"task-benthos-wide", func(b *bench) table { return b.taskWide().reshape("benthos") }},
	{"window", (*bench).windows},
	{"harness", (*bench).harness},
}

func bulk(events int) rig.Load { return rig.Load{Events: events, PerRequest: 1000, Connections: 8} }

func single(events int) rig.Load { return rig.Load{Events: events, PerRequest: 1, Connections: 32} }

func to(url string, load rig.Load) rig.Load {
	load.URL = url
	return load
}

func method(corpus *rig.Corpus, load rig.Load) string {
	return fmt.Sprintf("%s events of %.0f bytes over HTTP, %s a request, %d connections",
		format(float64(load.Events), 0), corpus.MeanBytes(), format(float64(load.PerRequest), 0), load.Connections)
}

func perSecond(count int, elapsed time.Duration) float64 { return float64(count) / elapsed.Seconds() }

func percent(part, whole time.Duration) float64 { return 100 * part.Seconds() / whole.Seconds() }

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// eachRelay makes a row for Outfall, and one for the peer if it is there.
func (b *bench) eachRelay(run func(rig.T, relay) []float64) []row {
	rows := []row{{"Outfall", func(t rig.T) []float64 { return run(t, b.outfall) }}}
	if b.vlagent != "" {
		rows = append(rows, row{"vlagent", func(t rig.T) []float64 { return run(t, b.peer) }})
	}
	return rows
}

var flowColumns = []column{
	{"Delivered events/s", 0, true}, {"Acknowledged events/s", 0, true}, {"Peak MiB", 1, true},
	{"Daemon CPU ns/event", 0, true}, {title: "Daemon CPU %"}, harnessCPU, {title: "Repeats"},
}

// flow sends a load through a daemon to so many healthy and hung receivers.
func flow(t rig.T, setUp relay, corpus *rig.Corpus, load rig.Load, healthy, hung int) []float64 {
	ledger := &rig.Ledger{Corpus: corpus}
	var receivers []*rig.Receiver
	for range healthy + hung {
		receivers = append(receivers, rig.NewReceiver(t, ledger).Up())
	}
	for _, receiver := range receivers[healthy:] {
		receiver.Serve(rig.Hang)
	}
	d := setUp(t, receivers...)
	d.start()

	daemonBefore, ownBefore := d.CPUTime(), ownCPUTime()
	started := ledger.Send(t, to(d.url, load)).Started
	// CPU use is that of the load: a last short batch waits with both cores idle.
	sending, daemonBusy, ownBusy := time.Since(started), d.CPUTime()-daemonBefore, ownCPUTime()-ownBefore
	var elapsed time.Duration
	delivered, repeats := 0, 0
	for _, receiver := range receivers[:healthy] {
		counts := receiver.AwaitAll(t)
		elapsed = max(elapsed, counts.LastArrival.Sub(started))
		delivered += counts.Distinct
		repeats += counts.Repeated
	}
	figures := []float64{
		perSecond(delivered, elapsed), perSecond(load.Events, sending), mebibytes(d.PeakBytes()),
		float64(d.CPUTime()-daemonBefore) / float64(delivered), percent(daemonBusy, sending), percent(ownBusy, sending), float64(repeats),
	}
	for _, receiver := range receivers[healthy:] {
		receiver.Down()
		receiver.Up().AwaitAll(t)
	}
	return figures
}

func (b *bench) compare(corpus *rig.Corpus, load rig.Load) table {
	return table{method(corpus, load) + ", to an HTTP receiver.", flowColumns,
		b.eachRelay(func(t rig.T, setUp relay) []float64 { return flow(t, setUp, corpus, load, 1, 0) })}
}

func (b *bench) sinks(label string, healthy, hung int) row {
	return row{label, func(t rig.T) []float64 { return flow(t, b.outfall, b.corpus, bulk(b.events), healthy, hung) }}
}

func (b *bench) fanout() table {
	return table{"The bulk load to Outfall, with deliveries to all sinks added up.", flowColumns,
		[]row{b.sinks("three sinks", 3, 0), b.sinks("one sink", 1, 0)}}
}

func (b *bench) hung() table {
	return table{"The bulk load to Outfall, and the rate of a healthy sink. The hung one must end whole too.", flowColumns,
		[]row{b.sinks("beside a hung sink", 1, 1), b.sinks("alone", 1, 0)}}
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

// drain brings a receiver up and returns the rate from its first request on,
// which leaves out the daemon's pause between attempts.
func drain(t rig.T, receiver *rig.Receiver) float64 {
	counts := receiver.Up().AwaitAll(t)
	return perSecond(counts.Distinct, counts.LastArrival.Sub(receiver.FirstRequest()))
}

func (b *bench) outage() table {
	return table{
		method(b.corpus, bulk(b.events)) + ", with the receiver down, and then up. Disk is the growth of the data directory. " +
			"vlagent is restarted in between, which writes out its memory queue. It then sends its blocks still compressed, " +
			"so its drain rate may be that of the receiver's decompression.",
		[]column{{"Disk per payload byte", 3, true}, {"Drained events/s", 0, false}, {"Peak MiB", 1, true}},
		b.eachRelay(func(t rig.T, setUp relay) []float64 {
			d, receiver, emptyBytes := b.stall(t, setUp, b.events)
			peak := d.PeakBytes()
			if d.queuesInMemory {
				d.Stop()
				d.start()
			}
			disk := float64(rig.DiskBytes(t, d.dataDir)-emptyBytes) / (float64(b.events) * b.corpus.MeanBytes())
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
		[]row{waiting(b.backlogBytes), waiting(b.backlogBytes / 100)},
	}
}

func (b *bench) file() table {
	run := func(t rig.T) []float64 {
		node, tally := b.node(t), rig.Tally{Ledger: &rig.Ledger{Corpus: b.corpus}}
		writeEvents(t, filepath.Join(node.Dir, "in.ndjson"), tally.Ledger, b.events)
		node.Configure(rig.Config{
			Sources: []string{rig.FileSource("in", "in.ndjson")},
			Sinks:   []string{rig.FileSink("out", "out.ndjson")},
		})
		process := node.Command("run", "--until-done")
		elapsed, peak := awaitExit(process)
		tally.AddFile(t, filepath.Join(node.Dir, "out.ndjson"))
		tally.WantEachOnce(t)
		return []float64{perSecond(b.events, elapsed), mebibytes(peak), percent(process.CPUTime(), elapsed)}
	}
	return table{
		format(float64(b.events), 0) + " events from a file source to a file sink, timed from start to exit.",
		[]column{{title: "Events/s"}, {title: "Peak MiB", decimals: 1}, {title: "Daemon CPU %"}},
		[]row{{"Outfall", run}},
	}
}

func (b *bench) harness() table {
	direct := func(t rig.T) []float64 {
		receiver := rig.NewReceiver(t, &rig.Ledger{Corpus: b.corpus}).Up()
		started := receiver.Ledger.Send(t, to(receiver.URL, bulk(b.events))).Started
		return []float64{perSecond(b.events, receiver.AwaitAll(t).LastArrival.Sub(started))}
	}
	return table{"The bulk load straight to the receiver, on the harness's one core: the most that it can measure.",
		[]column{{title: "Events/s"}}, []row{{"no daemon", direct}}}
}
