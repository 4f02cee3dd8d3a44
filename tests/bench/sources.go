package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/outfall/outfall/connectors/codec/protobuf"
	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/tests/telemetry"
)

var (
	// plainSource is the baseline of a source that has no peer, and plainSingle
	// that of one whose events come one at a time.
	plainSource = baseline{"`http` in bulk", httpSource("auto", false)}
	plainSingle = baseline{"`http`, single events", httpSource("auto", true)}
)

func sources() group {
	const messages, paho = 20_000, "a bare Paho client"
	return group{
		"source", "Sources", "Events go into the synced log, and are read back afterwards. A bare client stores nothing, and the other peers only read or decode.",
		[]path{
			{name: "http", run: plainSource.run, baseline: baseline{"`file`", fileSource}},
			{name: "http, polled", run: pollSource, baseline: plainSource, events: 100_000, shapes: oneShape, paced: true},
			{name: "file", run: fileSource, baseline: plainSource},
			{name: "stdin", run: stdinSource, baseline: plainSource},
			{name: "tcp", run: lineSource("tcp", asLines), baseline: plainSource},
			{name: "syslog", run: lineSource("syslog", asSyslog), baseline: plainSource},
			{name: "udp", run: udpSource, baseline: plainSingle, events: messages, shapes: smallShapes},
			{name: "grpc", run: grpcSource, baseline: plainSource},
			{name: "otlp", run: otlpSource, baseline: plainSource},
			{name: "outfall", run: outfallSource, baseline: plainSource},
			{name: "journald", run: journaldSource, baseline: baseline{"journalctl", journalctl}, events: 10_000, mebibytes: 8},
			{name: "kafka", run: kafkaSource, baseline: baseline{"a bare franz-go consumer", bareKafkaConsumer}, events: 300_000, mebibytes: 48},
			{name: "nats", run: natsSource, baseline: baseline{"a bare nats.go consumer", bareNATSConsumer}, events: 60_000, mebibytes: 32},
			{name: "mqtt, window of 1,000", run: mqttSource("3.1.1", 1000), baseline: baseline{paho, bareMQTTSubscriber("3.1.1", 1000)}, events: messages, mebibytes: 32},
			{name: "mqtt, window of 20", run: mqttSource("3.1.1", 20), baseline: baseline{paho + ", the same", bareMQTTSubscriber("3.1.1", 20)}, events: messages, shapes: oneShape},
			{name: "mqtt, version 5", run: mqttSource("5", 20), baseline: baseline{paho + " of 5", bareMQTTSubscriber("5", 20)}, events: messages, shapes: oneShape},
			{name: "can, a replay decoded by a DBC", run: canSource, baseline: baseline{"canmatrix", canmatrix}, events: 300_000, shapes: oneShape},
			{name: "mcap, Imu, TF, JointState and Odometry", run: mcapSource("state"), baseline: baseline{"rosbags", rosbags("state")}, events: 30_000, shapes: oneShape},
			{name: "mcap, LaserScan of 360 ranges", run: mcapSource("scans"), baseline: baseline{"rosbags, arrays unread", rosbags("scans")}, events: 8000, shapes: oneShape},
			{name: "mcap, images of 5 MB", run: mcapSource("images"), baseline: baseline{"rosbags, arrays unread", rosbags("images")}, events: 8, shapes: oneShape},
			{name: "ros2_live", run: ros2Source, baseline: plainSingle, events: messages, mebibytes: 16, paced: true},
			{name: "internal, every metric", run: internalSource, baseline: plainSingle, events: 200, shapes: oneShape, paced: true},
			{name: "modbus, 20 registers a poll", run: modbusSource, baseline: loneSender, events: 400, shapes: oneShape, paced: true},
			{name: "opcua, polled, signed and encrypted", run: opcuaSource("poll"), baseline: plainSingle, events: 10_000, shapes: oneShape, paced: true},
			{name: "opcua, subscribed", run: opcuaSource("subscribe"), baseline: plainSingle, events: 1000, shapes: oneShape, paced: true},
		},
	}
}

