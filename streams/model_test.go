package streams

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/property"
	"github.com/outfall/outfall/tests/rig"
)

// model runs random actions on a real store, and knows what must come of them.
// Events are numbered as they are acknowledged.
type model struct {
	node
	// published counts the events that the stream should know of.
	published int
	numbers   []int // by offset
	ids       map[event.ID]int
	next      int
	readers   map[string]*modelSink
	// covered counts, over all cases, what the test must have met to mean anything.
	covered map[string]int
}

type modelSink struct {
	consumer policy.Consumer
	size     policy.BatchSize
	start    int
	reader   *Reader
	// behind is nil unless liveFirst is set.
	liveFirst bool
	behind    *Reader
	out       []*Range
	// settled holds the offsets that the test itself has settled.
	settled map[uint64]bool
	// repeats is set once a crash may have taken back what was settled.
	repeats bool
	removed bool
	mayLose map[DropReason]bool
}

func TestEveryEventIsAccountedFor(t *testing.T) {
	covered := map[string]int{}
	property.Check(t, rig.Scale(50, 400), func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			dir, err := os.MkdirTemp("", "model") //nolint:usetesting // removed after each case, not after all
			check(t, err)
			defer func() { check(t, os.RemoveAll(dir)) }()
			m := &model{
				node: node{dir: dir, settings: drawSettings(t), sinks: map[string]policy.Consumer{}},
				ids:  map[event.ID]int{}, readers: map[string]*modelSink{}, covered: covered,
			}
			m.start(t)
			defer func() { _ = m.store.Close() }()
			m.addSink(t)
			t.Repeat(map[string]func(*rapid.T){
				"": m.invariants, "publish": m.publishSome, "burst": m.burst, "take": m.take, "settle": m.settle, "drain": m.drainOne,
				"wait": m.wait, "restart": m.restart, "add": m.addSink, "remove": m.removeSink, "rewind": m.rewind,
			})
			for _, name := range slices.Sorted(maps.Keys(m.sinks)) {
				m.drainSink(t, name)
			}
			m.invariants(t)
		})
	})
	for _, what := range []string{"full", "trim", "crash", "rewind", "backlog", string(DropEvicted), string(DropMaxLag), string(DropRemoved), string(DropRestart)} {
		if covered[what] == 0 && !t.Failed() {
			t.Errorf("no case met %q", what)
		}
	}
}

func drawSettings(t *rapid.T) policy.Stream {
	s := smallLog()
	s.WAL.Enabled = rapid.IntRange(0, 3).Draw(t, "log") > 0
	s.WAL.OnFull = rapid.SampledFrom([]policy.OnFull{policy.FullBlock, policy.FullDropOldest}).Draw(t, "on_full")
	s.WAL.Retain = policy.Duration(rapid.SampledFrom([]time.Duration{0, 8 * time.Second, time.Hour}).Draw(t, "retain"))
	s.WAL.Sync = rapid.SampledFrom([]policy.SyncMode{policy.SyncEager, policy.SyncPaced}).Draw(t, "sync")
	s.Buffer.Mode = rapid.SampledFrom([]policy.BufferMode{"", policy.BufferDrop, policy.BufferTimeout, policy.BufferBlock}).Draw(t, "mode")
	s.Buffer.Size = rapid.SampledFrom([]policy.Size{4 * policy.KiB, 64 * policy.KiB, policy.MiB}).Draw(t, "ring")
	return s
}

func (m *model) pick(t *rapid.T) (string, *modelSink) {
	if len(m.sinks) == 0 {
		t.Skip("no sink")
	}
	name := rapid.SampledFrom(slices.Sorted(maps.Keys(m.sinks))).Draw(t, "sink")
	return name, m.readers[name]
}

