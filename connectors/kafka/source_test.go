package kafka

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/rig"
)

// log stands in for a stream.
type log struct {
	// full makes Publish wait, and waiting says that it does.
	full, waiting atomic.Bool

	mu          sync.Mutex
	events      []event.Event
	checkpoints map[string][]byte
}

func newLog() *log { return &log{checkpoints: map[string][]byte{}} }

func (l *log) Publish(ctx context.Context, p event.Publication) error {
	for ; l.full.Load(); time.Sleep(time.Millisecond) {
		if l.waiting.Store(true); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range p.Batches {
		for e := range b.Slice(event.ID{}).Events() {
			kept := *e
			kept.Topic, kept.Attrs, kept.Payload = bytes.Clone(e.Topic), bytes.Clone(e.Attrs), bytes.Clone(e.Payload[:min(len(e.Payload), 20)])
			l.events = append(l.events, kept)
		}
		for _, c := range b.Checkpoints() {
			l.checkpoints[c.Key] = c.Value
		}
	}
	return nil
}

func (l *log) Checkpoints() map[string][]byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.checkpoints)
}

func (*log) Dropped(string, int) { panic("the source drops nothing") }
func (*log) Refused(string)      { panic("the source refuses nothing") }

func (l *log) payloads() (payloads []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.events {
		payloads = append(payloads, string(e.Payload))
	}
	return payloads
}

func (l *log) await(t *testing.T, want []string) {
	t.Helper()
	rig.Await(t, "the events", func() bool { return len(l.payloads()) >= len(want) })
	if got := l.payloads(); !slices.Equal(got, want) {
		t.Fatalf("the log holds %.300s; want %.300s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func configureSource(t *testing.T, k *brokers.Kafka, keys string) (*SourceConfig, connectors.Env) {
	t.Helper()
	config := new(SourceConfig)
	document := conf.Parse("config", t.TempDir(), fmt.Appendf(nil, "{brokers: %q, %s}", k.Address, keys), []conf.Key{conf.Declare(config)})
	if document.Decode("", config, conf.Strict); len(config.Topics) == 0 {
		t.Fatal(document.Problems())
	}
	env := sinktest.Env()
	env.Log = slog.New(slog.NewTextHandler(t.Output(), nil))
	env.Budget = connectors.NewBudget(policy.BudgetBytes)
	return config, env
}

// run reads t in the group g until it is stopped.
func run(t *testing.T, k *brokers.Kafka, out *log, keys string) (stop func()) {
	config, env := configureSource(t, k, "topics: t, group: g, "+keys)
	s, _ := config.NewSource(env)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(ctx, out); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func numbers(from, to int) (texts []string) {
	for n := from; n < to; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

func put(t *testing.T, k *brokers.Kafka, texts []string, options ...kgo.Opt) {
	t.Helper()
	client := k.Client(append(options, kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))...)
	defer client.Close()
	var records []*kgo.Record
	for _, text := range texts {
		records = append(records, kgo.StringRecord(text))
	}
	rig.Must(t, client.ProduceSync(t.Context(), records...).FirstErr())
}

func committed(k *brokers.Kafka) (total int64) {
	if group := k.GroupInfo("g"); group != nil {
		for _, commit := range group.Commits["t"] {
			total += commit.Offset
		}
	}
	return total
}

// setOffset commits as another program would, or as a member that was then killed.
func setOffset(t *testing.T, k *brokers.Kafka, offset int64, metadata string) {
	t.Helper()
	client := k.Client()
	defer client.Close()
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Topics = "g", []kmsg.OffsetCommitRequestTopic{{
		Topic: "t", TopicID: k.TopicInfo("t").TopicID,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1, Metadata: &metadata}},
	}}
	_, err := request.RequestWith(t.Context(), client)
	if total := committed(k); err != nil || total != offset {
		t.Fatalf("the group is at %d: %v", total, err)
	}
}

func TestEventsOfRecords(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	sink, _ := startSink(t, k, "topic: t")
	mustSend(t, sink, rangeOf(event.Event{Time: 1700000000000000001, Topic: []byte("a/b"), Attrs: event.Attrs{}.With("unit", "C"), Payload: []byte("1")}))
	client := k.Client(kgo.DefaultProduceTopic("t"))
	defer client.Close()
	rig.Must(t, client.ProduceSync(t.Context(),
		&kgo.Record{Value: []byte("{cut"), Timestamp: time.UnixMilli(5), Headers: []kgo.RecordHeader{{Key: "content-type", Value: []byte("application/json")}}},
		&kgo.Record{Key: []byte("gone"), Timestamp: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}).FirstErr())
	out := newLog()
	run(t, k, out, "")
	out.await(t, []string{"1", "{cut", ""})
	attr := func(i int, key string) string {
		value, _ := out.events[i].Attrs.Get(key)
		return string(value)
	}
	if e := out.events[0]; e.Time != 1700000000000000001 || string(e.Topic) != "a/b" || attr(0, "unit") != "C" || attr(0, keyAttribute) != "gw-1/a/b" {
		t.Errorf("another node's event is %+v", e)
	}
	if e := out.events[1]; e.Time != 5e6 || string(e.Topic) != "t" || attr(1, "decode_error") == "" {
		t.Errorf("a malformed record is %+v", e)
	}
	if e := out.events[2]; e.DeviceTime || attr(2, keyAttribute) != "gone" {
		t.Errorf("a tombstone with a wild time is %+v", e)
	}
}

func TestLatestIsDecidedOnce(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	put(t, k, numbers(0, 5))
	out := newLog()
	stop := run(t, k, out, "start_from: latest")
	rig.Await(t, "the first commit", func() bool { return committed(k) == 5 })
	stop()
	put(t, k, numbers(5, 10))
	run(t, k, out, "start_from: latest")
	out.await(t, numbers(5, 10))
}

func TestLatestSkipsNothingOfAPartitionThatIsAdded(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(2, "t"))
	put(t, k, numbers(0, 6))
	// Another member has begun the group, and has yet to commit the second partition.
	setOffset(t, k, 3, lineagePrefix+"other"+widthMark+"2")
	out := newLog()
	stop := run(t, k, out, "start_from: latest")
	rig.Await(t, "the first commits", func() bool { return committed(k) == 6 })
	stop()

	client := k.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 3}}
	_, err := request.RequestWith(t.Context(), client)
	rig.Must(t, err)
	rig.Must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Partition: 2, Value: []byte("new")}).FirstErr())
	run(t, k, out, "start_from: latest")
	out.await(t, []string{"new"})
}

