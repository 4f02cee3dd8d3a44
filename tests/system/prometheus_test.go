//go:build interop

package system

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/outfall/outfall/core/metrics"
	"github.com/outfall/outfall/tests/rig"
)

const (
	rulesFile     = "configs/prometheus/alerts.yaml"
	rulesTestFile = "configs/prometheus/alerts_test.yaml"
)

type alert struct {
	Name string `yaml:"alert"`
	Expr string `yaml:"expr"`
}

func alerts(t *testing.T) (all []alert) {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	rig.Must(t, yaml.Unmarshal([]byte(read(t, filepath.Join(top, rulesFile))), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatalf("%s holds no alert", rulesFile)
	}
	return all
}

// dashboardQueries gives every query, with variables set as Grafana would.
func dashboardQueries(t *testing.T, instance string) (queries []string) {
	t.Helper()
	text := read(t, top+"/configs/grafana/dashboard.json")
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	variables := strings.NewReplacer("$instance", instance, "$__rate_interval", "1m", "$__range", "6h")
	rig.Must(t, json.Unmarshal([]byte(variables.Replace(text)), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if want := strings.Count(text, `"expr"`); len(queries) != want || want == 0 {
		t.Fatalf("found %d of the dashboard's %d queries", len(queries), want)
	}
	labelValues := regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, `$1{$2!=""}`))
		}
	}
	return queries
}

func TestAlertRules(t *testing.T) {
	run(t, `promtool check rules --lint-fatal "$1" && promtool test rules "$2"`, rulesFile, rulesTestFile)
	tests, manual := read(t, filepath.Join(top, rulesTestFile)), read(t, top+"/docs/operations.md")
	for _, a := range alerts(t) {
		if !strings.Contains(tests, "alertname: "+a.Name+"\n") || !strings.Contains(manual, "`"+a.Name+"`") {
			t.Errorf("%s lacks a unit test, or its row in docs/operations.md", a.Name)
		}
	}
}

// troubledNode starts a node that has every trouble there is an alert for, and
// gives a function that makes its counters move.
func troubledNode(t *testing.T) (node *rig.Node, stir func()) {
	p := rig.NewPipeline(t)
	answering := func(status int) string { return rig.NewReceiver(t, p.Ledger).Serve(rig.Always(status)).URL }
	p.Cloud.Up()
	small := rig.Address(t)
	p.Configure(rig.Config{
		Streams: []string{"id: default, wal: {max_bytes: 64MiB}", "id: small, wal: {max_bytes: 64KiB}"},
		Sources: []string{
			rig.HTTPSource("ingest", p.Ingest),
			rig.HTTPSource("small", small) + ", stream: small",
			rig.HTTPSource("port-taken", strings.Trim(strings.TrimPrefix(p.Cloud.URL, "http:"), "/")),
		},
		Tasks: []string{"id: thin, sink_streams: [thinned], steps: [{filter: seq % 2 == 0}]"},
		Sinks: []string{
			p.CloudSink(),
			rig.FileSink("thinned", "thinned.jsonl") + ", stream: thinned",
			rig.PushSink("blocked", answering(http.StatusUnauthorized), rig.Eager),
			rig.PushSink("refused", answering(http.StatusBadRequest), rig.Eager),
			rig.PushSink("gives-up", answering(http.StatusInternalServerError), rig.Eager, "delivery: {mode: best_effort}"),
			rig.PushSink("cut-off", "http://"+rig.Address(t), rig.Eager) + ", stream: small",
		},
	}).Boot()
	p.AwaitAdmin("/healthz", http.StatusOK) // With a source that fails, it is never ready.

	filling := (&rig.Ledger{Corpus: p.Ledger.Corpus}).Start(t, rig.Load{URL: "http://" + small + "/ingest", PerRequest: rig.BatchEvents, Broken: rig.Resend})
	filling.AwaitRefused(1)
	p.Write(rig.NodeFile, append(p.Read(rig.NodeFile), "no_such_key: 1\n"...))
	p.Command("reload").Expect(2)
	return p.Node, func() { p.Send(20) }
}

// prometheus is the address of a running server.
type prometheus string

func startPrometheus(t *testing.T, targets ...string) prometheus {
	dir, address := t.TempDir(), rig.Address(t)
	rules, err := filepath.Abs(filepath.Join(top, rulesFile))
	rig.Must(t, err)
	write(t, dir+"/prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: outfall, static_configs: [{targets: ["%s"]}]}]
`, rules, strings.Join(targets, `", "`)))
	rig.Launch{}.Start(t, "prometheus", "--config.file="+dir+"/prometheus.yml", "--storage.tsdb.path="+dir+"/data",
		"--web.listen-address="+address).AwaitStatus("http://"+address+"/-/ready", http.StatusOK)
	return prometheus(address)
}

// answers reports whether a query gives at least one number.
func (p prometheus) answers(t *testing.T, query string) bool {
	t.Helper()
	response, err := http.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {query}})
	rig.Must(t, err)
	defer response.Body.Close()
	type sample struct{ Value [2]json.RawMessage }
	var reply struct {
		Error string
		Data  struct{ Result []sample }
	}
	rig.Must(t, json.NewDecoder(response.Body).Decode(&reply))
	if reply.Error != "" {
		t.Fatalf("%s: %s", query, reply.Error)
	}
	return slices.ContainsFunc(reply.Data.Result, func(s sample) bool { return string(s.Value[1]) != `"NaN"` })
}

func TestPrometheusAnswersEveryQuery(t *testing.T) {
	node, stir := troubledNode(t)
	server := startPrometheus(t, node.Admin, rig.Address(t))

	queries := dashboardQueries(t, node.Admin)
	for _, a := range alerts(t) {
		switch a.Name {
		case "OutfallSinkBehind": // It takes an hour.
			queries = append(queries, strings.ReplaceAll(a.Expr, "> 3600", "> 1"))
		case "OutfallClockWrong", "OutfallRevisionNotRunning": // This node has neither trouble.
			queries = append(queries, strings.NewReplacer("> 0", "== 0", "== 1", "== 0").Replace(a.Expr))
		default:
			queries = append(queries, a.Expr, fmt.Sprintf("ALERTS{alertname=%q}", a.Name))
		}
	}
	// One side of an `or` could hide a wrong name on the other.
	for _, name := range regexp.MustCompile(`outfall_\w+`).FindAllString(strings.Join(queries, " "), -1) {
		if !slices.ContainsFunc(metrics.All, func(m metrics.Metric) bool { return m.Name == strings.TrimSuffix(name, "_bucket") }) {
			t.Errorf("there is no metric %s", name)
		}
	}

	t.Logf("%d queries", len(queries))
	for start := time.Now(); len(queries) > 0; time.Sleep(500 * time.Millisecond) {
		if time.Since(start) > rig.Patience {
			t.Fatalf("no data for:\n%s", strings.Join(queries, "\n"))
		}
		stir()
		queries = slices.DeleteFunc(queries, func(query string) bool { return server.answers(t, query) })
	}

	node.Write("scrape", []byte(node.Metrics()))
	if output := run(t, `promtool check metrics <"$1/scrape"`, node.Dir); output != "" {
		t.Errorf("promtool check metrics is not clean:\n%s", output)
	}
}