func (m *model) addSink(t *rapid.T) {
	name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name")
	if _, defined := m.sinks[name]; defined {
		t.Skip("defined")
	}
	s := m.readers[name]
	if s == nil || m.cursor(name).Name == "" {
		s = &modelSink{settled: map[uint64]bool{}, start: int(m.stream.Stats().Floor)}
		s.consumer.Required = rapid.IntRange(0, 3).Draw(t, "required") > 0
		if s.consumer.Required {
			s.consumer.MaxLag = rapid.SampledFrom([]*policy.MaxLag{nil, nil, {Bytes: 20 * policy.KiB}, {Age: policy.Duration(6 * time.Second)}}).Draw(t, "max_lag")
		}
		if rapid.Bool().Draw(t, "latest") {
			s.consumer.StartFrom, s.start = policy.Latest, m.published
		}
		s.size = rapid.SampledFrom([]policy.BatchSize{{Events: 1}, {Events: 17}, {Bytes: 3000}, anySize}).Draw(t, "batch_size")
		s.liveFirst = rapid.Bool().Draw(t, "live_first")
		logged := m.settings.WAL.Enabled
		s.mayLose = map[DropReason]bool{
			DropGaveUp: true, DropMaxLag: s.consumer.MaxLag != nil, DropRestart: !logged,
			DropEvicted: !s.consumer.Required || logged && m.settings.WAL.OnFull == policy.FullDropOldest ||
				!logged && m.settings.Mode() != policy.BufferBlock,
		}
	}
	m.readers[name], m.sinks[name], s.removed = s, s.consumer, false
	m.define()
	check(t, m.store.FlushFirmly())
	m.attach(name)
}

func (m *model) attach(name string) {
	s := m.readers[name]
	s.reader, s.out = m.subs[name].Read(s.size, policy.SendAtOnce), nil
	if s.liveFirst {
		s.behind = s.reader.LiveFirst()
	}
}

func (m *model) removeSink(t *rapid.T) {
	name, s := m.pick(t)
	s.reader.Close()
	s.removed, s.mayLose[DropRemoved] = true, true
	delete(m.sinks, name)
	m.define()
	check(t, m.store.FlushFirmly())
}

func (m *model) publishSome(t *rapid.T) {
	m.publishOne(t, rapid.IntRange(1, 60).Draw(t, "events"), rapid.SampledFrom([]int{0, 40, 600}).Draw(t, "size"))
}

func (m *model) burst(t *rapid.T) {
	for range 5 {
		m.publishOne(t, 20, 1000)
	}
}

func (m *model) publishOne(t *rapid.T, count, size int) {
	err := m.publish(m.next, count, size, time.Second)
	if err == nil {
		for range count {
			m.numbers, m.next = append(m.numbers, m.next), m.next+1
		}
		m.published += count
		return
	}
	m.covered["full"]++
	holder := slices.ContainsFunc(m.stream.Stats().Cursors, func(c CursorStats) bool { return c.Required && !c.Removed && c.LagEvents > 0 })
	blocks := m.settings.Mode() == policy.BufferBlock || m.settings.WAL.Enabled && m.settings.WAL.OnFull == policy.FullBlock
	if !errors.Is(err, event.ErrFull) || !blocks || !holder {
		t.Fatalf("refused with %v, though it may block: %t, and a required sink lags: %t", err, blocks, holder)
	}
}

// nextRange gives nil if no event waits.
func (m *model) nextRange(t *rapid.T, s *modelSink, backlogFirst bool) *Range {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	readers := []*Reader{s.behind, s.reader, s.behind}
	if !backlogFirst {
		readers = readers[1:]
	}
	for _, reader := range readers {
		if reader == nil {
			continue
		}
		if r, err := reader.Next(ctx); !errors.Is(err, context.Canceled) {
			if check(t, err); reader == s.behind {
				m.covered["backlog"]++
			}
			return r
		}
	}
	return nil
}

func (m *model) take(t *rapid.T) {
	_, s := m.pick(t)
	if r := m.nextRange(t, s, rapid.Bool().Draw(t, "backlog first")); r != nil {
		if events, bytes := s.size.Limits(); int64(r.Len()) > events || r.Len() > 1 && int64(r.Bytes()) > bytes {
			t.Fatalf("a range of %d events and %d bytes passes %+v", r.Len(), r.Bytes(), s.size)
		}
		s.out = append(s.out, r)
	}
}

func (m *model) settle(t *rapid.T) {
	_, s := m.pick(t)
	if len(s.out) == 0 {
		t.Skip("nothing is out")
	}
	i := rapid.IntRange(0, len(s.out)-1).Draw(t, "range")
	r := s.out[i]
	s.out = slices.Delete(s.out, i, i+1)
	if r.Len() > 1 && rapid.Bool().Draw(t, "halve") {
		s.out = append(s.out, r.Halves()...)
		return
	}
	m.finish(t, s, r, rapid.SampledFrom([]int{0, 0, 1, 2}).Draw(t, "outcome"))
}

