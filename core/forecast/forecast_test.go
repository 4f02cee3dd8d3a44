package forecast

import (
	"math"
	"testing"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
)

const mib = 1 << 20

// outage describes a node after so many seconds in which each stream's sink
// was down. Stream a grows by 1 MiB a second, b by 2 and idle not at all.
func outage(seconds int64) *status.Node {
	n := &status.Node{DiskFreeBytes: 1 << 50}
	for i, id := range []string{"idle", "a", "b"} {
		held := int64(i) * seconds * mib
		n.Streams = append(n.Streams, status.Stream{ID: id, Logged: true, HeldBytes: held, DiskBytes: held, MaxBytes: 1000 * mib})
		n.Sinks = append(n.Sinks, status.Sink{
			Connector: status.Connector{ID: id, Stream: id, State: status.Retrying}, Required: true, Behind: held > 0,
		})
	}
	return n
}

// after samples a node for so many seconds, and gives it with its forecasts.
func after(seconds int64, at func(seconds int64) *status.Node) *status.Node {
	var trends Trends
	stamped := func(s int64) *status.Node {
		n := at(s)
		n.Time = time.Unix(s, 0)
		return n
	}
	for s := int64(0); s < seconds; s += int64(SampleEvery.Seconds()) {
		trends.Sample(stamped(s))
	}
	n := stamped(seconds)
	trends.Fill(n)
	return n
}

func TestTimeUntilFull(t *testing.T) {
	free := func(n *status.Node, mibs int64) { n.MinFreeBytes, n.DiskFreeBytes = 256*mib, (256+mibs)*mib }
	for name, c := range map[string]struct {
		change func(n *status.Node, seconds int64)
		want   [3]float64
		by     status.Limit // of a
	}{
		"by max_bytes": {func(*status.Node, int64) {}, [3]float64{never, 900, 400}, status.ByMaxBytes},
		"history gives way": {func(n *status.Node, _ int64) { n.Streams[1].DiskBytes = 1000 * mib },
			[3]float64{never, 900, 400}, status.ByMaxBytes},
		"the disk stops all streams": {func(n *status.Node, _ int64) { free(n, 300) }, [3]float64{100, 100, 100}, status.ByMinFree},
		"another stream's history is room": {func(n *status.Node, _ int64) { free(n, 0); n.Streams[0].DiskBytes = 600 * mib },
			[3]float64{200, 200, 200}, status.ByMinFree},
		"a full stream takes no more disk": {func(n *status.Node, _ int64) { free(n, 1300) }, [3]float64{500, 500, 400}, status.ByMinFree},
		"max_lag comes first": {func(n *status.Node, _ int64) { n.Sinks[1].MaxLagBytes, n.Sinks[2].MaxLagSeconds = 500*mib, 600 },
			[3]float64{never, never, 400}, ""},
		"a working sink's batch is no trend": {func(n *status.Node, _ int64) { n.Sinks[1].Behind = false }, [3]float64{never, never, 400}, ""},
		"measured from when the outage began": {func(n *status.Node, s int64) {
			n.Streams[1].HeldBytes, n.Sinks[1].Behind = max(0, s-80)*mib, s > 80
		}, [3]float64{never, 980, 400}, status.ByMaxBytes},
		"a sender that batches": {func(n *status.Node, s int64) { n.Streams[1].HeldBytes = min(s/50, 1) * 100 * mib },
			[3]float64{never, 900, 400}, status.ByMaxBytes},
		"draining": {func(n *status.Node, s int64) { n.Streams[1].HeldBytes = min(s, 120-s) * mib }, [3]float64{never, never, 400}, ""},
		"dropping the oldest": {func(n *status.Node, _ int64) {
			n.Streams[1].HeldBytes, n.Streams[1].OnFull = 999*mib, policy.FullDropOldest
		}, [3]float64{never, 0, 400}, status.ByMaxBytes},
	} {
		n := after(100, func(s int64) *status.Node {
			n := outage(s)
			c.change(n, s)
			return n
		})
		got := [3]float64{never, never, never}
		for i, s := range n.Streams {
			if s.FullSeconds != nil {
				got[i] = math.Round(*s.FullSeconds)
			}
		}
		if got != c.want || n.Streams[1].FullBy != c.by {
			t.Errorf("%s: full in %v by %q, want %v by %q", name, got, n.Streams[1].FullBy, c.want, c.by)
		}
	}
}

func TestRatesAndTimeToDrain(t *testing.T) {
	// 10 events a second arrive; the sink is down for 1,000 s, and then takes 110 a second.
	at := func(s int64) *status.Node {
		sink := status.Sink{Connector: status.Connector{ID: "out", State: status.Retrying}, Behind: true}
		if s > 1000 {
			sink.State, sink.Delivered = status.Running, uint64(s-1000)*110
		}
		sink.LagEvents = uint64(s)*10 - sink.Delivered
		return &status.Node{Sources: []status.Source{{Events: uint64(s) * 10}}, Sinks: []status.Sink{sink}}
	}
	if n := after(999, at); n.Sources[0].EventsPerSecond != 10 || n.Sinks[0].EventsPerSecond != 0 || n.Sinks[0].DrainSeconds != nil {
		t.Errorf("during the outage: %+v", n)
	}
	if s := after(1007, at).Sinks[0]; s.DrainSeconds == nil || *s.DrainSeconds != 93 {
		t.Errorf("just after it: %+v", s)
	}
	if s := after(1040, at).Sinks[0]; s.EventsPerSecond != 110 {
		t.Errorf("later: %+v", s)
	}
}

func TestSamplesAreBounded(t *testing.T) {
	var trends Trends
	for s := range int64(1000) {
		n := outage(s)
		n.Time, n.Sinks[0].ID = time.Unix(5*s, 0), time.Unix(s, 0).String()
		trends.Sample(n)
	}
	points := 0
	for _, s := range trends.series {
		points += len(s.points)
	}
	if len(trends.series) != 12 || points > 600 {
		t.Errorf("%d series hold %d samples", len(trends.series), points)
	}
}

func TestRestDoesNotDiluteTheRateThatFollows(t *testing.T) {
	var trends Trends
	trends.Sample(&status.Node{Time: time.Unix(0, 0), Sources: []status.Source{{}}})
	for s := int64(5); s <= 3600; s += 5 {
		trends.Repeat(time.Unix(s, 0))
	}
	n := &status.Node{Time: time.Unix(3605, 0), Sources: []status.Source{{Events: 300}}}
	if trends.Fill(n); n.Sources[0].EventsPerSecond != 10 {
		t.Errorf("the source is %+v", n.Sources[0])
	}
}
