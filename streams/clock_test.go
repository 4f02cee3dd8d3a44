package streams

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

var (
	buildDay = time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)
	today    = time.Date(2026, 7, 1, 12, 0, 0, 0, time.UTC)
	in1970   = time.Unix(0, 0)
)

// gateway is a node on a machine whose clock the test sets.
type gateway struct {
	*node
	*testing.T
	// origin is when the bubble's clock stood for today.
	origin time.Time

	mu           sync.Mutex
	boot         uint64
	bootedAt     time.Time
	off          time.Duration
	synchronised bool
	// truth is when each event was really taken.
	truth []int64
}

func onGateway(t *testing.T, name string, test func(*gateway)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			g := &gateway{T: t, origin: time.Now(), node: &node{dir: t.TempDir(), built: buildDay, sinks: map[string]policy.Consumer{"a": required}}}
			g.settings.SetDefaults()
			g.clock = g.read
			defer func() { check(t, g.store.Close()) }()
			test(g)
		})
	})
}

func (g *gateway) now() time.Time { return today.Add(time.Since(g.origin)) }

func (g *gateway) read() Clocks {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Clocks{Wall: g.now().Add(g.off).UnixNano(), Synchronised: g.synchronised, Boot: g.boot, Uptime: time.Since(g.bootedAt)}
}

func (g *gateway) set(wall time.Time, synchronised bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.off, g.synchronised = wall.Sub(g.now()), synchronised
}

// powerOn cuts the power if it is on, and boots with the clock at wall.
func (g *gateway) powerOn(wall time.Time) {
	if g.store != nil {
		g.kill()
	}
	g.boot, g.bootedAt = g.boot+1, time.Now()
	g.set(wall, false)
	time.Sleep(20 * time.Second)
	g.start(g.T)
}

func (g *gateway) restart() {
	g.kill()
	g.start(g.T)
}

// stamp makes an event as a source does.
func (g *gateway) stamp() event.Event {
	g.truth = append(g.truth, g.now().UnixNano())
	return event.Event{Time: g.read().Wall, Kind: event.Text, Payload: []byte("x")}
}

func (g *gateway) put(s *Stream, events ...event.Event) {
	b := event.NewBatch(0)
	defer b.Release()
	for i := range events {
		b.Add(&events[i])
	}
	check(g.T, s.Producer("p").Publish(context.Background(), event.Publication{Batches: []*event.Batch{b}, HeldUp: true}))
	time.Sleep(10 * time.Second)
}

func (g *gateway) take() { g.put(g.stream, g.stamp()) }

func collect(into *[]event.Event) func(event.Slice) error {
	return func(s event.Slice) error {
		for e := range s.Events() {
			*into = append(*into, event.Event{Time: e.Time, DeviceTime: e.DeviceTime, Kind: e.Kind, Attrs: slices.Clone(e.Attrs), Payload: slices.Clone(e.Payload)})
		}
		return nil
	}
}

func (g *gateway) pending(sub *Subscription) (events []event.Event) {
	check(g.T, sub.EachPending(collect(&events)))
	return events
}

// expect takes a letter for each event: r for its right time, u for a wrong
// one that is marked uncertain, and w for a wrong one that is not.
func (g *gateway) expect(events []event.Event, want string) {
	g.Helper()
	got := ""
	for i, e := range events {
		switch right := e.Time == g.truth[i]; {
		case right && len(e.Attrs) == 0:
			got += "r"
		case !right && e.TimeUncertain():
			got += "u"
		case !right:
			got += "w"
		default:
			got += "?"
		}
	}
	if got != want {
		g.Fatalf("the times are %s, want %s", got, want)
	}
}

func (g *gateway) expectPending(want string) {
	g.Helper()
	g.expect(g.pending(g.subs["a"]), want)
}

