package streams

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

const (
	pacedFsync = 2 * time.Millisecond
	pacedRun   = 4 * time.Second
)

// pacedNode takes requests on a disk whose fsync lasts pacedFsync.
func pacedNode(t *testing.T, body func(*testing.T, *node)) {
	n := &node{faults: func(op, _ string) error {
		if op == "fsync" {
			time.Sleep(pacedFsync)
		}
		return nil
	}}
	n.settings.SetDefaults()
	inBubble(t, n, func(t *testing.T) { body(t, n) })
}

func (n *node) request(t *testing.T, from *policy.Sender) (took time.Duration) {
	b, start := event.NewBatch(0), time.Now()
	defer b.Release()
	b.Add(&event.Event{})
	if err := n.stream.Producer("p").Publish(t.Context(), event.Publication{Batches: []*event.Batch{b}, Sender: from}); err != nil {
		t.Error(err)
	}
	return time.Since(start)
}

// connections gives the connection for each of a sender's requests.
func connections(host int, keptAlive bool) func() *policy.Sender {
	open := func() *policy.Sender { return new(policy.NewSender(fmt.Sprintf("10.0.0.%d:5000", host))) }
	if keptAlive {
		return sync.OnceValue(open)
	}
	return open
}

// crowd describes 200 senders that each post once a second.
type crowd struct {
	keptAlive, ownHosts, oneConnection bool
	// sleeps makes the second count from the answer.
	sleeps bool
	// spread is the part of the second in which they begin.
	spread time.Duration
}

func (c crowd) start(t *testing.T, n *node, senders *sync.WaitGroup) {
	random, shared := rand.New(rand.NewPCG(1, 2)), connections(0, true)
	for i := range 200 {
		connection, delay := connections(0, c.keptAlive), time.Duration(random.Int64N(int64(c.spread)))
		if c.ownHosts {
			connection = connections(i, c.keptAlive)
		} else if c.oneConnection {
			connection = shared
		}
		senders.Go(func() {
			time.Sleep(delay)
			for range pacedRun / time.Second {
				took := n.request(t, connection())
				if took > policy.AnswerWithin+2*pacedFsync {
					t.Errorf("a request waited %s", took)
				}
				if c.sleeps {
					took = 0
				}
				time.Sleep(time.Second - took)
			}
		})
	}
}

func TestSendersThatPauseShareFsyncs(t *testing.T) {
	for _, c := range []crowd{
		{spread: time.Second},
		{spread: time.Second, keptAlive: true},
		{spread: time.Second, ownHosts: true},
		{spread: time.Second, oneConnection: true},
		{spread: time.Second, sleeps: true},
		{spread: 40 * time.Millisecond},
	} {
		pacedNode(t, func(t *testing.T, n *node) {
			var senders sync.WaitGroup
			c.start(t, n, &senders)
			senders.Wait()
			if rate := float64(n.stream.Stats().Fsyncs.Count) / pacedRun.Seconds(); rate > 17 {
				t.Errorf("%+v took %.0f fsyncs a second", c, rate)
			}
		})
	}
}

func TestSendersThatPostBackToBackAreAnsweredAtOnce(t *testing.T) {
	for _, c := range []struct {
		senders, host int
		keptAlive     bool
		pause         time.Duration
		// crowded adds a crowd on host 0.
		crowded bool
		// waits is how many of a sender's requests may wait: while it is new, and for probes.
		waits int
	}{
		{senders: 1, keptAlive: true, pause: time.Millisecond},
		{senders: 1, pause: 8 * time.Millisecond, waits: 2},
		{senders: 1, pause: 70 * time.Millisecond, waits: 2},
		{senders: 8, pause: 8 * time.Millisecond, waits: 10},
		{senders: 32, keptAlive: true, pause: time.Millisecond, waits: 10},
		{senders: 1, keptAlive: true, pause: time.Millisecond, crowded: true, waits: 10},
		{senders: 1, keptAlive: true, pause: 20 * time.Millisecond, waits: 2},
		{senders: 1, pause: 8 * time.Millisecond, crowded: true, waits: 10},
		{senders: 1, host: 1, pause: 8 * time.Millisecond, crowded: true, waits: 10},
	} {
		pacedNode(t, func(t *testing.T, n *node) {
			var senders sync.WaitGroup
			if c.crowded {
				crowd{spread: time.Second, keptAlive: true, ownHosts: c.host != 0}.start(t, n, &senders)
				time.Sleep(3 * time.Second / 2) // until all have their connections
			}
			for range c.senders {
				senders.Go(func() {
					connection, waits := connections(255*c.host, c.keptAlive), 0
					for range 60 {
						if n.request(t, connection()) > 2*pacedFsync {
							waits++
						}
						time.Sleep(c.pause)
					}
					if waits > c.waits {
						t.Errorf("%+v waited %d times", c, waits)
					}
				})
			}
			senders.Wait()
		})
	}
}

func TestALoneRequestIsAnsweredAtOnce(t *testing.T) {
	pacedNode(t, func(t *testing.T, n *node) {
		n.settings.WAL.SyncInterval = policy.Duration(5 * time.Second)
		n.define()
		for range 20 {
			if took := n.request(t, connections(0, false)()); took != pacedFsync {
				t.Fatalf("it took %s", took)
			}
			time.Sleep(policy.AnswerWithin)
		}
	})
}
