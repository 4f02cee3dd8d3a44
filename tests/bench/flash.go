package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/rig"
)

var (
	_ = registerLong("flash", func(b *bench) table { return b.flash(bySetting()) })
	_ = registerLong("flash-senders", func(b *bench) table { return b.flash(bySender()) })
)

// wearCase is one node under a steady load, on a device of its own.
type wearCase struct {
	label string
	// rate is events a second, and wal the keys of the source's stream's log.
	rate int
	wal  string
	// connect gives the node's source, and what starts the load once the node runs.
	connect func(*wearRun) (source string, start func())
	// extend, if set, adds to the node's file.
	extend func(*wearRun, *rig.Config)
}

func bySetting() (cases []wearCase) {
	for _, rate := range []int{1, 200, 20_000} {
		at := format(float64(rate), 0) + "/s, "
		cases = append(cases,
			wearCase{label: at + "`tcp`, defaults", rate: rate, connect: overTCP},
			wearCase{label: at + "`tcp`, `sync_interval: 1s`", rate: rate, wal: "sync_interval: 1s", connect: overTCP},
			wearCase{label: at + "`tcp`, `sync_interval: 5s`", rate: rate, wal: "sync_interval: 5s", connect: overTCP},
			wearCase{label: at + "`http`, defaults", rate: rate, connect: posters{}.connect},
			wearCase{label: at + "`http`, `sync: paced`", rate: rate, wal: "sync: paced", connect: posters{}.connect},
		)
	}
	return cases
}

func bySender() []wearCase {
	return []wearCase{
		{label: "`http`, a new connection each time", rate: 200, connect: posters{reconnect: true}.connect},
		{label: "`http`, one pool of connections", rate: 200, connect: posters{pooled: true}.connect},
		{label: "`http`, all at the same instant", rate: 200, connect: posters{together: true}.connect},
		{label: "`http`, at the same instant, new connections", rate: 200, connect: posters{together: true, reconnect: true}.connect},
		{label: "`mqtt` 3.1.1, window 20", rate: 200, connect: overMQTT("3.1.1", 20)},
		{label: "`mqtt` 3.1.1, window 1,000", rate: 200, connect: overMQTT("3.1.1", 1000)},
		{label: "`mqtt` 5", rate: 200, connect: overMQTT("5", 20)},
		{label: "`mqtt` 5, `sync: paced`", rate: 200, wal: "sync: paced", connect: overMQTT("5", 20)},
		{label: "`tcp`, then a task and a second stream", rate: 200, connect: overTCP, extend: addTask},
		{label: "`tcp` with the log off, then the same", rate: 200, wal: "enabled: false", connect: overTCP, extend: addTask},
		{label: "`tcp`, and a `file` sink on the device", rate: 200, connect: overTCP, extend: addFileSink},
		{label: "`file`, which lies elsewhere", rate: 200, connect: throughFile},
		{label: "`file`, `sync_interval: 5s`", rate: 200, wal: "sync_interval: 5s", connect: throughFile},
	}
}

func addTask(_ *wearRun, c *rig.Config) {
	c.Tasks = []string{`id: copy, stream: default, sink_streams: [second], steps: [{filter: "true"}]`}
	c.Sinks[0] += ", stream: second"
}

func addFileSink(r *wearRun, c *rig.Config) {
	c.Sinks = append(c.Sinks, rig.FileSink("copy", r.node.DataDir+".jsonl"))
}

// wearAtOnce is how many loop devices a kernel has without being asked for more.
const wearAtOnce = 8

// flash runs its cases side by side, since bytes do not depend on a quiet machine.
func (b *bench) flash(cases []wearCase) table {
	if _, err := brokers.MosquittoProgram("sbin/mosquitto"); err != nil || os.Geteuid() != 0 {
		return table{method: "**Skipped**: it takes Mosquitto, and root to mount loop devices."}
	}
	// A whole number of the journal's and the cursors' periods.
	window := time.Duration(max(1, b.events/1_250_000)) * 5 * time.Second
	tb := table{
		method: fmt.Sprintf("What a loop device under ext4 writes in %.0f s of a steady load, while an `http_push` sink delivers it. "+
			"`http` has up to 200 senders, which each post once a second.", window.Seconds()),
		columns: []column{{title: "Events/s"}, {"Fsyncs/s", 1, false}, {"Device GB/day", 2, false}, {"Node's count, GB/day", 2, false}},
	}
	var results [][]float64
	for i, c := range cases {
		tb.rows = append(tb.rows, row{c.label, func(t rig.T) []float64 {
			if i%wearAtOnce == 0 {
				results = b.wearTogether(t, cases[i:min(i+wearAtOnce, len(cases))], window)
			}
			return results[i%wearAtOnce]
		}})
	}
	return tb
}

func (b *bench) wearTogether(t rig.T, cases []wearCase, window time.Duration) (results [][]float64) {
	var runs []*wearRun
	for _, c := range cases {
		runs = append(runs, b.startWear(t, c))
	}
	time.Sleep(6 * time.Second) // past the first cursors, and what the sources learn of their senders
	for _, r := range runs {
		r.before = r.read()
	}
	for _, r := range runs {
		time.Sleep(time.Until(r.before.at.Add(window)))
		now := r.read()
		seconds := now.at.Sub(r.before.at).Seconds()
		daily := 24 * 3600 / seconds / 1e9
		results = append(results, []float64{
			(now.events - r.before.events) / seconds, (now.fsyncs - r.before.fsyncs) / seconds,
			(now.device - r.before.device) * daily, (now.counted - r.before.counted) * daily,
		})
	}
	for _, r := range runs {
		r.stop()
		r.senders.Wait()
	}
	for _, r := range runs {
		if err := r.failure.Load(); err != nil {
			t.Fatalf("%s: %v", r.label, *err)
		}
		r.receiver.AwaitAll(t)
	}
	return results
}