func TestWhenACheckpointIsBelieved(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	out, want := newLog(), []string(nil)
	expect := func(more []string) {
		t.Helper()
		stop := run(t, k, out, "")
		want = append(want, more...)
		out.await(t, want)
		stop()
	}
	put(t, k, numbers(0, 10))
	expect(numbers(0, 10))

	// Killed between the fsync and the commit.
	setOffset(t, k, 3, k.GroupInfo("g").Commits["t"][0].Metadata)
	put(t, k, numbers(10, 12))
	expect(numbers(10, 12))

	// An operator asks for records again.
	setOffset(t, k, 3, "")
	expect(numbers(3, 12))

	rig.Must(t, k.DeleteTopic("t"))
	rig.Must(t, k.CreateTopic("t", 1, nil))
	put(t, k, numbers(100, 120))
	expect(numbers(100, 120))
}

func TestMembershipSurvivesAFullLog(t *testing.T) {
	t.Parallel()
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(4, "t"))
	put(t, k, numbers(0, 400))
	stuck, other := newLog(), newLog()
	stuck.full.Store(true)
	run(t, k, stuck, "session_timeout: 4s")
	rig.Await(t, "a publication", stuck.waiting.Load)
	before := k.GroupInfo("g")
	rig.Must(t, k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Observe: true, Count: -1}).Wait(t.Context(), 5))
	if total := committed(k); total != 0 || k.GroupInfo("g").Epoch != before.Epoch {
		t.Fatalf("with nothing stored, the group is %+v", k.GroupInfo("g"))
	}

	run(t, k, other, "session_timeout: 4s")
	rig.Await(t, "the other member's half", func() bool { return len(other.payloads()) == 200 })
	if !slices.ContainsFunc(k.GroupInfo("g").Members, func(m kfake.GroupMember) bool { return m.MemberID == before.Members[0].MemberID }) {
		t.Fatal("the first member was put out of the group")
	}
	stuck.full.Store(false)
	rig.Await(t, "every record to be committed", func() bool { return committed(k) == 400 })
	if all := slices.Compact(slices.Sorted(slices.Values(append(stuck.payloads(), other.payloads()...)))); len(all) != 400 {
		t.Errorf("%d records are stored", len(all))
	}
}

