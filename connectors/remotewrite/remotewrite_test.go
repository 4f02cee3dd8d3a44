package remotewrite_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/connectors/remotewrite"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/rig"
)

const now = 1_700_000_000_000

// head follows Prometheus's rules: it takes an hour behind its newest sample,
// each series in order, and all of a request or nothing.
type head struct {
	newest           int64
	window           time.Duration // out_of_order_time_window
	last             map[string]int64
	requests, stored int
	// status, if set, takes the place of 400.
	status int
}

func (h *head) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.requests++
	body, _ := io.ReadAll(r.Body)
	var refusal string
	var commits []func()
	err := rig.EachSeries(body, func(s *rig.Series) {
		key, probe := fmt.Sprint(s.Labels), s.Name() == "outfall_probe"
		for _, sample := range s.Samples {
			switch old := sample.Millis < h.newest-time.Hour.Milliseconds(); {
			case !old && sample.Millis >= h.last[key], h.window > 0 && sample.Millis >= h.newest-h.window.Milliseconds():
			case h.window > 0:
				refusal = cmp.Or(refusal, "too old sample")
			case old:
				refusal = cmp.Or(refusal, "out of bounds")
			default:
				refusal = cmp.Or(refusal, "out of order sample")
			}
			commits = append(commits, func() {
				if h.newest, h.last[key] = max(h.newest, sample.Millis), sample.Millis; !probe {
					h.stored++
				}
			})
		}
	})
	switch {
	case err != nil || r.Header.Get("Content-Encoding") != "snappy" || r.Header.Get("X-Prometheus-Remote-Write-Version") != "0.1.0":
		w.WriteHeader(http.StatusUnsupportedMediaType)
	case refusal != "":
		http.Error(w, refusal, cmp.Or(h.status, http.StatusBadRequest))
	default:
		for _, commit := range commits {
			commit()
		}
	}
}

// run gives count samples of one series, so far apart, from a time before now.
func run(before, apart time.Duration, count int) (events []event.Event) {
	for i := range count {
		events = append(events, sinktest.JSON(fmt.Sprintf(`{"v":%d,"ts":%d}`, i, now-(before-apart*time.Duration(i)).Milliseconds())))
	}
	return events
}

func send(t *testing.T, h http.Handler, events []event.Event) (*sinktest.Outcome, error) {
	server := httptest.NewServer(h)
	defer server.Close()
	sink, _ := sinktest.Start(t, remotewrite.SinkKind, "{headers: {Content-Encoding: gzip}, url: "+server.URL+"}", sinktest.Env())
	d, outcome := sinktest.Observe(sinktest.NewRange(event.ID{}, 1000, events...))
	return outcome, sink.Send(t.Context(), d)
}

func TestOnlySamplesThatAreTooOldAreRefused(t *testing.T) {
	const day = 24 * time.Hour
	for name, test := range map[string]struct {
		events            []event.Event
		refused, requests int
	}{
		"none":                       {run(time.Minute, time.Second, 50), 0, 1},
		"strays":                     {append(run(time.Minute, time.Second, 50), run(day, time.Second, 20)...), 20, 5},
		"a stray in days to import":  {append(run(0, time.Hour, 100), run(400*day, 0, 1)...), 1, 4},
		"strays of many days":        {append(run(time.Minute, time.Second, 50), run(30*day, day, 20)...), 20, 24},
		"a wrong clock in an outage": {append(run(0, time.Minute, 300), run(400*day, time.Minute, 300)...), 300, 10},
		"a dense backlog":            {run(3*time.Hour, 100*time.Millisecond, 5000), 5000, 2},
		"a sparse backlog":           {run(9*day, time.Minute, 5000), 5000, 101},
		"a backlog up to now":        {run(100*time.Minute, time.Second, 6000), 2400, 17},
	} {
		h := &head{newest: now, last: map[string]int64{}}
		outcome, err := send(t, h, test.events)
		if err != nil || len(outcome.Refused) != test.refused || h.stored != len(test.events)-test.refused || h.requests > test.requests {
			t.Errorf("%s: %d refused and %d stored in %d requests, and %v", name, len(outcome.Refused), h.stored, h.requests, err)
		}
		for _, cause := range outcome.Refused {
			if !strings.Contains(cause.Error(), "out_of_order_time_window") {
				t.Fatalf("%s: the cause is %v", name, cause)
			}
		}
	}
}

