//go:build interop

package brokers

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outfall/outfall/tests/rig"
)

// kcat runs that client, which shares no code with ours. Debian's librdkafka
// cannot log in to kfake, so it runs on conda-forge's.
func kcat(t *testing.T, k *Kafka, input []byte, args ...string) []byte {
	t.Helper()
	libraries, err := filepath.Abs("../../bin/librdkafka/lib")
	rig.Must(t, err)
	if _, err := os.Stat(libraries); err != nil {
		t.Fatalf("make kafka-tools installs this: %v", err)
	}
	command := exec.CommandContext(t.Context(), "timeout", append([]string{"60", "kcat", "-b", k.Address}, args...)...)
	command.Env = append(os.Environ(), "LD_LIBRARY_PATH="+libraries)
	command.Stdin, command.Stderr = bytes.NewReader(input), t.Output()
	output, err := command.Output()
	rig.Must(t, err)
	return output
}

// kcatRead gives all of a topic in a format of kcat's.
func kcatRead(t *testing.T, k *Kafka, topic, format string, login ...string) []byte {
	t.Helper()
	return kcat(t, k, nil, append([]string{"-C", "-e", "-q", "-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10", "-t", topic, "-f", format}, login...)...)
}

func kafkaItem(id string, k *Kafka, keys string) string {
	return fmt.Sprintf("id: %s, kind: kafka, config: {brokers: %q, %s}", id, k.Address, keys)
}

// kafkaCertificate gives a certificate for 127.0.0.1, and a file that vouches for it.
func kafkaCertificate(t *testing.T) (config *tls.Config, authority string) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	authority = filepath.Join(t.TempDir(), "ca.pem")
	rig.Must(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600))
	return &tls.Config{Certificates: lender.TLS.Certificates}, authority
}

func TestKafkaLogins(t *testing.T) {
	certificate, authority := kafkaCertificate(t)
	for mechanism, compression := range map[string]string{"": "gzip", "PLAIN": "snappy", "SCRAM-SHA-256": "lz4", "SCRAM-SHA-512": "zstd"} {
		t.Run("TLS "+mechanism, func(t *testing.T) {
			const password = "s3cret, =word"
			options := []kfake.Opt{kfake.TLS(certificate), kfake.SeedTopics(3, "in", "out")}
			keys, login := fmt.Sprintf("tls: {ca_cert: %q}", authority), []string{"-X", "ssl.ca.location=" + authority, "-X", "security.protocol=ssl"}
			if mechanism != "" {
				options = append(options, kfake.EnableSASL(), kfake.Superuser(mechanism, "gw", password))
				keys += `, sasl: {mechanism: ` + mechanism + `, username: gw, password: "${file:password}"}`
				login = append(login, "-X", "security.protocol=sasl_ssl", "-X", "sasl.mechanism="+mechanism, "-X", "sasl.username=gw", "-X", "sasl.password="+password)
			}
			k, p := StartKafka(t, 2, options...), rig.NewPipeline(t)
			kcat(t, k, p.Ledger.Take(3000), append([]string{"-P", "-t", "in", "-z", compression}, login...)...)
			p.Configure(rig.Config{
				Sources: []string{kafkaItem("in", k, "topics: in, "+keys)},
				Sinks:   []string{kafkaItem("out", k, "topic: out, compression: "+compression+", "+keys)},
			})
			if mechanism != "" {
				p.Write("password", []byte("not-the-one"))
				if said := p.Command("check").Expect(1).Stdout(); strings.Count(said, "SASL_AUTHENTICATION_FAILED") != 2 || strings.Contains(said, "not-the-one") {
					t.Errorf("with a wrong password the check says:\n%s", said)
				}
			}
			p.Write("password", []byte(password))
			p.Command("check").Expect(0)
			p.Start().AwaitMetric(3000, "outfall_sink_delivered_events_total")
			tally := rig.Tally{Ledger: p.Ledger}
			tally.Add(kcatRead(t, k, "out", `%s\n`, login...))
			tally.WantEachOnce(t)
		})
	}
}

