package deliver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/streams/event"
)

var errRetired = errors.New("the sink was stopped")

// attempt sends a range once, and settles it if that works.
func (l *lane) attempt(r *streams.Range) error {
	end, err := r.Attempt()
	if err != nil {
		return err
	}
	defer end()
	token := l.token(r)
	// A crash came between its receipts and the cursor. The next sink may have
	// taken its files away by now, so they must not be made again.
	if outcome, stored := l.Receipts.storedFor(token); stored {
		return l.settle(r, outcome)
	}
	began := time.Now()
	said, err := l.send(r, token)
	if err != nil {
		return err
	}
	l.sent.Add(1)
	l.stride.sent(r.Bytes(), time.Since(began))
	outcome, err := l.conclude(r, token, said)
	if err == nil {
		err = l.settle(r, outcome)
	}
	if err != nil {
		return err
	}
	if outcome.DeadLetters > 0 || !said.receipts.empty() {
		_ = l.Subscription.Flush() // a crash before this only repeats the dead letters
	}
	if l.Meter.succeeded(time.Since(began)) {
		l.Log.Info("the destination takes events again")
	}
	return nil
}

func (l *lane) send(r *streams.Range, token string) (*report, error) {
	ctx, cancel := context.WithCancelCause(l.alive)
	defer cancel(nil)
	dog := startWatchdog(l.Settings.Timeout.Std(), l.wireMoves(), cancel)
	defer dog.stop()

	said := &report{position: position{owner: l.Consumer}, events: r.Len()}
	d := &connectors.Delivery{
		Range: l.content(r), Token: token, Generation: r.Generation(), Replay: l.replay,
		Progress: dog.feed, Position: &said.position,
		Confirm: said.confirm, Refuse: said.refuse, Lose: said.lose, Receipt: said.receipt,
		Advance: func(n int) { _ = l.settle(r.Cut(0, n), streams.Outcome{}) }, // if retired, they go again
	}
	err := l.sink.send(ctx, d)
	if err == nil {
		return said, nil
	}
	for _, run := range said.confirmedRuns() {
		_ = l.settle(r.Cut(run.from, run.to), streams.Outcome{}) // if retired, they go again
	}
	return nil, cmp.Or(context.Cause(ctx), err)
}

// settle marks a range as delivered, unless the consumer no longer may.
func (l *lane) settle(r *streams.Range, o streams.Outcome) error {
	settled := l.unlessRetired(func() {
		place := o.Position
		if l.replay {
			o.Position = nil
		}
		l.delivered.Add(r.Delivered(o))
		l.setAside.Add(o.DeadLetters)
		// In this order a crash in between leaves the sink an old position, not a repeat.
		if l.replay && place != nil {
			l.Subscription.SetPosition(place)
		}
	})
	if !settled {
		return errRetired
	}
	return nil
}

// content is the range as the sink sees it.
func (l *lane) content(r *streams.Range) event.Range {
	if l.replay {
		return unwrapped{r}
	}
	return r
}

// token names a range for a destination that deduplicates. Replayed dead
// letters have their own stream's epoch and bounds, so each replay is new.
func (l *lane) token(r *streams.Range) string {
	first := r.First()
	return fmt.Sprintf("%s/%s/%s/%s-%d/%d", l.Node, l.Subscription.Stream().Name().ID, l.Sink,
		first, first.Plus(r.Len()).Offset, r.Generation())
}

// position is the connectors.Position of one attempt.
type position struct {
	owner *Consumer
	next  []byte
}

func (p *position) Load() []byte     { return p.owner.Subscription.Position() }
func (p *position) Keep(next []byte) { p.next = next }

func (p *position) Save(now []byte) error {
	sub, before := p.owner.Subscription, p.Load()
	if !p.owner.unlessRetired(func() { sub.SetPosition(now) }) {
		return errRetired
	}
	err := sub.Flush()
	if err != nil { // or the next attempt would take it for stored
		p.owner.unlessRetired(func() { sub.SetPosition(before) })
	}
	return err
}
