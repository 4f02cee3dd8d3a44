package nats

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/property"
	"github.com/outfall/outfall/tests/rig"
)

func events() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}}
}

func startSink(t *testing.T, n *brokers.NATS, keys string) (connectors.Sink, connectors.Checker) {
	t.Helper()
	sink, config := sinktest.Start(t, SinkKind, fmt.Sprintf("{url: %q, %s}", n.URL, keys), sinktest.Env())
	return sink, config.(connectors.Checker)
}

// send makes one attempt, and gives the runs that it confirmed.
func send(t *testing.T, sink connectors.Sink, r event.Range) (confirmed string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	d := sinktest.Deliver(r)
	d.Confirm = func(i, j int) { confirmed += fmt.Sprintf("%d-%d ", i, j) }
	err = sink.Send(ctx, d)
	return confirmed, err
}

func mustSend(t *testing.T, sink connectors.Sink, from, to int) {
	t.Helper()
	r, _ := sinktest.Lines(from, to)
	_, err := send(t, sink, r)
	rig.Must(t, err)
}

func rangeOf(events ...event.Event) event.Range {
	return sinktest.NewRange(event.ID{Epoch: 7}, 3, events...)
}

func stored(n *brokers.NATS) (lines string) {
	var all strings.Builder
	n.ReadBack("EVENTS", func(m jetstream.Msg) { all.WriteString(string(m.Data()) + "\n") })
	return all.String()
}

func wantFailure(t *testing.T, err error, class policy.Class, text string) {
	t.Helper()
	if err == nil || policy.Classify(err).Class != class || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v; want class %d and %q", err, class, text)
	}
}