func TestTimesAreCorrected(t *testing.T) {
	onGateway(t, "from 1970, also after the next boot", func(g *gateway) {
		g.powerOn(in1970)
		g.take()
		g.take()
		g.expectPending("uu")
		g.set(g.now(), true)
		g.take()
		g.expectPending("rrr")
		g.powerOn(in1970)
		g.take()
		g.expectPending("rrru")
		if offset, err := g.stream.OffsetAt(time.Unix(0, g.truth[1])); err != nil || offset != 1 {
			g.Fatalf("the second event's time is at offset %d, %v", offset, err)
		}
	})
	onGateway(t, "but never by another boot's step", func(g *gateway) {
		g.powerOn(in1970)
		g.take()
		g.powerOn(in1970)
		g.take()
		g.set(g.now(), true)
		g.take()
		g.expectPending("urr")
	})
	onGateway(t, "through several steps, back and forth", func(g *gateway) {
		g.powerOn(in1970)
		g.take()
		g.set(g.now().Add(time.Hour), false)
		g.take()
		g.expectPending("ww")
		g.set(g.now(), true)
		g.take()
		g.expectPending("rrr")
		if c := g.store.Clock(); c.State != ClockSynchronised || c.Steps != 2 {
			g.Fatalf("the clock is %+v", c)
		}
	})
	onGateway(t, "when the step came while the node was down", func(g *gateway) {
		g.powerOn(g.now().Add(-time.Minute))
		g.take()
		g.kill()
		g.set(g.now(), false)
		g.start(g.T)
		reader := g.subs["a"].Read(anySize, policy.SendAtOnce)
		defer reader.Close()
		g.expect(g.next(reader), "r")
	})
	for name, off := range map[string]time.Duration{"forward": -5 * time.Second, "back": time.Hour} {
		onGateway(t, "of an event on its way to the log during a step "+name, func(g *gateway) {
			g.powerOn(g.now().Add(off))
			g.take()
			early := g.stamp()
			g.set(g.now(), true)
			g.put(g.stream, early, g.stamp())
			g.expectPending("rrr")
		})
	}
	onGateway(t, "when a good clock falls back to 1970", func(g *gateway) {
		g.powerOn(g.now())
		g.take()
		g.set(in1970, false)
		g.take()
		g.expectPending("rr")
	})
}

func TestTimesAreLeftAlone(t *testing.T) {
	onGateway(t, "that came from a device", func(g *gateway) {
		g.powerOn(in1970)
		e := g.stamp()
		e.DeviceTime = true
		g.put(g.stream, e)
		g.expectPending("w")
		g.set(g.now(), true)
		g.take()
		g.expectPending("wr")
	})
	onGateway(t, "that a synchronised clock gave", func(g *gateway) {
		g.powerOn(g.now())
		g.set(g.now(), true)
		g.take()
		g.set(g.now().Add(time.Hour), false)
		g.take()
		g.expectPending("rw")
	})
	onGateway(t, "that are only older than a later build", func(g *gateway) {
		g.powerOn(g.now())
		g.take()
		g.built = today.AddDate(0, 0, 1)
		time.Sleep(time.Minute)
		g.powerOn(today.AddDate(0, 0, 2))
		g.expectPending("r")
	})
	onGateway(t, "and marked if the record of steps is damaged", func(g *gateway) {
		g.powerOn(in1970)
		g.take()
		g.set(g.now(), true)
		g.take()
		check(g.T, os.WriteFile(filepath.Join(g.dir, timelineFileName), []byte("garbage"), 0o600))
		g.powerOn(g.now())
		g.expectPending("ur")
	})
}

func TestClockBehindTheLastSynchronisedTimeIsWrong(t *testing.T) {
	onGateway(t, "as a saved time is after a power cut", func(g *gateway) {
		g.powerOn(g.now())
		g.set(g.now(), true)
		time.Sleep(time.Hour)
		g.take()
		g.powerOn(g.now().Add(-30 * time.Minute))
		g.take()
		g.expectPending("ru")
	})
}

func TestRelayedTimesAreCorrectedOnce(t *testing.T) {
	onGateway(t, "whenever the task copied them", func(g *gateway) {
		g.powerOn(in1970)
		g.take()
		g.powerOn(in1970)
		out, err := g.store.Stream(Name{ID: "out"})
		check(g.T, err)
		out.SetRelayed(AllRelayed)
		sub := out.Subscribe("b", required, false)
		g.take()
		g.take()
		g.put(out, g.pending(g.subs["a"])[:2]...)
		g.expect(g.pending(sub), "uu")
		g.set(g.now().Add(-3*time.Second), false)
		g.take()
		g.put(out, g.pending(g.subs["a"])[2])
		g.set(g.now(), true)
		time.Sleep(time.Minute)
		g.put(out, g.pending(g.subs["a"])[3])
		g.expect(g.pending(sub), "urrr")
	})
}

func (g *gateway) next(reader *Reader) (events []event.Event) {
	r, err := reader.Next(g.Context())
	check(g.T, err)
	end, err := r.Attempt()
	check(g.T, err)
	defer end()
	check(g.T, r.Each(collect(&events)))
	return events
}

