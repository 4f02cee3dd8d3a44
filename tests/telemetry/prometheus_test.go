//go:build interop

package telemetry

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

func prometheusTool(t *testing.T, name string) string {
	path, err := rig.Tool("prometheus/usr/bin/" + name)
	rig.Must(t, err)
	return path
}

func (p *Prometheus) writeURL() string { return "http://" + p.Address + "/api/v1/write" }

func (p *Prometheus) sink(keys ...string) string {
	return fmt.Sprintf("id: prom, kind: remote_write, config: {url: %q, %s}", p.writeURL(), strings.Join(append(keys, rig.Eager), ", "))
}

func (p *Prometheus) samples(query string) (count int) {
	for _, series := range p.Query(query) {
		count += len(series.Values)
	}
	return count
}

func postAll(t *testing.T, node *rig.Node, lines []string) {
	t.Helper()
	for some := range slices.Chunk(lines, 2000) {
		if reply := rig.Post(t, node.URL(), []byte(strings.Join(some, "\n"))); reply.Status != http.StatusNoContent {
			t.Fatalf("the source answered %d: %s", reply.Status, reply.Body)
		}
	}
}

func wantSettled(t *testing.T, node *rig.Node, delivered, dead, noValue int) {
	t.Helper()
	var got [3]int64
	rig.Await(t, "the sink has settled every event", func() bool {
		m := node.Metrics()
		got = [3]int64{
			m.Sum("outfall_sink_delivered_events_total"), m.Sum("outfall_sink_dead_letter_events_total"),
			m.Sum("outfall_sink_dropped_events_total", "reason=no_value"),
		}
		return got[0]+got[1]+got[2] >= int64(delivered+dead+noValue)
	})
	if want := [3]int64{int64(delivered), int64(dead), int64(noValue)}; got != want {
		t.Fatalf("delivered, dead letters and without a value are %d, want %d", got, want)
	}
}

type nabRow struct {
	device string
	at     time.Time
	value  float64
}

func nabInTimeOrder(t *testing.T) (rows []nabRow) {
	paths, err := filepath.Glob(filepath.Join(rig.PublicData(t, "nab"), "*.csv"))
	rig.Must(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		rig.Must(t, err)
		records, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
		rig.Must(t, err)
		for _, record := range records[1:] {
			row := nabRow{device: strings.TrimSuffix(filepath.Base(path), ".csv")}
			row.at, err = time.Parse(time.DateTime, record[0])
			rig.Must(t, err)
			row.value, err = strconv.ParseFloat(record[1], 64)
			rig.Must(t, err)
			rows = append(rows, row)
		}
	}
	slices.SortStableFunc(rows, func(a, b nabRow) int { return a.at.Compare(b.at) })
	return rows
}

func TestRealReadingsReadBackFromPrometheusAfterAnOutage(t *testing.T) {
	rows, want := nabInTimeOrder(t), map[string]map[string]float64{}
	var lines, conflicts []string
	cut := 0
	for i, row := range rows {
		lines = append(lines, fmt.Sprintf(`{"time":%q,"device":%q,"value":%v}`, row.at.Format(time.RFC3339), row.device, row.value))
		if want[row.device] == nil {
			want[row.device] = map[string]float64{}
		}
		if first, repeated := want[row.device][fmt.Sprint(row.at.Unix())]; !repeated {
			want[row.device][fmt.Sprint(row.at.Unix())] = row.value
		} else if first != row.value {
			// The outage parts one such pair, so that the server has to find it.
			conflicts, cut = append(conflicts, lines[i]), cmp.Or(cut, i)
		}
	}
	// Blocks of two hours would be thousands, over the years that the readings span.
	server := StartPrometheus(t, "{}", "--storage.tsdb.retention.time=100y", "--storage.tsdb.min-block-duration=20y", "--storage.tsdb.max-block-duration=20y")
	node := rig.NewNode(t).Configure(rig.Config{Sinks: []string{server.sink()}}).Start()
	postAll(t, node, lines[:cut])
	node.AwaitDrained("prom")
	server.Stop()
	postAll(t, node, lines[cut:len(lines)*3/4])
	node.AwaitMetric(2, "outfall_sink_retries_total")
	server.Start()
	postAll(t, node, lines[len(lines)*3/4:])
	wantSettled(t, node, len(lines)-len(conflicts), len(conflicts), 0)

	stored := server.Query(`{__name__=~".+"}[30y]`)
	for _, series := range stored {
		got := map[string]float64{}
		for _, sample := range series.Values {
			got[string(sample[0])], _ = strconv.ParseFloat(strings.Trim(string(sample[1]), `"`), 64)
		}
		if device := series.Metric["device"]; !maps.Equal(got, want[device]) {
			t.Errorf("%v has %d samples, which differ from the %d of its device", series.Metric, len(got), len(want[device]))
		}
	}
	listed := node.Command("dead", "list", "prom", "--json").Expect(0).Stdout()
	missing := slices.DeleteFunc(slices.Clone(conflicts), func(line string) bool { return strings.Contains(listed, line) })
	if t.Logf("%d readings, %d of them dead letters", len(lines), len(conflicts)); len(stored) != len(want) || len(conflicts) == 0 || len(missing) > 0 {
		t.Errorf("%d series for %d devices, and these are no dead letters: %s", len(stored), len(want), missing)
	}
}

// readingsFrom gives count readings of a device, a second apart.
func readingsFrom(device string, start time.Time, count int) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprintf(`{"device":%q,"level":%d,"ts":%d}`, device, i, start.UnixMilli()+1000*int64(i)))
	}
	return lines
}

