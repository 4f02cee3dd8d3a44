//go:build interop

package uplink

import (
	"strings"
	"testing"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

const (
	// The link has 256 kbit/s.
	slowBytesPerSecond = 32_000
	slowRoundTrip      = 300 * time.Millisecond
	promptly           = 2 * time.Second
)

// hour is the events of an hour, at one a second or, in the full form, ten.
func hour() int { return rig.Scale(3600, 36_000) }

// outage stores an hour's events while the link carries nothing, and then mends it.
func outage(g *gateway, w *wire, c *cloud, sink string) {
	w.cut.Store(true)
	w.plug()
	w.connect()
	g.Start()
	g.send(hour())
	g.ledger.Send(g.t, rig.Load{URL: g.URL(), Events: 1})
	stored := time.Now()
	g.awaitSink(sink, "to have only old events", func(status.Sink) bool { return time.Since(stored) > 1500*time.Millisecond })
	w.cut.Store(false)
	rig.Await(g.t, "the backlog to flow", func() bool { return c.read.Load() > 2*slowBytesPerSecond })
}

// overtake has events go past a backlog, one after another, and checks the time that each takes.
func overtake(t *testing.T, backlog *cloud, send func() (arrived func() bool)) {
	var slowest time.Duration
	for i := range rig.Scale(2, 20) {
		began := time.Now()
		rig.Await(t, "the event to arrive", send())
		slowest = max(slowest, time.Since(began))
		if i == 0 && backlog.Counts().Lost == 0 {
			t.Fatal("the event came after the backlog")
		}
		time.Sleep(time.Duration(i) * 70 * time.Millisecond) // to meet the backlog's sends at any stage
	}
	if t.Logf("the slowest event took %s", slowest); rig.Scale(false, true) && slowest > promptly {
		t.Errorf("an event took more than %s", promptly)
	}
}

// finish kills the node in mid-flow, and waits for the whole backlog.
func finish(g *gateway, w *wire, c *cloud) {
	g.t.Logf("the link's queue reached %s", time.Duration(w.longestQueue.Load()))
	g.Kill()
	began, before := time.Now(), c.read.Load()
	g.Start()
	for c.Counts().Lost > 0 { // one send can take longer than a tally waits
		seen := c.read.Load()
		rig.Await(g.t, "more of the backlog", func() bool { return c.read.Load() > seen || c.Counts().Lost == 0 })
	}
	g.t.Logf("%v; the backlog used %.0f%% of the link", c.AwaitAll(g.t), 100*float64(c.read.Load()-before)/time.Since(began).Seconds()/slowBytesPerSecond)
}

func TestAlarmOvertakesAnHoursBacklog(t *testing.T) {
	t.Parallel()
	g, a, w := newGateway(t), newAlarms(t), newWire(t, slowBytesPerSecond, slowRoundTrip)
	bulk, urgent := newCloudOn(g, g.ledger, w.listeners[0]), newCloudOn(g, a.ledger, w.listeners[1])
	urgent.hangUp.Store(true) // so each alarm pays for both handshakes
	g.configure("", rig.Config{Sources: a.sources(g), Sinks: []string{
		bulk.sink("bulk", rig.Eager), "stream: alarms, " + urgent.sink("urgent", rig.Eager, "priority: 1"),
		// One that is down must not hold up those below it.
		"required: false, " + rig.PushSink("down", "http://"+rig.Address(t), "priority: 2"),
	}})
	outage(g, w, bulk, "bulk")
	overtake(t, bulk, func() func() bool {
		a.raise()
		return func() bool { return urgent.Counts().Lost == 0 }
	})
	// The queue follows from what the node wrote, and a busy machine only makes it write less.
	if queue := time.Duration(w.longestQueue.Load()); queue > promptly {
		t.Errorf("the link's queue reached %s", queue)
	}
	finish(g, w, bulk)
}

func TestFreshEventOvertakesAnHoursBacklog(t *testing.T) {
	t.Parallel()
	g, w := newGateway(t), newWire(t, slowBytesPerSecond, slowRoundTrip)
	c := newCloudOn(g, g.ledger, w.listeners[0])
	g.configure("", sinks(c.sink("cloud", rig.Eager, "catch_up: live_first")))
	outage(g, w, c, "cloud")
	overtake(t, c, func() func() bool {
		number := g.ledger.Issued()
		g.send(1)
		return func() bool {
			counts := c.Counts()
			return counts.Lost == 0 || counts.LastLost < number
		}
	})
	finish(g, w, c)
}

func TestBoundSinkWaitsForItsInterface(t *testing.T) {
	t.Parallel()
	g, w := newGateway(t), newWire(t, 10e6, 0)
	c, elsewhere := newCloudOn(g, g.ledger, w.listeners[0]), newCloud(g, g.ledger)
	w.mislead()
	g.Launch.Wrapper, c.url = w.serveNames(), strings.Replace(c.url, w.far, "depot.test", 1)
	g.configure("", sinks(
		c.sink("depot", "interface: "+w.device, "delivery: {mode: best_effort}"),
		// This one's destination can be reached, but not through its interface.
		elsewhere.sink("astray", "interface: "+w.device),
	)).Start()
	waits := func(reason string) {
		g.awaitWaiting("depot", w.device+", which "+reason)
		g.send(100)
		if s := g.awaitWaiting("depot", reason); s.LagEvents < 100 {
			t.Fatalf("a sink whose interface %s has a lag of %d", reason, s.LagEvents)
		}
	}
	waits("does not exist")
	w.plug()
	waits("is down")
	w.ip("link set up")
	waits("has no address")
	w.connect()
	c.AwaitEachOnce(t)

	w.ip("link set down")
	waits("is down")
	w.connect()
	c.AwaitAll(t)
	s := g.awaitSink("depot", "to run", func(s status.Sink) bool { return s.State == status.Running && s.LagEvents == 0 })
	if len(s.Dropped) > 0 || elsewhere.wire() > 0 {
		t.Errorf("dropped %v, and sent %d bytes past the interface", s.Dropped, elsewhere.wire())
	}
}
