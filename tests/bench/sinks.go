package main

import (
	"net"
	"os"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // otlp_grpc may compress
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/tests/telemetry"
)

var (
	pushDrain   = baseline{"a backlog to `http_push`", httpSink("http_push", "url", nil)}
	stdoutDrain = baseline{"a backlog to `stdout`", stdoutSink}
)

func sinks() group {
	const messages, paho = 20_000, "a bare Paho client"
	tables := []*shape{ordinary, tiny, large, noise, wide}
	duck := baseline{"DuckDB", duckDB}
	return group{
		"sink", "Sinks", "A backlog drains, and the destination is then read. A bare client has its events in memory, and DuckDB copies from a file on one thread.",
		[]path{
			{name: "http_push", run: pushDrain.run, baseline: plainRelay},
			{name: "memory", run: memorySink, baseline: plainRelay},
			{name: "file", run: fileSink, baseline: plainRelay},
			{name: "stdout", run: stdoutSink, baseline: plainRelay},
			{name: "tcp", run: lineSink("tcp"), baseline: plainRelay},
			{name: "syslog", run: lineSink("syslog"), baseline: plainRelay},
			{name: "udp", run: udpSink, baseline: baseline{"a bare socket", bareUDP}, events: 50_000, shapes: smallShapes},
			{name: "loki", run: httpSink("loki", "url", rig.UnpackLoki), baseline: plainRelay},
			{name: "splunk", run: httpSink("splunk", "token: t, endpoint", rig.UnpackSplunk), baseline: plainRelay},
			{name: "otlp_http", run: httpSink("otlp_http", "endpoint", rig.UnpackOTLP), baseline: plainRelay},
			{name: "otlp_grpc", run: otlpGRPCSink, baseline: plainRelay},
			{name: "remote_write", run: httpSink("remote_write", "url", rig.UnpackWrite), baseline: plainRelay, shapes: metricShapes, mebibytes: 24},
			{name: "outfall", run: outfallSink, baseline: plainRelay},
			{name: "kafka", run: kafkaSink, baseline: baseline{"a bare franz-go producer", bareKafkaProducer}},
			{name: "nats", run: natsSink, baseline: baseline{"a bare nats.go producer", bareNATSProducer}, events: 50_000, mebibytes: 32},
			{name: "mqtt_publish", run: mqttSink("3.1.1"), baseline: baseline{paho + " that publishes", bareMQTTPublisher("3.1.1")}, events: messages, mebibytes: 32},
			{name: "mqtt_publish, version 5", run: mqttSink("5"), baseline: baseline{paho + " of 5 that publishes", bareMQTTPublisher("5")}, events: messages, shapes: oneShape},
			{name: "parquet", run: parquetSink, baseline: duck, shapes: tables},
			{name: "parquet, two cores", run: parquetSink, baseline: duck, shapes: oneShape, twoCores: true},
			{name: "object_store, Parquet", run: storeSink("parquet"), baseline: duck},
			{name: "object_store, JSON Lines", run: storeSink("json_lines"), baseline: plainRelay},
			{name: "iceberg, with its object_store", run: icebergSink, baseline: baseline{"`object_store` alone", storeSink("parquet")}, shapes: oneShape},
			{name: "clickhouse", run: clickhouseSink, baseline: baseline{"a bare insert", bareClickHouse}, shapes: tables, events: 300_000, mebibytes: 48},
		},
	}
}

// deliver measures a sink until it has taken a node's backlog. Only the last
// batch is short, and it does not wait.
func (j *job) deliver(node *rig.Node, name, keys string, values ...any) sample {
	return j.engage(node, rig.Config{Sinks: []string{kind("out", name, "max_buffer_age: 1ms, "+keys, values...)}}, nil, deliveredMetric, "sink=out")
}

func httpSink(name, urlKey string, unpack func([]byte) ([]byte, error)) way {
	return func(j *job) sample {
		node, ledger := j.filledNode()
		receiver := j.receiver(ledger, unpack)
		receiver.Rewritten = name == "remote_write"
		s := j.deliver(node, name, "%s: %q", urlKey, receiver.URL)
		receiver.WantEachOnce(j.t)
		return s
	}
}

func memorySink(j *job) sample {
	node, _ := j.filledNode()
	return j.deliver(node, "memory", "capture: false")
}

func fileSink(j *job) sample {
	node, ledger := j.filledNode()
	out := j.path("out.ndjson")
	s := j.deliver(node, "file", "path: %q", out)
	j.wantFile(out, ledger, false)
	return s
}

func stdoutSink(j *job) sample {
	node, ledger := j.filledNode()
	out := j.path("out.ndjson")
	node.Launch.Wrapper = redirect(os.DevNull, out)
	s := j.deliver(node, "stdout", "encoder: {type: json_lines}")
	j.wantFile(out, ledger, false)
	return s
}

func lineSink(protocol string) way {
	return func(j *job) sample {
		node, ledger := j.filledNode()
		receiver := rig.NewLineReceiver(j.t, ledger)
		receiver.Rewritten = protocol == "syslog"
		s := j.deliver(node, protocol, "address: %s", receiver.Up().Address)
		receiver.AwaitEachOnce(j.t)
		return s
	}
}

// datagrams checks that each of a ledger's events arrives, or finds the receiver's queue full.
func (j *job) datagrams(ledger *rig.Ledger, send func(address string) sample) sample {
	address, tally := rig.DatagramAddress(j.t), rig.Tally{Ledger: ledger}
	conn, err := net.ListenPacket("udp", address)
	rig.Must(j.t, err)
	defer conn.Close()
	go func() {
		for buffer := make([]byte, 64<<10); ; {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			tally.Add(buffer[:n])
		}
	}()
	s := send(address)
	rig.Await(j.t, "every datagram", func() bool {
		_, drops := udpSocket(j.t, address)
		return tally.Counts().Distinct+drops >= j.events
	})
	return s
}

func udpSink(j *job) sample {
	node, ledger := j.filledNode()
	return j.datagrams(ledger, func(address string) sample { return j.deliver(node, "udp", "address: %s", address) })
}

func bareUDP(j *job) sample {
	in, ledger := j.input()
	return j.datagrams(ledger, func(address string) sample { return j.toExit(j.launch.Start(j.t, j.program("bareudp"), address, in)) })
}

func otlpGRPCSink(j *job) sample {
	node, ledger := j.filledNode()
	address, tally := rig.Address(j.t), rig.Tally{Ledger: ledger}
	listener, err := net.Listen("tcp", address)
	rig.Must(j.t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		request := new(emptypb.Empty)
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		lines, err := rig.UnpackOTLP(request.ProtoReflect().GetUnknown())
		if err != nil {
			return err
		}
		tally.Add(lines)
		return stream.SendMsg(new(emptypb.Empty))
	}))
	go func() { _ = server.Serve(listener) }() // until Stop
	defer server.Stop()
	s := j.deliver(node, "otlp_grpc", `endpoint: "http://%s"`, address)
	tally.WantEachOnce(j.t)
	return s
}

func outfallSink(j *job) sample {
	node, _ := j.filledNode()
	address := rig.Address(j.t)
	hub := telemetry.StartAcknowledger(j.t, address)
	s := j.deliver(node, "outfall", "address: %q", address)
	j.wantCount(int(hub.Events.Load()), j.events)
	return s
}
