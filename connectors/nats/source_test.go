package nats

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/rig"
)

// running is a source with a log that the test can fill.
type running struct {
	t       *testing.T
	cancel  context.CancelFunc
	result  func() error
	room    chan struct{} // closed while the log has room
	waiting atomic.Int64
	dropped atomic.Int64

	mu     sync.Mutex
	events []event.Event
}

func configureSource(t *testing.T, yaml string) (config *SourceConfig, problems string) {
	config = new(SourceConfig)
	document := conf.Parse("config", t.TempDir(), []byte(yaml), []conf.Key{conf.Declare(config)})
	document.Decode("", config, conf.Strict)
	found, _ := document.Problems()
	return config, fmt.Sprint(found)
}

func startSource(t *testing.T, n *brokers.NATS, keys string) *running {
	r := startFullSource(t, n, keys)
	close(r.room)
	return r
}

func startFullSource(t *testing.T, n *brokers.NATS, keys string) *running {
	config, problems := configureSource(t, fmt.Sprintf("{url: %q, %s}", n.URL, keys))
	if strings.Contains(problems, "error[") {
		t.Fatal(problems)
	}
	env := sinktest.Env()
	env.Budget = connectors.NewBudget(policy.BudgetBytes)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	r := &running{t: t, cancel: cancel, room: make(chan struct{}), result: sync.OnceValue(func() error { return <-done })}
	go func() { done <- must(config.NewSource(env)).Run(ctx, r) }()
	t.Cleanup(func() {
		if r.stop(); env.Budget.Used() != 0 {
			t.Errorf("the source still holds %d bytes of the budget", env.Budget.Used())
		}
	})
	return r
}

func (r *running) stop() {
	r.cancel()
	_ = r.result()
}

func (r *running) Publish(ctx context.Context, p event.Publication) error {
	r.waiting.Add(1)
	select {
	case <-r.room:
	case <-ctx.Done():
	}
	select {
	case <-r.room:
	default:
		return event.ErrFull
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range p.Batches {
		for e := range b.Slice(event.ID{}).Events() {
			r.events = append(r.events, event.Event{Time: e.Time, Topic: slices.Clone(e.Topic), Attrs: slices.Clone(e.Attrs), Payload: slices.Clone(e.Payload)})
		}
	}
	return nil
}

func (*running) Checkpoints() map[string][]byte { return nil }
func (r *running) Dropped(_ string, n int)      { r.dropped.Add(int64(n)) }
func (*running) Refused(string)                 {}

func (r *running) taken() []event.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events
}

func (r *running) await(count int) []event.Event {
	r.t.Helper()
	rig.Await(r.t, fmt.Sprint(count, " events are stored"), func() bool { return len(r.taken()) >= count })
	return r.taken()
}

// wantNumbers checks that just the numbers below count were stored, in order.
func (r *running) wantNumbers(count int) {
	r.t.Helper()
	r.await(count)
	r.stop()
	for i, e := range r.taken() {
		if string(e.Payload) != strconv.Itoa(i) || i >= count {
			r.t.Fatalf("event %d of %d is %s", i, count, e.Payload)
		}
	}
}

func publishNumbers(t *testing.T, js jetstream.JetStream, subject string, from, to int) {
	for i := from; i < to; i++ {
		must(js.PublishAsync(subject, []byte(strconv.Itoa(i)), jetstream.WithStallWait(rig.Patience)))
	}
	select {
	case <-js.PublishAsyncComplete():
	case <-time.After(rig.Patience):
		t.Fatal("the stream does not answer")
	}
}

func consumerInfo(t *testing.T, js jetstream.JetStream) *jetstream.ConsumerInfo {
	return must(js.Consumer(t.Context(), "EVENTS", "gw-1-out")).CachedInfo()
}

func TestEventComesBackThroughAStream(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events())
	sink, _ := startSink(t, n, "subject: events.a, stream: EVENTS")
	sent := event.Event{Time: 12345, Topic: []byte("plant/7 é"), Attrs: event.Attrs{}.With("k", "v\n"), Payload: []byte{0xff, 0}}
	must(send(t, sink, rangeOf(sent)))
	js, before := n.Connect(), time.Now().UnixNano()
	must(js.PublishMsg(t.Context(), &nats.Msg{Subject: "events.b", Data: []byte("{}"), Header: nats.Header{"b": {"2"}, "a": {"1"}}}))
	after := time.Now().UnixNano()

	got := startSource(t, n, "stream: EVENTS").await(2)
	sent.Attrs = sent.Attrs.With("Nats-Msg-Id", "0000000000000007-0/out").With("origin_id", "0000000000000007-0").With("origin_node", "gw-1")
	if fmt.Sprint(got[0]) != fmt.Sprint(sent) {
		t.Errorf("got  %q\nwant %q", got[0].Attrs, sent.Attrs)
	}
	if e := got[1]; string(e.Topic) != "events.b" || e.Time < before || e.Time > after || string(e.Attrs) != string(event.Attrs{}.With("a", "1").With("b", "2")) {
		t.Errorf("a stranger's message became %+v", e)
	}
}

