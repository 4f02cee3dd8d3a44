package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/rig"
)

var produce = []kmsg.Key{kmsg.Produce}

func startSink(t *testing.T, k *brokers.Kafka, keys string) (connectors.Sink, connectors.Checker) {
	t.Helper()
	sink, config := sinktest.Start(t, SinkKind, fmt.Sprintf("{brokers: %q, %s}", k.Address, keys), sinktest.Env())
	return sink, config.(connectors.Checker)
}

func rangeOf(events ...event.Event) sinktest.Range {
	return sinktest.NewRange(event.ID{Epoch: sinktest.Epoch}, 100, events...)
}

// send makes one attempt, and gives the indexes that a failed one confirmed.
func send(ctx context.Context, sink connectors.Sink, r event.Range) (confirmed []int, err error) {
	d := sinktest.Deliver(r)
	d.Confirm = func(i, j int) {
		for ; i < j; i++ {
			confirmed = append(confirmed, i)
		}
	}
	err = sink.Send(ctx, d)
	return confirmed, err
}

func mustSend(t *testing.T, sink connectors.Sink, r event.Range) {
	t.Helper()
	_, err := send(t.Context(), sink, r)
	rig.Must(t, err)
}

func wantFailure(t *testing.T, err error, class policy.Class, text string) {
	t.Helper()
	if err == nil || policy.Classify(err).Class != class || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v; want a failure of class %d with %q", err, class, text)
	}
}

func values(records []*kgo.Record) string {
	var lines strings.Builder
	for _, r := range records {
		lines.Write(r.Value)
		lines.WriteByte('\n')
	}
	return lines.String()
}

func wantLines(t *testing.T, k *brokers.Kafka, want string) {
	t.Helper()
	if got := values(k.Records("t")); got != want {
		t.Fatalf("the topic holds %d lines, and not the %d that were sent, in order", strings.Count(got, "\n"), strings.Count(want, "\n"))
	}
}

func TestRecordOfAWeekOldEvent(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1))
	sink, _ := startSink(t, k, `topic: "site.{topic.2}", timestamp: event`)
	then := time.Now().Add(-7 * 24 * time.Hour)
	mustSend(t, sink, rangeOf(
		event.Event{Time: then.UnixNano(), Topic: []byte("plant/7 #\n/press"), Payload: []byte{0, 0xff}},
		event.Event{Time: -1, Topic: []byte("plant/7 #\n")}))
	records := k.Records("site.7_20_23_0A")
	if len(records) != 2 {
		t.Fatalf("%d records arrived", len(records))
	}
	first, headers := records[0], map[string]string{}
	for _, h := range first.Headers {
		headers[h.Key] = string(h.Value)
	}
	if string(first.Key) != "gw-1/plant/7 #\n/press" || string(first.Value) != "\x00\xff" || first.ProducerID < 0 ||
		first.Timestamp.UnixMilli() != then.UnixMilli() ||
		headers[envelope.ID] != "00000000000000e1-0" || headers[envelope.Time] != then.UTC().Format(time.RFC3339Nano) {
		t.Errorf("the record is %+v, with %q", first, headers)
	}
	if second := records[1]; second.Value == nil || second.Timestamp.UnixMilli() != 0 {
		t.Errorf("an empty event from before 1970 became %+v", second)
	}
}

func TestCodecsAndAcks(t *testing.T) {
	r, lines := sinktest.Lines(0, 500)
	for keys, codec := range map[string]kgo.CompressionCodecType{
		"compression: none": kgo.CodecNone, "compression: gzip": kgo.CodecGzip, "compression: lz4": kgo.CodecLz4,
		"compression: zstd, idempotent: false": kgo.CodecZstd, "acks: 1": kgo.CodecSnappy, `acks: 0, key: "", timestamp: event`: kgo.CodecSnappy,
	} {
		k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
		sink, _ := startSink(t, k, "topic: t, "+keys)
		mustSend(t, sink, r)
		rig.Await(t, "the records", func() bool { return k.Count("t") == 500 })
		wantLines(t, k, lines)
		first := k.Records("t")[0]
		if plain := strings.Contains(keys, "key"); first.Attrs.CompressionType() != uint8(codec) ||
			(first.Key == nil) != plain || (first.Timestamp.Year() == 1970) != plain {
			t.Errorf("%s gives %+v", keys, first)
		}
	}
}