type wearRun struct {
	wearCase
	t        rig.T
	node     *rig.Node
	receiver *rig.Receiver
	before   wearReading

	ctx     context.Context
	stop    context.CancelFunc
	senders sync.WaitGroup
	failure atomic.Pointer[error]
}

func (b *bench) startWear(t rig.T, c wearCase) *wearRun {
	r := &wearRun{wearCase: c, t: t, receiver: rig.NewReceiver(t, &rig.Ledger{Corpus: b.corpus}).Up()}
	disk := rig.NewDisk(t, 2<<30)
	r.node = b.node(t)
	r.node.DataDir, r.node.Launch.CPUs = filepath.Join(disk.Dir, "data"), nil
	source, start := c.connect(r)
	config := rig.Config{
		Streams: []string{"id: default, wal: {" + c.wal + "}"}, Sources: []string{source},
		Sinks: []string{rig.PushSink("out", r.receiver.URL, "encoder: {metadata: []}")},
	}
	if c.extend != nil {
		c.extend(r, &config)
	}
	r.node.Configure(config).Start()
	r.ctx, r.stop = context.WithCancel(context.Background())
	t.Cleanup(r.stop)
	start()
	return r
}

// every sends so many events at each tick, the first after a delay.
func (r *wearRun) every(period, delay time.Duration, events int, send func(lines []byte) error) {
	r.senders.Go(func() {
		for next := time.Now().Add(delay); ; next = next.Add(period) {
			select {
			case <-time.After(time.Until(next)):
			case <-r.ctx.Done():
				return
			}
			if err := send(r.receiver.Ledger.Take(events)); err != nil {
				r.failure.Store(&err)
				return
			}
		}
	})
}

// ticks is how many messages a second carry the run's events.
func (r *wearRun) ticks() int { return min(r.rate, 200) }

func (r *wearRun) steadily(send func(lines []byte) error) {
	r.every(time.Second/time.Duration(r.ticks()), 0, r.rate/r.ticks(), send)
}

func overTCP(r *wearRun) (string, func()) {
	return fmt.Sprintf("id: in, kind: tcp, config: {listen: %q}", r.node.Ingest), func() {
		conn, err := net.Dial("tcp", r.node.Ingest)
		rig.Must(r.t, err)
		r.writeTo(conn)
	}
}

func throughFile(r *wearRun) (string, func()) {
	file, err := os.Create(filepath.Join(r.node.Dir, "input.jsonl"))
	rig.Must(r.t, err)
	return fmt.Sprintf("id: in, kind: file, config: {paths: [%q]}", file.Name()), func() { r.writeTo(file) }
}

func (r *wearRun) writeTo(w io.WriteCloser) {
	r.t.Cleanup(func() { _ = w.Close() })
	r.steadily(func(lines []byte) error {
		_, err := w.Write(lines)
		return err
	})
}

func overMQTT(version string, window int) func(*wearRun) (string, func()) {
	return func(r *wearRun) (string, func()) {
		m := brokers.StartMosquitto(r.t, "persistence false", fmt.Sprint("max_inflight_messages ", window))
		m.Connect("bench", nil).Listen("events").Close()
		return fmt.Sprintf("id: in, kind: mqtt, config: {url: %q, version: %s, client_id: bench, topics: events}", m.URL, version), func() {
			device := m.Connect("", nil)
			r.steadily(func(line []byte) error {
				device.Send("events", bytes.TrimSuffix(line, []byte{'\n'}))
				return nil
			})
		}
	}
}

// posters are HTTP senders on one host. By default each keeps a connection of
// its own, and they are spread evenly over the second.
type posters struct{ reconnect, pooled, together bool }

func (p posters) connect(r *wearRun) (string, func()) {
	return rig.HTTPSource("in", r.node.Ingest), func() {
		var client *http.Client
		for i := range r.ticks() {
			if client == nil || !p.pooled {
				client = &http.Client{Transport: &http.Transport{DisableKeepAlives: p.reconnect, MaxIdleConnsPerHost: r.ticks()}}
				r.t.Cleanup(client.CloseIdleConnections)
			}
			own, delay := client, time.Duration(i)*time.Second/time.Duration(r.ticks())
			if p.together {
				delay = 0
			}
			r.every(time.Second, delay, r.rate/r.ticks(), func(lines []byte) error {
				response, err := own.Post(r.node.URL(), "application/x-ndjson", bytes.NewReader(lines))
				if err != nil {
					return err
				}
				defer response.Body.Close()
				if response.StatusCode != http.StatusNoContent {
					return fmt.Errorf("the answer is %s", response.Status)
				}
				return nil
			})
		}
	}
}

type wearReading struct {
	at                              time.Time
	events, fsyncs, device, counted float64
}

func (r *wearRun) read() wearReading {
	var dir unix.Stat_t
	rig.Must(r.t, unix.Stat(r.node.DataDir, &dir))
	stat, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(dir.Dev), unix.Minor(dir.Dev)))
	rig.Must(r.t, err)
	const sectorsWritten, sectorBytes = 6, 512
	sectors, err := strconv.ParseFloat(strings.Fields(string(stat))[sectorsWritten], 64)
	rig.Must(r.t, err)
	at, m := time.Now(), r.node.Metrics()
	return wearReading{
		at, float64(m.Sum("outfall_source_events_total")), float64(m.Sum("outfall_stream_fsync_seconds_count")),
		sectors * sectorBytes, float64(m.Sum("outfall_disk_written_bytes_total")),
	}
}
