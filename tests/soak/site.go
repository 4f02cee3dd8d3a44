package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/field"
	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/tests/telemetry"
)

const (
	kafkaTopic = "events"
	// firstSeq is the field seq of a ledger's event number 0.
	firstSeq = 1_000_000_000
	// logBytes is each stream's limit: small, so that the logs go round many times.
	logBytes = 2 << 20
)

// site is the node with all that it reads from and writes to.
type site struct {
	t       rig.T
	started time.Time
	node    *rig.Node
	cgroup  *cgroup
	// edits counts how often a reload has changed each connector.
	edits map[string]int

	http, mqtt *rig.Ledger
	broker     *brokers.Mosquitto
	// publisher is nil while the broker is down.
	publisher  *brokers.MQTTClient
	plc        *rig.Process
	plcAddress string

	kafka                       *brokers.Kafka
	store                       *lake.Store
	prometheus                  *telemetry.Prometheus
	storeFront, prometheusFront *lake.Front
}

func newSite(t rig.T, binary string) *site {
	s := &site{
		t: t, started: time.Now(), cgroup: newCgroup(t, memoryCap), node: rig.NewNode(t), edits: map[string]int{},
		http: newLedger(t, "http"), mqtt: newLedger(t, "mqtt"), broker: brokers.StartMosquitto(t), plcAddress: rig.Address(t),
		kafka: brokers.StartKafka(t, 1, kfake.SeedTopics(3, kafkaTopic)), store: lake.StartMinIO(t).MakeBucket(lake.Bucket),
		// With the window it takes what a kill makes the node repeat.
		prometheus: telemetry.StartPrometheus(t, "storage: {tsdb: {out_of_order_time_window: 7d}}"),
	}
	s.storeFront = lake.NewFront(t, lake.Relay(t, s.store.Address))
	s.prometheusFront = lake.NewFront(t, lake.Relay(t, s.prometheus.Address))
	s.publisher = s.broker.Connect("", nil)
	s.startPLC()
	s.node.Binary = binary
	s.configure()
	s.boot()
	// The broker keeps only what comes after the subscription.
	s.node.AwaitMetric(1, "outfall_source_state", "source=mqtt", "state=running")
	return s
}

func newLedger(t rig.T, origin string) *rig.Ledger {
	var lines []byte
	random := rig.Random(t, len(origin))
	for range 10000 {
		lines = fmt.Appendf(lines, `{"origin":%q,"celsius":%.2f,"rpm":%d,"axes":[%.4f,%.4f]}`+"\n",
			origin, 20+random.NormFloat64(), random.IntN(3000), random.Float64(), random.Float64())
	}
	corpus, err := rig.NewCorpus(lines)
	rig.Must(t, err)
	return &rig.Ledger{Corpus: corpus}
}

// connectors are what a reload can change.
var connectors = []string{"http", "mqtt", "plc", "tidy", "kafka", "lake", "bucket", "spool", "shipped", "prometheus"}

// configure writes the node's file. An event is known by its origin and by n,
// which is its seq or, for a poll, its time in milliseconds.
func (s *site) configure() {
	// vary gives a number that changes with each edit of a connector.
	vary := func(id string, from int) int { return from + s.edits[id]%5 }
	sink := func(id, kind, stream, keys string, values ...any) string {
		if stream != "" {
			kind += ", stream: " + stream
		}
		return fmt.Sprintf("id: %s, kind: %s, config: {retry: {max_backoff: %ds}, %s}", id, kind, vary(id, 2), fmt.Sprintf(keys, values...))
	}
	stream := func(id string) string { return fmt.Sprintf("id: %s, wal: {max_bytes: %d}", id, logBytes) }
	store := "bucket: " + lake.Bucket + ", " + lake.StoreKeys(s.storeFront.URL)
	s.node.Configure(rig.Config{
		Streams: []string{stream("raw"), stream("clean"), stream("windows")},
		Sources: []string{
			fmt.Sprintf("id: http, kind: http, stream: raw, config: {listen: %q, decoder: {type: %s}}", s.node.Ingest, []string{"auto", "json_lines"}[s.edits["http"]%2]),
			fmt.Sprintf("id: mqtt, kind: mqtt, stream: raw, config: {url: %q, topics: [plant/+], keep_alive: %ds}", s.broker.URL, vary("mqtt", 30)),
			fmt.Sprintf("id: plc, kind: modbus, stream: raw, config: {address: %q, interval: %dms, reads: [{name: level, start: 0, count: 4}]}", s.plcAddress, vary("plc", 50)),
		},
		Tasks: []string{fmt.Sprintf(`id: tidy, stream: raw, sink_streams: [windows], steps: [
			{set: {origin: 'origin ?? "modbus"', n: 'seq ?? _time.UnixMilli()', time: 'seq == nil ? _time.UnixMilli() : seq + %d'}},
			{set: {edit: '%d'}}, {route: {clean: 'true'}},
			{window: {size: 2s, grace: 1s, idle_close: 10s, key: [origin], fields: [n], aggregates: [count]}}]`, s.started.UnixMilli()-firstSeq, vary("tidy", 0))},
		Sinks: []string{
			sink("kafka", "kafka", "raw", "brokers: %q, topic: %s, timestamp: event", s.kafka.Address, kafkaTopic),
			sink("bucket", "object_store", "raw", "prefix: bucket, max_buffer_age: 5s, %s", store),
			sink("lake", "parquet", "clean", "dir: lake, max_buffer_age: 5s"),
			sink("spool", "parquet", "clean", "dir: %q, max_buffer_age: 5s", s.spool()),
			sink("shipped", "object_store", "", "from: spool, prefix: shipped, %s", store),
			sink("prometheus", "remote_write", "clean", "url: %q, encoder: {fields: [n]}", s.prometheusFront.URL+"/api/v1/write"),
			sink("windows", "file", "windows", "path: windows.jsonl"),
		},
	})
}

func (s *site) spool() string { return filepath.Join(s.node.Dir, "spool") }

// boot starts the daemon under the cap, which its commands do not share.
func (s *site) boot() {
	s.node.Launch = rig.Launch{Wrapper: s.cgroup.wrapper(), Env: []string{lake.NoMetadataService}}
	s.node.Boot()
	s.node.Launch.Wrapper = nil
	s.node.AwaitAdmin("/healthz", http.StatusOK)
}

func (s *site) wantAlive() {
	if s.node.Exited() {
		s.t.Fatalf("the node ended by itself; the kernel counts %d kills for lack of memory", s.cgroup.oomKills())
	}
}

func (s *site) startPLC() { s.plc = field.Pymodbus.Start(s.t, "tcp", s.plcAddress) }

func (s *site) publish() {
	if s.publisher != nil {
		s.publisher.SendLines("plant/press", s.mqtt.Take(mqttEach))
	}
}
