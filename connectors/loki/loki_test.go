package loki

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/rig"
)

// push sends events, and gives the entries of each request.
func push(t *testing.T, keys string, events ...event.Event) (requests [][]string) {
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var entries []string
		err := rig.EachLokiEntry(body, func(e *rig.LokiEntry) {
			entries = append(entries, fmt.Sprintf("%s %d %s %s", e.Labels, e.Time.UnixNano(), e.Metadata, e.Line))
		})
		if err != nil || r.URL.Path != "/base/loki/api/v1/push" || r.Header.Get("X-Scope-OrgID") != "t1" {
			t.Errorf("got %v at %s, with %v", err, r.URL, r.Header)
		}
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, entries)
		w.WriteHeader(http.StatusNoContent)
	}))
	defer server.Close()
	env := sinktest.Env()
	env.Labels = map[string]string{"a-b": "1", "a.b": "2", "a_b": "3", "gone": "4"}
	sink, _ := sinktest.Start(t, SinkKind, "{tenant: t1, url: "+server.URL+"/base/, "+keys+"}", env)
	rig.Must(t, sink.Send(t.Context(), sinktest.Deliver(sinktest.NewRange(event.ID{Epoch: 1}, 100, events...))))
	return requests
}

func TestEntries(t *testing.T) {
	got := push(t, `labels: {gone: ""}, dynamic_labels: {d: "{field.d}"}`,
		sinktest.JSON(`{"d":"x\",y=\"z","time":"2001-09-09T01:46:40.000000001Z"}`),
		event.Event{Kind: event.Text, Time: -1, Topic: []byte("t"), Payload: []byte("a\nb")},
		event.Event{Time: 2, Payload: []byte{0xff}})
	const labels = `{a_b="3", a_b_="1", a_b__="2", d="%s", node="gw-1"} `
	want := []string{
		fmt.Sprintf(labels, `x\",y=\"z`) + `1000000000000000001 [event_id 0000000000000001-0] {"d":"x\",y=\"z","time":"2001-09-09T01:46:40.000000001Z"}`,
		fmt.Sprintf(labels, "_") + "-1 [event_id 0000000000000001-1 topic t] a\nb",
		fmt.Sprintf(labels, "_") + `2 [event_id 0000000000000001-2] {"payload_base64":"/w=="}`,
	}
	if len(got) != 1 || !slices.Equal(got[0], want) {
		t.Errorf("got\n%q; want\n%q", got, want)
	}
}

func TestManyLabelSetsAreSplit(t *testing.T) {
	var events []event.Event
	for n := range 900 {
		events = append(events, sinktest.JSON(fmt.Sprintf(`{"d":%d,"n":%d}`, n%300, n)))
	}
	got := push(t, `dynamic_labels: {d: "{field.d}"}, structured_metadata: false`, events...)
	if len(got) != 3 || len(got[0]) != 3*128 || len(got[1]) != 3*128 || len(got[2]) != 3*44 {
		t.Fatalf("got %d requests", len(got))
	}
	for i, entry := range slices.Concat(got...) {
		if want := fmt.Sprintf(`d="%d", gone="4", node="gw-1"} 0 [] {"d":%[1]d,"n":%d}`, i/3, i/3+i%3*300); !strings.HasSuffix(entry, want) {
			t.Fatalf("entry %d is %s; want %s", i, entry, want)
		}
	}
}

func TestReplies(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		want   policy.Class
	}{
		{400, "entry too far behind", policy.Refused},
		{400, "stream '{a=\"b\"}' includes structured metadata, but this feature is disallowed", policy.Blocked},
		{400, "entry for stream '{}' has 16 label names; limit 15", policy.Blocked},
		{400, "multiple org IDs present", policy.Blocked},
		{400, `entry for stream '{d="\" no org id"}' has timestamp too new`, policy.Refused},
		{400, "read tcp 10.0.0.1:3100->10.0.0.2:40000: i/o timeout", policy.Passing},
		{400, "unexpected EOF", policy.Passing},
		{400, "stream '{}' has label value too long: 'no org id, i/o timeout'", policy.Refused},
		{400, "stream '{}' has label name too long: 'a'", policy.Blocked},
		{260, "", policy.Blocked},
		{400, "ingestion blocked for user 't1' until '2030-01-01T00:00:00Z' with status code '400'", policy.Blocked},
		{200, "<!DOCTYPE html><title>Sign in</title>", policy.Blocked},
		{500, "grpc: received message after decompression larger than max 4194304", policy.TooLarge},
		{401, "no org id", policy.Blocked},
		{429, "Maximum active stream limit exceeded", policy.Passing},
		{500, "grpc: received message larger than max (5000000 vs. 4194304)", policy.TooLarge},
	} {
		if got, failed := classify(&httpsink.Reply{Status: c.status, Body: []byte(c.body)}); got != c.want || !failed {
			t.Errorf("%d %s has the class %d; want %d", c.status, c.body, got, c.want)
		}
	}
}

func TestCheckPassesOnTheAnswerToAnEmptyPush(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "error at least one valid stream is required for ingestion", http.StatusUnprocessableEntity)
	}))
	defer server.Close()
	config, _ := sinktest.Configure(t, SinkKind, "url: "+server.URL)
	if got := config.(connectors.Checker).Check(t.Context(), sinktest.Env()); got.Verdict != connectors.Passed {
		t.Errorf("got %+v", got)
	}
}

func TestKeys(t *testing.T) {
	for keys, want := range map[string]string{
		"tenant: a|b":                            "one tenant",
		"labels: {a-b: c}":                       "no label of this name",
		"dynamic_labels: {__name__: c}":          "no label of this name",
		"labels: {a: b}, dynamic_labels: {a: c}": "in labels too",
	} {
		if _, got := sinktest.Configure(t, SinkKind, "{url: 'http://127.0.0.1:1', "+keys+"}"); !strings.Contains(got, want) {
			t.Errorf("%s gave %s; want %q", keys, got, want)
		}
	}
}
