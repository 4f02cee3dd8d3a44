// Package deliver is the one consumer loop: it takes ranges from a
// subscription, hands them to a sink, and settles each event exactly once.
//
// Invariants:
//   - A range is settled as delivered only after Send returned nil, and as dead
//     letters only after those are synced. Its receipts are synced first too.
//   - What a failure leads to is decided by policy.Sending.Decide alone.
//   - A pinned range's bounds are on disk before it is sent.
//   - Stop returns in bounded time, whatever the sink does. A send that
//     outlives it changes neither the cursor nor the position.
package deliver

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
)

const (
	// finishGrace is how long Stop lets the sends that are out finish.
	finishGrace = 5 * time.Second
	// abandonAfter is how long Stop then waits for a sink that ignores its context.
	abandonAfter = time.Second
	// diskPause follows a failure of the node's own disk.
	diskPause = time.Second
	// clockPause is how often a consumer looks whether the clock has been set.
	clockPause = 250 * time.Millisecond
)

// Options says what a consumer delivers, and to whom.
type Options struct {
	Subscription *streams.Subscription
	DeadLetters  *DeadLetters
	// Receipts is nil unless the sink leaves some.
	Receipts *Receipts
	Settings policy.Sending
	Traits   connectors.SinkTraits
	NewSink  func() (connectors.Sink, error)
	// Node and Sink are the ids that go into tokens.
	Node, Sink string
	Log        *slog.Logger
	// Acknowledged, if not nil, counts the bytes that the sink's peers have
	// confirmed. On a slow link they go on moving long after the last write.
	Acknowledged func() uint64
	// Port is the sink's way onto the uplink, or nil.
	Port *uplink.Port
	// Meter outlives the consumer, so that counts go on across reloads.
	Meter *Meter
}

// Consumer delivers one subscription to one sink.
type Consumer struct {
	Options
	sink supervised
	main *lane
	// sending holds a token for each range that is with the sink.
	sending chan struct{}
	// ceiling is the size of range that the destination has been found to take.
	ceiling atomic.Int64
	// sent counts the sends that worked.
	sent atomic.Uint64
	// Where new events go first a pinned sink has a leash, and any other a stride.
	stride *stride
	leash  *leash
	// done is closed when the subscription's lanes have ended.
	done chan struct{}
	// replaying holds a token while dead letters are replayed.
	replaying chan struct{}

	// working ends when no new attempt may begin, and alive when those that
	// are out must end too.
	working, alive     context.Context
	stopWork, stopLife context.CancelFunc

	// retired is set when Stop returns: the subscription is a successor's then.
	retiredMu sync.Mutex
	retired   bool
}

// Start begins to deliver.
func Start(o Options) *Consumer {
	c := &Consumer{
		Options: o, sink: supervised{build: o.NewSink, log: o.Log},
		sending: make(chan struct{}, o.Settings.MaxInFlight), replaying: make(chan struct{}, 1), done: make(chan struct{}),
	}
	c.ceiling.Store(math.MaxInt64)
	c.alive, c.stopLife = context.WithCancel(context.Background())
	c.working, c.stopWork = context.WithCancel(c.alive)
	o.Meter.Reset()
	c.main = c.newLane(o.Subscription, false)
	lanes := []*lane{c.main}
	if o.Settings.CatchUp == policy.LiveFirst {
		// The backlog leaves a place among the sends for new events.
		lanes = append(lanes, &lane{Consumer: c, reader: c.main.reader.LiveFirst(), window: max(1, c.main.window-1)})
		if o.Traits.Pinned { // its ranges become files or parts, and must not be small
			c.leash = &leash{tied: map[*job]uint64{}}
		} else {
			c.stride = newStride(time.Duration(o.Settings.MaxBufferAge))
		}
	}
	go func() {
		defer close(c.done)
		c.awaitClock()
		var running sync.WaitGroup
		for _, l := range lanes {
			running.Go(func() { l.run(c.working) })
		}
		running.Wait()
	}()
	return c
}