func TestKafkaBlockedSinkLosesNothing(t *testing.T) {
	certificate, authority := kafkaCertificate(t)
	k, p := StartKafka(t, 1, kfake.TLS(certificate), kfake.EnableSASL(), kfake.Superuser("PLAIN", "gw", "right")), rig.NewPipeline(t)
	configure := func(tlsKeys string) {
		p.Sinks(kafkaItem("out", k, `topic: late, sasl: {mechanism: PLAIN, username: gw, password: "${file:password}"}, tls: {`+tlsKeys+"}, "+rig.Eager))
	}
	awaitBlocked := func(cause string) {
		t.Helper()
		rig.Await(t, "status to show "+cause, func() bool {
			said := p.Command("status", "--json").Expect(0).Stdout()
			return strings.Contains(said, `"blocked"`) && strings.Contains(said, cause)
		})
	}
	p.Write("password", []byte("wrong"))
	configure("enabled: true")
	p.Start()
	p.Send(1000)
	awaitBlocked("unknown authority")
	configure(fmt.Sprintf("ca_cert: %q", authority))
	p.Command("reload").Expect(0)
	awaitBlocked("SASL_AUTHENTICATION_FAILED")
	p.Write("password", []byte("right"))
	awaitBlocked("topic late: UNKNOWN_TOPIC")
	rig.Must(t, k.CreateTopic("late", 1, nil))
	if p.AwaitDrained("out"); k.Count("late") != 1000 {
		t.Errorf("%d records arrived", k.Count("late"))
	}
}

// murmur2_random is librdkafka's copy of the Java client's partitioner.
func TestKafkaKeysGoWhereJavaPutsThem(t *testing.T) {
	k, node := StartKafka(t, 1, kfake.SeedTopics(7, "ours", "theirs")), rig.NewNode(t)
	node.Configure(rig.Config{Sinks: []string{kafkaItem("out", k, `topic: ours, key: "{field.k}", `+rig.Eager)}}).Start()
	var ours, theirs string
	for i := range 100 {
		key := fmt.Sprint(strings.Repeat("é", i%5), i)
		ours, theirs = ours+`{"k":"`+key+"\"}\n", theirs+key+":x\n"
	}
	postLines(t, node, ours)
	kcat(t, k, []byte(theirs), "-P", "-t", "theirs", "-K", ":", "-X", "partitioner=murmur2_random")
	node.AwaitMetric(100, "outfall_sink_delivered_events_total")
	placed := func(topic string) []string {
		return slices.Sorted(strings.Lines(string(kcatRead(t, k, topic, `%k %p\n`))))
	}
	if got, want := placed("ours"), placed("theirs"); len(got) != 100 || !slices.Equal(got, want) {
		t.Errorf("the keys went to %q; want %q", got, want)
	}
}

func TestKafkaWeekOldBacklog(t *testing.T) {
	k, node := StartKafka(t, 1, kfake.AllowAutoTopicCreation()), rig.NewNode(t)
	k.Stop()
	node.Configure(rig.Config{
		Sources: []string{fmt.Sprintf("id: in, kind: http, config: {listen: %q, decoder: {time: {field: at}}}", node.Ingest)},
		Sinks:   []string{kafkaItem("out", k, "topic: old, timestamp: event, "+rig.Eager)},
	}).Start()
	then := time.Now().Add(-7 * 24 * time.Hour).UTC()
	var body, want []byte
	for n := range 1000 {
		at := then.Add(time.Duration(n) * time.Second)
		line := fmt.Sprintf(`{"at":%q}`, at.Format(time.RFC3339Nano))
		body = fmt.Appendln(body, line)
		want = fmt.Appendf(want, "rig/_ %d Outfall-Node=rig,Outfall-Id=%d,Outfall-Time=%s %s\n", at.UnixMilli(), n, at.Format(time.RFC3339Nano), line)
	}
	rig.Post(t, node.URL(), body)
	rig.Await(t, "a failure", func() bool { return strings.Contains(node.Stderr(), "refused") })
	k.Start()
	node.AwaitDrained("out")
	got := regexp.MustCompile(`Id=[0-9a-f]{16}-`).ReplaceAll(kcatRead(t, k, "old", `%k %T %h %s\n`), []byte("Id="))
	if !bytes.Equal(got, want) {
		t.Errorf("kcat reads\n%.400s\nwant\n%.400s", got, want)
	}
}