func TestMessage(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events())
	sink, _ := startSink(t, n, `subject: "events.{node}.{topic.2}.{attr.none}", encoder: {type: json_lines, metadata: [id]}`)
	e := sinktest.JSON(`{"a":1}`)
	e.Topic = []byte("plant/*.> \r\n/x")
	_, err := send(t, sink, rangeOf(e))
	rig.Must(t, err)
	var got string
	n.ReadBack("EVENTS", func(m jetstream.Msg) { got += fmt.Sprint(m.Subject(), " ", m.Headers(), " ", string(m.Data())) })
	if want := "events.gw-1.%2A%2E%3E%20%0D%0A._ map[Nats-Msg-Id:[0000000000000007-0/out] Outfall-Id:[0000000000000007-0] Outfall-Node:[gw-1] " +
		`Outfall-Time:[1970-01-01T00:00:00Z] Outfall-Topic:[plant/*.>%20%0D%0A/x]] {"_id":"0000000000000007-0","a":1}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAnyValueIsOneTokenOfText(t *testing.T) {
	property.Check(t, 1000, func(t *rapid.T) {
		value := rapid.OneOf(rapid.StringN(1, 20, -1), rapid.Map(rapid.SliceOfN(rapid.Byte(), 1, 20), func(b []byte) string { return string(b) })).Draw(t, "value")
		token := string(appendToken(nil, value))
		if back, err := url.PathUnescape(token); err != nil || back != value || natsconn.CheckSubject(token, false) != nil || strings.ContainsAny(token, ".$") {
			t.Fatalf("%q became %q", value, token)
		}
	})
}

func TestARewindIsNoRepeat(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events())
	sink, _ := startSink(t, n, "subject: events.a")
	r, lines := sinktest.Lines(0, 3)
	for _, generation := range []uint64{0, 1, 1} {
		d := sinktest.Deliver(r)
		d.Generation = generation
		rig.Must(t, sink.Send(t.Context(), d))
	}
	if got := stored(n); got != lines+lines {
		t.Errorf("the stream holds:\n%s", got)
	}
}

func TestRepeatsAreStoredOnceButAnotherSinksAreNot(t *testing.T) {
	for _, sole := range []bool{false, true} {
		n := brokers.NewNATS(t).Start().SetStream(events())
		keys := fmt.Sprintf("subject: events.a, sole_writer: %t", sole)
		sink, _ := startSink(t, n, keys)
		mustSend(t, sink, 0, 300)
		mustSend(t, sink, 100, 600)
		mustSend(t, sink, 600, 700)
		env := sinktest.Env()
		env.ID = "other"
		other, _ := sinktest.Start(t, SinkKind, fmt.Sprintf("{url: %q, %s}", n.URL, keys), env)
		mustSend(t, other, 0, 10)
		_, first := sinktest.Lines(0, 700)
		if _, second := sinktest.Lines(0, 10); stored(n) != first+second {
			t.Errorf("with sole_writer %t the stream holds %d messages, or they are out of order", sole, n.Stored("EVENTS"))
		}
	}
}

func TestSoleWriterThatIsNotLosesNothing(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events())
	sink, _ := startSink(t, n, "subject: events.a, sole_writer: true")
	mustSend(t, sink, 0, 100)
	_, err := n.Connect().Publish(t.Context(), "events.b", []byte("stranger"))
	rig.Must(t, err)
	mustSend(t, sink, 100, 200)
	_, want := sinktest.Lines(0, 200)
	if !slices.Equal(slices.Sorted(strings.Lines(stored(n))), slices.Sorted(strings.Lines(want+"stranger\n"))) {
		t.Errorf("the stream holds %d messages", n.Stored("EVENTS"))
	}
}

func TestOnlyWhatIsTooLargeIsLeft(t *testing.T) {
	small := sinktest.JSON("1")
	for cause, large := range map[string]event.Event{
		"max_payload of 8192":  {Payload: make([]byte, 8192)},
		"exceeds maximum":      {Payload: make([]byte, 5000)},
		"the subject takes 40": {Topic: []byte(strings.Repeat("x", 4000))},
	} {
		for _, sole := range []bool{false, true} {
			n, config := brokers.NewNATS(t), events()
			n.Options.MaxPayload, config.MaxMsgSize = 8192, 4500
			sink, _ := startSink(t, n.Start().SetStream(config), fmt.Sprintf(`subject: "events.{topic}", sole_writer: %t`, sole))
			confirmed, err := send(t, sink, rangeOf(small, small, large, small, small, large, small))
			wantFailure(t, err, policy.TooLarge, cause)
			if confirmed != "0-2 3-5 6-7 " || n.Stored("EVENTS") != 5 {
				t.Errorf("%s: confirmed %s, and the stream holds %d", cause, confirmed, n.Stored("EVENTS"))
			}
		}
	}
}

// The small event would fit where the large one before it does not.
func TestFullStreamKeepsEventsAndOrder(t *testing.T) {
	for _, keys := range []string{"sole_writer: true", "window: 1"} {
		config := events()
		config.MaxBytes, config.Discard = 3000, jetstream.DiscardNew
		n := brokers.NewNATS(t).Start().SetStream(config)
		sink, _ := startSink(t, n, "subject: events.a, "+keys)
		large := strings.Repeat("3", 2800)
		r := rangeOf(sinktest.JSON("1"), sinktest.JSON("2"), sinktest.JSON(large), sinktest.JSON("4"))
		confirmed, err := send(t, sink, r)
		wantFailure(t, err, policy.Passing, "maximum bytes exceeded")
		n.SetStream(events())
		_, err = send(t, sink, r)
		if got := stored(n); err != nil || confirmed != "0-2 " || got != "1\n2\n"+large+"\n4\n" {
			t.Errorf("with %s: confirmed %s, then %v, and the stream holds %.20q", keys, confirmed, err, got)
		}
	}
}

func TestMissingStreamBlocks(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(events()).SetStream(jetstream.StreamConfig{Name: "OTHER", Subjects: []string{"other"}})
	for keys, cause := range map[string]string{
		"subject: nowhere":                 "stream not found",
		"subject: nowhere, stream: GONE":   "GONE",
		"subject: nowhere, stream: EVENTS": `EVENTS takes ["events.>"], and not nowhere`,
		"subject: other, stream: EVENTS":   "expected stream does not match",
	} {
		sink, checker := startSink(t, n, keys)
		_, err := send(t, sink, rangeOf(sinktest.JSON("1")))
		wantFailure(t, err, policy.Blocked, cause)
		if finding := checker.Check(t.Context(), sinktest.Env()); finding.Cause != connectors.CauseMissing {
			t.Errorf("%s: %+v", keys, finding)
		}
	}
}

func TestSubscribersAnswerIsNoAcknowledgement(t *testing.T) {
	n := brokers.NewNATS(t).Start()
	conn := n.Connect().Conn()
	_, err := conn.Subscribe("events.a", func(m *nats.Msg) { _ = m.Respond([]byte(`{"ok":true,"seq":1}`)) })
	rig.Must(t, err)
	rig.Must(t, conn.Flush())
	out, _ := startSink(t, n, "subject: events.a")
	out.(*sink).patience = 300 * time.Millisecond
	_, err = send(t, out, rangeOf(sinktest.JSON("1")))
	if !errors.Is(err, errUnanswered) {
		t.Errorf("the error is %v", err)
	}
}

func TestCheckFindsTheStreamOfATemplate(t *testing.T) {
	n := brokers.NewNATS(t).Start().SetStream(jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"a_b.gw-1.press.2026-01-01.x_1"}})
	for subject, want := range map[string]connectors.Verdict{
		"a_b.{node}.{topic.1}.{date}.x_{attr.k}":   connectors.Passed,
		"a_c.{node}.{topic.1}.{date}.x_{attr.k}":   connectors.Failed,
		"a_b.{stream}.{topic.1}.{date}.x_{attr.k}": connectors.Failed,
	} {
		_, checker := startSink(t, n, fmt.Sprintf("subject: %q", subject))
		if finding := checker.Check(t.Context(), sinktest.Env()); finding.Verdict != want || n.Stored("EVENTS") > 0 {
			t.Errorf("%s: %+v", subject, finding)
		}
	}
	_, checker := startSink(t, n, "subject: a")
	n.Stop()
	if finding := checker.Check(t.Context(), sinktest.Env()); finding.Cause != connectors.CauseRefused {
		t.Errorf("with the server down: %+v", finding)
	}
}

func TestSinkKeys(t *testing.T) {
	for keys, want := range map[string]string{
		`url: nats://h, subject: "a.*"`:                      "wildcard",
		`url: nats://h, subject: "a..{topic}"`:               "two in a row",
		`url: nats://h, subject: "a b"`:                      "white space",
		`url: nats://h, subject: a, stream: a.b`:             "not a name",
		`url: http://h, subject: a`:                          "not a nats",
		`url: [], subject: a`:                                "url",
		`url: "tls://u:hunter2@h", subject: a, token: t`:     "token and url",
		`url: tls://h, subject: a, password: hunter2`:        "without a username",
		`url: tls://h, subject: a, nkey: hunter2`:            "NKey seed",
		`url: tls://h, subject: a, credentials: none.creds`:  "none.creds",
		`url: tls://h, subject: a, tls: {enabled: false}`:    "TLS is off",
		`url: [tls://h, nats://i], subject: a, token: other`: "in clear",
	} {
		if _, problems := sinktest.Configure(t, SinkKind, "{"+keys+"}"); !strings.Contains(problems, want) || strings.Contains(problems, "hunter2") {
			t.Errorf("%s: want %q in:\n%s", keys, want, problems)
		}
	}
}
