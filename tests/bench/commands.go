package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

func commands() group {
	const letters, letterMiB = 100_000, 8
	letterShapes := []*shape{ordinary, large}
	return group{"command", "Commands and the API", "The CPU time is that of the command and the node together, and the peak is the higher of the two. A command's start counts.", []path{
		{name: "tail", run: printed(running, command("tail", "default", "--from", "earliest", "--no-follow", "--json")), baseline: stdoutDrain, events: 200_000, mebibytes: 32},
		{name: "tail, as text", run: printed(running, command("tail", "default", "--from", "earliest", "--no-follow")), baseline: stdoutDrain, events: 200_000, mebibytes: 32},
		{name: "GET events", run: printed(running, get("streams/default/events?from=earliest")), baseline: stdoutDrain, events: 200_000, mebibytes: 32},
		{name: "inspect", run: inspect, baseline: stdoutDrain},
		{name: "inspect --events", run: printed((*job).filledNode, command("inspect", "--events", "default")), baseline: stdoutDrain},
		{name: "dead list", run: printed(withLetters, command("dead", "list", "out", "--json")), baseline: stdoutDrain, events: letters, mebibytes: letterMiB, shapes: letterShapes},
		{name: "GET dead", run: printed(withLetters, get("sinks/out/dead")), baseline: stdoutDrain, events: letters, mebibytes: letterMiB, shapes: letterShapes},
		{name: "dead replay", run: replay, baseline: pushDrain, events: letters, mebibytes: letterMiB, shapes: letterShapes},
		{name: "dead purge", run: purge, baseline: pushDrain, events: letters, mebibytes: letterMiB, shapes: oneShape},
		{name: "rewind, and sending again", run: rewind, baseline: pushDrain},
		{name: "try", run: try, baseline: jq, shapes: oneShape},
		{name: "run --stdin", run: runStdin, baseline: baseline{"`file` to `file`", fileToFile}},
	}}
}

// action is a command or a call of the API, whose output goes to a file.
type action func(j *job, node *rig.Node, out string) sample

func command(args ...string) action {
	return func(j *job, node *rig.Node, out string) sample {
		client := *node
		client.Launch.Wrapper = redirect(os.DevNull, out)
		if node.Process == nil {
			return j.toExit(client.Command(args...))
		}
		var own sample
		served := j.during(node.Process, func() { own = j.toExit(client.Command(args...)) })
		return sample{j.events, own.Seconds, own.CPUSeconds + served.CPUSeconds, max(own.PeakMiB, served.PeakMiB)}
	}
}

func get(route string) action {
	return func(j *job, node *rig.Node, out string) sample {
		file, err := os.Create(out)
		rig.Must(j.t, err)
		defer file.Close()
		return j.timedRequest(node, http.MethodGet, route, "", file)
	}
}

func (j *job) timedRequest(node *rig.Node, method, route, body string, reply io.Writer) sample {
	var elapsed time.Duration
	s := j.during(node.Process, func() {
		began := time.Now()
		j.request(node, method, route, body, reply)
		elapsed = time.Since(began)
	})
	s.Seconds = elapsed.Seconds()
	return s
}

// request calls a route under /api/v1/, or a path that starts with a slash.
func (j *job) request(node *rig.Node, method, route, body string, reply io.Writer) {
	token, err := os.ReadFile(filepath.Join(node.DataDir, "admin.token"))
	rig.Must(j.t, err)
	if route[0] != '/' {
		route = "/api/v1/" + route
	}
	request, err := http.NewRequest(method, "http://"+node.Admin+route, strings.NewReader(body))
	rig.Must(j.t, err)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	rig.Must(j.t, err)
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		text, _ := io.ReadAll(response.Body)
		j.t.Fatalf("%s %s: %s: %.300s", method, route, response.Status, text)
	}
	_, err = io.Copy(reply, response.Body)
	rig.Must(j.t, err)
}

// printed checks that an action prints each of a node's events.
func printed(setUp func(*job) (*rig.Node, *rig.Ledger), act action) way {
	return func(j *job) sample {
		node, ledger := setUp(j)
		out := j.path("out")
		s := act(j, node, out)
		j.wantFile(out, ledger, true)
		return s
	}
}

func running(j *job) (*rig.Node, *rig.Ledger) {
	node, ledger := j.filledNode()
	return node.Start(), ledger
}

// refusing gives a running node whose sink has been refused every event.
func (j *job) refusing() (*rig.Node, *rig.Receiver) {
	node, ledger := j.filledNode()
	receiver := rig.NewReceiver(j.t, ledger).Serve(rig.Always(http.StatusBadRequest))
	configure := func(keys ...string) *rig.Node {
		return resting(node, rig.Config{Sinks: []string{rig.PushSink("out", receiver.URL, keys...)}})
	}
	configure(rig.Eager, "batch_size: 64MiB").Start() // The search for the cause takes long in every batch.
	j.awaitCount(node, j.events, "outfall_sink_dead_letter_events_total")
	node.Stop()
	return configure().Start(), receiver
}

func withLetters(j *job) (*rig.Node, *rig.Ledger) {
	node, receiver := j.refusing()
	return node, receiver.Ledger
}

func replay(j *job) sample {
	node, receiver := j.refusing()
	receiver.Up()
	s := command("dead", "replay", "out")(j, node, os.DevNull)
	receiver.WantEachOnce(j.t)
	return s
}