// awaitClock waits once, since a clock that has been right in this boot corrects all later times.
func (c *Consumer) awaitClock() {
	for waiting := c.Subscription.WaitsForClock(); waiting; waiting = pause(c.working, clockPause) && c.Subscription.WaitsForClock() {
		c.Meter.Waiting("the clock to be set")
	}
	c.Meter.Waiting("")
}

// Drain sends what the stream holds now without waiting for ranges to fill,
// and returns once all of that is settled, or ctx ends. The consumer takes no
// later events.
func (c *Consumer) Drain(ctx context.Context) {
	c.main.reader.Drain()
	select {
	case <-c.done:
	case <-ctx.Done():
	}
}

// Stop begins no new attempt, lets those that are out finish for a few seconds,
// and closes the sink. What is not settled stays in the backlog.
func (c *Consumer) Stop() {
	c.stopWork()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		<-c.done
		c.replaying <- struct{}{}
		c.sink.close()
	}()
	if !within(finishGrace, closed) {
		c.stopLife()
		if !within(abandonAfter, closed) {
			c.Log.Warn("the sink does not stop; leaving it behind")
		}
	}
	c.stopLife()
	c.main.reader.Close()
	c.retiredMu.Lock()
	defer c.retiredMu.Unlock()
	c.retired = true
}

// unlessRetired makes a change to the subscription, and reports whether it did.
// The change must not wait for the disk.
func (c *Consumer) unlessRetired(change func()) bool {
	c.retiredMu.Lock()
	defer c.retiredMu.Unlock()
	if !c.retired {
		change()
	}
	return !c.retired
}

func within(limit time.Duration, done <-chan struct{}) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

// pause reports whether it lasted its whole time.
func pause(ctx context.Context, d time.Duration) bool { return !within(d, ctx.Done()) }

// take puts a token into a semaphore, unless ctx has ended or ends first.
func take(ctx context.Context, semaphore chan<- struct{}) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case semaphore <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// lane feeds the sink from one subscription: its own, or that of its dead letters.
type lane struct {
	*Consumer
	reader *streams.Reader
	replay bool
	// window is the most ranges that it has out.
	window int

	delivered, setAside atomic.Uint64
}

func (c *Consumer) newLane(sub *streams.Subscription, replay bool) *lane {
	reader := sub.Read(c.Settings.BatchSize, c.Settings.MaxBufferAge)
	if c.Traits.Forwards { // more would compress no better, and would leave the ring while it waits
		reader.Enough = int64(policy.MiB)
	}
	return &lane{Consumer: c, reader: reader, replay: replay, window: c.Settings.MaxInFlight}
}

// run keeps up to max_in_flight ranges out. A range gives up its place only
// after all before it have, which bounds how far sends run ahead of the cursor.
func (l *lane) run(ctx context.Context) {
	window := make(chan struct{}, l.window)
	previous := make(chan struct{})
	close(previous)
	defer func() { <-previous }()
	var epoch uint64
	// The place is taken first, so that a range gathers events for as long as it must wait anyway.
	for take(ctx, window) {
		r := l.next(ctx)
		if r == nil {
			return
		}
		// Else a node that keeps crashing within seconds would send ever more again,
		// past what a destination remembers.
		if last := epoch; r.First().Epoch != last {
			if epoch = r.First().Epoch; last != 0 {
				_ = l.Subscription.Flush() // a failure is logged, and the cursor stays due
			}
		}
		before, finished := previous, make(chan struct{})
		previous = finished
		go func() {
			l.deliver(ctx, r)
			<-before
			<-window
			close(finished)
		}()
	}
}

// next gives nil when the lane is drained or stopped.
func (l *lane) next(ctx context.Context) *streams.Range {
	for l.leash.holds(l) {
		if !pause(ctx, linkPause) {
			return nil
		}
	}
	l.reader.Limit(min(l.ceiling.Load(), l.stride.limit()))
	for {
		r, err := l.reader.Next(ctx)
		if err == nil || errors.Is(err, io.EOF) || ctx.Err() != nil {
			return r
		}
		l.Log.Error("cannot read the log", "error", err)
		l.Meter.Stalled(err)
		if !pause(ctx, diskPause) {
			return nil
		}
	}
}
