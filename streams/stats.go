package streams

import (
	"slices"
	"time"
)

// HistogramBounds are the upper bounds of a Histogram's buckets.
var HistogramBounds = [...]time.Duration{
	500 * time.Microsecond, 2 * time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond,
	250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

// Histogram counts durations. Its owner locks it.
type Histogram struct {
	// Buckets[i] counts those up to HistogramBounds[i] and above the bound before.
	Buckets [len(HistogramBounds)]uint64
	Count   uint64
	Sum     time.Duration
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) {
	if i, _ := slices.BinarySearch(HistogramBounds[:], d); i < len(h.Buckets) {
		h.Buckets[i]++
	}
	h.Count++
	h.Sum += d
}

// Stats describes a stream at one moment.
type Stats struct {
	Name    Name
	Defined bool
	Logged  bool
	// Floor is the offset of the oldest event kept, and End that of the next.
	Floor, End uint64
	// DiskBytes is all of the log, and HeldBytes what required sinks still need of it.
	DiskBytes, HeldBytes, MaxBytes int64
	RingBytes                      int64
	// Trouble is why the stream takes no events, or nil.
	Trouble error
	// These count from the start of the process.
	Published, Rolls, Trims uint64
	WrittenBytes            int64
	Fsyncs                  Histogram

	Cursors []CursorStats
}

// CursorStats describes a subscription at one moment.
type CursorStats struct {
	Name string
	Totals
	Cursor            uint64
	Required, Removed bool
	Paused            bool
	// Holding is set on the required subscription with the oldest backlog.
	Holding   bool
	LagEvents uint64
	// LagBytes counts the log as stored, or the ring if the log is off.
	LagBytes int64
	LagAge   time.Duration
}

// Trouble says why the stream takes no events now, or nil.
func (s *Stream) Trouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble()
}

func (s *Stream) trouble() error {
	switch {
	case s.failure != nil:
		return s.failure
	case s.refused != nil:
		return s.diskFull(*s.refused)
	}
	return nil
}

// Stats may read a few frames, to find how old each backlog is.
func (s *Stream) Stats() Stats {
	s.mu.Lock()
	subs := slices.DeleteFunc(slices.Clone(s.subs), func(sub *Subscription) bool { return sub.watcher })
	s.mu.Unlock()
	oldest := make([]*spot, len(subs))
	for i, sub := range subs {
		if frame, ok := sub.oldestPending(); ok {
			oldest[i] = &frame
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{
		Name: s.name, Defined: s.defined, Logged: s.settings.WAL.Enabled, Floor: s.earliest(), End: s.history.End,
		MaxBytes: int64(s.settings.WAL.MaxBytes), RingBytes: s.ring.bytesFrom(0), Trouble: s.trouble(),
		Published: s.published, Rolls: s.rolls, Trims: s.trims, WrittenBytes: s.written, Fsyncs: s.fsyncs,
	}
	stats.DiskBytes, _ = s.log.Size()
	holder := -1
	for i, sub := range subs {
		r := sub.record.clone()
		c := CursorStats{
			Name: r.Name, Totals: r.Totals, Cursor: r.Cursor, LagEvents: sub.lag() + sub.inDoubt(),
			Required: r.Required, Removed: r.Removed != nil, Paused: r.Paused,
		}
		if c.LagEvents > 0 && oldest[i] != nil {
			c.LagBytes, c.LagAge = s.endAddr-oldest[i].addr, s.store.clock.running()-oldest[i].Running
		}
		if c.Required && !c.Removed && c.LagBytes > stats.HeldBytes {
			stats.HeldBytes, holder = c.LagBytes, i
		}
		stats.Cursors = append(stats.Cursors, c)
	}
	if holder >= 0 {
		stats.Cursors[holder].Holding = true
	}
	return stats
}
