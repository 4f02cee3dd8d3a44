package streams

import (
	"fmt"
	"sort"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

var errRingFull = fmt.Errorf("%w: a sink has not taken what fills buffer.size", event.ErrFull)

// spot says what a frame holds and where it is.
type spot struct {
	first        event.ID
	count, bytes int
	// addr is the frame's address in the log. With the log off, addresses go
	// on from the log's end and count the ring's memory.
	addr int64
	Clocks
}

func (h *Header) spot(addr int64) spot {
	return spot{h.First, h.Count, h.PayloadBytes, addr, h.Clocks}
}

func (s spot) end() uint64 { return s.first.Offset + uint64(s.count) }

// liveFrame is a frame whose events are in memory. It holds a reference to them.
type liveFrame struct {
	spot
	batch *event.Batch
}

// ring is a stream's newest frames, with no gap up to its end.
type ring struct {
	frames []ringFrame
	pushed int64
}

type ringFrame struct {
	liveFrame
	pushedBefore int64
}

// search gives the index of the first frame that ends after offset.
func (r *ring) search(offset uint64) int {
	return sort.Search(len(r.frames), func(i int) bool { return r.frames[i].end() > offset })
}

// bytesFrom is the memory that the frames from index i on take.
func (r *ring) bytesFrom(i int) int64 {
	if i == len(r.frames) {
		return 0
	}
	return r.pushed - r.frames[i].pushedBefore
}

func (r *ring) push(f liveFrame) {
	r.frames = append(r.frames, ringFrame{f, r.pushed})
	r.pushed += int64(f.batch.Footprint())
}

// dropBefore releases the frames that end at or before offset.
func (r *ring) dropBefore(offset uint64) {
	n := r.search(offset)
	for i := range n {
		r.frames[i].batch.Release()
	}
	clear(r.frames[:n])
	if n == len(r.frames) {
		r.frames = r.frames[:0]
	} else {
		r.frames = r.frames[n:]
	}
}

// The methods below are called with the stream's lock held.

// ringStart is the offset of the first event in memory.
func (s *Stream) ringStart() uint64 {
	if len(s.ring.frames) == 0 {
		return s.history.End
	}
	return s.ring.frames[0].first.Offset
}

// ringClaims gives the first offset that a subscriber would read from the
// ring, and the first for which publishers must wait.
func (s *Stream) ringClaims() (wanted, held uint64) {
	wanted, held = s.history.End, s.history.End
	logged, mode, start := s.settings.WAL.Enabled, s.settings.Mode(), s.ringStart()
	for _, sub := range s.subs {
		waitedFor := sub.record.Required && mode != policy.BufferDrop
		switch {
		case sub.record.Removed != nil, logged && sub.reader == nil:
			continue
		// One that has lost its live copy reads the log until it has caught up.
		case logged && sub.reader.next < start && (!waitedFor || mode != policy.BufferBlock):
			continue
		// So does one that has passed over a backlog, but for its new events.
		case logged && sub.reader.behind != nil && sub.record.Cursor < start && (!waitedFor || mode != policy.BufferBlock):
			wanted = min(wanted, sub.record.nextPending(span{start, s.history.End}).From)
			continue
		case waitedFor:
			held = min(held, sub.record.Cursor)
		}
		wanted = min(wanted, sub.record.Cursor)
	}
	return wanted, held
}

// ringFull reports whether a publisher must wait for the ring. What is larger
// than the whole ring waits only until nothing else is held.
func (s *Stream) ringFull(bytes int64) bool {
	if s.settings.Mode() == policy.BufferDrop {
		return false
	}
	_, held := s.ringClaims()
	used := s.ring.bytesFrom(s.ring.search(held)) + s.queued.ring
	return used > 0 && used+bytes > int64(s.settings.Buffer.Size)
}

// reveal puts frames that the history already counts into the ring, for readers.
func (s *Stream) reveal(frames []pendingFrame, overwrite bool) {
	if len(frames) == 0 {
		return
	}
	for i := range frames {
		f := &frames[i]
		f.release()
		s.published += uint64(f.header.Count)
		if f.header.Count == 0 {
			f.batch.Release()
			continue
		}
		s.ring.push(liveFrame{f.header.spot(f.addr), f.batch})
	}
	// The ring is cut back to its size, but for what publishers must wait for
	// and, with the log off, what no sink has yet had a chance to read.
	wanted, kept := s.ringClaims()
	if overwrite {
		kept = s.history.End
	}
	if !s.settings.WAL.Enabled {
		kept = min(kept, frames[0].header.First.Offset)
	}
	cut := s.ringStart()
	size, keepsNewest := s.ringRoom()
	for i, f := range s.ring.frames {
		// The newest stays whatever its size, if the node has room: reading an image back takes two more copies of it.
		if s.ring.bytesFrom(i) <= size || f.end() > kept || keepsNewest && i == len(s.ring.frames)-1 {
			break
		}
		cut = f.end()
	}
	if !s.settings.WAL.Enabled {
		for _, sub := range s.subs {
			sub.evict(span{s.ringStart(), cut})
		}
	}
	s.ring.dropBefore(max(cut, wanted))
	s.countRing()
	s.store.dirty.Store(true)
	s.wakeReaders()
}

// trimRing releases what no subscriber will read from the ring.
func (s *Stream) trimRing() {
	wanted, _ := s.ringClaims()
	s.ring.dropBefore(wanted)
	s.countRing()
	s.wakePublishers()
}
