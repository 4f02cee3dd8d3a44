package inbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/streams/event"
)

// ErrStopped is what Put returns once Run has ended or is about to.
var ErrStopped = errors.New("the source has stopped")

// Pump publishes what a client pushes. One goroutine calls Run, and others Put.
// R is what the source needs to acknowledge one message.
type Pump[R any] struct {
	intake
	hurryAt int
	// arrived and pressed each hold at most one wake-up for Run.
	arrived, pressed chan struct{}

	mu       sync.Mutex
	taken    sync.Cond // the gathered window has gone, or the pump has stopped
	window   window
	receipts []R
	urgent   bool // the sender is held up, or soon will be
	stopped  bool
}

// NewPump makes a pump into out. hurryAt is the number of messages waiting at
// which the sender counts as held up, such as half of its window; the fsync
// then does not wait for wal.sync_interval. A full window of bytes counts too.
func NewPump[R any](env connectors.Env, out connectors.Publisher, decoder *codec.DecoderConfig, hurryAt int) *Pump[R] {
	p := &Pump[R]{
		intake: newIntake(env, out, decoder), hurryAt: hurryAt,
		arrived: make(chan struct{}, 1), pressed: make(chan struct{}, 1),
	}
	p.taken.L = &p.mu
	return p
}

// maxReceipts bounds a window of messages that make no events.
const maxReceipts = 1 << 16

// Put decodes a message, or for nil only takes the receipt in its turn. It
// waits while a full window is gathered behind the one being stored, as when
// the log is full. After an error the message is not stored, and no later one
// may be put.
func (p *Pump[R]) Put(ctx context.Context, m *Message, receipt R) error {
	return p.put(ctx, m, func(codec.Batches) R {
		if m != nil {
			p.decode(&p.window, m)
		}
		return receipt
	})
}

// Fill is Put for a source with decoders of its own. Unless there is an error,
// it calls decode to make events of data and to give their receipt. Calls of
// decode take turns.
func (p *Pump[R]) Fill(ctx context.Context, data []byte, decode func(codec.Batches) R) error {
	return p.put(ctx, &Message{Payload: data}, decode)
}

func (p *Pump[R]) put(ctx context.Context, m *Message, decode func(codec.Batches) R) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.stopped && (p.window.full() || len(p.receipts) >= maxReceipts || m != nil && !p.tryReserve(&p.window, m)) {
		if len(p.receipts) > 0 {
			p.press()
			p.taken.Wait()
			continue
		}
		p.mu.Unlock()
		n, err := p.reserve(ctx, m)
		p.mu.Lock()
		if err != nil {
			return err
		}
		p.window.reserved += n
		break
	}
	if p.stopped {
		p.release(&p.window) // what was reserved meanwhile
		return ErrStopped
	}
	if p.receipts = append(p.receipts, decode(&p.window)); len(p.receipts) == 1 {
		wake(p.arrived)
	}
	if len(p.receipts) >= p.hurryAt {
		p.press()
	}
	return nil
}

// Hurry says that the sender is held up by what has been put so far.
func (p *Pump[R]) Hurry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.press()
}

func (p *Pump[R]) press() {
	if !p.urgent {
		p.urgent = true
		wake(p.pressed)
	}
}

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run publishes until ctx ends, and then what is left if there is room. After
// each fsync it calls stored with the receipts in order; the slice lasts for
// that call. Run returns the first error of either, and nil if it was stopped.
func (p *Pump[R]) Run(ctx context.Context, stored func(receipts []R) error) error {
	defer func() {
		w, _, _ := p.take(nil, true)
		p.release(&w)
	}()
	var receipts []R
	for last, bursting := false, false; !last; {
		rested := time.Now()
		select {
		case <-p.arrived:
		case <-ctx.Done():
		}
		if !bursting {
			p.gather(ctx)
		}
		last = ctx.Err() != nil
		var w window
		var urgent bool
		if w, receipts, urgent = p.take(receipts, last); len(receipts) == 0 {
			p.release(&w)
			continue
		}
		heldUp := urgent || bursting || last
		bursting = urgent && time.Since(rested) < burstGap
		if err := p.store(ctx, &w, heldUp); err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		if err := stored(receipts); err != nil {
			return err
		}
	}
	return nil
}

const (
	// burstGap is the time within which a pressed window follows the one before
	// it in a burst. What comes next is then likely the rest of that burst.
	burstGap = 20 * time.Millisecond
	// syncLead is how long before a paced fsync a window is published, so that
	// other sources' windows share it.
	syncLead = 2 * time.Millisecond
)

// gather lets the window grow until its fsync is due or the sender is held up.
// Published sooner, it would leave what follows it to need a second fsync.
func (p *Pump[R]) gather(ctx context.Context) {
	p.mu.Lock()
	urgent := p.urgent
	p.mu.Unlock()
	if urgent || p.env.UntilSync == nil {
		return
	}
	if wait := p.env.UntilSync() - syncLead; wait > 0 {
		select {
		case <-time.After(wait):
		case <-p.pressed:
		case <-ctx.Done():
		}
	}
}

// take gives what is gathered, and starts a new window with the spare slice.
func (p *Pump[R]) take(spare []R, stop bool) (w window, receipts []R, urgent bool) {
	clear(spare)
	p.mu.Lock()
	defer p.mu.Unlock()
	w, receipts, urgent = p.window, p.receipts, p.urgent
	p.window, p.receipts, p.urgent, p.stopped = window{expected: w.size()}, spare[:0], false, stop
	select {
	case <-p.pressed:
	default:
	}
	p.taken.Broadcast()
	return w, receipts, urgent
}

// store publishes a window. One that waits for a paced fsync is hurried if the
// sender becomes held up meanwhile.
func (p *Pump[R]) store(ctx context.Context, w *window, heldUp bool) error {
	if heldUp {
		return p.publish(ctx, w, true)
	}
	done := make(chan error, 1)
	go func() { done <- p.publish(ctx, w, false) }()
	select {
	case err := <-done:
		return err
	case <-p.pressed:
	case <-ctx.Done():
	}
	// Publications share an fsync, so one that is held up takes the other along.
	// This one only deletes a checkpoint that never exists.
	b := event.NewBatch(0)
	defer b.Release()
	b.SetCheckpoint("hurry", nil)
	for pause := 5 * time.Millisecond; ; pause *= 2 {
		_ = p.out.Publish(ctx, event.Publication{Batches: []*event.Batch{b}, HeldUp: true})
		select {
		case err := <-done:
			return err
		case <-time.After(pause): // it got there first
		}
	}
}
