package deliver

import (
	"math"
	"sync"
	"time"
)

const (
	// firstStride is short on any link, so that the quickest send is about a round trip.
	firstStride = leastCeiling
	// strideTime is how much longer than the quickest send a range should take.
	strideTime = 500 * time.Millisecond
)

// stride keeps ranges short in time, so that under live_first a new event
// never waits long behind one, whatever the link's speed. A nil stride sets no limit.
type stride struct {
	// longest is strideTime, unless new events wait longer than that anyway.
	longest time.Duration

	mu       sync.Mutex
	bytes    int64
	quickest time.Duration
}

func newStride(maxBufferAge time.Duration) *stride {
	return &stride{longest: max(strideTime, maxBufferAge), bytes: firstStride, quickest: math.MaxInt64}
}

func (s *stride) limit() int64 {
	if s == nil {
		return math.MaxInt64
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

// sent learns from a send that worked.
func (s *stride) sent(bytes int, took time.Duration) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quickest = min(s.quickest, took)
	// A short range says little of what a full one would take.
	if int64(bytes) >= s.bytes/4 {
		fitting := float64(bytes) * min(2, float64(s.longest)/float64(max(took-s.quickest, 1)))
		if took-s.quickest > s.longest || int64(fitting) > s.bytes {
			s.bytes = max(int64(fitting), s.bytes/2, leastCeiling)
		}
	}
}
