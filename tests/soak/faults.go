package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
)

// An outage takes one part of the site away for a while.
type outage struct {
	name       string
	begin, end func()
	// until is 0 while the part is there.
	until time.Duration
}

// faults decides what goes wrong, and when.
type faults struct {
	site    *site
	random  *rand.Rand
	outages []*outage
	// gap is the mean time between faults. An outage lasts up to five of them.
	gap, next time.Duration
	// deck is what is still to come of a shuffled round, so that a short run meets every fault too.
	deck   []int
	counts map[string]int
}

func newFaults(s *site, duration time.Duration) *faults {
	f := &faults{site: s, random: rig.Random(s.t, 0), gap: min(duration/80, 6*time.Second), counts: map[string]int{}}
	misbehave := func(name string, front *lake.Front) *outage {
		ways := []lake.Fault{
			lake.Refuse(http.StatusServiceUnavailable, ""), lake.Hang(func() {}),
			lake.LoseReplies(new(atomic.Int64), func(r *http.Request) bool { return r.Method != http.MethodHead }),
		}
		// A request that hangs goes on until the node gives it up.
		return &outage{name: name, begin: func() { front.Set(ways[f.random.IntN(len(ways))]) }, end: func() { front.Set(nil) }}
	}
	f.outages = []*outage{
		{name: "Kafka", begin: s.kafka.Stop, end: s.kafka.Start},
		misbehave("S3", s.storeFront), misbehave("Prometheus", s.prometheusFront),
		{name: "Modbus", begin: func() { s.plc.Kill() }, end: s.startPLC},
		{name: "MQTT", begin: func() {
			s.publisher.Close()
			s.publisher = nil
			s.broker.Stop()
		}, end: func() {
			s.broker.Start()
			s.publisher = s.broker.Connect("", nil)
		}},
		{name: "Parquet", begin: func() { s.node.Command("pause", "lake").Expect(0) }, end: func() { s.node.Command("resume", "lake").Expect(0) }},
	}
	return f
}

// step ends the outages that are over, and brings the next fault if it is due.
func (f *faults) step(now time.Duration, calm bool) {
	for _, o := range f.outages {
		if o.until != 0 && o.until < now {
			o.end()
			o.until = 0
		}
	}
	if now < f.next {
		return
	}
	f.next = now + time.Duration(f.random.Int64N(int64(2*f.gap)))
	ofNode := []func(){f.reload, f.reload, f.reload, f.reloadBadFile, f.kill, f.kill, f.kill, f.restart}
	if len(f.deck) == 0 {
		f.deck = f.random.Perm(len(f.outages) + len(ofNode))
	}
	card := f.deck[0]
	f.deck = f.deck[1:]
	switch n := card - len(f.outages); {
	case n >= 4 && calm:
		f.reload()
	case n >= 0:
		ofNode[n]()
	case f.outages[card].until == 0:
		o := f.outages[card]
		o.begin()
		o.until = now + 1 + time.Duration(f.random.Int64N(int64(5*f.gap)))
		f.counts["outages of "+o.name]++
	}
}

func (f *faults) reload() {
	for _, i := range f.random.Perm(len(connectors))[:3] {
		f.site.edits[connectors[i]]++
	}
	f.site.configure()
	f.site.node.Command("reload").Expect(0)
	f.counts["reloads"]++
}

func (f *faults) reloadBadFile() {
	n := f.site.node
	n.Write(rig.NodeFile, append(n.Read(rig.NodeFile), "  - {id: typo, kind: flie}\n"...))
	n.Command("reload").Expect(2)
	f.site.configure()
	f.counts["reloads of a bad file"]++
}

func (f *faults) kill() {
	f.site.node.Kill()
	f.site.boot()
	f.counts["kills"]++
}

func (f *faults) restart() {
	f.site.node.Stop()
	f.site.boot()
	f.counts["restarts"]++
}

// end brings everything back.
func (f *faults) end() {
	for _, o := range f.outages {
		if o.until != 0 {
			o.end()
		}
	}
}

func (f *faults) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(f.counts)) {
		parts = append(parts, fmt.Sprint(f.counts[name], " ", name))
	}
	return strings.Join(parts, ", ")
}
