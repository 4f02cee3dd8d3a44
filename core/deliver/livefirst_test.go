package deliver

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
)

// slowLink takes sends in turn, at 64 kB/s with a round trip of 300 ms, and notes when events arrive.
type slowLink struct {
	mu      sync.Mutex
	free    time.Time
	arrived map[int]time.Time
}

func (l *slowLink) carry(s send) error {
	l.mu.Lock()
	if now := time.Now(); l.free.Before(now) {
		l.free = now
	}
	l.free = l.free.Add(time.Duration(s.Bytes()) * time.Second / 64_000)
	at := l.free.Add(300 * time.Millisecond)
	for _, n := range s.numbers {
		l.arrived[n] = at
	}
	l.mu.Unlock()
	time.Sleep(time.Until(at))
	return nil
}

func (b *bench) backlog(events int) {
	for range events / 100 {
		b.publish(100, 500)
		time.Sleep(time.Second)
	}
	time.Sleep(time.Minute)
}

func TestLiveFirstSendsNewEventsBeforeTheBacklog(t *testing.T) {
	for _, inFlight := range []int{1, 4} {
		t.Run(fmt.Sprint(inFlight, " in flight"), func(t *testing.T) {
			run(t, func(b *bench) {
				b.options.Settings.CatchUp, b.options.Settings.MaxInFlight = policy.LiveFirst, inFlight
				b.backlog(6000)
				link, began := &slowLink{arrived: map[int]time.Time{}}, time.Now()
				b.start(link.carry)
				stored := map[int]time.Time{}
				for b.cursor().LagEvents > 1 {
					stored[b.published] = time.Now()
					b.publish(1, 100)
					time.Sleep(3 * time.Second)
				}
				// The link alone needs 47 s.
				if took := time.Since(began); took > 100*time.Second || len(stored) < 10 {
					b.Errorf("the backlog took %s", took)
				}
				time.Sleep(time.Minute)
				slices.Sort(b.taken)
				b.expectAllBut()
				for n, at := range stored {
					if wait := link.arrived[n].Sub(at); wait > 2*time.Second {
						b.Errorf("event %d took %s", n, wait)
					}
				}
			})
		})
	}
}

func TestLiveFirstRepeatsAndLosesNothingAcrossRestarts(t *testing.T) {
	for name, traits := range map[string]connectors.SinkTraits{"plain": {}, "pinned": {Pinned: true}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(b *bench) {
				b.options.Settings.CatchUp, b.options.Traits = policy.LiveFirst, traits
				b.options.Settings.BatchSize = policy.BatchSize{Events: 50}
				link := &slowLink{arrived: map[int]time.Time{}}
				for range 4 {
					b.backlog(500)
					b.start(link.carry)
					fresh := b.published
					b.publish(1, 100)
					time.Sleep(2 * time.Second)
					b.shut()
					if !slices.Contains(b.taken, fresh) || slices.Contains(b.taken, fresh-1) {
						b.Fatalf("event %d did not go before the backlog", fresh)
					}
					b.open()
				}
				b.start(nil)
				b.Drain(b.Context())
				slices.Sort(b.taken)
				b.expectAllBut()
			})
		})
	}
}

func TestLiveFirstKeepsOrderWithoutABacklog(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Settings.CatchUp = policy.LiveFirst
		b.start(func(send) error {
			time.Sleep(3 * time.Second)
			return nil
		})
		for range 100 {
			b.publish(1, 100)
			time.Sleep(200 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		b.expectAllBut()
	})
}
