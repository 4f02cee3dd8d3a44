package streams

import (
	"math/bits"
	"sync/atomic"

	"github.com/outfall/outfall/policy"
)

// What a stream or a sink keeps in memory only to be faster is limited for the
// node as a whole, so that memory does not grow with their number.
const (
	// ringsBytes is for the rings of events that the log has too.
	ringsBytes = int64(8 * policy.MiB)
	// decodedBytes is for the frames that have been read from logs, and may be needed again.
	decodedBytes = int64(6 * policy.MiB)
	// sendingBytes is for the ranges that are out, of which a sink holds a copy.
	sendingBytes = int64(8 * policy.MiB)
	// segmentsBytes is for the segments being written, which tidwall keeps whole.
	segmentsBytes = int64(16 * policy.MiB)
	// Below these, the cost of each request and of each roll would show.
	leastSendBytes, leastSegmentBytes = int64(256 * policy.KiB), int64(128 * policy.KiB)
)

// commons counts one kind of memory over all its holders. Nobody waits for it:
// each takes less when it runs short, so one that hangs holds up no other.
type commons struct{ bytes, holders atomic.Int64 }

// change notes that a holder has gone from one amount to another.
func (c *commons) change(from, to int64) {
	c.bytes.Add(to - from)
	c.holders.Add(min(to, 1) - min(from, 1))
}

// room is the most that one which holds so much may have: what the others leave
// of the limit, or an equal share if they leave less.
func (c *commons) room(limit, held int64) int64 {
	others := max(0, c.holders.Load()-min(held, 1))
	return max(limit-c.bytes.Load()+held, limit/(others+1))
}

// ringRoom is the size that the ring is cut back to, and whether its newest
// frame stays even if that is larger. The stream's lock is held.
func (s *Stream) ringRoom() (size int64, keepsNewest bool) {
	size = int64(s.settings.Buffer.Size)
	if !s.ringIsCache() {
		return size, true
	}
	rings, limit := &s.store.rings, max(ringsBytes, 2*size)
	return min(size, rings.room(limit, s.cached)), rings.bytes.Load()-s.cached < limit
}

// ringIsCache reports whether the ring's size decides nothing but speed.
func (s *Stream) ringIsCache() bool {
	return s.settings.WAL.Enabled && s.settings.Mode() == policy.BufferDrop
}

// countRing follows each change of the ring. The stream's lock is held.
func (s *Stream) countRing() {
	was := s.cached
	if s.cached = 0; s.ringIsCache() {
		s.cached = s.ring.bytesFrom(0)
	}
	s.store.rings.change(was, s.cached)
}

// Affordable is how many of the range's events should go in one send, for a
// sink that has up to so many out at once.
func (r *Range) Affordable(inFlight int) int {
	// A few sinks get what they ask for, however much that is.
	limit := max(sendingBytes, 4*r.bytes*int64(inFlight))
	room := max(leastSendBytes, r.sub.stream.store.sending.room(limit, 0))
	return max(1, r.Len()/int(max(1, (r.bytes+room-1)/room)))
}

// segmentShare is the largest segment that a writer may have. It halves as the
// writers double, since each change makes all of them reopen their files.
func (st *Store) segmentShare() int64 {
	return max(leastSegmentBytes, segmentsBytes>>bits.Len32(st.writers.Load()-1))
}
