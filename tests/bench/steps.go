package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/tests/rig"
)

// reshaping leaves out a quarter of the events, computes one field and drops another.
const reshaping = "id: t, sink_streams: [out], steps: [{filter: seq % 4 != 0}, {set: {celsius: (value - 32) / 1.8}}, {drop: [quality]}]"

var jq = baseline{"jq", scaled(0.2, reshapedByJQ)}

func steps() group {
	all := func(events int) int { return events }
	empty := baseline{"an empty task", task("", all)}
	keyed, nested := []*shape{ordinary, tiny, large, noise, devices}, []*shape{devices}
	step := func(name, keys string, want func(int) int, shapes []*shape) path {
		return path{name: name, run: task(fmt.Sprintf("{%s: %s}", strings.TrimSuffix(strings.Fields(name)[0], ","), keys), want), baseline: empty, shapes: shapes}
	}
	return group{"step", "Tasks", "A task takes a backlog to a second synced log, which is read back afterwards. The last rows go from file to file, and are timed from start to exit.", []path{
		{name: "none", run: empty.run, baseline: plainRelay},
		step("filter", "seq % 4 != 0", threeQuarters, nil),
		step("route", "{alarms: seq % 4 == 0}", all, nil),
		step("set", "{kilo: seq / 1000}", all, nil),
		step("drop", "[device, value]", all, nil),
		step("keep", "[seq, device, value]", all, nil),
		step("rename", "{seq: number}", all, nil),
		step("lookup", "{file: devices.csv, key: device}", all, keyed),
		step("explode", "readings", func(events int) int { return 4 * events }, nested),
		step("parse, keys and values", "{field: line, key_value: {}}", all, nested),
		step("parse, a regular expression", `{field: line, regex: 'level=(?P<level>\w+) rssi=(?P<rssi>\S+)'}`, all, nested),
		step("sample", "{every: 2}", func(events int) int { return (events + 1) / 2 }, nil),
		step("dedupe", "{key: [seq]}", all, nil),
		step("deadband", "{key: [device], fields: [seq], absolute: 0.5}", all, keyed),
		step("window", "{size: 1h, grace: 1m, key: [device], fields: [seq]}", all, keyed),
		{name: "filter, set and drop", run: reshaped, baseline: jq, shapes: oneShape},
		{name: "filter, set and drop, beside Benthos", run: reshaped, baseline: baseline{"Benthos, batches of 1,000", scaled(0.1, reshapedByBenthos)}, shapes: oneShape},
		{name: "filter, set and drop, two cores", run: reshaped, baseline: baseline{"Benthos, batches of 1,000", scaled(0.1, reshapedByBenthos)}, shapes: oneShape, twoCores: true},
	}}
}

// threeQuarters counts the events whose number is no multiple of four.
func threeQuarters(events int) int { return events - (events+3)/4 }

// task runs one step, of whose events want says how many come out.
func task(step string, want func(events int) int) way {
	return func(j *job) sample {
		node, _ := j.filledNode()
		definition := "id: t, sink_streams: [out], steps: [" + step + "]"
		if strings.Contains(step, "devices.csv") {
			node.Write("devices.csv", j.deviceTable())
		}
		s := j.engage(node, rig.Config{Tasks: []string{definition}}, nil, "outfall_task_in_events_total")
		node.Stop()
		j.wantCount(j.readBack(node, "out", nil, countEvents, definition), want(j.events))
		return s
	}
}

// deviceTable has a row for each of the corpus's first thousand devices.
func (j *job) deviceTable() []byte {
	table, listed := []byte("device,hall\nspare,north\n"), map[string]bool{"": true}
	for line := range bytes.Lines(j.corpus.Append(nil, 0, j.corpus.Len())) {
		for name, v := range field.Of(line).Members() {
			if string(name) == "device" && !listed[string(v.Raw())] && len(listed) <= 1000 {
				listed[string(v.Raw())], table = true, fmt.Appendf(table, "%s,north\n", v.Raw())
			}
		}
	}
	return table
}

// countEvents counts a window as the events in it.
func countEvents(lines []byte) (count int) {
	for line := range bytes.Lines(lines) {
		events := 1
		if _, rest, found := bytes.Cut(line, []byte(`"seq_count":`)); found {
			_, _ = fmt.Sscanf(string(rest), "%d", &events) // A count that is no number shows in the sum.
		}
		count += events
	}
	return count
}

// reshape runs a program that does as reshaping does, from file to file.
func (j *job) reshape(start func(in, out string) *rig.Process) sample {
	j.events = max(1, j.events/1000) * 1000 // Benthos waits for ever for the rest of a batch
	in, _ := j.input()
	out := j.path("out.ndjson")
	s := j.toExit(start(in, out))
	written, err := os.ReadFile(out)
	rig.Must(j.t, err)
	j.wantCount(bytes.Count(written, []byte(`"celsius":`))-bytes.Count(written, []byte(`"quality"`)), threeQuarters(j.events))
	return s
}

func reshaped(j *job) sample {
	return j.reshape(func(in, out string) *rig.Process {
		return j.node(j.t).Configure(rig.Config{
			Sources: []string{rig.FileSource("in", in)}, Tasks: []string{reshaping}, Sinks: []string{rig.FileSink("out", out) + ", stream: out"},
		}).Command("run", "--until-done")
	})
}

func reshapedByJQ(j *job) sample {
	return j.reshape(func(in, out string) *rig.Process {
		j.launch.Wrapper = redirect(in, out)
		return j.launch.Start(j.t, "jq", "-c", "select(.seq % 4 != 0) | .celsius = (.value - 32) / 1.8 | del(.quality)")
	})
}

const benthosConfig = `
http: {enabled: false}
logger: {level: error}
input:
  batched:
    child: {file: {paths: [%q], scanner: {lines: {}}}}
    policy: {count: 1000}
pipeline:
  processors:
    - mutation: |
        root.celsius = (this.value - 32) / 1.8
        root.quality = deleted()
        root = if this.seq %% 4 == 0 { deleted() }
output: {file: {path: %q, codec: lines}}
`

func reshapedByBenthos(j *job) sample {
	program, err := rig.Tool("benthos")
	if err != nil {
		j.t.Fatalf("Benthos is not installed: make bin/benthos")
	}
	return j.reshape(func(in, out string) *rig.Process {
		return j.launch.Start(j.t, program, "run", j.file("benthos.yaml", fmt.Appendf(nil, benthosConfig, in, out)))
	})
}
