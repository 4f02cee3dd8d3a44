// Package forecast turns samples of a node's status into rates, the time that
// each backlog needs to drain, and the time until each log is full. It has no
// clock and does no I/O.
//
// Only what required sinks hold counts toward a full log, since delivered
// history gives way. The events that a healthy sink has in hand are no trend.
package forecast

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
)

const (
	// SampleEvery is how often Sample or Repeat is to be called.
	SampleEvery = 5 * time.Second
	rateWindow  = 30 * time.Second
	// growthWindow is long enough to span the pauses of a sender that batches.
	growthWindow = 10 * time.Minute
)

var never = math.Inf(1)

// Trends holds the recent samples. The zero value is ready for use.
type Trends struct {
	mu     sync.Mutex
	origin time.Time
	series map[subject]*series
}

type subject struct {
	measure    measure
	stream, id string
}

type measure uint8

const (
	stored measure = iota
	delivered
	lag
	held
	arrived
)

// Sample records the node as it is.
func (t *Trends) Sample(n *status.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.series == nil {
		t.origin, t.series = n.Time, map[subject]*series{}
	}
	now := n.Time.Sub(t.origin)
	record := func(of subject, value int64, window time.Duration) {
		if t.series[of] == nil {
			t.series[of] = new(series)
		}
		t.series[of].window = window
		t.series[of].add(point{now, value})
	}
	// A window of zero starts a series anew, so that a trend is measured from
	// the moment at which it began.
	during := func(trend bool, window time.Duration) time.Duration {
		if trend {
			return window
		}
		return 0
	}
	for i := range n.Sources {
		s := &n.Sources[i]
		record(subject{stored, "", s.ID}, int64(s.Events), rateWindow)
	}
	for i := range n.Sinks {
		s := &n.Sinks[i]
		record(subject{delivered, s.Stream, s.ID}, int64(s.Delivered), rateWindow)
		record(subject{lag, s.Stream, s.ID}, int64(s.LagEvents), during(s.State == status.Running, rateWindow))
	}
	holders := holdersByStream(n)
	for i := range n.Streams {
		s := &n.Streams[i]
		record(subject{held, s.ID, ""}, s.HeldBytes, during(holders[s.ID] != nil, growthWindow))
		record(subject{arrived, s.ID, ""}, int64(s.End), during(holders[s.ID] != nil, growthWindow))
	}
	for of, s := range t.series {
		if s.last().at != now {
			delete(t.series, of)
		}
	}
}

// Repeat records that nothing has changed since the last sample.
func (t *Trends) Repeat(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.series {
		s.add(point{now.Sub(t.origin), s.last().value})
	}
}

// holdersByStream gives the required sinks that are behind.
func holdersByStream(n *status.Node) map[string][]*status.Sink {
	holders := map[string][]*status.Sink{}
	for i := range n.Sinks {
		if s := &n.Sinks[i]; s.Behind && s.Required && s.State != status.Removed {
			holders[s.Stream] = append(holders[s.Stream], s)
		}
	}
	return holders
}

// Fill sets the node's rates and forecasts.
func (t *Trends) Fill(n *status.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := n.Time.Sub(t.origin)
	slope := func(of subject, value int64, window time.Duration) float64 {
		return t.series[of].slope(point{now, value}, window)
	}
	for i := range n.Sources {
		s := &n.Sources[i]
		s.EventsPerSecond = max(0, slope(subject{stored, "", s.ID}, int64(s.Events), rateWindow))
	}
	for i := range n.Sinks {
		s := &n.Sinks[i]
		s.EventsPerSecond = max(0, slope(subject{delivered, s.Stream, s.ID}, int64(s.Delivered), rateWindow))
		shrinking := -slope(subject{lag, s.Stream, s.ID}, int64(s.LagEvents), rateWindow)
		if !s.Behind {
			s.DrainSeconds = new(0.0)
		} else if s.State == status.Running && shrinking > 0 {
			s.DrainSeconds = new(float64(s.LagEvents) / shrinking)
		}
	}
	holders := holdersByStream(n)
	for i := range n.Streams {
		if s := &n.Streams[i]; s.Logged && holders[s.ID] != nil {
			of := subject{held, s.ID, ""}
			recent, lasting := slope(of, s.HeldBytes, rateWindow), slope(of, s.HeldBytes, growthWindow)
			if s.GrowthBytesPerSecond = lasting; recent < 0 || lasting <= 0 {
				s.GrowthBytesPerSecond = recent
			}
		}
	}
	fillUntilFull(n, holders)
}

// filling is a stream whose held data grows, until a limit of its own stops it.
type filling struct{ bytesPerSecond, seconds float64 }

func fillUntilFull(n *status.Node, holders map[string][]*status.Sink) {
	room := float64(n.DiskFreeBytes - n.MinFreeBytes)
	var growing []filling
	for i := range n.Streams {
		s := &n.Streams[i]
		room += float64(max(0, s.DiskBytes-s.HeldBytes))
		if s.GrowthBytesPerSecond > 0 {
			ceiling := min(float64(s.MaxBytes), lagCeiling(holders[s.ID], s.GrowthBytesPerSecond))
			seconds := max(0, ceiling-float64(s.HeldBytes)) / s.GrowthBytesPerSecond
			growing = append(growing, filling{s.GrowthBytesPerSecond, seconds})
			if ceiling == float64(s.MaxBytes) {
				s.FullSeconds, s.FullBy = &seconds, status.ByMaxBytes
			}
		}
		// A log loses whole segments, so under drop_oldest it hovers just below its limit.
		slack := 2 * policy.WAL{MaxBytes: policy.Size(s.MaxBytes)}.SegmentBytes()
		if s.Logged && holders[s.ID] != nil && s.HeldBytes >= s.MaxBytes-slack && (s.Full || s.OnFull == policy.FullDropOldest) {
			s.FullSeconds, s.FullBy = new(0.0), status.ByMaxBytes
		}
	}
	disk := secondsToUse(room, growing)
	if disk < never {
		n.DiskFullSeconds = &disk
	}
	for i := range n.Streams {
		// The disk stops every log, also one that holds nothing.
		s := &n.Streams[i]
		if s.Logged && disk < never && (s.FullSeconds == nil || disk < *s.FullSeconds) {
			s.FullSeconds, s.FullBy = &disk, status.ByMinFree
		}
		if s.Full {
			s.FullSeconds = new(0.0)
		}
	}
}

// lagCeiling is the most that these sinks can hold before max_lag moves them on.
func lagCeiling(holders []*status.Sink, bytesPerSecond float64) (bytes float64) {
	for _, s := range holders {
		bytes = max(bytes, cmp.Or(float64(s.MaxLagBytes), s.MaxLagSeconds*bytesPerSecond, never))
	}
	return bytes
}

// secondsToUse is how long the streams take to use so many bytes between them.
func secondsToUse(room float64, growing []filling) float64 {
	if room <= 0 {
		return 0
	}
	slices.SortFunc(growing, func(a, b filling) int { return cmp.Compare(a.seconds, b.seconds) })
	var rate float64
	for _, f := range growing {
		rate += f.bytesPerSecond
	}
	for _, f := range growing {
		if room <= rate*f.seconds {
			return room / rate
		}
		room, rate = room-f.bytesPerSecond*f.seconds, rate-f.bytesPerSecond
	}
	return never
}