func TestRebalancesUnderLoad(t *testing.T) {
	t.Parallel()
	k := brokers.StartKafka(t, 3, kfake.SeedTopics(6, "t"))
	first, second, sent := newLog(), newLog(), 0
	loadUntil := func(what string, done func() bool) {
		rig.Await(t, what, func() bool {
			put(t, k, numbers(sent, sent+60))
			sent += 60
			return done()
		})
	}
	stop := run(t, k, first, "session_timeout: 4s")
	loadUntil("the first member", func() bool { return len(first.payloads()) > 0 })
	run(t, k, second, "session_timeout: 4s")
	loadUntil("the second member", func() bool { return len(second.payloads()) > 0 })
	stop()
	rig.Await(t, "every record to be committed", func() bool { return committed(k) == int64(sent) })
	got := slices.Sorted(slices.Values(append(first.payloads(), second.payloads()...)))
	if !slices.Equal(got, slices.Sorted(slices.Values(numbers(0, sent)))) {
		t.Errorf("%d records are stored, and not each of %d once", len(got), sent)
	}
}

func TestSourceIsBlockedWithTheCause(t *testing.T) {
	k := guarded(t)
	for _, c := range []struct {
		keys, text string
		cause      connectors.Cause
	}{
		{"topics: r, group: g" + login("PLAIN", "wrong"), "credentials", connectors.CauseCredentials},
		{"topics: t, group: g" + login("PLAIN", "p"), "TOPIC_AUTHORIZATION_FAILED", connectors.CauseCredentials},
		{"topics: r, group: h" + login("PLAIN", "p"), "group h", connectors.CauseCredentials},
		{"topics: [r, absent], group: g" + login("PLAIN", "p"), "topic absent: UNKNOWN_TOPIC", connectors.CauseMissing},
	} {
		config, env := configureSource(t, k, c.keys)
		s, _ := config.NewSource(env)
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		wantFailure(t, s.Run(ctx, newLog()), policy.Blocked, c.text)
		cancel()
		if found := config.Check(t.Context(), env); found.Cause != c.cause {
			t.Errorf("with %s the check finds %+v", c.keys, found)
		}
	}
	config, env := configureSource(t, k, "topics: r, group: g"+login("PLAIN", "p"))
	if found := config.Check(t.Context(), env); found.Verdict != connectors.Passed || k.GroupInfo("g") != nil {
		t.Errorf("the check finds %+v, and leaves the group %+v", found, k.GroupInfo("g"))
	}
}

func TestOutageEndsTheSource(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	put(t, k, numbers(0, 5))
	config, env := configureSource(t, k, "topics: t, group: g")
	s, _ := config.NewSource(env)
	out, ended := newLog(), make(chan error)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	go func() { ended <- s.Run(ctx, out) }()
	out.await(t, numbers(0, 5))
	k.Stop()
	wantFailure(t, <-ended, policy.Passing, "cannot use any broker")
}

func TestHighlyCompressedBatches(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(2, "t"))
	zeros := string(make([]byte, 900<<10))
	put(t, k, slices.Repeat([]string{zeros}, 30), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	config, env := configureSource(t, k, "topics: t, group: g, max_batch_bytes: 1MiB")
	meter := &fetchMeter{decompressor: kgo.DefaultDecompressor()}
	client := k.Client(append(meter.options(), kgo.ConsumeTopics("t"))...)
	defer client.Close()
	if records := client.PollFetches(t.Context()).NumRecords(); records == 0 || records*len(zeros) > maxFetchMemory+len(zeros) {
		t.Errorf("one fetch unpacks %d records", records)
	}

	out := newLog()
	stop := run(t, k, out, "max_batch_bytes: 1MiB")
	out.await(t, slices.Repeat([]string{zeros[:20]}, 30))
	stop()

	put(t, k, []string{zeros + zeros}, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(4<<20))
	s, _ := config.NewSource(env)
	wantFailure(t, s.Run(t.Context(), out), policy.Blocked, "raise max_batch_bytes")
}
