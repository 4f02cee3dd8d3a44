package deliver

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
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
				synctest.Wait()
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

func TestABacklogThatFailsHoldsUpNoNewEvent(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Settings.CatchUp = policy.LiveFirst
		b.backlog(100)
		b.start(refusing(errDown, 0))
		time.Sleep(5 * time.Minute)
		before, _ := b.seen()
		for range 200 {
			b.publish(1, 10)
			time.Sleep(time.Second)
			if _, taken := b.seen(); !slices.Contains(taken, b.published-1) {
				b.Fatalf("event %d waits", b.published-1)
			}
		}
		after, _ := b.seen()
		if retries := len(after) - len(before) - 200; retries > 100 {
			b.Errorf("new events brought on %d retries of the backlog", retries)
		}
	})
}

func TestOneSendThatWorksEndsTheOutageForAll(t *testing.T) {
	for _, catchUp := range []policy.CatchUp{policy.InOrder, policy.LiveFirst} {
		run(t, func(b *bench) {
			b.options.Settings.CatchUp, b.options.Settings.MaxInFlight = catchUp, 4
			b.start(always(errDown))
			b.backlog(6000)
			var first atomic.Pointer[time.Time]
			b.answers(func(s send) error {
				first.CompareAndSwap(nil, &s.at)
				return nil
			})
			time.Sleep(time.Minute)
			synctest.Wait()
			slices.Sort(b.taken)
			b.expectAllBut()
			if took := b.sends[len(b.sends)-1].at.Sub(*first.Load()); took > time.Second {
				b.Errorf("%s: the last send came %s after the first that worked", catchUp, took)
			}
		})
	}
}

// A destination remembers only its last batches.
func TestTheBacklogDoesNotRunFarAheadOfARangeInDoubt(t *testing.T) {
	for name, lost := range map[string]func(send) error{"failed": always(errDown), "hung": hang} {
		t.Run(name, func(t *testing.T) {
			run(t, func(b *bench) {
				s := &b.options.Settings
				s.CatchUp, s.MaxInFlight, s.BatchSize, b.options.Traits.Pinned = policy.LiveFirst, 2, policy.BatchSize{Events: 2}, true
				b.backlog(100)
				b.publish(1, 10)
				b.start(func(s send) error {
					if s.numbers[0] == 100 {
						return lost(s)
					}
					time.Sleep(100 * time.Millisecond)
					return nil
				})
				time.Sleep(time.Minute)
				b.shut()
				b.open()
				if sends := len(b.taken) / 2; sends == 0 || sends > leashSends+4 {
					b.Fatalf("%d sends went past it", sends)
				}
				before := len(b.sends)
				time.Sleep(time.Minute)
				b.start(func(send) error {
					time.Sleep(100 * time.Millisecond)
					return nil
				})
				time.Sleep(time.Minute)
				synctest.Wait()
				if at := slices.IndexFunc(b.sends[before:], func(s send) bool { return s.numbers[0] == 100 }); at > 4 {
					b.Errorf("after a restart %d sends went before it", at)
				}
				slices.Sort(b.taken)
				b.expectAllBut()
			})
		})
	}
}
