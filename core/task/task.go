// Package task runs a task's steps between streams, exactly once. To package
// deliver a task is one more sink.
//
// A task makes moves: it takes an event, or it ticks. A move's output depends
// only on the moves before it. Steps tell the time by when events were stored,
// and a tick, which happens only when no event comes, is logged with the output.
//
// Invariants:
//   - A range is settled only after every output has synced what came of it.
//   - Each frame of output says which move it goes up to. A task that makes a
//     move again skips, in each output, what that one holds.
//   - A snapshot is never ahead of an output, and the input stays from the last one on.
//   - A plan takes effect only with a snapshot, which holds the plan's text.
package task

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/deliver"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/wal"
)

const (
	// rangeBytes is the most input that one round of fsyncs covers.
	rangeBytes = 2 * policy.MiB
	// lookEvery is how often a task with state looks whether something is due.
	lookEvery = time.Second
	// stopPatience is how long Stop waits for a snapshot. Without one the next start replays.
	stopPatience = 5 * time.Second
)

// Settings gives those of the consumer loop for a task.
func Settings() (s policy.Sending) {
	s.SetDefaults()
	// It waits for nothing but its outputs, and says so itself.
	s.BatchSize.Bytes, s.Timeout = rangeBytes, math.MaxInt64/4
	return s
}

// Shared is what the tasks of one id hand on to each other across reloads.
type Shared struct {
	// working holds a token for each piece of work, so that a task that is slow to
	// stop cannot write over its successor's snapshot.
	working chan struct{}

	// These count from the start of the process.
	Out, Filtered, Failed, AtLimit atomic.Uint64
	// FailedAgain is the part of Failed that replays of dead letters caused.
	FailedAgain atomic.Uint64
	// Keys is the size of the steps' state.
	Keys atomic.Int64
}

// NewShared is for the first task of an id.
func NewShared() *Shared { return &Shared{working: make(chan struct{}, 1)} }

func (s *Shared) release() { <-s.working }

// Options says what a task runs, and on what.
type Options struct {
	// Name keys the task's checkpoints and dead letters.
	Name string
	// Previous is the plan that this process ran before, or nil.
	Plan, Previous *registry.Plan
	Store          *streams.Store
	Input          *streams.Subscription
	StatePath      string
	Faults         wal.Faults
	Log            *slog.Logger
	Meter          *deliver.Meter
	Shared         *Shared
}

// Task is a running task.
type Task struct {
	Options
	stopLooking context.CancelFunc
	looking     chan struct{}

	stopped atomic.Bool

	// Shared.working guards the rest. run is nil until it is needed, and after an error.
	run *run
	// failure is the cause of the first dead letter that has not been reported.
	failure error
}

// Start begins to watch the clock for a task. The caller sends it its input.
func Start(o Options) *Task {
	t := &Task{Options: o, looking: make(chan struct{})}
	var ctx context.Context
	ctx, t.stopLooking = context.WithCancel(context.Background())
	go t.look(ctx)
	return t
}

// work does something to the run, and publishes what comes of it.
func (t *Task) work(ctx context.Context, heldUp bool, do func(*run) error) error {
	select {
	case t.Shared.working <- struct{}{}:
		defer t.Shared.release()
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.stopped.Load() {
		return errors.New("the task was stopped")
	}
	r := t.run
	t.run = nil // also for a panic
	var err error
	if r == nil {
		if r, err = t.resume(ctx); err != nil {
			return policy.Fail(policy.Blocked, err)
		}
	}
	r.ctx = ctx
	if err = do(r); err == nil {
		err = r.publish(heldUp)
	}
	if err != nil {
		r.release()
		return err
	}
	t.run = r
	t.report(r)
	if r.unmarked = false; r.wantsSnapshot() {
		if err := r.save(); err != nil {
			t.Log.Error("the log keeps the task's input until its state can be saved", "error", err)
		}
	}
	return nil
}

func (t *Task) report(r *run) {
	s, tally := t.Shared, r.chain.Tally
	s.Out.Add(tally.Out)
	s.Filtered.Add(tally.Filtered)
	s.Failed.Add(tally.Failed)
	s.AtLimit.Add(tally.AtLimit)
	s.Keys.Store(int64(r.chain.keys()))
	if r.unmarked {
		s.FailedAgain.Add(tally.Failed)
	}
	if t.failure != nil {
		t.Meter.Refused(t.failure)
		t.Log.Error("a step fails on events; they are kept as dead letters", "events", tally.Failed, "error", t.failure)
	}
	if tally.AtLimit > 0 {
		t.Log.Warn("a step has reached its max_keys", "times", tally.AtLimit)
	}
	r.chain.Tally, t.failure = Tally{}, nil
}

// Send runs a range through the steps, and returns once the output is synced.
func (t *Task) Send(ctx context.Context, d *connectors.Delivery) error {
	if d.Replay {
		return t.work(ctx, true, func(r *run) error {
			r.unmarked, r.replayed = true, true
			return d.Each(func(s event.Slice) error {
				for e := range s.Events() {
					r.chain.PushLetter(e)
				}
				return r.err
			})
		})
	}
	// A short range means that the task keeps up, and then it can spare the flash.
	heldUp := d.Bytes() >= int(rangeBytes/4) || !t.Input.Stream().Logged()
	return t.work(ctx, heldUp, func(r *run) error {
		if err := t.Input.FixTimes(max(r.at.Offset, d.First().Offset)); err != nil {
			return err
		}
		return d.Each(func(s event.Slice) error { return r.take(s, nil) })
	})
}

// Close does nothing: the task outlives a panic of its steps, and ends with Stop.
func (*Task) Close() error { return nil }

// look resumes the task and, if it has state, goes on to tick when output is
// due and no event comes to bring the time.
func (t *Task) look(ctx context.Context) {
	defer close(t.looking)
	for failed := false; ; {
		err := deliver.Contain(t.Log, func() error {
			return t.work(ctx, true, func(r *run) error {
				_, cursor, end := t.Input.Bounds()
				now := t.Input.Stream().Running()
				quiet := max(r.at.Offset, cursor) >= end && now-r.chain.now >= event.Arrival(lookEvery/2)
				if due, waiting := r.chain.due(everyStep); waiting && quiet && due <= now {
					r.tick(now, 0)
				}
				return nil
			})
		})
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			t.Meter.Stalled(err)
			t.Log.Error("the task cannot go on", "error", err)
		case failed || t.Plan.Remembers():
			t.Meter.Reset()
		}
		if failed = err != nil; !failed && !t.Plan.Remembers() {
			return
		}
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return
		}
	}
}

// Finish has the steps give up what they hold, since the input has ended.
func (t *Task) Finish(ctx context.Context) error {
	return deliver.Contain(t.Log, func() error {
		return t.work(ctx, true, func(r *run) error {
			if _, waiting := r.chain.due(everyStep); waiting {
				r.tick(r.chain.now, everyStep)
			}
			return nil
		})
	})
}

// Stop saves the state. It is called after the last Send.
func (t *Task) Stop() {
	t.stopLooking()
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		<-t.looking
		t.Shared.working <- struct{}{}
		defer t.Shared.release()
		if t.stopped.Swap(true) || t.run == nil || !t.run.unsaved() {
			return
		}
		if err := deliver.Contain(t.Log, t.run.save); err != nil {
			t.Log.Warn("the next start will rebuild the task's state from the log", "error", err)
		}
	}()
	select {
	case <-saved:
	case <-time.After(stopPatience):
		t.stopped.Store(true)
		t.Log.Warn("the task is slow to save its state; going on without waiting")
	}
}
