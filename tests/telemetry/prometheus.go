package telemetry

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"

	"github.com/outfall/outfall/tests/rig"
)

// Prometheus is a server that takes remote write, and keeps its data across starts.
type Prometheus struct {
	*rig.Process
	Dir, Address string

	t     rig.T
	flags []string
}

// StartPrometheus starts a server with this prometheus.yml, which lasts until t ends.
func StartPrometheus(t rig.T, yaml string, flags ...string) *Prometheus {
	t.Helper()
	p := &Prometheus{t: t, Dir: t.TempDir(), Address: rig.Address(t), flags: flags}
	p.Configure(yaml)
	p.Start()
	return p
}

// Configure replaces prometheus.yml.
func (p *Prometheus) Configure(yaml string) {
	rig.Must(p.t, os.WriteFile(p.Dir+"/prometheus.yml", []byte(yaml), 0o600))
}

// Start brings the server up, with the data that it had.
func (p *Prometheus) Start() {
	p.t.Helper()
	program, err := rig.Tool("prometheus/usr/bin/prometheus")
	rig.Must(p.t, err)
	p.Process = rig.Launch{}.Start(p.t, append([]string{
		program, "--web.enable-remote-write-receiver", "--config.file=" + p.Dir + "/prometheus.yml",
		"--storage.tsdb.path=" + p.Dir + "/data", "--web.listen-address=" + p.Address,
	}, p.flags...)...)
	p.AwaitStatus("http://"+p.Address+"/-/ready", http.StatusOK)
}

// StoredSeries is a series in the answer to a query.
type StoredSeries struct {
	Metric map[string]string
	// Each is a time in seconds, and a value as text.
	Values [][2]json.RawMessage
}

// Query runs PromQL.
func (p *Prometheus) Query(query string) []StoredSeries {
	p.t.Helper()
	response, err := http.PostForm("http://"+p.Address+"/api/v1/query", url.Values{"query": {query}})
	rig.Must(p.t, err)
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct{ Result []StoredSeries }
	}
	if rig.Must(p.t, json.NewDecoder(response.Body).Decode(&reply)); reply.Error != "" {
		p.t.Fatalf("%s: %s", query, reply.Error)
	}
	return reply.Data.Result
}
