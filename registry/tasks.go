package registry

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// Work holds the keys that say what a task does.
type Work struct {
	SinkStreams []string                `key:"sink_streams" doc:"The streams that get what leaves the last step. A task in a pipeline names none."`
	Steps       []connectors.StepConfig `key:"steps" doc:"What happens to each event, in order. Each item is one kind of step and its settings."`
}

// Task reads one stream and publishes to others.
type Task struct {
	ID          string `key:"id" required:"true" doc:"Unique among the tasks, by the rule for a connector's id."`
	Name        string `key:"name" doc:"A name for people."`
	Description string `key:"description" doc:"A note for people."`
	Enabled     bool   `key:"enabled" doc:"Whether the task runs. A disabled one keeps its backlog and its state, and stops each pipeline that it is in."`
	Stream      string `key:"stream" doc:"The stream that the task reads; without this, the stream default. A task in a pipeline names none."`
	Work
	StartFrom   policy.StartFrom   `key:"start_from" enum:"earliest,latest" doc:"Where a task that has no cursor yet starts."`
	DeadLetters policy.DeadLetters `key:"dead_letters" doc:"Where events go that a step fails on, or that come too late."`

	// Plan is the steps, ready to run. Steps itself holds nothing.
	Plan *Plan
	// Fingerprint covers the stream and the plan.
	Fingerprint [32]byte
	// path is the task's place in the file, or its pipeline's.
	path string
}

// SetDefaults fills in the default of every key.
func (t *Task) SetDefaults() { t.Enabled, t.StartFrom = true, policy.Earliest }

func (t *Task) String() string {
	if strings.HasPrefix(t.path, pipelines) {
		return fmt.Sprintf("the pipeline %q", t.ID)
	}
	return fmt.Sprintf("the task %q", t.ID)
}

// Pipeline is shorthand for streams and a task.
type Pipeline struct {
	ID          string   `key:"id" required:"true" doc:"Unique among the pipelines. Its sinks read the stream of this name; with tasks, its sources publish to ID-in."`
	Name        string   `key:"name" doc:"A name for people."`
	Description string   `key:"description" doc:"A note for people."`
	Sources     []string `key:"sources" required:"true" doc:"The ids of its sources, which name no stream."`
	Tasks       []string `key:"tasks" doc:"The ids of tasks, whose steps run in this order as one task with the pipeline's id. Several pipelines may use the same."`
	Sinks       []string `key:"sinks" required:"true" doc:"The ids of its sinks, which name no stream."`
}

// refuseTaskDelivery takes delivery out of every task, with an error that says why.
func (l *loader) refuseTaskDelivery() {
	l.removeKey(tasks, func(path string) {
		l.doc.Error(CodeDeliveryMode, path, "a task takes no delivery, since it is always exactly once", "remove it, or move it to the config of a sink")
	}, "delivery")
}

// loadTasks expands the pipelines, and gives the tasks that run and those that
// are only parts of pipelines.
func (l *loader) loadTasks() (running, parts []Task) {
	steps, inPipeline, members := map[string][]Step{}, map[string]bool{}, l.members()
	for _, p := range l.Pipelines {
		for _, id := range p.Tasks {
			inPipeline[id] = true
		}
	}
	for i := range l.Tasks {
		t := &l.Tasks[i]
		t.path = item(tasks, i, "")
		mode := l.mode(t.Enabled)
		if l.OnlyTasks {
			mode = conf.Strict
		}
		steps[t.ID] = l.loadSteps(t.path, mode)
		t.Plan = l.plan(t.path, t.SinkStreams, steps[t.ID])
		if !inPipeline[t.ID] {
			t.Stream = cmp.Or(t.Stream, DefaultStream)
			if len(t.Plan.Outputs) == 0 && l.doc.Decoded(t.path) && l.doc.Decoded(pipelines) && !l.isHeld(tasks, i) {
				l.doc.Error(conf.CodeMissingKey, t.path, fmt.Sprintf("%s publishes nowhere", t), "give it sink_streams, or name it in a pipeline")
			}
			running = append(running, *t)
			continue
		}
		if t.Stream != "" || len(t.SinkStreams) > 0 {
			l.doc.Error(CodeConflict, t.path, fmt.Sprintf("%s is in a pipeline, and names streams", t), "remove stream and sink_streams; the pipeline gives it both")
		}
		parts = append(parts, *t)
	}
	taken := map[string]bool{}
	for _, t := range running {
		taken[strings.ToLower(t.ID)] = true
	}
	for i := range l.Pipelines {
		pass, has := l.expand(i, steps, members)
		if has && taken[strings.ToLower(pass.ID)] {
			l.doc.Error(CodeDuplicateID, item(pipelines, i, "id"), fmt.Sprintf("%s runs as a task of that id, and there is one already", &pass), "rename one")
		} else if has {
			running, taken[strings.ToLower(pass.ID)] = append(running, pass), true
		}
	}
	for i := range running {
		t := &running[i]
		t.Fingerprint = sha256.Sum256(fmt.Appendf(nil, "%q %q", t.Stream, t.Plan.Fingerprint))
	}
	return running, parts
}

