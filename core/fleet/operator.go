package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
)

const (
	// outageWait is how long an operator's command rides out the loss of a server or a leader.
	outageWait = time.Minute
	retryPause = 250 * time.Millisecond
)

// Operator changes and watches a fleet, for one goroutine.
type Operator struct {
	fleet  *registry.Fleet
	dial   registry.Dial
	bucket *bucket
	// watcher is nil until reports are wanted, and goes with bucket.
	watcher jetstream.KeyWatcher
	// nodes and rivals have the latest of each key, by token.
	nodes  map[string]seen
	rivals map[string]seenRival
}

// seen is a report, and when the server took it.
type seen struct {
	report
	written time.Time
}

func (s *seen) online(now time.Time) bool {
	return s.State != Unreadable && !s.Stopped && now.Sub(s.written) <= silentAfter(s.BeatMS)
}

type seenRival struct {
	rival
	written time.Time
}

// Connect makes the bucket if it does not exist.
func Connect(ctx context.Context, f *registry.Fleet, dial registry.Dial) (*Operator, error) {
	b, err := open(ctx, f, "", dial)
	if err != nil {
		return nil, connectors.Scrub(err, f)
	}
	return &Operator{fleet: f, dial: dial, bucket: b}, nil
}

// Close ends the connection.
func (o *Operator) Close() {
	if o.bucket != nil {
		o.bucket.Drop()
	}
	o.bucket, o.watcher = nil, nil
}

// refusal is an answer that trying again would not change.
func refusal(format string, args ...any) error {
	return policy.Fail(policy.Blocked, fmt.Errorf(format, args...))
}

// insist runs do until it works or is refused, on new connections if need be.
func (o *Operator) insist(ctx context.Context, do func() error) error {
	for began := time.Now(); ; {
		var err error
		if o.bucket == nil {
			o.bucket, err = open(ctx, o.fleet, "", o.dial)
		}
		if err == nil {
			err = do()
		}
		if err == nil || policy.Classify(err).Class == policy.Blocked || errors.Is(err, errUnreadable) || ctx.Err() != nil || time.Since(began) > outageWait {
			return connectors.Scrub(err, o.fleet)
		}
		if !errors.Is(err, errOvertaken) {
			o.Close()
			sleep(ctx, retryPause)
		}
	}
}

// change edits the plan, unless edit refuses. edit may find its own change there, if only the answer was lost.
func (o *Operator) change(ctx context.Context, edit func(p *plan, age time.Duration) error) error {
	return o.insist(ctx, func() error {
		now, err := o.bucket.now(ctx)
		if err != nil {
			return err
		}
		p, e, err := o.bucket.plan(ctx)
		if err == nil {
			err = edit(p, now.Sub(e.written))
		}
		if err == nil {
			_, err = put(ctx, o.bucket, planKey, p, ifAt(e.sequence))
		}
		return err
	})
}

// watch returns once nodes has every report, and leaves the later ones in the watcher.
func (o *Operator) watch(ctx context.Context) error {
	if o.watcher != nil {
		return nil
	}
	var watcher jetstream.KeyWatcher
	err := o.bucket.Ask(ctx, func(ctx context.Context) error {
		store, err := o.bucket.JS.KeyValue(ctx, o.bucket.name)
		if err != nil {
			return err
		}
		// The watcher lasts as long as its context, which only a failure to make it may end early.
		lasting, cancel := context.WithCancel(o.bucket.Alive)
		defer context.AfterFunc(ctx, cancel)()
		watcher, err = store.WatchFiltered(lasting, []string{nodeKeys + "*", rivalKeys + "*"})
		return err
	})
	if err != nil {
		return fmt.Errorf("watching the nodes' reports: %w", err)
	}
	o.nodes, o.rivals = map[string]seen{}, map[string]seenRival{}
	for {
		select {
		case e, open := <-watcher.Updates():
			if !open {
				return errWatchEnded
			} else if e == nil {
				o.watcher = watcher
				return nil
			}
			o.note(e)
		case <-time.After(outageWait / 4):
			return errWatchEnded
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

var errWatchEnded = errors.New("the nodes' reports have stopped coming")

// hear takes in the reports that have come, waiting a while for the first.
func (o *Operator) hear(ctx context.Context, wait time.Duration) error {
	if err := o.watch(ctx); err != nil {
		return err
	}
	limit := time.After(wait)
	for updates := o.watcher.Updates(); ; {
		select {
		case e, open := <-updates:
			if !open {
				return errWatchEnded
			}
			if o.note(e); len(updates) == 0 {
				return nil
			}
		case <-limit:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (o *Operator) note(e jetstream.KeyValueEntry) {
	if name, ok := strings.CutPrefix(e.Key(), rivalKeys); ok {
		r := seenRival{written: e.Created()}
		if delete(o.rivals, name); decode("", e.Value(), &r.rival) == nil {
			o.rivals[name] = r
		}
		return
	}
	name := strings.TrimPrefix(e.Key(), nodeKeys)
	if e.Operation() != jetstream.KeyValuePut {
		delete(o.nodes, name)
		return
	}
	s := seen{written: e.Created()}
	err := decode("its report", e.Value(), &s.report)
	if err == nil && token(s.ID) != name { // permissions vouch for the key alone
		err = errors.New("its report is of another node")
	}
	if err != nil {
		s.report = report{ID: name, standing: standing{State: Unreadable, Reason: err.Error()}}
	}
	o.nodes[name] = s
}

// wake tells nodes to read the plan.
func (o *Operator) wake(ctx context.Context, nodes []string) error {
	return o.insist(ctx, func() error {
		for _, id := range nodes {
			if err := o.bucket.Publish(o.bucket.wakeSubject(id), nil); err != nil {
				return err
			}
		}
		return o.bucket.Subscribed(ctx)
	})
}

// wakeAll wakes the nodes that match, whether or not they seem to be there.
func (o *Operator) wakeAll(ctx context.Context, selector Selector) error {
	if err := o.insist(ctx, func() error { return o.watch(ctx) }); err != nil {
		return err
	}
	var ids []string
	for _, s := range o.nodes {
		if selector.Matches(s.Labels) {
			ids = append(ids, s.ID)
		}
	}
	return o.wake(ctx, ids)
}

// Halt ends the rollout that is under way, whoever began it. Its nodes go back.
func (o *Operator) Halt(ctx context.Context, reason string) (halted Rollout, err error) {
	err = o.change(ctx, func(p *plan, _ time.Duration) error {
		if !p.rolling() && (p.Rollout == nil || p.Rollout.ID != halted.ID) {
			return refusal("no rollout is under way")
		}
		p.Rollout.Halted = shorten(reason)
		halted = *p.Rollout
		return nil
	})
	if err != nil {
		return halted, err
	}
	return halted, o.wakeAll(ctx, halted.Selector)
}