func TestFullLogCausesNoAcknowledgementAndNoRedelivery(t *testing.T) {
	t.Parallel()
	n := brokers.NewNATS(t).Start().SetStream(events())
	js := n.Connect()
	publishNumbers(t, js, "events.a", 0, 100)
	r := startFullSource(t, n, "stream: EVENTS, ack_wait: 3s")
	rig.Await(t, "the source waits for room", func() bool { return r.waiting.Load() > 0 })
	time.Sleep(3500 * time.Millisecond) // nothing must happen, for more than an ack_wait
	if info := consumerInfo(t, js); info.Delivered.Consumer != 100 || info.NumAckPending != 100 {
		t.Errorf("%d messages were sent, and %d are unacknowledged", info.Delivered.Consumer, info.NumAckPending)
	}
	publishNumbers(t, js, "events.a", 100, 200)
	close(r.room)
	r.wantNumbers(200)
	rig.Await(t, "every message is acknowledged", func() bool { return consumerInfo(t, js).NumAckPending == 0 })
}

// Were the start to wait out ack_wait, the test would time out.
func TestUnacknowledgedMessagesComeFirstAfterARestart(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{"own": "stream: EVENTS, ack_wait: 1h", "named": "stream: EVENTS, ack_wait: 1h, consumer: gw-1-out"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := brokers.NewNATS(t).Start().SetStream(events())
			js := n.Connect()
			publishNumbers(t, js, "events.a", 0, 100)
			r := startFullSource(t, n, keys)
			rig.Await(t, "the source waits for room", func() bool { return r.waiting.Load() > 0 })
			r.stop()
			publishNumbers(t, js, "events.a", 100, 200)
			startSource(t, n, keys).wantNumbers(200)
			if left := consumerInfo(t, js).Config.AckWait; left != time.Hour {
				t.Errorf("the consumer is left with an ack_wait of %v", left)
			}
		})
	}
}

// Pulls end by count, by bytes, and by a message that is larger than any pull.
func TestConsumersLimits(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events())
	js := n.Connect()
	must(js.CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{
		Durable: "theirs", AckPolicy: jetstream.AckExplicitPolicy, MaxRequestBatch: 7, MaxRequestMaxBytes: 1000, MaxAckPending: 20,
	}))
	for i := range 1200 {
		must(js.PublishAsync("events.a", make([]byte, i+1)))
	}
	for i, e := range startSource(t, n, "stream: EVENTS, consumer: theirs").await(1200) {
		if len(e.Payload) != i+1 {
			t.Fatalf("event %d has %d bytes", i, len(e.Payload))
		}
	}
}

func TestChangedSubjectsApply(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events())
	js := n.Connect()
	publishNumbers(t, js, "events.a", 0, 5)
	startSource(t, n, "stream: EVENTS, subjects: events.a").wantNumbers(5)
	publishNumbers(t, js, "events.a", 5, 10)
	publishNumbers(t, js, "events.b", 0, 2)
	publishNumbers(t, js, "events.c", 2, 4)
	startSource(t, n, "stream: EVENTS, subjects: [events.b, events.c]").wantNumbers(4)

	r := startSource(t, n, "stream: EVENTS, start_from: end, consumer: late")
	rig.Await(t, "the consumer is there", func() bool { _, err := js.Consumer(t.Context(), "EVENTS", "late"); return err == nil })
	publishNumbers(t, js, "events.a", 0, 1)
	r.wantNumbers(1)
}

func TestUnfitConsumersBlock(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events())
	js := n.Connect()
	must(js.CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: "none", AckPolicy: jetstream.AckNonePolicy}))
	must(js.CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: "narrow", FilterSubject: "events.a"}))
	must(js.CreatePushConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: "push", DeliverSubject: "to"}))
	for keys, cause := range map[string]string{
		"stream: GONE":                                         "stream not found",
		"stream: EVENTS, consumer: none":                       "not explicit",
		"stream: EVENTS, consumer: push":                       "pushes",
		"stream: EVENTS, consumer: narrow, subjects: events.b": "its filter",
	} {
		wantFailure(t, startSource(t, n, keys).result(), policy.Blocked, cause)
		config, _ := configureSource(t, fmt.Sprintf("{url: %q, %s}", n.URL, keys))
		if finding := config.Check(t.Context(), sinktest.Env()); finding.Verdict != connectors.Failed || !strings.Contains(finding.Detail, cause) {
			t.Errorf("%s: %+v", keys, finding)
		}
	}
	for _, keys := range []string{"stream: EVENTS", "subjects: a, queue_group: q"} {
		config, _ := configureSource(t, fmt.Sprintf("{url: %q, %s}", n.URL, keys))
		finding := config.Check(t.Context(), sinktest.Env())
		if consumers := must(js.Stream(t.Context(), "EVENTS")).CachedInfo().State.Consumers; finding.Verdict != connectors.Passed || consumers != 3 {
			t.Errorf("%s: %+v, and there are %d consumers", keys, finding, consumers)
		}
	}
}