func (m *model) finish(t *rapid.T, s *modelSink, r *Range, outcome int) {
	if parts, whole := r.Pending(); !whole {
		s.out = append(s.out, parts...)
		return
	}
	events, err := read(r)
	check(t, err)
	if len(events) != r.Len() {
		t.Fatalf("a range of %d gave %d events", r.Len(), len(events))
	}
	for i, e := range events {
		offset := e.id.Offset
		if known, seen := m.ids[e.id]; e.id != r.First().Plus(i) || e.number != m.numbers[offset] || seen && known != e.number {
			t.Fatalf("event %d of the range at %s is %+v", i, r.First(), e)
		}
		if s.settled[offset] && !s.repeats {
			t.Fatalf("offset %d came again without a crash", offset)
		}
		m.ids[e.id], s.settled[offset] = e.number, true
	}
	[]func(){func() { r.Delivered(Outcome{}) }, r.SetAside, r.GaveUp}[outcome]()
}

func (m *model) drainOne(t *rapid.T) {
	name, _ := m.pick(t)
	m.drainSink(t, name)
}

func (m *model) drainSink(t *rapid.T, name string) {
	s := m.readers[name]
	for {
		var r *Range
		if len(s.out) > 0 {
			r, s.out = s.out[0], s.out[1:]
		} else if r = m.nextRange(t, s, false); r == nil {
			break
		}
		m.finish(t, s, r, 0)
		synctest.Wait()
	}
	c := m.cursor(name)
	if c.LagEvents != 0 {
		t.Fatalf("%s has drained, and lags by %d", name, c.LagEvents)
	}
	var unseen uint64
	for offset := s.start; offset < m.published; offset++ {
		if !s.settled[uint64(offset)] {
			unseen++
		}
	}
	if counted := dropped(c) - c.Dropped[DropGaveUp]; unseen > counted {
		t.Fatalf("%s never got %d events, and counts %d as dropped", name, unseen, counted)
	}
}

func (m *model) wait(t *rapid.T) {
	time.Sleep(time.Duration(rapid.IntRange(1, 9).Draw(t, "seconds"))*time.Second + time.Millisecond)
	for name, s := range m.readers {
		if c, lag := m.cursor(name), s.consumer.MaxLag; !s.removed && !lag.Allows(c.LagBytes, c.LagAge-tidyEvery) {
			t.Fatalf("%s lags by %d bytes and %s, past %+v", name, c.LagBytes, c.LagAge, *lag)
		}
	}
}

func (m *model) restart(t *rapid.T) {
	crash := rapid.Bool().Draw(t, "crash")
	if crash {
		m.covered["crash"]++
		m.kill()
	} else {
		check(t, m.store.Close())
	}
	m.start(t)
	if end := int(m.stream.Stats().End); crash && !m.settings.WAL.Enabled {
		// Without a log, the stream forgets what came after the cursors' last write.
		m.published, m.numbers, m.next = end, m.numbers[:end], m.checkpoint()
	}
	for name, s := range m.readers {
		if s.repeats = s.repeats || crash; !s.removed {
			m.attach(name)
		}
	}
}

func (m *model) rewind(t *rapid.T) {
	name, s := m.pick(t)
	s.reader.Close()
	move := m.subs[name].MoveTo(uint64(rapid.IntRange(s.start, m.published).Draw(t, "to")), false)
	check(t, m.store.Flush())
	for offset := move.To; offset < uint64(m.published); offset++ {
		delete(s.settled, offset)
	}
	s.mayLose[DropSkipped] = true
	m.covered["rewind"] += int(move.Again)
	m.attach(name)
}

func (m *model) invariants(t *rapid.T) {
	synctest.Wait()
	stats := m.stream.Stats()
	m.covered["trim"] += int(stats.Trims)
	if int(stats.End) != m.published || m.checkpoint() != m.next {
		t.Fatalf("the stream ends at %d with checkpoint %d, want %d and %d", stats.End, m.checkpoint(), m.published, m.next)
	}
	if size := m.realBytes(); size != stats.DiskBytes || size > stats.MaxBytes {
		t.Fatalf("the log takes %d bytes, says %d, and may take %d", size, stats.DiskBytes, stats.MaxBytes)
	}
	for _, c := range stats.Cursors {
		s := m.readers[c.Name]
		for reason := range c.Dropped {
			if m.covered[string(reason)]++; !s.mayLose[reason] {
				t.Fatalf("%s lost events as %q, which its settings rule out: %+v", c.Name, reason, c)
			}
		}
		if sum := c.Delivered + c.DeadLetters + dropped(c) + c.LagEvents - c.Rewound; !s.removed && int(sum) != m.published-s.start {
			t.Fatalf("%s accounts for %d of %d events: %+v", c.Name, sum, m.published-s.start, c)
		}
	}
}
