package core

import (
	"context"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/deliver"
	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/core/task"
	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

// sink is a defined sink or task. It does not change once the node lists it.
type sink struct {
	def     registry.Sink
	sub     *streams.Subscription
	letters *deliver.DeadLetters
	// receipts is nil unless the sink leaves some.
	receipts *streams.Stream
	// meter and dialer are handed on to the sink of the same id after a reload.
	meter  *deliver.Meter
	dialer *sockets.Dialer
	// consumer is nil if the sink is disabled or paused.
	consumer *deliver.Consumer
	// task is nil for a sink, and so is running, which goes with consumer.
	task    *task.Options
	running *task.Task
}

func (s *sink) id() string { return s.def.ID }

// feeds names the streams that the sink writes to.
func (s *sink) feeds() []string {
	if s.task != nil {
		return s.task.Plan.Outputs
	}
	if s.receipts != nil {
		return []string{s.receipts.Name().ID}
	}
	return nil
}

// sinkEnv is for a sink's sends and its checks alike, so that both keep to the uplink's rules and admin.allow.
func (n *Node) sinkEnv(def *registry.Definition, s *sink) (connectors.Env, *uplink.Port) {
	c := s.def.Connector
	role, id := s.role()
	c.ID = id
	env, port := n.env(def, c, role, s.dialer), n.link.Port(s.def.ID)
	env.Dial, env.Log = c.Confine(port.Dialer(s.dialer)), connectors.ScrubLog(env.Log, s.def.Config)
	return env, port
}

func (n *Node) startSink(def *registry.Definition, s *sink) { s.start(n.sinkEnv(def, s)) }

func (s *sink) start(env connectors.Env, port *uplink.Port) {
	config := s.def.Config
	s.meter.SetExactlyOnce(false) // it may have another destination now
	env.ExactlyOnce = s.meter.SetExactlyOnce
	var receipts *deliver.Receipts
	if s.receipts != nil {
		receipts = deliver.OpenReceipts(s.receipts, config.Settings().MaxInFlight)
	}
	newSink := func() (connectors.Sink, error) {
		connector, err := config.NewSink(env)
		return scrubbed{connector, config}, connectors.Scrub(err, config)
	}
	if s.task != nil {
		options := *s.task
		options.Log = env.Log
		running := task.Start(options)
		s.running, newSink = running, func() (connectors.Sink, error) { return running, nil }
	}
	s.consumer = deliver.Start(deliver.Options{
		Subscription: s.sub, DeadLetters: s.letters, Receipts: receipts, Settings: *config.Settings(), Traits: config.Traits(),
		NewSink: newSink, Node: env.Node, Sink: env.ID, Log: env.Log, Meter: s.meter, Acknowledged: s.dialer.Acknowledged, Port: port,
	})
}

// drain returns when the backlog is settled or ctx has ended.
func (s *sink) drain(ctx context.Context) {
	if s.consumer != nil {
		s.consumer.Drain(ctx)
	}
}

// finish is drain for an input that has ended, so that a task holds nothing back.
func (s *sink) finish(ctx context.Context) error {
	if s.drain(ctx); s.running == nil || ctx.Err() != nil {
		return nil
	}
	return s.running.Finish(ctx)
}

// String names the sink or task in messages.
func (s *sink) String() string {
	role, id := s.role()
	return role + " " + id
}

func (s *sink) role() (role, id string) {
	if id, isTask := strings.CutPrefix(s.def.ID, status.TaskPrefix); isTask {
		return "task", id
	}
	return "sink", s.def.ID
}

// drainWhileWorking also returns when the sink fails: it would only use the
// time up. One whose events die with the process is given all of it.
func (s *sink) drainWhileWorking(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.sub.Stream().Logged() {
		go func() {
			until(ctx, func() bool { return s.meter.Stats().State != status.Running })
			cancel()
		}()
	}
	s.drain(ctx)
}

// shouldRun reports whether the sink is neither disabled nor paused.
func (s *sink) shouldRun() bool { return s.def.Enabled && !s.sub.Paused() }

func (s *sink) stop() {
	if s.consumer != nil {
		s.consumer.Stop()
	}
	if s.running != nil {
		s.running.Stop()
	}
}