func TestARefusedTimestampIsTheFaultOfWhoseTimeItIs(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	k.Fault(kfake.Fault{Keys: produce, Err: kerr.InvalidTimestamp, Count: -1})
	for keys, class := range map[string]policy.Class{"topic: t": policy.Blocked, "topic: t, timestamp: event": policy.Refused} {
		sink, _ := startSink(t, k, keys)
		_, err := send(t.Context(), sink, rangeOf(sinktest.JSON("{}")))
		wantFailure(t, err, class, "INVALID_TIMESTAMP")
	}
	if _, problems := sinktest.Configure(t, SinkKind, `{brokers: "k:1", topic: t, metadata: [id]}`); !strings.Contains(problems, "event's time") {
		t.Errorf("a record without the event's time gives %q", problems)
	}
}

func noise(bytes int) event.Event {
	e := event.Event{Payload: make([]byte, bytes)}
	_, _ = rand.Read(e.Payload)
	return e
}

func TestEventsThatNoBrokerTakes(t *testing.T) {
	swelling := event.Event{Kind: event.Text, Payload: make([]byte, 3<<20)} // six bytes each in JSON
	longTopic := event.Event{Topic: []byte(strings.Repeat("#", 100))}
	for name, c := range map[string]struct {
		keys  string
		bad   event.Event
		class policy.Class
	}{
		"for the broker": {"topic: t", noise(2 << 20), policy.TooLarge},
		"for the client": {"topic: t, encoder: {type: json_lines}", swelling, policy.TooLarge},
		"for a topic":    {`topic: "{topic}"`, longTopic, policy.Refused},
	} {
		t.Run(name, func(t *testing.T) {
			k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
			sink, _ := startSink(t, k, c.keys)
			good := sinktest.JSON("{}")
			good.Topic = []byte("t")
			confirmed, err := send(t.Context(), sink, rangeOf(good, good, c.bad, good))
			wantFailure(t, err, c.class, "")
			mustSend(t, sink, rangeOf(good))
			if !slices.Equal(confirmed, []int{0, 1}) || k.Count("t") != 3 {
				t.Errorf("%v were confirmed, and %d arrived", confirmed, k.Count("t"))
			}
		})
	}
}

func TestAFailedSendConfirmsNoEventThatGaveNoRecord(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	sink, _ := startSink(t, k, `topic: "{topic}", encoder: {type: influx_lp}`)
	good, none, bad := sinktest.JSON(`{"v":1}`), sinktest.JSON("{}"), event.Event{Topic: []byte(strings.Repeat("#", 100))}
	good.Topic, none.Topic = []byte("t"), []byte("t")
	confirmed, err := send(t.Context(), sink, rangeOf(none, good, none, none, good, bad))
	if wantFailure(t, err, policy.Refused, ""); !slices.Equal(confirmed, []int{1, 4}) || k.Count("t") != 2 {
		t.Errorf("%v were confirmed, and %d arrived", confirmed, k.Count("_"))
	}
}

func TestLargeEventsKeepTheirPlace(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	sink, _ := startSink(t, k, "topic: t")
	var events []event.Event
	var lines []byte
	for _, size := range []int{900 << 10, 1, maxBatchedBytes - 200, maxBatchedBytes, 600 << 10, 1} {
		events = append(events, noise(size))
		lines = append(append(lines, events[len(events)-1].Payload...), '\n')
	}
	mustSend(t, sink, rangeOf(events...))
	wantLines(t, k, string(lines))
}

// Each fault strikes one request among several that are on the wire together.
func TestOrderThroughFailures(t *testing.T) {
	const count = 12_000
	for _, fault := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.RequestTimedOut, kerr.TopicAuthorizationFailed, kerr.MessageTooLarge} {
		k := brokers.StartKafka(t, 2, kfake.SeedTopics(1, "t"))
		sink, _ := startSink(t, k, "topic: t")
		requests := map[kmsg.Request]bool{}
		struck := k.Fault(kfake.Fault{Keys: produce, Err: fault, When: func(r kmsg.Request) bool {
			requests[r] = true
			return len(requests) == 2
		}})
		r, lines := sinktest.Lines(0, count)
		if confirmed, err := send(t.Context(), sink, r); err != nil {
			if len(confirmed) == 0 || confirmed[len(confirmed)-1] != len(confirmed)-1 {
				t.Fatalf("after %v, the %d events confirmed are not the first ones", err, len(confirmed))
			}
			k.ShufflePartitionLeaders()
			rest, _ := sinktest.Lines(len(confirmed), count)
			mustSend(t, sink, rest)
		}
		if wantLines(t, k, lines); struck.Hits() != 1 {
			t.Errorf("%v struck %d times", fault, struck.Hits())
		}
	}
}

func TestOneBrokerDownIsNoFailure(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	sink, _ := sinktest.Start(t, SinkKind, fmt.Sprintf("{topic: t, brokers: [%q, %q]}", rig.Address(t), k.Address), sinktest.Env())
	r, lines := sinktest.Lines(0, 10)
	mustSend(t, sink, r)
	wantLines(t, k, lines)
}