func TestKafkaOrderThroughKillsAndRestarts(t *testing.T) {
	k, p := StartKafka(t, 3, kfake.SeedTopics(3, "events")), rig.NewPipeline(t)
	p.Sinks(kafkaItem("out", k, "topic: events, "+rig.Eager)).Start()
	senders := p.Flow(rig.Load{PerRequest: 100, Pause: 2 * time.Millisecond, Broken: rig.Abandon})
	for round := range rig.Scale(6, 60) {
		before := k.Count("events")
		senders.AwaitAccepted(10)
		rig.Await(t, "records", func() bool { return k.Count("events") > before })
		switch round % 3 {
		case 0:
			k.ShufflePartitionLeaders()
		case 1:
			k.Restart()
		default:
			p.Kill()
			p.Start()
		}
	}
	senders.Stop()
	p.AwaitDrained("out")
	lines, tally := kcatRead(t, k, "events", `%s\n`), rig.Tally{Ledger: p.Ledger}
	tally.Add(lines)
	t.Log(tally.AwaitAll(t))
	// An event opens with its number, at a fixed width.
	seen, newest := map[string]bool{}, ""
	for line := range strings.Lines(string(lines)) {
		if !seen[line] && line < newest {
			t.Fatalf("%.20s first arrives after %.20s", line, newest)
		}
		seen[line], newest = true, max(newest, line)
	}
}

func TestKafkaGroupTakesOver(t *testing.T) {
	k := StartKafka(t, 3, kfake.SeedTopics(6, "events"))
	ledger := &rig.Ledger{Corpus: rig.Telemetry(1, 1000)}
	client := k.Client(kgo.DefaultProduceTopic("events"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	defer client.Close()
	loadUntil := func(what string, done func() bool) {
		t.Helper()
		rig.Await(t, what, func() bool {
			var records []*kgo.Record
			for line := range bytes.Lines(ledger.Take(120)) {
				records = append(records, kgo.SliceRecord(line[:len(line)-1]))
			}
			rig.Must(t, client.ProduceSync(t.Context(), records...).FirstErr())
			return done()
		})
	}
	stored := func(n *rig.Node) int64 { return n.Metrics().Sum("outfall_source_events_total") }
	cloud := rig.NewReceiver(t, ledger)
	file := rig.Config{
		Sources: []string{kafkaItem("in", k, "topics: events, group: gateways, session_timeout: 2s")},
		Sinks:   []string{rig.PushSink("cloud", cloud.URL, rig.Eager, "encoder: {type: raw}")},
	}
	doomed, heir := rig.NewNode(t).Configure(file).Start(), rig.NewNode(t).Configure(file).Start()
	loadUntil("the nodes to share the topic", func() bool {
		group := k.GroupInfo("gateways")
		return group != nil && len(group.Members) == 2 && group.Members[0].NumAssigned() == 3 && group.Members[1].NumAssigned() == 3
	})
	a, b := stored(doomed), stored(heir)
	loadUntil("both to read", func() bool { return stored(doomed) > a+3000 && stored(heir) > b+3000 })
	doomed.Kill()
	loadUntil("the takeover", func() bool {
		group := k.GroupInfo("gateways")
		return len(group.Members) == 1 && group.NumAssigned() == 6
	})
	k.Restart()
	last := ledger.Issued() + 1000
	loadUntil("more records", func() bool { return ledger.Issued() > last })

	// The killed node delivers what it had stored, and reads no more.
	file.Sources = nil
	doomed.Configure(file).Start()
	t.Log(cloud.Up().AwaitAll(t))
}

func TestKafkaSourceMemoryWithCompressedBatches(t *testing.T) {
	// The limit is under half of what the records take, and well above the collector's whims.
	const records, limit = 200, 80 << 20
	k := StartKafka(t, 3, kfake.SeedTopics(6, "events"))
	client := k.Client(kgo.DefaultProduceTopic("events"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()),
		kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerLinger(0))
	defer client.Close()
	// All of them together compress to less than one fetch.
	value := bytes.Repeat([]byte("~"), 900<<10)
	for range records {
		rig.Must(t, client.ProduceSync(t.Context(), kgo.SliceRecord(value)).FirstErr())
	}
	node := rig.NewNode(t).Configure(rig.Config{
		Sources: []string{kafkaItem("in", k, "topics: events")},
		Sinks:   []string{"id: out, kind: memory, config: {encoder: {type: raw}}"},
	}).Start()
	node.AwaitMetric(records, "outfall_source_events_total")
	peak := node.PeakBytes()
	if t.Logf("the peak is %.1f MiB", float64(peak)/(1<<20)); peak > limit {
		t.Fail()
	}
}
