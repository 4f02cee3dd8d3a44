package splunk

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// collector gives its replies in turn, and the last for ever. Each is a status and a body.
type collector struct {
	url      string
	mu       sync.Mutex
	requests []string
}

func startCollector(t *testing.T, replies ...string) *collector {
	c, channel := new(collector), regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Splunk s3cret" || !channel.MatchString(r.Header.Get("X-Splunk-Request-Channel")) {
			t.Errorf("the headers are %v", r.Header)
		}
		body, _ := io.ReadAll(r.Body)
		c.mu.Lock()
		defer c.mu.Unlock()
		reply, status := replies[min(len(c.requests), len(replies)-1)], 0
		c.requests = append(c.requests, strings.TrimPrefix(r.URL.Path, "/services/collector/")+" "+string(body))
		_, _ = fmt.Sscan(reply, &status)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, reply[4:])
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *collector) send(t *testing.T, path, keys string, events ...event.Event) error {
	sink, _ := sinktest.Start(t, SinkKind, "{token: s3cret, endpoint: "+c.url+path+", "+keys+"}", sinktest.Env())
	return sink.Send(t.Context(), sinktest.Deliver(sinktest.NewRange(event.ID{Epoch: 1}, 100, events...)))
}

const success = `200 {"text":"Success","code":0}`

func TestEnvelopes(t *testing.T) {
	const rest = `,"host":"gw-1","index":"main","sourcetype":"data:%s"%s,"fields":{"node":"gw-1","event_id":"0000000000000001-%d"}}` + "\n"
	want := `event {"event":{"k":"a","ts":1700000000.5},"time":1700000000.500000000` + fmt.Sprintf(rest, "a", "", 0) +
		`{"event":"a\n\"b","time":1.000000001` + fmt.Sprintf(rest, "_", `,"source":"t"`, 1) +
		`{"event":{"message":""},"time":0.000000000` + fmt.Sprintf(rest, "_", "", 2) +
		`{"event":{"payload_base64":"/w=="}` + fmt.Sprintf(rest, "_", "", 3)
	for _, path := range []string{"", "/services/collector", "/services/collector/event/"} {
		c := startCollector(t, success)
		err := c.send(t, path, `index: main, sourcetype: "{stream}:{field.k}"`, sinktest.JSON(`{"k":"a","ts":1700000000.5}`),
			event.Event{Kind: event.Text, Time: 1e9 + 1, Topic: []byte("t"), Payload: []byte("a\n\"b")},
			event.Event{Kind: event.Text}, event.Event{Time: -1, Payload: []byte{0xff}})
		if err != nil || !slices.Equal(c.requests, []string{want}) {
			t.Errorf("got %v and\n%s; want\n%s", err, c.requests, want)
		}
	}
}

func TestCodesOutrankTheStatus(t *testing.T) {
	for reply, want := range map[string]policy.Class{
		`400 {"code":6,"invalid-event-number":0}`: policy.Refused,
		`400 {"code":13}`:                         policy.Refused,
		`400 {"code":7}`:                          policy.Blocked,
		`400 {"code":10}`:                         policy.Blocked,
		`400 {"code":21}`:                         policy.Blocked,
		`400 {"code":22,"text":"s3cret"}`:         policy.Blocked,
		`400 {"code":99}`:                         policy.Blocked,
		`200 {"code":4}`:                          policy.Blocked,
		`200 <html>Sign in`:                       policy.Blocked,
		`400 <html>Bad header`:                    policy.Blocked,
		`400 Client sent an HTTP request to an HTTPS server.`: policy.Blocked,
		`403 {"code":4}`:  policy.Blocked,
		`404 <html>`:      policy.Blocked,
		`413 <html>`:      policy.TooLarge,
		`429 {"code":27}`: policy.Passing,
		`503 {"code":9}`:  policy.Passing,
	} {
		err := startCollector(t, reply).send(t, "", "", sinktest.JSON(`{"n":1}`))
		if err == nil || policy.Classify(err).Class != want || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gave %v; want the class %d", reply, err, want)
		}
	}
}