func purge(j *job) sample {
	node, _ := j.refusing()
	out := j.path("out")
	s := command("dead", "purge", "out", "--json")(j, node, out)
	reply, err := os.ReadFile(out)
	rig.Must(j.t, err)
	var result struct{ Purged int }
	rig.Must(j.t, json.Unmarshal(reply, &result))
	j.wantCount(result.Purged, j.events)
	return s
}

func rewind(j *job) sample {
	node, ledger := j.filledNode()
	receiver := j.receiver(ledger, nil)
	j.deliver(node, "http_push", "url: %q", receiver.URL)
	return j.during(node.Process, func() {
		j.request(node, "POST", "sinks/out/rewind?to=earliest", "", io.Discard)
		j.await(node.Process, func() bool { return receiver.Counts().Repeated >= j.events })
	})
}

func inspect(j *job) sample {
	node, _ := j.filledNode()
	p := node.Command("inspect", "--json")
	s := j.toExit(p)
	var report struct{ Streams []struct{ Events int } }
	rig.Must(j.t, json.Unmarshal([]byte(p.Stdout()), &report))
	events := 0
	for _, stream := range report.Streams {
		events += stream.Events
	}
	j.wantCount(events, j.events)
	return s
}

func try(j *job) sample {
	return j.reshape(func(in, out string) *rig.Process {
		node := resting(j.node(j.t), rig.Config{Tasks: []string{reshaping}})
		node.Launch.Wrapper = redirect(in, out)
		return node.Command("try", "t")
	})
}

func runStdin(j *job) sample {
	in, ledger := j.input()
	out := j.path("out.ndjson")
	j.launch.Wrapper = redirect(in, out)
	s := j.toExit(j.launch.Start(j.t, j.binary, "run", "--stdin", "--data-dir", j.path("data")))
	j.wantFile(out, ledger, false)
	return s
}

func largeNode() group {
	validate := baseline{"`validate`", naming(false, command("validate"))}
	row := func(name string, run way) path {
		return path{name: name, run: run, baseline: validate, events: 200, most: 990, shapes: oneShape} // A node has at most 1,000 streams.
	}
	start := row("validate", validate.run)
	start.baseline = baseline{"`version`", naming(false, command("version"))}
	return group{"node", "A large node", "A node with 200 streams and a sink on each. Here an event is one such pair, in one call.", []path{
		start,
		row("status", naming(true, command("status", "--json"))),
		row("GET status", naming(true, tenTimes(get("status")))),
		row("GET /metrics", naming(true, tenTimes(get("/metrics")))),
		row("GET sinks", naming(true, tenTimes(get("sinks")))),
		row("PUT bundle", drafts(0)),
		row("GET bundle", drafts(1)),
		row("GET diff", drafts(2)),
		row("POST deploy", drafts(3)),
		row("POST rollback", drafts(5)),
	}}
}

// tenTimes is for a call that is too short to time by itself.
func tenTimes(act action) action {
	return func(j *job, node *rig.Node, out string) sample {
		var runs []outcome
		for range 10 {
			runs = append(runs, outcome{sample: act(j, node, out)})
		}
		return median(runs).sample
	}
}

// naming acts on a node whose file has a stream and a sink for each of the
// job's events. A running one must name the last of them.
func naming(run bool, act action) way {
	return func(j *job) sample {
		var config rig.Config
		url := j.receiver(nil, nil).URL
		for i := range j.events {
			config.Streams = append(config.Streams, fmt.Sprint("id: s", i))
			config.Sinks = append(config.Sinks, rig.PushSink(fmt.Sprint("sink", i), url)+fmt.Sprint(", stream: s", i))
		}
		node, out := resting(j.node(j.t), config), j.path("out")
		if !run {
			return act(j, node, out)
		}
		s := act(j, node.Start(), out)
		reply, err := os.ReadFile(out)
		rig.Must(j.t, err)
		j.wantLastSink(string(reply))
		return s
	}
}

func (j *job) wantLastSink(reply string) {
	if last := fmt.Sprintf(`"sink%d"`, j.events-1); !strings.Contains(reply, last) {
		j.t.Fatalf("the reply lacks %s: %.300s", last, reply)
	}
}

// drafts defines such a node through the API, and measures one of the calls that this takes.
func drafts(measured int) way {
	return func(j *job) sample {
		var streams, sinks []string
		url := j.receiver(nil, nil).URL
		for i := range j.events {
			streams = append(streams, fmt.Sprintf(`{"id":"s%d"}`, i))
			sinks = append(sinks, fmt.Sprintf(`{"id":"sink%d","kind":"http_push","stream":"s%[1]d","config":{"url":%q}}`, i, url))
		}
		bundle := fmt.Sprintf(`{"version":1,"streams":[%s],"sinks":[%s]}`, strings.Join(streams, ","), strings.Join(sinks, ","))
		node := j.emptyNode().Start()
		calls := [][3]string{
			{"PUT", "bundle", bundle}, {"GET", "bundle"}, {"GET", "diff"}, {"POST", "deploy", "{}"},
			{"POST", "rollback", `{"to":0}`}, {"POST", "rollback", `{"to":1}`},
		}
		var s sample
		var reply strings.Builder
		for _, c := range calls[:measured+1] {
			s = j.timedRequest(node, c[0], c[1], c[2], &reply)
		}
		j.request(node, "GET", "bundle", "", &reply)
		j.wantLastSink(reply.String())
		return s
	}
}