func TestWhatWasPromisedKeepsItsTimes(t *testing.T) {
	onGateway(t, "a pinned range", func(g *gateway) {
		g.powerOn(in1970)
		g.take()
		reader := g.subs["a"].Read(anySize, policy.SendAtOnce)
		r, err := reader.Next(g.Context())
		check(g.T, err)
		check(g.T, r.PinAs(r))
		g.set(g.now(), true)
		g.take()
		g.restart()
		reader = g.subs["a"].Read(anySize, policy.SendAtOnce)
		defer reader.Close()
		g.expect(append(g.next(reader), g.next(reader)...), "ur")
	})
	onGateway(t, "what a task has taken", func(g *gateway) {
		g.powerOn(in1970)
		g.put(g.stream, g.stamp(), g.stamp())
		check(g.T, g.subs["a"].FixTimes(0))
		g.set(g.now(), true)
		g.take()
		check(g.T, g.subs["a"].FixTimes(1))
		g.powerOn(in1970)
		var events []event.Event
		_, err := g.subs["a"].Reread(0, 3, collect(&events))
		check(g.T, err)
		g.expect(events, "urr")
	})
}

func TestConsumersWaitForTheClock(t *testing.T) {
	waits := func(g *gateway, want bool) {
		g.Helper()
		g.store.SetClockWait(10 * time.Minute)
		if got := g.subs["a"].WaitsForClock(); got != want {
			g.Fatalf("waits: %t, with the clock %+v", got, g.store.Clock())
		}
	}
	onGateway(t, "until it is set", func(g *gateway) {
		g.powerOn(in1970)
		waits(g, true)
		g.set(g.now(), false)
		waits(g, false)
	})
	onGateway(t, "once in a boot", func(g *gateway) {
		g.powerOn(in1970)
		time.Sleep(9 * time.Minute)
		g.restart()
		waits(g, true)
		time.Sleep(time.Minute)
		waits(g, false)
	})
	onGateway(t, "unless that would cost events", func(g *gateway) {
		g.sinks["a"] = policy.Consumer{Required: true, MaxLag: &policy.MaxLag{Age: policy.Duration(time.Minute)}}
		g.powerOn(in1970)
		g.take()
		waits(g, true)
		time.Sleep(30 * time.Second)
		waits(g, false)
	})
	onGateway(t, "or those of a sink that is not required", func(g *gateway) {
		g.sinks["a"], g.settings.WAL.Retain = policy.Consumer{}, policy.Duration(time.Minute)
		g.powerOn(in1970)
		g.take()
		waits(g, true)
		time.Sleep(30 * time.Second)
		waits(g, false)
	})
	for name, logged := range map[string]bool{"also at a stop": true, "but not at a stop with the log off": false} {
		onGateway(t, name, func(g *gateway) {
			g.settings.WAL.Enabled = logged
			g.powerOn(in1970)
			reader := g.subs["a"].Read(anySize, policy.SendAtOnce)
			defer reader.Close()
			g.take()
			waits(g, true)
			reader.Drain()
			waits(g, logged)
		})
	}
}

func TestNoStepDeletesAnything(t *testing.T) {
	onGateway(t, "by retain or max_lag", func(g *gateway) {
		g.settings.WAL.MaxBytes = policy.MiB
		g.sinks["lagging"] = policy.Consumer{Required: true, MaxLag: &policy.MaxLag{Age: policy.Duration(time.Hour)}}
		g.powerOn(in1970)
		for i := range 40 {
			check(g.T, g.publish(i*10, 10, 2000, 0))
		}
		for _, wall := range []time.Time{g.now(), g.now().Add(-time.Hour), g.now().AddDate(30, 0, 0)} {
			g.set(wall, false)
			time.Sleep(time.Minute)
		}
		if stats := g.stream.Stats(); stats.Rolls == 0 || stats.Trims > 0 || g.cursor("lagging").LagEvents != 400 {
			g.Fatalf("the stream is %+v", stats)
		}
	})
}

func TestThisMachineKeepsItsBootTime(t *testing.T) {
	first, second := ThisMachine()(), ThisMachine()()
	if first.Boot == 0 || first.Boot != second.Boot || first.Uptime <= 0 || stepped(first.booted(), second.booted()) {
		t.Fatalf("two readings are %+v and %+v", first, second)
	}
}