// store measures a source until the job's events are in the log. A source that
// listens names its address, and feed then sends them. With a ledger they must
// be stored byte for byte.
func (j *job) store(source string, ledger *rig.Ledger, address string, feed func()) sample {
	node := j.emptyNode()
	s := j.engage(node, rig.Config{Sources: []string{source}}, func() {
		if address != "" {
			telemetry.AwaitListening(j.t, node.Process, address)
		}
		if feed != nil {
			feed()
		}
	}, storedMetric)
	node.Stop()
	j.wantStored(node, node.Process, ledger)
	return s
}

func (j *job) wantStored(node *rig.Node, p *rig.Process, ledger *rig.Ledger) {
	if strings.Contains(p.Stderr(), "decode_error") {
		j.t.Fatalf("not every event was decoded")
	}
	j.wantCount(j.readBack(node, "default", ledger, countLines), j.events)
}

// storeToExit is store for a source that is measured from the node's start to its exit.
func (j *job) storeToExit(source string, ledger *rig.Ledger, wrapper []string) sample {
	node := j.node(j.t).Configure(rig.Config{Sources: []string{source}, Sinks: []string{hold}})
	node.Launch.Wrapper = wrapper
	p := node.Command("run", "--until-done")
	s := j.toExit(p)
	j.wantStored(node, p, ledger)
	return s
}

func httpSource(decoder string, singly bool) way {
	return func(j *job) sample {
		address, ledger := rig.Address(j.t), j.newLedger()
		load := j.bulk("http://" + address + "/ingest")
		if singly {
			load = to(load.URL, single(j.events))
		}
		source := kind("in", "http", "listen: %q, decoder: {type: %s}", address, decoder)
		if decoder == "raw" {
			return j.store(source, nil, address, func() { ledger.Send(j.t, load) })
		}
		return j.store(source, ledger, address, func() { ledger.Send(j.t, load) })
	}
}

// loneSender is the baseline of a source that wakes for each event.
var loneSender = baseline{"`http`, one sender of single events", func(j *job) sample {
	address, ledger := rig.Address(j.t), j.newLedger()
	return j.store(rig.HTTPSource("in", address), ledger, address, func() {
		ledger.Send(j.t, rig.Load{URL: "http://" + address + "/ingest", Events: j.events, Pause: time.Millisecond})
	})
}}

// pollSource fetches the lines of one request in bulk, as often as a source may.
func pollSource(j *job) sample {
	lines := bytes.Clone(j.newLedger().Take(j.bulk("").PerRequest))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		_, _ = w.Write(lines) // a node that stops hangs up
	}))
	j.t.Cleanup(server.Close)
	return j.storeEndless(kind("in", "http", "poll: {urls: [%q], interval: 10ms}", server.URL))
}

func fileSource(j *job) sample {
	in, ledger := j.input()
	return j.store(rig.FileSource("in", in), ledger, "", nil)
}

func stdinSource(j *job) sample {
	in, ledger := j.input()
	return j.storeToExit("id: in, kind: stdin", ledger, redirect(in, os.DevNull))
}

func lineSource(protocol string, frame func(to, lines []byte) []byte) way {
	return func(j *job) sample {
		address, sent := rig.DatagramAddress(j.t), j.newLedger()
		stored := sent
		if protocol == "syslog" {
			stored = nil
		}
		return j.store(kind("in", protocol, "listen: %s", address), stored, address, func() { j.writeLines(address, sent, frame) })
	}
}

// udpSocket reads the kernel's figures for the socket that is bound to an address.
func udpSocket(t rig.T, address string) (empty bool, drops int) {
	table, err := os.ReadFile("/proc/net/udp")
	rig.Must(t, err)
	port := fmt.Sprintf(":%04X", netip.MustParseAddrPort(address).Port())
	for line := range strings.Lines(string(table)) {
		if words := strings.Fields(line); len(words) > 12 && strings.HasSuffix(words[1], port) {
			drops, err = strconv.Atoi(words[12])
			rig.Must(t, err)
			return strings.HasSuffix(words[4], ":00000000"), drops
		}
	}
	return false, 0
}

