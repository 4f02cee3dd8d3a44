package main

import (
	"debug/buildinfo"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/tests/telemetry"
)

// daemon is a relay under test.
type daemon struct {
	*rig.Process
	url, dataDir string
	// start runs the daemon on its data directory and waits until it is ready.
	start func()
	// queuesInMemory is set if the backlog is on disk only after a stop.
	queuesInMemory bool
}

// relay sets up one kind of daemon to forward to receivers.
type relay func(t rig.T, receivers ...*rig.Receiver) *daemon

func (b *bench) node(t rig.T) *rig.Node {
	node := rig.NewNode(t)
	node.Binary, node.Launch = b.binary, b.launch
	return node
}

func (b *bench) outfall(t rig.T, receivers ...*rig.Receiver) *daemon {
	var config rig.Config
	for i, receiver := range receivers {
		config.Sinks = append(config.Sinks, rig.PushSink(fmt.Sprint("sink", i), receiver.URL))
	}
	return b.configured(t, config)
}

func (b *bench) configured(t rig.T, config rig.Config) *daemon {
	node := b.node(t).Configure(config)
	d := &daemon{url: node.URL(), dataDir: node.DataDir}
	d.start = func() { d.Process = node.Start().Process }
	return d
}

const vlagentPackage = "github.com/VictoriaMetrics/VictoriaLogs/app/vlagent@v1.52.2"

func (b *bench) peer(t rig.T, receivers ...*rig.Receiver) *daemon {
	if b.vlagent == "" {
		t.Fatalf("it is not installed: go install %s", vlagentPackage)
	}
	address := rig.Address(t)
	d := &daemon{url: "http://" + address + "/insert/jsonline?_msg_field=device,msg", dataDir: t.TempDir(), queuesInMemory: true}
	command := []string{
		b.vlagent, "-tmpDataPath=" + d.dataDir, "-httpListenAddr=" + address,
		// Its defaults would count against it: a long message added to an event
		// that has neither field, and a last short batch that waits up to two
		// seconds. It counts whole seconds, so that wait can still be one.
		"-defaultMsgValue=-", "-remoteWrite.flushInterval=200ms",
		"-insert.maxLineSizeBytes=300KiB",
	}
	for _, receiver := range receivers {
		receiver.Rewritten = true
		command = append(command, "-remoteWrite.url="+receiver.URL, "-remoteWrite.format=jsonline")
	}
	d.start = func() {
		d.Process = b.launch.Start(t, command...)
		d.AwaitStatus("http://"+address+"/health", http.StatusOK)
	}
	return d
}

// findVlagent looks on PATH and where go install puts programs.
func findVlagent() string {
	candidates := []string{"vlagent"}
	if output, err := exec.Command("go", "env", "GOBIN", "GOPATH").Output(); err == nil {
		bin, path, _ := strings.Cut(strings.TrimRight(string(output), "\n"), "\n")
		candidates = append(candidates, filepath.Join(bin, "vlagent"))
		for _, root := range filepath.SplitList(path) {
			candidates = append(candidates, filepath.Join(root, "bin", "vlagent"))
		}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

func vlagentVersion(path string) string {
	if info, err := buildinfo.ReadFile(path); err == nil {
		return info.Main.Version
	}
	return "not installed"
}

func (b *bench) otlpOutfall(t rig.T, receivers ...*rig.Receiver) *daemon {
	node := b.node(t)
	node.Configure(rig.Config{
		Sources: []string{fmt.Sprintf("id: in, kind: otlp, config: {listen: %q, listen_http: %q}", rig.Address(t), node.Ingest)},
		Sinks:   []string{fmt.Sprintf("id: out, kind: otlp_http, config: {endpoint: %q}", receivers[0].URL)},
	})
	d := &daemon{url: "http://" + node.Ingest + "/v1/logs"}
	d.start = func() {
		d.Process = node.Start().Process
		telemetry.AwaitListening(t, d.Process, node.Ingest)
	}
	return d
}

// otlpCollector has no batch processor, which would acknowledge from memory.
func (b *bench) otlpCollector(t rig.T, receivers ...*rig.Receiver) *daemon {
	address := rig.Address(t)
	d := &daemon{url: "http://" + address + "/v1/logs"}
	d.start = func() {
		d.Process = telemetry.StartCollector(t, b.launch, fmt.Sprintf(`
extensions: {file_storage: {directory: %q, fsync: true}}
receivers: {otlp: {protocols: {http: {endpoint: %q}}}}
exporters:
  otlp_http:
    endpoint: %q
    compression: none
    sending_queue: {storage: file_storage, sizer: requests, queue_size: 10000000, num_consumers: 10, block_on_overflow: true}
service:
  extensions: [file_storage]
  pipelines: {logs: {receivers: [otlp], exporters: [otlp_http]}}`, t.TempDir(), address, receivers[0].URL), address)
	}
	return d
}