func TestASampleOutOfOrderIsLeftToTheEngine(t *testing.T) {
	h := &head{newest: now, last: map[string]int64{"[__name__ v node gw-1]": now}}
	if _, err := send(t, h, run(time.Minute, time.Second, 5)); policy.Classify(err).Class != policy.Refused || h.requests != 1 ||
		!strings.Contains(err.Error(), "out_of_order_time_window") {
		t.Errorf("%v, after %d requests", err, h.requests)
	}
}

func TestAShortWindowRefusesNoSampleThatIsInOrder(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusInternalServerError} {
		h := &head{newest: now, window: 5 * time.Minute, last: map[string]int64{}, status: status}
		if outcome, err := send(t, h, run(70*time.Minute, time.Minute, 50)); err != nil || len(outcome.Refused) != 10 || h.stored != 40 {
			t.Errorf("with %d: %d refused and %d stored, and %v", status, len(outcome.Refused), h.stored, err)
		}
	}
}

func TestAnyOtherServerErrorIsTriedAgain(t *testing.T) {
	h := &head{newest: now, last: map[string]int64{}, status: http.StatusInternalServerError}
	if outcome, err := send(t, h, run(70*time.Minute, time.Minute, 50)); err == nil || policy.Classify(err).Class == policy.Refused || len(outcome.Refused) > 0 {
		t.Errorf("%d refused, and %v", len(outcome.Refused), err)
	}
}

func TestNewSamplesAfterThoseSentAgainAreStored(t *testing.T) {
	h, events := &head{newest: now, last: map[string]int64{}}, run(time.Minute, time.Millisecond, 5000)
	if _, err := send(t, h, events[:3000]); err != nil {
		t.Fatal(err)
	}
	// The last that was stored is taken again.
	if outcome, err := send(t, h, events); err != nil || len(outcome.Refused) != 2999 || h.stored != 5001 || h.requests > 40 {
		t.Errorf("%d refused and %d stored in %d requests, and %v", len(outcome.Refused), h.stored, h.requests, err)
	}
}

func TestScatteredLateSamplesAreNotTakenForARepeat(t *testing.T) {
	h, events := &head{newest: now, last: map[string]int64{"[__name__ late node gw-1]": now}}, run(time.Minute, time.Millisecond, 5000)
	for _, i := range []int{0, 2000, 4000} {
		events[i] = sinktest.JSON(fmt.Sprintf(`{"late":1,"ts":%d}`, now-9000+int64(i)))
	}
	if _, err := send(t, h, events); policy.Classify(err).Class != policy.Refused || h.stored > 0 {
		t.Errorf("%d stored, and %v", h.stored, err)
	}
}

func TestNoNumberMakesNoRequest(t *testing.T) {
	h := new(head)
	if outcome, err := send(t, h, []event.Event{sinktest.JSON(`{"a":"b"}`), {Kind: event.Text}}); err != nil || outcome.Lost[connectors.NoValue] != 2 || h.requests > 0 {
		t.Errorf("%v and %+v, after %d requests", err, outcome, h.requests)
	}
}

func TestKeys(t *testing.T) {
	for keys, want := range map[string]string{
		"encoder: {type: remote_write, labels: {a: '', b: '{topic.1}'}, precision: s}": "",
		"encoder: {type: influx_lp}": "this sink speaks remote_write",
		"encoder: {precision: us}":   "no times finer than 1ms",
		"encoder: {metadata: [id]}":  "no room for metadata",
		"auth: {token: t}":           "in clear",
	} {
		_, problems := sinktest.Configure(t, remotewrite.SinkKind, "{url: 'http://h/', "+keys+"}")
		if !strings.Contains(problems, want) || want == "" && problems != "" {
			t.Errorf("%s gives %q, want %q", keys, problems, want)
		}
	}
}

func TestAWebPageIsNeitherAnAcknowledgementNorARefusal(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusBadRequest} {
		_, err := send(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(status)
			_, _ = io.WriteString(w, "<!DOCTYPE html><html>Please sign in</html>")
		}), run(time.Minute, time.Second, 5))
		if err == nil || policy.Classify(err).Class != policy.Blocked {
			t.Errorf("a page with %d gives %v", status, err)
		}
	}
}
