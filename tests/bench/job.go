package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/outfall/outfall/tests/rig"
)

// job is one run of a path. Its bench has the corpus of its shape.
type job struct {
	*bench
	t      rig.T
	load   load
	events int
}

const (
	storedMetric    = "outfall_source_events_total"
	deliveredMetric = "outfall_sink_delivered_events_total"
	// hold keeps a stream's events in the log.
	hold = "id: hold, kind: memory, enabled: false"
	// requestBytes is the payload of a request in bulk.
	requestBytes = 160_000
)

// taskOutputs declares streams that no sink may be reading.
var taskOutputs = []string{"id: out", "id: alarms"}

func (j *job) newLedger() *rig.Ledger { return &rig.Ledger{Corpus: j.corpus} }

func (j *job) bulk(url string) rig.Load {
	perRequest := min(max(1, requestBytes/int(j.corpus.MeanBytes())), 1000)
	return rig.Load{URL: url, Events: j.events, PerRequest: perRequest, Connections: 8}
}

// eachRequest visits the job's events, as lines, in parts the size of a request.
func (j *job) eachRequest(ledger *rig.Ledger, visit func(lines []byte)) {
	for left, each := j.events, j.bulk("").PerRequest; left > 0; left -= each {
		visit(ledger.Take(min(left, each)))
	}
}

// eachEvent visits the job's events, without their line ends.
func (j *job) eachEvent(ledger *rig.Ledger, visit func(event []byte)) {
	j.eachRequest(ledger, func(lines []byte) {
		for line := range bytes.Lines(lines) {
			visit(line[:len(line)-1])
		}
	})
}

// input writes the job's events to a new file.
func (j *job) input() (path string, ledger *rig.Ledger) {
	path, ledger = j.path("in.ndjson"), j.newLedger()
	writeEvents(j.t, path, ledger, j.events)
	return path, ledger
}

func (j *job) path(name string) string { return filepath.Join(j.t.TempDir(), name) }

// file is synced, or else the daemon's fsyncs would wait for it to be written out.
func (j *job) file(name string, content []byte) string {
	path := j.path(name)
	rig.Must(j.t, os.WriteFile(path, content, 0o600))
	rig.Output(j.t, "sync", path)
	return path
}

// writeEvents writes a ledger's next events to a new file, and syncs it.
func writeEvents(t rig.T, path string, ledger *rig.Ledger, events int) {
	file, err := os.Create(path)
	rig.Must(t, err)
	for left, each := events, 1+int(1e6/ledger.Corpus.MeanBytes()); left > 0; left -= each {
		_, err := file.Write(ledger.Take(min(left, each)))
		rig.Must(t, err)
	}
	rig.Must(t, file.Sync())
	rig.Must(t, file.Close())
}

// redirect is a Launch.Wrapper that takes standard input and output from files.
func redirect(in, out string) []string {
	return []string{"sh", "-c", `in=$1 out=$2; shift 2; exec "$@" <"$in" >"$out"`, "sh", in, out}
}

// resting is a node's file in which nothing happens yet, with more added to it.
func resting(node *rig.Node, more rig.Config) *rig.Node {
	more.Sources = append(more.Sources, rig.HTTPSource("ingest", node.Ingest))
	more.Sinks = append(more.Sinks, hold)
	if len(more.Tasks) > 0 {
		more.Streams = taskOutputs
	}
	return node.Configure(more)
}

func (j *job) emptyNode() *rig.Node { return resting(j.node(j.t), rig.Config{}) }

// backlog is a data directory whose default stream holds a ledger's events.
type backlog struct {
	dir    string
	ledger *rig.Ledger
}