// udpSource sends bursts that fit the smallest of queues.
func udpSource(j *job) sample {
	address, ledger := rig.DatagramAddress(j.t), j.newLedger()
	return j.store(kind("in", "udp", "listen: %s", address), ledger, "", func() {
		conn, err := net.Dial("udp", address)
		rig.Must(j.t, err)
		defer conn.Close()
		sent := 0
		j.eachEvent(ledger, func(event []byte) {
			if sent++; sent%64 == 1 {
				rig.Await(j.t, "the queue to empty", func() bool {
					empty, _ := udpSocket(j.t, address)
					return empty
				})
			}
			_, err := conn.Write(event)
			rig.Must(j.t, err)
		})
	})
}

func grpcSource(j *job) sample {
	address, ledger := rig.Address(j.t), j.newLedger()
	return j.store(kind("in", "grpc", "listen: %q", address), ledger, address, func() {
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		rig.Must(j.t, err)
		defer conn.Close()
		var callers sync.WaitGroup
		parts, failures := make(chan []byte), make([]error, 8)
		for i := range failures {
			callers.Go(func() {
				var events []byte
				for lines := range parts {
					events = events[:0]
					for line := range bytes.Lines(lines) {
						event, mark := protobuf.Begin(events, 1)
						events = protobuf.End(protobuf.AppendBytes(event, 2, line[:len(line)-1]), mark)
					}
					request := new(emptypb.Empty)
					if request.ProtoReflect().SetUnknown(events); failures[i] == nil {
						failures[i] = conn.Invoke(context.Background(), "/outfall.v1.Ingest/Publish", request, new(emptypb.Empty))
					}
				}
			})
		}
		j.eachRequest(ledger, func(lines []byte) { parts <- lines })
		close(parts)
		callers.Wait()
		rig.Must(j.t, errors.Join(failures...))
	})
}

func otlpSource(j *job) sample {
	address := rig.Address(j.t)
	return j.store(kind("in", "otlp", "listen: %q, listen_http: %q", rig.Address(j.t), address), nil, address, func() {
		j.newLedger().Send(j.t, asOTLP(j.bulk("http://"+address+"/v1/logs")))
	})
}

// outfallSource takes the backlog of a node on the harness's core.
func outfallSource(j *job) sample {
	address := rig.Address(j.t)
	gateway, ledger := j.filledNode()
	gateway.Launch.CPUs = nil
	resting(gateway, rig.Config{Sinks: []string{kind("up", "outfall", "address: %q, %s", address, rig.Eager)}})
	return j.store(kind("in", "outfall", "listen: %q", address), ledger, address, gateway.Boot)
}

func internalSource(j *job) sample {
	return j.storeEndless(kind("in", "internal", `interval: 20ms, metrics: ["*"]`))
}

// journal has systemd's own writer make a folder in which each event is a message.
func (j *job) journal() (dir string) {
	program, err := rig.Tool("journal-remote/lib/systemd/systemd-journal-remote")
	rig.Must(j.t, err)
	var export []byte
	n := int64(0)
	j.eachEvent(j.newLedger(), func(event []byte) {
		n++
		export = fmt.Appendf(export, "__REALTIME_TIMESTAMP=%d\n__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=%032x\n_SYSTEMD_UNIT=plc.service\nPRIORITY=6\nMESSAGE=%s\n\n",
			1_772_431_200_000_000+n, n, 1, event)
	})
	file := j.path("remote-plc.journal")
	rig.Output(j.t, program, "--output="+file, j.file("export", export))
	return filepath.Dir(file)
}

// journaldSource runs to its exit, so that the CPU time includes that of journalctl.
func journaldSource(j *job) sample {
	return j.storeToExit(kind("in", "journald", "directory: %q, follow: false", j.journal()), nil, nil)
}

func journalctl(j *job) sample {
	p := j.launch.Start(j.t, "journalctl", "--directory", j.journal(), "--output=json", "--all")
	s := j.toExit(p)
	j.wantCount(strings.Count(p.Stdout(), "\n"), j.events)
	return s
}
