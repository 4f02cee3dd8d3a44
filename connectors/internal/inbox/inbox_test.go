package inbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// pacedLog syncs only when a publisher is held up, and never while it is full.
type pacedLog struct {
	connectors.Publisher
	full bool

	mu     sync.Mutex
	synced chan struct{}
	events []event.Event
}

func (*pacedLog) Checkpoints() map[string][]byte { return nil }

func (l *pacedLog) Publish(ctx context.Context, p event.Publication) error {
	if l.full {
		<-ctx.Done()
		return event.ErrFull
	}
	l.mu.Lock()
	for _, b := range p.Batches {
		for e := range b.Slice(event.ID{Epoch: 1}).Events() {
			l.events = append(l.events, event.Event{Time: e.Time, Attrs: slices.Clone(e.Attrs), Payload: slices.Clone(e.Payload)})
		}
	}
	synced := l.synced
	if p.HeldUp {
		close(synced)
		l.synced = make(chan struct{})
	}
	l.mu.Unlock()
	<-synced
	return nil
}

func setUp(t *testing.T, budget int64) (connectors.Env, *pacedLog) {
	env := connectors.Env{Log: slog.New(slog.DiscardHandler), Budget: connectors.NewBudget(budget)}
	t.Cleanup(func() {
		if used := env.Budget.Used(); used != 0 {
			t.Errorf("%d bytes of the budget are still held", used)
		}
	})
	return env, &pacedLog{synced: make(chan struct{})}
}

func TestPumpHurriesOnlyForASenderThatIsHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, log := setUp(t, policy.BudgetBytes)
		p, acked := NewPump[int](env, log, new(codec.DecoderConfig), 3), make(chan int, 10)
		go func() {
			_ = p.Run(t.Context(), func(receipts []int) error {
				for _, r := range receipts {
					acked <- r
				}
				return nil
			})
		}()
		for i := range 4 {
			if len(acked) > 0 {
				t.Fatalf("%d messages got an fsync of their own", i)
			}
			if err := p.Put(t.Context(), &Message{Payload: []byte{'0' + byte(i)}}, i); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
		for i := range 4 {
			if got := <-acked; got != i {
				t.Fatalf("the receipt %d came in place of %d", got, i)
			}
		}
	})
}

func TestPumpHoldsTwoWindowsAtAFullLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, log := setUp(t, policy.BudgetBytes)
		log.full = true
		ctx, stop := context.WithCancel(t.Context())
		p, ended := NewPump[int](env, log, new(codec.DecoderConfig), 100), make(chan error)
		go func() { ended <- p.Run(ctx, func([]int) error { return errors.New("acknowledged") }) }()
		go func() {
			for p.Put(ctx, &Message{Payload: make([]byte, 1000)}, 0) == nil {
				continue
			}
			ended <- nil
		}()
		synctest.Wait()
		if used := env.Budget.Used(); used == 0 || used > 3<<20 {
			t.Errorf("the pump holds %d bytes", used)
		}
		stop()
		if err := errors.Join(<-ended, <-ended); err != nil {
			t.Fatal(err)
		}
	})
}

func TestInboxKeepsOrderOnASmallBudgetAndCutsLongNames(t *testing.T) {
	env, log := setUp(t, event.BatchBytes)
	in := New(env, log, new(codec.DecoderConfig))
	defer in.Close()
	attrs := event.Attrs{}.With("long", strings.Repeat("x", policy.MaxNameBytes)).With("short", "kept")
	for i := range 100 {
		if err := in.Add(t.Context(), &Message{Attrs: attrs, Payload: slices.Repeat([]byte{byte(i)}, 10_000)}); err != nil {
			t.Fatal(err)
		}
	}
	if err := in.Flush(t.Context(), true); err != nil || len(log.events) != 100 {
		t.Fatalf("%d events were stored: %v", len(log.events), err)
	}
	for i, e := range log.events {
		_, short := e.Attrs.Get("short")
		if _, marked := e.Attrs.Get("decode_error"); e.Payload[0] != byte(i) || e.Time == 0 || !short || !marked || len(e.Attrs) > 200 {
			t.Fatalf("event %d starts with %d, and has the attributes %.200q", i, e.Payload[0], e.Attrs)
		}
	}
}

// countedLog syncs at once, and notes the size of each publication.
type countedLog struct {
	pacedLog
	sizes []int
}

func (l *countedLog) Publish(_ context.Context, p event.Publication) error {
	l.sizes = append(l.sizes, p.Batches[0].Len())
	return nil
}

func TestPumpPublishesOnceForEachFsync(t *testing.T) {
	// A message comes every 5 ms, and a paced fsync is due 249 ms after the first.
	for hurryAt, want := range map[int][]int{15: {15, 15, 15, 15, 15, 15, 10}, 1000: {50, 50}} {
		synctest.Test(t, func(t *testing.T) {
			env, _ := setUp(t, policy.BudgetBytes)
			env.UntilSync = func() time.Duration { return 249 * time.Millisecond }
			log, ended := new(countedLog), make(chan error)
			p := NewPump[int](env, log, new(codec.DecoderConfig), hurryAt)
			ctx, stop := context.WithCancel(t.Context())
			go func() { ended <- p.Run(ctx, func([]int) error { return nil }) }()
			for range 100 {
				if err := p.Put(ctx, &Message{Payload: []byte("1")}, 0); err != nil {
					t.Fatal(err)
				}
				time.Sleep(5 * time.Millisecond)
			}
			time.Sleep(time.Second)
			stop()
			if err := <-ended; err != nil || !slices.Equal(log.sizes, want) {
				t.Errorf("with a hurry at %d the publications held %v: %v", hurryAt, log.sizes, err)
			}
		})
	}
}