// expand gives the ith pipeline's connectors their streams, and gives its task if it has one.
func (l *loader) expand(i int, steps map[string][]Step, all members) (pass Task, has bool) {
	p := &l.Pipelines[i]
	pass = Task{ID: p.ID, Name: p.Name, Description: p.Description, Stream: p.ID, path: item(pipelines, i, "")}
	pass.SetDefaults()
	pass.DeadLetters.SetDefaults()
	var joined []Step
	for j, id := range p.Tasks {
		if at := l.member(pass.path, "task", j, id, all); at >= 0 {
			t := &l.Tasks[at]
			if joined, pass.Enabled = append(joined, steps[id]...), pass.Enabled && t.Enabled; j == 0 {
				pass.StartFrom, pass.DeadLetters = t.StartFrom, t.DeadLetters
			}
		}
		// Sinks keep their stream, and so their backlog, when tasks are added.
		pass.Stream, pass.SinkStreams = p.ID+"-in", []string{p.ID}
	}
	l.join(&pass, SourceRole, p.Sources, pass.Stream, all)
	l.join(&pass, SinkRole, p.Sinks, p.ID, all)
	pass.Plan = l.plan(pass.path, pass.SinkStreams, joined)
	return pass, len(p.Tasks) > 0
}

// members gives the index of each source, task and sink, by what it is and then by id.
type members map[string]map[string]int

func (l *loader) members() members {
	all := members{"task": {}, string(SourceRole): {}, string(SinkRole): {}}
	for i, t := range slices.Backward(l.Tasks) {
		all["task"][t.ID] = i
	}
	for _, c := range slices.Backward(l.connectors(SourceRole, SinkRole)) {
		all[string(c.role)][c.ID] = c.index
	}
	return all
}

// member finds the jth of a pipeline's sources, tasks or sinks, or gives -1.
func (l *loader) member(pipeline, what string, j int, id string, all members) int {
	if at, found := all[what][id]; found {
		return at
	}
	if path := conf.Join(pipeline, what+"s."+strconv.Itoa(j)); l.doc.Decoded(path) {
		among := slices.Sorted(maps.Keys(all[what]))
		l.doc.Reject(CodeUnknownID, path, fmt.Sprintf("no %s %q%s", what, id, conf.DidYouMean(id, among)), "define it under "+what+"s")
	}
	return -1
}

func (l *loader) join(pass *Task, role Role, ids []string, stream string, all members) {
	for j, id := range ids {
		at := l.member(pass.path, string(role), j, id, all)
		if at < 0 {
			continue
		}
		c := l.connector(role, at)
		if c.Stream != "" && c.Stream != stream || c.AutoCreateStream {
			l.doc.Reject(CodeConflict, conf.Join(pass.path, role.Section()+"."+strconv.Itoa(j)), fmt.Sprintf("%s is in %s, and has another stream already", c, pass),
				"remove its stream, and name it in one pipeline only")
		}
		c.Stream = stream
	}
}

// checkCycles refuses tasks whose output comes back to them.
func (l *loader) checkCycles(all []Task) {
	const (
		entered = 1
		cleared = 2
	)
	seen, readers := map[string]int{}, map[string][]*Task{}
	for i := range all {
		readers[all[i].Stream] = append(readers[all[i].Stream], &all[i])
	}
	var way []string
	var follow func(stream string)
	follow = func(stream string) {
		seen[stream], way = entered, append(way, stream)
		for _, t := range readers[stream] {
			for _, next := range t.Plan.Outputs {
				switch {
				case seen[next] == entered:
					circle := append(slices.Clone(way[slices.Index(way, next):]), next)
					l.doc.Error(CodeCycle, l.outputPath(t, next), fmt.Sprintf("%s closes a cycle of streams: %s", t, strings.Join(circle, " -> ")),
						"publish to a stream that does not lead back")
				case seen[next] != cleared:
					follow(next)
				}
			}
		}
		seen[stream], way = cleared, way[:len(way)-1]
	}
	for i := range all {
		if seen[all[i].Stream] == 0 {
			follow(all[i].Stream)
		}
	}
}

// outputPath is where a task names one of its outputs.
func (l *loader) outputPath(t *Task, stream string) string {
	if i := slices.Index(t.SinkStreams, stream); i >= 0 {
		return conf.Join(t.path, "sink_streams."+strconv.Itoa(i))
	}
	s, _ := find(t.Plan.Steps, func(s Step) bool { return slices.Contains(s.Config.Traits().Streams, stream) })
	return conf.Join(s.path, s.Kind+"."+stream)
}
