package main

import (
	"bytes"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/outfall/outfall/tests/field"
	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/tests/robot"
)

const truckDBC = "tests/field/testdata/truck.dbc"

// canLog repeats canmatrix's seeded frames, a third each of a plain, a multiplexed and an FD message.
func (j *job) canLog() string {
	frames := field.Canmatrix.Output(j.t, "random", field.InRepository(truckDBC), "5000")
	times := max(j.events/countLines(frames), 1)
	j.events = times * countLines(frames)
	return j.file("bus.log", bytes.Repeat(frames, times))
}

func canSource(j *job) sample {
	return j.store(kind("in", "can", "replay: %q, dbc: %q", j.canLog(), field.InRepository(truckDBC)), nil, "", nil)
}

func canmatrix(j *job) sample {
	j.events /= 10
	return j.selfTimed(field.Canmatrix.Command("time", field.InRepository(truckDBC), j.canLog()))
}

// selfTimed runs a script that prints its count and its seconds, which leave out Python's start.
func (j *job) selfTimed(command []string) sample {
	p := j.launch.Start(j.t, command...)
	whole := j.toExit(p)
	var count, seconds float64
	_, err := fmt.Sscan(p.Stdout(), &count, &seconds)
	rig.Must(j.t, err)
	j.wantCount(int(count), j.events)
	return sample{j.events, seconds, whole.CPUSeconds * seconds / whole.Seconds, whole.PeakMiB}
}

func (j *job) bag(sort string) string {
	bag := j.path("bag")
	field.Rosbags.Output(j.t, "load", bag, sort, strconv.Itoa(j.events))
	rig.Output(j.t, "sync", filepath.Join(bag, "bag.mcap"))
	return bag
}

func mcapSource(sort string) way {
	return func(j *job) sample { return j.store(kind("in", "mcap", "paths: [%q]", j.bag(sort)), nil, "", nil) }
}

func rosbags(sort string) way {
	return func(j *job) sample { return j.selfTimed(field.Rosbags.Command("time", j.bag(sort))) }
}

// ros2Source plays a router, and keeps within what the source lets wait for its log.
func ros2Source(j *job) sample {
	address, links := rig.Address(j.t), make(chan *robot.Link, 1)
	listener, err := net.Listen("tcp", address)
	rig.Must(j.t, err)
	j.t.Cleanup(robot.Serve(listener, func(link *robot.Link) {
		select {
		case links <- link:
		default:
		}
	}))
	node := j.emptyNode()
	source := kind("in", "ros2_live", "endpoint: tcp/%s, topics: [/readings], msg_dirs: [%q]", address, field.InRepository("tests/robot/testdata"))
	s := j.engage(node, rig.Config{Sources: []string{source}}, func() {
		link, sent, burst := <-links, 0, min(8000, 4<<20/int(j.corpus.MeanBytes()))
		j.eachEvent(j.newLedger(), func(event []byte) {
			sent++
			rig.Must(j.t, link.Publish(robot.ReadingKey("/readings"), robot.Attachment(1, sent, robot.Start+int64(sent)), robot.ReadingOf(sent, string(event))))
			if sent%burst == 0 {
				j.awaitCount(node, sent, storedMetric)
			}
		})
	}, storedMetric)
	node.Stop()
	j.wantStored(node, node.Process, nil)
	return s
}

// storeEndless measures a source that never ends, until it has stored at least the job's events.
func (j *job) storeEndless(source string) sample {
	node := resting(j.node(j.t), rig.Config{Sources: []string{source}}).Start()
	j.awaitCount(node, 1, storedMetric)
	count := func() int { return int(node.Metrics().Sum(storedMetric)) }
	before, after := count(), 0
	s := j.during(node.Process, func() {
		j.awaitCount(node, before+j.events, storedMetric)
		after = count()
	})
	node.Stop()
	if got := j.readBack(node, "default", nil, countLines); got < after {
		j.wantCount(got, after)
	}
	s.Events = after - before
	return s
}

func modbusSource(j *job) sample {
	address := rig.Address(j.t)
	field.Pymodbus.Start(j.t, "tcp", address)
	return j.storeEndless(kind("in", "modbus", "address: %s, interval: 2ms, reads: [{name: r, kind: input, start: 0, count: 20, scale: 0.1}]", address))
}

// opcuaSource reads 1,000 doubles, each of which changes once a second.
func opcuaSource(mode string) way {
	const nodes = 1000
	return func(j *job) sample {
		address, dir := rig.Address(j.t), j.t.TempDir()
		for _, name := range []string{"server", "client", "user"} {
			field.NewApplication(j.t, dir, name, 2048, nil)
		}
		field.Asyncua.Start(j.t, address, dir, fmt.Sprint("many=", nodes))
		var ids strings.Builder
		for n := range nodes {
			fmt.Fprintf(&ids, `"ns=2;s=Line.Sensor%d", `, n)
		}
		return j.storeEndless(kind("in", "opcua", `endpoint: "opc.tcp://%s", mode: %s, interval: 100ms, timeout: 1m, `+
			"cert: %s/client.der, key: %[3]s/client.key, server_cert: %[3]s/server.der, nodes: [%s]", address, mode, dir, &ids))
	}
}