func TestIndexerAcknowledgement(t *testing.T) {
	const (
		on, taken       = `200 {"acks":{"2147483647":false}}`, `200 {"code":0,"ackId":7}`
		pending, stored = `200 {"acks":{"7":false}}`, `200 {"acks":{"7":true}}`
	)
	c := startCollector(t, on, taken, pending, stored)
	if err := c.send(t, "", "indexer_ack: true", sinktest.JSON(`{"n":1}`)); err != nil || len(c.requests) != 4 || c.requests[3] != `ack {"acks":[7]}` {
		t.Errorf("got %v after %q", err, c.requests)
	}
	c = startCollector(t, `400 {"code":11}`, `200 {"code":25,"ackId":7}`, stored)
	if err := c.send(t, "", "indexer_ack: true", sinktest.JSON(`{"n":1}`)); err != nil || len(c.requests) != 3 {
		t.Errorf("a new channel and a filling queue gave %v after %q", err, c.requests)
	}
	for keys, requests := range map[string]int{"": 3, "indexer_ack: false": 1} {
		c = startCollector(t, taken, pending, stored)
		if err := c.send(t, "", keys, sinktest.JSON(`{"n":1}`)); err != nil || len(c.requests) != requests {
			t.Errorf("with %q, a token that acknowledges gave %v after %q", keys, err, c.requests)
		}
	}
	for _, bad := range []struct {
		replies []string
		class   policy.Class
		posts   int
	}{
		{[]string{on, taken, pending}, policy.Passing, 1},
		{[]string{on, taken, `400 {"code":6}`}, policy.Blocked, 1},
		{[]string{on, success}, policy.Blocked, 1},
		{[]string{`400 {"code":14}`}, policy.Blocked, 0},
	} {
		c := startCollector(t, bad.replies...)
		err := c.send(t, "", "indexer_ack: true, ack_timeout: 20ms", sinktest.JSON(`{"n":1}`))
		if posts := strings.Count(fmt.Sprint(c.requests), `{"event"`); err == nil || policy.Classify(err).Class != bad.class || posts != bad.posts {
			t.Errorf("%q gave %v after %d posts", bad.replies, err, posts)
		}
	}
}

func TestACollectorThatGivesIDsAndNoAnswers(t *testing.T) {
	const taken = `200 {"ackID":"7"}`
	c := startCollector(t, taken, `400 {"code":14}`)
	if err := c.send(t, "", "", sinktest.JSON(`{"n":1}`)); err != nil || c.requests[1] != `ack {"acks":[7]}` {
		t.Errorf("got %v after %q", err, c.requests)
	}
	c = startCollector(t, taken, `404 none`, `404 none`, `200 {"acks":{}}`, taken, `200 {"acks":{"7":true}}`)
	sink, _ := sinktest.Start(t, SinkKind, "{token: s3cret, endpoint: "+c.url+"}", sinktest.Env())
	r, _ := sinktest.Lines(0, 1)
	for attempt, want := range []int{1, 1, 2} {
		err := sink.Send(t.Context(), sinktest.Deliver(r))
		if posts := strings.Count(fmt.Sprint(c.requests), `{"event"`); (err == nil) != (attempt == 2) || posts != want {
			t.Errorf("attempt %d gave %v after %d posts", attempt, err, posts)
		}
	}
}

func TestCheck(t *testing.T) {
	for reply, want := range map[string]connectors.Finding{
		`400 {"code":5}`:  {Verdict: connectors.Passed},
		`400 {"code":22}`: {Verdict: connectors.Failed, Cause: connectors.CauseCredentials},
		`200 <html>`:      {Verdict: connectors.Failed, Cause: connectors.CauseOther},
		`404 <html>`:      {Verdict: connectors.Failed, Cause: connectors.CauseMissing},
	} {
		config, _ := sinktest.Configure(t, SinkKind, "{token: s3cret, endpoint: "+startCollector(t, reply).url+"}")
		if got := config.(connectors.Checker).Check(t.Context(), sinktest.Env()); got.Verdict != want.Verdict || got.Cause != want.Cause {
			t.Errorf("%s gave %+v", reply, got)
		}
	}
}