func awaitSubscribers(t *testing.T, n *brokers.NATS, subject string, count int) {
	rig.Await(t, "the sources have subscribed", func() bool { return n.GlobalAccount().Interest(subject) >= count })
}

func TestQueueGroupSharesCoreMessages(t *testing.T) {
	n := brokers.NewNATS(t).Start()
	const keys = "subjects: [a.*, b], queue_group: q"
	first := startSource(t, n, keys)
	awaitSubscribers(t, n, "b", 1)
	subscriptions := n.NumSubscriptions()
	second := startSource(t, n, keys)
	rig.Await(t, "both have subscribed", func() bool { return n.NumSubscriptions() >= subscriptions+2 })
	conn := n.Connect().Conn()
	for i := range 1000 {
		rig.Must(t, conn.Publish([]string{"a.x", "b"}[i%2], []byte("1")))
	}
	rig.Must(t, conn.Flush())
	rig.Await(t, "every message is stored", func() bool { return len(first.taken())+len(second.taken()) >= 1000 })
	first.stop()
	second.stop()
	if a, b := len(first.taken()), len(second.taken()); a == 0 || b == 0 || a+b != 1000 || first.dropped.Load()+second.dropped.Load() > 0 {
		t.Errorf("the sources took %d and %d", a, b)
	}
}

func TestCoreCountsWhatItLoses(t *testing.T) {
	t.Parallel()
	for _, getsRoom := range []bool{true, false} {
		n := brokers.NewNATS(t).Start()
		r := startFullSource(t, n, "subjects: a, decoder: {type: raw}")
		awaitSubscribers(t, n, "a", 1)
		conn := n.Connect().Conn()
		for range 400 {
			rig.Must(t, conn.Publish("a", make([]byte, 64<<10)))
		}
		rig.Must(t, conn.Flush())
		// A stop waits only a moment for what is on its way, and cannot count the rest.
		rig.Await(t, "the server has sent everything", func() bool {
			return !slices.ContainsFunc(must(n.Connz(nil)).Conns, func(c *server.ConnInfo) bool { return c.Pending > 0 })
		})
		rig.Await(t, "drops are counted", func() bool { return r.dropped.Load() > 0 })
		if getsRoom {
			close(r.room)
		}
		r.stop()
		if taken := len(r.taken()); taken+int(r.dropped.Load()) != 400 || getsRoom != (taken > 0) {
			t.Errorf("of 400 messages %d were stored and %d counted as dropped", taken, r.dropped.Load())
		}
	}
}

func TestSourceKeys(t *testing.T) {
	for keys, want := range map[string]string{
		``:                              "neither stream nor subjects",
		`subjects: ["a.>.b"]`:           "only come last",
		`subjects: ["a.*", "*.b"]`:      "the same messages",
		`subjects: a, consumer: c`:      "for JetStream",
		`stream: S, queue_group: q`:     "for core subjects",
		`subjects: a, queue_group: a b`: "white space",
	} {
		if _, problems := configureSource(t, "{url: nats://h, "+keys+"}"); !strings.Contains(problems, want) {
			t.Errorf("%s: want %q in:\n%s", keys, want, problems)
		}
	}
}

func FuzzAckSubject(f *testing.F) {
	f.Add("junk", int64(1700000000000000001), uint16(5000))
	f.Fuzz(func(t *testing.T, junk string, at int64, waiting uint16) {
		readAckSubject(junk)
		for _, form := range []string{"$JS.ACK.S.C.1.2.3.%d.%d", "$JS.ACK.hub.HASH.S.C.1.2.3.%d.%d", "$JS.ACK._.HASH.S.C.1.2.3.%d.%d.more"} {
			if stored, backlog := readAckSubject(fmt.Sprintf(form, at, waiting)); stored != at || backlog != (waiting >= pullMessages) {
				t.Errorf("%s gave %d and %t", form, stored, backlog)
			}
		}
	})
}