func TestStaleSamplesSpareTheirNeighbours(t *testing.T) {
	server, now := StartPrometheus(t, "{}"), time.Now()
	node := rig.NewNode(t).Configure(rig.Config{Sinks: []string{server.sink()}}).Start()
	postAll(t, node, readingsFrom("a", now.Add(-20*time.Minute), 1))
	wantSettled(t, node, 1, 0, 0)
	good := readingsFrom("b", now.Add(-19*time.Minute), 1000)
	postAll(t, node, slices.Concat(good[:300], readingsFrom("b", now.Add(-5*time.Hour), 1), []string{`{"message":"no number"}`}, good[300:600],
		readingsFrom("a", now.Add(-30*time.Minute), 1), good[600:], []string{`{"a.b":1,"a_b":2,"a-b":3,"a":{"b":4},"x y":"1","x.y":"2"}`}))
	wantSettled(t, node, 1002, 2, 1)
	if levels, names := server.samples("level[1d]"), server.Query(`{__name__=~"a_+b"}[1d]`); levels != 1001 || len(names) != 4 {
		t.Errorf("Prometheus has %d readings, and for four names the series %v", levels, names)
	}
}

func TestAnOldBacklogIsSetAsideAndReplayed(t *testing.T) {
	const backlog, perRange = 10_000, 1000
	server, now := StartPrometheus(t, "{}"), time.Now()
	node := rig.NewNode(t).Configure(rig.Config{Sinks: []string{server.sink(fmt.Sprint("batch_size: ", perRange))}}).Start()
	postAll(t, node, readingsFrom("other", now.Add(-time.Minute), 1))
	wantSettled(t, node, 1, 0, 0)
	postAll(t, node, readingsFrom("a", now.Add(-8*time.Hour), backlog))
	wantSettled(t, node, 1, backlog, 0)
	postAll(t, node, readingsFrom("a", now.Add(-time.Minute), 10))
	wantSettled(t, node, 11, backlog, 0)

	own := rig.Metrics(fetchText(t, "http://"+server.Address+"/metrics"))
	if requests := own.Sum("prometheus_http_requests_total", "handler=/api/v1/write", "code=400"); requests == 0 || requests > 4*backlog/perRange {
		t.Errorf("%d ranges took %d requests", backlog/perRange, requests)
	}
	if status := node.Command("status").Expect(0).Stdout(); !strings.Contains(status, "out_of_order_time_window") {
		t.Errorf("status says:\n%s", status)
	}

	server.Configure("storage: {tsdb: {out_of_order_time_window: 1d}}")
	server.Signal(syscall.SIGHUP)
	rig.Await(t, "Prometheus has reloaded", func() bool { return strings.Count(server.Stderr(), "Completed loading of configuration file") > 1 })
	node.Command("dead", "replay", "prom").Expect(0)
	rig.Await(t, "the backlog is in Prometheus", func() bool { return server.samples(`level{device="a"}[1d]`) == backlog+10 })
}

// The server sees what it would after a crash: samples that it has, and then new ones.
func TestNewSamplesFollowThoseSentAgain(t *testing.T) {
	server, readings := StartPrometheus(t, "{}"), readingsFrom("a", time.Now().Add(-time.Hour), 2000)
	node := rig.NewNode(t).Configure(rig.Config{Sinks: []string{server.sink()}}).Start()
	postAll(t, node, readings[:1100])
	wantSettled(t, node, 1100, 0, 0)
	postAll(t, node, readings)
	wantSettled(t, node, 2001, 1099, 0)
	if stored := server.samples(`{__name__=~".+"}[1d]`); stored != len(readings) {
		t.Errorf("Prometheus has %d samples of %d", stored, len(readings))
	}
}

func TestAWrongClockSparesABacklogOfHours(t *testing.T) {
	server, now := StartPrometheus(t, "{}"), time.Now()
	node := rig.NewNode(t).Configure(rig.Config{Sinks: []string{server.sink()}}).Start()
	postAll(t, node, readingsFrom("a", now.Add(-6*time.Hour), 1))
	wantSettled(t, node, 1, 0, 0)
	var lines []string
	for at := now.Add(-5 * time.Hour); at.Before(now); at = at.Add(time.Minute) {
		lines = slices.Concat(lines, readingsFrom("a", at, 1), readingsFrom("b", at.AddDate(-1, 0, 0), 1))
	}
	postAll(t, node, lines)
	wantSettled(t, node, 301, 300, 0)
}

func fetchText(t *testing.T, url string) string {
	response, err := http.Get(url) //nolint:gosec // the test's own server
	rig.Must(t, err)
	defer response.Body.Close()
	var text bytes.Buffer
	_, err = text.ReadFrom(response.Body)
	rig.Must(t, err)
	return text.String()
}

func TestAScrapeReachesPrometheusThroughEitherSink(t *testing.T) {
	server := StartPrometheus(t, "{}")
	node := rig.NewNode(t).Configure(rig.Config{
		Sources: []string{"id: scrape, kind: http, config: {poll: {interval: 300ms, urls: [http://" + server.Address + "/metrics]}}"},
		Sinks: []string{
			server.sink("encoder: {labels: {via: sink}}"),
			rig.PushSink("push", server.writeURL(), "encoder: {type: remote_write, labels: {via: push}}"),
		},
	})
	if said := node.Command("check").Expect(0).Stdout(); strings.Contains(said, "failed") {
		t.Errorf("check says:\n%s", said)
	}
	node.Start()
	for _, via := range []string{"sink", "push"} {
		rig.Await(t, "two scrapes have arrived through the "+via, func() bool {
			return server.samples(fmt.Sprintf(`prometheus_build_info{instance=%q,via=%q,node!=""}[1h]`, server.Address, via)) >= 2
		})
	}
	if dead := node.Metrics().Sum("outfall_sink_dead_letter_events_total"); dead > 0 {
		t.Errorf("%d dead letters", dead)
	}
}
