package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/tests/telemetry"
)

const (
	headlineGroup = "headline"
	bulkPath      = "bulk"
	singlePath    = "one event a request"
	twoCoresPath  = "bulk on two cores, shared with the load"
	slimPath      = "bulk, slim build"
)

func headline() group {
	// whole is timed from the first send to the last arrival.
	whole := func(setUp func(*bench, rig.T, ...*rig.Receiver) *daemon, load func(int) rig.Load) way {
		return func(j *job) sample {
			figures := flow(j.t, j.relay(setUp), j.corpus, load(j.events), 1, 0)
			return sample{j.events, float64(j.events) / figures[0], figures[3] * float64(j.events) / 1e9, figures[2]}
		}
	}
	ours, peer := whole((*bench).outfall, bulk), baseline{"vlagent", whole((*bench).peer, bulk)}
	slim := func(j *job) sample {
		j.binary = j.slimBinary(j.t)
		return ours(j)
	}
	const unbounded, most = 2000, 10_000_000
	return group{
		headlineGroup, "HTTP in, HTTP out",
		"Bulk is 1,000 events a request on 8 connections, and single events come on 32. A rate is distinct events, from the first send to the last arrival.",
		[]path{
			{name: bulkPath, run: ours, baseline: peer, events: usualEvents, mebibytes: unbounded, most: most, shapes: oneShape},
			{name: singlePath, run: whole((*bench).outfall, single), baseline: baseline{"vlagent", whole((*bench).peer, single)}, events: 100_000, most: 300_000, shapes: oneShape},
			{name: twoCoresPath, run: ours, baseline: peer, events: usualEvents, mebibytes: unbounded, most: most, shapes: oneShape, twoCores: true},
			{name: slimPath, run: slim, baseline: peer, events: usualEvents, mebibytes: unbounded, most: most, shapes: oneShape},
		},
	}
}

// plainRelay is the baseline of a sink that has no peer.
var plainRelay = baseline{"`http` to `http_push`", relayed((*bench).outfall, 1, 0)}

func relays() group {
	peer := baseline{"vlagent", relayed((*bench).peer, 1, 0)}
	lineShapes := []*shape{ordinary, tiny, waveform, noise} // rsyslog cuts a line at 64 KiB
	return group{"relay", "In and out", "Events flow through the synced log to a receiver that is up. With several sinks, each delivery counts.", []path{
		{name: "http to http_push", run: plainRelay.run, baseline: peer, shapes: []*shape{ordinary, tiny, large, noise, logLines, waveform, wide}},
		{name: "http to http_push, two cores", run: plainRelay.run, baseline: peer, twoCores: true},
		{name: "50 sinks on a stream", run: relayed((*bench).outfall, 50, 0), baseline: baseline{"one sink", scaled(10, plainRelay.run)}, events: 40_000, mebibytes: 6},
		{name: "200 streams, each with a source and a sink", run: manyStreams(200), baseline: baseline{"one stream", plainRelay.run}},
		{name: "200 streams, two cores", run: manyStreams(200), baseline: baseline{"one stream", plainRelay.run}, shapes: oneShape, twoCores: true},
		{name: "a sink beside one that hangs", run: relayed((*bench).outfall, 1, 1), baseline: baseline{"one sink", plainRelay.run}, shapes: oneShape},
		{name: "file to file", run: fileToFile, baseline: plainRelay},
		{name: "tcp to tcp", run: lineRelay("tcp", ""), baseline: baseline{"rsyslog, lines in memory", lineRelay("tcp", memoryQueue)}, shapes: lineShapes},
		{name: "syslog to syslog", run: lineRelay("syslog", ""), baseline: baseline{"rsyslog, memory queue", lineRelay("syslog", memoryQueue)}, shapes: lineShapes, events: 200_000, mebibytes: 32},
		{name: "syslog to syslog, beside a disk queue", run: lineRelay("syslog", ""), baseline: baseline{"rsyslog, unsynced disk queue", lineRelay("syslog", diskQueue)}, shapes: oneShape, events: 150_000},
		{name: "otlp to otlp_http", run: otlpRelay((*bench).otlpOutfall), baseline: baseline{"OpenTelemetry Collector with fsync", otlpRelay((*bench).otlpCollector)}, events: 150_000, mebibytes: 32},
	}}
}

// scaled gives a way more or fewer events than its path has.
func scaled(times float64, run way) way {
	return func(j *job) sample {
		j.events = max(2, int(float64(j.events)*times))
		return run(j)
	}
}

func (j *job) relay(setUp func(*bench, rig.T, ...*rig.Receiver) *daemon) relay {
	return func(t rig.T, receivers ...*rig.Receiver) *daemon { return setUp(j.bench, t, receivers...) }
}

func relayed(setUp func(*bench, rig.T, ...*rig.Receiver) *daemon, healthy, hung int) way {
	return func(j *job) sample {
		ledger := j.newLedger()
		var receivers []*rig.Receiver
		for range healthy + hung {
			receivers = append(receivers, j.receiver(ledger, nil))
		}
		for _, receiver := range receivers[healthy:] {
			receiver.Serve(rig.Hang)
		}
		d := setUp(j.bench, j.t, receivers...)
		s := j.through(d, j.bulk(d.url), receivers[:healthy]...)
		for _, receiver := range receivers[healthy:] {
			receiver.Down()
			receiver.Up().AwaitAll(j.t)
		}
		return s
	}
}

