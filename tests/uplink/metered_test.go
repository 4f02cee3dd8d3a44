package uplink

import (
	"math"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

func TestWireBytesAgreeWithACountingProxy(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	c := newCloud(g, g.ledger)
	proxy := c.behindProxy(t)
	c.failures.Store(3)
	c.hangUp.Store(true)
	g.configure("bytes_per_day: 1GB", sinks(c.sink("cloud", rig.Eager))).Start()
	g.send(2000)
	c.AwaitEachOnce(t)
	near := func(counted, seen int64) bool { return math.Abs(float64(counted-seen)) <= 0.02*float64(seen) }
	s := g.awaitSink("cloud", "to count what the proxy has", func(s status.Sink) bool {
		return near(int64(s.SentBytes), proxy.read.Load()) && near(int64(s.ReceivedBytes), proxy.written.Load())
	})
	rig.Await(t, "the budget to count the same", func() bool { return near(g.status().Uplink.Budget.SpentBytes, proxy.wire()) })
	t.Logf("counted %d sent and %d received; the proxy %d and %d", s.SentBytes, s.ReceivedBytes, proxy.read.Load(), proxy.written.Load())
}

func TestBudgetHoldsAcrossKills(t *testing.T) {
	t.Parallel()
	const budget, reserve, lastReply = 200_000, 40_000, 1000
	g, a := newGateway(t), newAlarms(t)
	bulk, urgent, free := newCloud(g, g.ledger), newCloud(g, a.ledger), newCloud(g, g.ledger)
	file := &rig.Tally{Ledger: g.ledger}
	config := rig.Config{Sources: a.sources(g), Sinks: []string{
		bulk.sink("bulk", rig.Eager), "stream: alarms, " + urgent.sink("urgent", rig.Eager, "priority: 1"),
		free.sink("free", rig.Eager, "metered: false", "priority: 2"), rig.FileSink("disk", "out.ndjson"),
	}}
	g.configure("bytes_per_day: 200kB, reserve: 40kB", config).Start()
	g.send(100)
	bulk.AwaitAll(t)
	for range 2 {
		g.Kill()
		seen := bulk.read.Load()
		if g.Start(); g.status().Uplink.Budget.SpentBytes < seen {
			t.Fatalf("the other end has had %d bytes, but after a kill the budget is %+v", seen, g.status().Uplink.Budget)
		}
		g.send(2000)
		g.awaitWaiting("bulk", "budget")
	}
	if spent := bulk.wire(); spent > budget-reserve+lastReply || spent < (budget-reserve)*3/4 {
		t.Errorf("the sink spent %d of its %d bytes", spent, budget-reserve)
	}
	if s := g.awaitWaiting("bulk", "budget"); s.DrainSeconds != nil && *s.DrainSeconds < 23*3600 {
		t.Errorf("the backlog is said to be gone in %.0f s, before the budget renews", *s.DrainSeconds)
	}

	a.raise()
	urgent.AwaitEachOnce(t)
	free.AwaitAll(t)
	g.AwaitDrained("disk")
	file.AddFile(t, g.Dir+"/out.ndjson")
	file.WantEachOnce(t)

	g.configure("bytes_per_day: 1GB", config).Command("reload").Expect(0)
	bulk.AwaitAll(t)
}

func TestBudgetTooSmallIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	c := newCloud(g, g.ledger)
	config := sinks(c.sink("cloud", rig.Eager, "delivery: {mode: best_effort}"))
	g.configure("bytes_per_day: 1kB", config).Start()
	g.send(100)
	s := g.awaitSink("cloud", "to be blocked", func(s status.Sink) bool { return s.State == status.Blocked })
	if !strings.Contains(s.LastError.Message, "bytes_per_day") || c.wire() > 0 {
		t.Errorf("%d bytes were spent, and the error is %q", c.wire(), s.LastError.Message)
	}
	g.configure("", config).Command("reload").Expect(0)
	c.AwaitEachOnce(t)
}

func TestMissingInterfaceIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	c := newCloud(g, g.ledger)
	const impatient = "delivery: {mode: best_effort}, retry: {max_attempts: 1, initial_backoff: 1ms}"
	g.configure("", sinks(c.sink("cloud", impatient, "interface: outfall-none"))).Start()
	g.awaitWaiting("cloud", "outfall-none, which does not exist")
	g.send(100)
	rig.Await(t, "the wait to be logged", func() bool { return strings.Contains(g.Stderr(), "the sink waits") })
	g.configure("", sinks(c.sink("cloud", impatient, "interface: lo"))).Command("reload").Expect(0)
	c.AwaitEachOnce(t)
}

func TestPortalsRedirectIsNoDelivery(t *testing.T) {
	t.Parallel()
	g, portal := newGateway(t), rig.Address(t)
	serve(t, portal, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/login" {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	})
	at := `"http://` + portal + `"`
	kinds := map[string]string{
		"http_push": "url: " + at, "loki": "url: " + at, "remote_write": "url: " + at, "otlp_http": "endpoint: " + at,
		"splunk": "token: t, endpoint: " + at, "clickhouse": "table: t, url: " + at,
		"object_store": "bucket: events, format: json_lines, access_key_id: a, secret_access_key: b, force_path_style: true, endpoint: " + at,
	}
	var config rig.Config
	for kind, keys := range kinds {
		config.Sinks = append(config.Sinks, "id: "+kind+", kind: "+kind+", config: {max_buffer_age: none, "+keys+"}")
	}
	g.Launch.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	g.configure("", config).Start()
	g.send(10)
	for kind := range kinds {
		if s := g.awaitSink(kind, "to be blocked", func(s status.Sink) bool { return s.State == status.Blocked }); s.LagEvents != 10 {
			t.Errorf("%s keeps %d of 10 events: %s", kind, s.LagEvents, s.LastError.Message)
		}
	}
}

// The short form takes the worst case: a minute's events at once, each time on a
// new connection. The full form runs for five minutes with every default.
func TestMeteredLinkCostsAQuarterOfThePayload(t *testing.T) {
	t.Parallel()
	g, realTime := newGateway(t), rig.Scale(false, true)
	if path := os.Getenv("CORPUS"); path != "" {
		lines, err := os.ReadFile(path)
		rig.Must(t, err)
		g.ledger.Corpus, err = rig.NewCorpus(lines)
		rig.Must(t, err)
	}
	c := newCloud(g, g.ledger)
	if realTime {
		g.configure("metered: true", sinks(c.sink("cloud"))).Start()
		tick := time.NewTicker(100 * time.Millisecond)
		defer tick.Stop()
		for range 3000 {
			<-tick.C
			rig.Post(t, g.URL(), g.ledger.Take(1))
		}
		g.Stop()
	} else {
		c.hangUp.Store(true)
		config := sinks(c.sink("cloud", "max_buffer_age: none"))
		g.configure("", config).Start()
		g.configure("metered: true", config).Command("reload").Expect(0)
		for range 3 {
			g.send(600)
			c.AwaitAll(t)
		}
		if c.resumed.Load() == 0 {
			t.Error("no TLS session was resumed")
		}
	}
	c.AwaitEachOnce(t)
	payload := len(g.ledger.Corpus.Append(nil, 0, g.ledger.Issued()))
	cost := float64(c.wire()) / float64(payload)
	if t.Logf("%d wire bytes in %d requests for %d of payload: %.3f", c.wire(), c.gzipped.Load(), payload, cost); cost > 0.25 {
		t.Fail()
	}
}
