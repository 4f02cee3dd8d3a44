package core

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/core/task"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

// tasksDir holds the tasks' snapshots in the data directory.
const tasksDir = "tasks"

// taskConfig makes a task one more sink, as which the node reconciles, pauses
// and describes it.
type taskConfig struct {
	policy.Sending
	def registry.Task
}

func (*taskConfig) Traits() connectors.SinkTraits {
	return connectors.SinkTraits{Serial: true, ExactlyOnce: true}
}

func (*taskConfig) NewSink(connectors.Env) (connectors.Sink, error) {
	return nil, errors.New("a task is started by its node")
}

// consumers gives all that reads a stream: the sinks, and the tasks as sinks.
func consumers(def *registry.Definition) []registry.Sink {
	all := slices.Clip(def.Sinks)
	unlogged := map[string]bool{}
	for i := range def.Streams {
		unlogged[def.Streams[i].ID] = !def.Streams[i].WAL.Enabled
	}
	for _, t := range def.Tasks {
		settings := task.Settings()
		// No fsync has gathered its input, so else each event would take one of its own.
		if unlogged[t.Stream] && slices.ContainsFunc(t.Plan.Outputs, func(id string) bool { return !unlogged[id] }) {
			settings.MaxBufferAge = policy.BufferAge(policy.AnswerWithin)
		}
		all = append(all, registry.Sink{
			Connector: registry.Connector{ID: status.TaskPrefix + t.ID, Kind: "task", Enabled: t.Enabled, Stream: t.Stream, Fingerprint: t.Fingerprint},
			Consumer:  policy.Consumer{Required: true, StartFrom: t.StartFrom}, DeadLetters: t.DeadLetters,
			Config: &taskConfig{settings, t},
		})
	}
	return all
}

// taskOptions gives those of a consumer that is a task, or nil. old is what had its id before.
func (n *Node) taskOptions(def *registry.Definition, s, old *sink) *task.Options {
	config, isTask := s.def.Config.(*taskConfig)
	if !isTask {
		return nil
	}
	o := &task.Options{
		Name: s.def.ID, Plan: config.def.Plan, Store: n.store, Input: s.sub, Faults: n.options.Faults, Meter: s.meter, Shared: task.NewShared(),
		StatePath: filepath.Join(string(def.Node.DataDir), tasksDir, config.def.ID+".state"),
	}
	for _, id := range o.Plan.Outputs {
		relayed := streams.AllRelayed
		if slices.ContainsFunc(def.Sources, func(source registry.Source) bool { return source.Stream == id }) {
			relayed = streams.SomeRelayed
		}
		n.store.Find(streams.Name{ID: id}).SetRelayed(relayed)
	}
	if old != nil {
		o.Previous, o.Shared = old.task.Plan, old.task.Shared
	}
	return o
}

// stateWarnings says which steps a new definition makes start again with no state.
func (n *Node) stateWarnings(def *registry.Definition) (warnings []string) {
	for _, old := range n.def.Tasks {
		at := slices.IndexFunc(def.Tasks, func(t registry.Task) bool { return t.ID == old.ID })
		if at < 0 && old.Plan.Remembers() {
			warnings = append(warnings, old.String()+" is gone; its state, open windows too, is kept until it is defined again")
		}
		for _, s := range old.Plan.Steps {
			if at >= 0 && s.Config.Traits().Remembers && !def.Tasks[at].Plan.Keeps(s) {
				warnings = append(warnings, old.String()+" does not keep the state of its step "+s.Name+
					", since that step or a field that it reads has changed; what it held back is published now")
			}
		}
	}
	return warnings
}

// separateTasks moves the tasks out of a description's sinks.
func (n *Node) separateTasks(node *status.Node) {
	_, all := n.connectors()
	node.Tasks = []status.Task{}
	node.Sinks = slices.DeleteFunc(node.Sinks, func(s status.Sink) bool {
		t, isTask := status.TaskOf(s)
		if defined := find(all, s.ID); isTask && defined != nil && defined.def.Stream == s.Stream {
			shared := defined.task.Shared
			t.Outputs, t.Keys = defined.task.Plan.Outputs, shared.Keys.Load()
			t.Out, t.Filtered, t.Failed, t.AtLimit = shared.Out.Load(), shared.Filtered.Load(), shared.Failed.Load(), shared.AtLimit.Load()
		}
		if isTask {
			node.Tasks = append(node.Tasks, t)
		}
		return isTask
	})
}