func TestSendEndsWithARequestUnanswered(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	sink, _ := startSink(t, k, "topic: t")
	ctx, cancel := context.WithCancel(t.Context())
	k.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cancel()
		return nil, nil, true
	})
	r, lines := sinktest.Lines(0, 10)
	if confirmed, err := send(ctx, sink, r); !errors.Is(err, context.Canceled) || len(confirmed) > 0 {
		t.Fatalf("got %v with %v confirmed", err, confirmed)
	}
	mustSend(t, sink, r)
	wantLines(t, k, lines)
}

func TestEndlessRetriesAreReported(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	sink, _ := startSink(t, k, "topic: t, timeout: 3s")
	// The client cannot tell whether these were stored, so it never gives up by itself.
	k.Fault(kfake.Fault{Keys: produce, Err: kerr.NotEnoughReplicasAfterAppend, Count: -1})
	_, err := send(t.Context(), sink, rangeOf(sinktest.JSON("{}")))
	wantFailure(t, err, policy.Passing, "too few replicas")
}

func allow(resource kmsg.ACLResourceType, name string, right kmsg.ACLOperation) kfake.ACL {
	return kfake.ACL{Resource: resource, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: right, Allow: true}
}

// guarded is a cluster on which the user u, whose password is p, may write t and read r.
func guarded(t *testing.T) *brokers.Kafka {
	const topic = kmsg.ACLResourceTypeTopic
	return brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t", "r"), kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "u", "p",
		allow(topic, "t", kmsg.ACLOperationWrite), allow(topic, "absent", kmsg.ACLOperationAll), allow(topic, "r", kmsg.ACLOperationRead),
		allow(kmsg.ACLResourceTypeGroup, "g", kmsg.ACLOperationRead)))
}

func login(mechanism, password string) string {
	return fmt.Sprintf(", tls: {enabled: false}, sasl: {mechanism: %s, username: u, password: %s}", mechanism, password)
}

func TestSinkIsBlockedWithTheCause(t *testing.T) {
	k := guarded(t)
	for _, c := range []struct {
		keys, text string
		cause      connectors.Cause
	}{
		{"topic: t" + login("PLAIN", "wrong"), "credentials", connectors.CauseCredentials},
		{"topic: t" + login("SCRAM-SHA-512", "p"), "SASL", connectors.CauseCredentials},
		{"topic: r" + login("PLAIN", "p"), "topic r: TOPIC_AUTHORIZATION_FAILED", connectors.CauseCredentials},
		{"topic: absent" + login("PLAIN", "p"), "topic absent: UNKNOWN_TOPIC", connectors.CauseMissing},
	} {
		sink, config := startSink(t, k, c.keys)
		_, err := send(t.Context(), sink, rangeOf(sinktest.JSON("{}")))
		wantFailure(t, err, policy.Blocked, c.text)
		if found := config.Check(t.Context(), sinktest.Env()); found.Cause != c.cause {
			t.Errorf("with %s the check finds %+v", c.keys, found)
		}
	}
	rig.Must(t, k.CreateTopic("absent", 1, nil))
	sink, config := startSink(t, k, "topic: absent"+login("PLAIN", "p"))
	if found := config.Check(t.Context(), sinktest.Env()); found.Verdict != connectors.Passed || k.Count("absent") != 0 {
		t.Errorf("the check finds %+v", found)
	}
	mustSend(t, sink, rangeOf(sinktest.JSON("{}")))
}

func TestTopicsAreBounded(t *testing.T) {
	k := brokers.StartKafka(t, 1, kfake.SeedTopics(1, "t"))
	s, _ := startSink(t, k, "topic: t")
	p := s.(*sink).borrow()
	for i := range maxTopics {
		p.topics[fmt.Sprint(i)] = ""
	}
	s.(*sink).giveBack(p)
	if mustSend(t, s, rangeOf(sinktest.JSON("{}"))); len(p.topics) != 1 {
		t.Errorf("the producer knows %d topics", len(p.topics))
	}
}

func TestMakingRecordsAllocatesNothing(t *testing.T) {
	s, _ := sinktest.Start(t, SinkKind, `{brokers: "127.0.0.1:1", topic: t}`, sinktest.Env())
	p, e := s.(*sink).borrow(), &event.Event{Topic: []byte("a/b"), Payload: []byte("21.5")}
	w := newWindow(1000, 100)
	if allocations := testing.AllocsPerRun(10, func() {
		for range 100 {
			_, _ = w.add(p, "t", e)
		}
		w.empty()
	}); allocations > 0 {
		t.Errorf("100 records take %v allocations", allocations)
	}
}