func (j *job) through(d *daemon, load rig.Load, receivers ...*rig.Receiver) sample {
	d.start()
	load.URL = d.url
	s := j.during(d.Process, func() {
		receivers[0].Ledger.Send(j.t, load)
		for _, receiver := range receivers {
			receiver.AwaitAll(j.t)
		}
	})
	s.Events *= len(receivers)
	return s
}

func manyStreams(count int) way {
	return func(j *job) sample {
		receiver := j.receiver(j.newLedger(), nil)
		var config rig.Config
		var loads []rig.Load
		for i := range count {
			address, id := rig.Address(j.t), fmt.Sprint("s", i)
			config.Sources = append(config.Sources, rig.HTTPSource(id, address)+", stream: "+id)
			config.Sinks = append(config.Sinks, rig.PushSink(id, receiver.URL)+", stream: "+id)
			load := j.bulk("http://" + address + "/ingest")
			load.Events, load.Connections = max(1, j.events/count), 1
			loads = append(loads, load)
		}
		node := j.node(j.t).Configure(config).Start()
		s := j.during(node.Process, func() {
			var senders []*rig.Senders
			for _, load := range loads {
				senders = append(senders, receiver.Ledger.Start(j.t, load))
			}
			for _, s := range senders {
				s.Wait()
			}
			receiver.AwaitAll(j.t)
		})
		s.Events = receiver.Ledger.Acknowledged()
		return s
	}
}

func fileToFile(j *job) sample {
	in, ledger := j.input()
	out := j.path("out.ndjson")
	s := j.toExit(j.node(j.t).Configure(rig.Config{Sources: []string{rig.FileSource("in", in)}, Sinks: []string{rig.FileSink("out", out)}}).Command("run", "--until-done"))
	j.wantFile(out, ledger, false)
	return s
}

const (
	memoryQueue = `queue.type="LinkedList" queue.size="100000"`
	diskQueue   = `queue.type="Disk" queue.syncQueueFiles="off"`

	// The input feeds this ruleset's queue directly, and not the main one.
	rsyslogRules = `module(load="imptcp" threads="2")
template(name="raw" type="string" string="%%rawmsg%%\n")
ruleset(name="fwd" %s queue.filename="fwd" queue.maxFileSize="64m" queue.dequeueBatchSize="1024"
        queue.saveOnShutdown="on" queue.timeoutEnqueue="86400000") {
  action(type="omfwd" %s protocol="tcp" template=%q action.resumeRetryCount="-1")
}
input(type="imptcp" %s ruleset="fwd" supportOctetCountedFraming="off")`
)

// lineRelay forwards tcp or syslog: through rsyslog if it has a queue, and else through Outfall.
func lineRelay(protocol, queue string) way {
	return func(j *job) sample {
		receiver, address := rig.NewLineReceiver(j.t, j.newLedger()), rig.DatagramAddress(j.t)
		template, frame := "raw", asLines
		if protocol == "syslog" {
			template, frame, receiver.Rewritten = "RSYSLOG_SyslogProtocol23Format", asSyslog, true
		}
		var p *rig.Process
		if receiver.Up(); queue == "" {
			p = j.node(j.t).Configure(rig.Config{
				Sources: []string{kind("in", protocol, "listen: %s", address)}, Sinks: []string{kind("out", protocol, "address: %s", receiver.Address)},
			}).Start().Process
		} else {
			p = telemetry.StartRsyslog(j.t, j.launch, address, "", fmt.Sprintf(rsyslogRules,
				queue, telemetry.RsyslogPlace("target", receiver.Address), template, telemetry.RsyslogPlace("address", address)))
		}
		return j.during(p, func() {
			j.writeLines(address, receiver.Ledger, frame)
			receiver.AwaitAll(j.t)
		})
	}
}

// writeLines sends the job's events over four connections.
func (j *job) writeLines(address string, ledger *rig.Ledger, frame func(to, lines []byte) []byte) {
	var senders sync.WaitGroup
	parts, failures := make(chan []byte), make([]error, 4)
	for i := range failures {
		conn, err := net.Dial("tcp", address)
		rig.Must(j.t, err)
		senders.Go(func() {
			defer conn.Close()
			var framed []byte
			for lines := range parts {
				if framed = frame(framed[:0], lines); failures[i] == nil {
					_, failures[i] = conn.Write(framed)
				}
			}
		})
	}
	j.eachRequest(ledger, func(lines []byte) { parts <- lines })
	close(parts)
	senders.Wait()
	rig.Must(j.t, errors.Join(failures...))
}

func asLines(to, lines []byte) []byte { return append(to, lines...) }

// asSyslog makes each line the text of a message with a time of its own.
func asSyslog(to, lines []byte) []byte {
	head := time.Now().UTC().AppendFormat([]byte("<134>1 "), "2006-01-02T15:04:05.000000Z")
	digits := head[len(head)-len("0000Z") : len(head)-1]
	for line := range bytes.Lines(lines) {
		for i := len(digits) - 1; i >= 0; i-- {
			if digits[i]++; digits[i] <= '9' {
				break
			}
			digits[i] = '0'
		}
		to = append(append(append(to, head...), " plc7 collector 1187 - - "...), line...)
	}
	return to
}

func otlpRelay(setUp func(*bench, rig.T, ...*rig.Receiver) *daemon) way {
	return func(j *job) sample {
		receiver := j.receiver(j.newLedger(), rig.UnpackOTLP)
		return j.through(setUp(j.bench, j.t, receiver), asOTLP(j.bulk("")), receiver)
	}
}

func asOTLP(load rig.Load) rig.Load {
	load.Pack, load.ContentType = rig.PackOTLP, rig.OTLPType
	return load
}