// filledNode gives a node that is not running, with the job's events in its log.
func (j *job) filledNode() (*rig.Node, *rig.Ledger) {
	filled, ok := j.backlogs[j.load]
	if !ok {
		node := j.emptyNode().Start()
		dir, err := os.MkdirTemp(j.scratch, "backlog-")
		rig.Must(j.t, err)
		filled = backlog{filepath.Join(dir, "data"), j.newLedger()}
		filled.ledger.Send(j.t, j.bulk(node.URL()))
		node.Stop()
		rig.Must(j.t, os.Rename(node.DataDir, filled.dir))
		j.backlogs[j.load] = filled
	}
	node := j.emptyNode()
	rig.Output(j.t, "cp", "-a", filled.dir, node.DataDir)
	rig.Output(j.t, "sync", "--file-system", node.DataDir)
	return node, filled.ledger
}

// engage starts a node, and then measures it from a reload that adds parts to it
// until it has counted the job's events. So its start is no part of the run.
func (j *job) engage(node *rig.Node, parts rig.Config, feed func(), metric string, labels ...string) sample {
	node.Start().Metrics() // The first scrape costs more than the others.
	resting(node, parts)
	return j.during(node.Process, func() {
		node.Signal(syscall.SIGHUP)
		if feed != nil {
			feed()
		}
		j.awaitCount(node, j.events, metric, labels...)
	})
}

// awaitCount fails at once if the node has refused its file or given up an event.
func (j *job) awaitCount(node *rig.Node, count int, metric string, labels ...string) {
	j.await(node.Process, func() bool {
		m := node.Metrics()
		if m.Sum(metric, labels...) >= int64(count) {
			return true
		}
		for _, loss := range []string{"source_dropped", "sink_dropped", "sink_dead_letter", "task_dead_letter"} {
			if n := m.Sum("outfall_" + loss + "_events_total"); n > 0 && !strings.Contains(metric, loss) {
				j.t.Fatalf("%d events are counted as %s", n, loss)
			}
		}
		if m.Sum("outfall_reloads_total", "result=failure") > 0 {
			j.t.Fatalf("the node refused its file")
		}
		return false
	})
}

// readBack has a node that is not running deliver a stream, and adds up what
// count makes of each request. With a ledger, the events must be its own, each once.
func (j *job) readBack(node *rig.Node, stream string, ledger *rig.Ledger, count func(lines []byte) int, tasks ...string) int {
	var total atomic.Int64
	receiver := j.receiver(ledger, nil).Serve(func(_ *http.Request, lines []byte) int {
		total.Add(int64(count(lines)))
		return http.StatusNoContent
	})
	node.Launch.Wrapper = nil
	node.Configure(rig.Config{
		Streams: taskOutputs, Sources: []string{rig.FileSource("none", j.file("empty", nil))}, Tasks: tasks,
		Sinks: []string{rig.PushSink("back", receiver.URL, "encoder: {metadata: []}") + ", stream: " + stream},
	}).Command("run", "--until-done").Expect(0)
	if ledger != nil {
		receiver.WantEachOnce(j.t)
	}
	return int(total.Load())
}

// receiver takes requests. Without a ledger, its tally means nothing.
func (j *job) receiver(ledger *rig.Ledger, unpack func([]byte) ([]byte, error)) *rig.Receiver {
	if ledger == nil {
		ledger = j.newLedger()
	}
	receiver := rig.NewReceiver(j.t, ledger)
	receiver.Unpack = unpack
	return receiver.Up()
}

func countLines(lines []byte) int { return bytes.Count(lines, []byte("\n")) }

func (j *job) wantCount(got, want int) {
	if got != want {
		j.t.Fatalf("%d events arrived, not %d", got, want)
	}
}

// wantFile checks that a file holds each of a ledger's events once.
func (j *job) wantFile(path string, ledger *rig.Ledger, rewritten bool) {
	tally := rig.Tally{Ledger: ledger, Rewritten: rewritten}
	tally.AddFile(j.t, path)
	tally.WantEachOnce(j.t)
}

// kind is an item of a node's file.
func kind(id, name, keys string, values ...any) string {
	return fmt.Sprintf("id: %s, kind: %s, config: {%s}", id, name, fmt.Sprintf(keys, values...))
}
