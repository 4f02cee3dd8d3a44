package streams

import (
	"cmp"
	"errors"
	"io"
	"sort"

	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/wal"
)

// storedFrame is a frame as the log holds it. It lasts until its scanner moves on.
type storedFrame struct {
	Header
	frame  wal.Frame
	stored []byte
}

// nextStored gives the scanner's next frame whose header can be read.
func nextStored(scanner *wal.Scanner, whole bool, into *storedFrame) (err error) {
	for {
		if into.frame, err = scanner.Next(); err != nil {
			return err
		}
		if into.Header, into.stored, err = parseBody(into.frame.Body, whole); err == nil {
			return nil
		}
	}
}

// scan visits the log's frames from addr on, until visit returns false.
func (s *Stream) scan(addr int64, whole bool, visit func(*storedFrame) bool) error {
	scanner := s.log.Scan(addr)
	defer scanner.Close()
	var f storedFrame
	for {
		if err := nextStored(scanner, whole, &f); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || !visit(&f) {
			return err
		}
	}
}

// firstMatch gives the log's first frame from addr on that matches, or io.EOF.
func (s *Stream) firstMatch(addr int64, matches func(spot) bool) (match spot, err error) {
	found := false
	err = s.scan(addr, false, func(f *storedFrame) bool {
		match = f.spot(f.frame.Addr)
		found = matches(match)
		return !found
	})
	if err == nil && !found {
		err = io.EOF
	}
	return match, err
}

// firstFrom gives the first good frame at or after the start of a segment, or io.EOF.
func (s *Stream) firstFrom(segmentAddr int64) (spot, error) {
	s.mu.Lock()
	head, cached := s.heads[segmentAddr]
	s.mu.Unlock()
	if cached {
		return head, nil
	}
	head, err := s.firstMatch(segmentAddr, func(spot) bool { return true })
	if err == nil {
		s.mu.Lock()
		s.heads[segmentAddr] = head
		s.mu.Unlock()
	}
	return head, err
}

// seekSegment gives an address at or before the first frame that has reached
// some point, reading only the first frames of a few segments. Once a frame
// has reached it, all later ones have.
func (s *Stream) seekSegment(reached func(spot) bool) (addr int64, err error) {
	segments := s.log.Segments()
	i := sort.Search(len(segments), func(i int) bool {
		head, headErr := s.firstFrom(segments[i].Addr)
		if headErr != nil && !errors.Is(headErr, io.EOF) {
			err = headErr
		}
		return headErr != nil || reached(head)
	})
	if i == 0 {
		return 0, err
	}
	return segments[i-1].Addr, err
}

// seek gives the offset of the first frame that has reached some point, or the stream's end.
func (s *Stream) seek(reached func(spot) bool) (uint64, error) {
	s.mu.Lock()
	frames, offset := s.ring.frames, s.history.End
	i := sort.Search(len(frames), func(i int) bool { return reached(frames[i].spot) })
	if i < len(frames) {
		offset = frames[i].first.Offset
	}
	s.mu.Unlock()
	if i > 0 {
		return offset, nil
	}
	addr, err := s.seekSegment(reached)
	if err != nil {
		return 0, err
	}
	match, err := s.firstMatch(addr, reached)
	if errors.Is(err, io.EOF) {
		return offset, nil
	}
	return min(offset, match.first.Offset), err
}

// unknownAddr stands for an address that has to be searched for.
const unknownAddr = -1

// walker visits a subscription's frames in order, from the ring where it has
// them and else from the log.
type walker struct {
	sub *Subscription
	// addr is at or before the next frame that will be asked for.
	addr int64

	// The frame last found. Its batch is nil until it is decoded.
	liveFrame
	// retimed stands for that batch, if its times needed correction.
	retimed *event.Batch
	scanner *wal.Scanner
	stored  storedFrame
}

// close can be called between frames too, to hold nothing while waiting.
func (w *walker) close() {
	w.release()
	if w.scanner != nil {
		w.scanner.Close()
		w.scanner = nil
	}
}

func (w *walker) release() {
	if w.batch != nil {
		w.batch.Release()
	}
	w.liveFrame = liveFrame{}
	w.keepRetimed(nil)
}

func (w *walker) keepRetimed(b *event.Batch) {
	if w.retimed != nil {
		w.retimed.Release()
	}
	w.retimed = b
}

// find moves to the frame that holds offset, which is before the stream's end.
// If there is none it gives the offsets that are missing from there on.
func (w *walker) find(offset uint64) (missing span, err error) {
	if w.first.Offset <= offset && offset < w.end() {
		return span{}, nil
	}
	w.release()
	s := w.sub.stream
	s.mu.Lock()
	ringStart := s.ringStart()
	if offset >= ringStart {
		w.liveFrame = s.ring.frames[s.ring.search(offset)].liveFrame
	} else {
		w.liveFrame = s.decoded.find(offset)
	}
	if w.batch != nil {
		w.batch.Retain()
	}
	s.mu.Unlock()
	if w.batch != nil {
		w.addr = w.spot.addr
		return span{}, nil
	}
	next, err := w.findStored(offset)
	switch {
	case errors.Is(err, io.EOF):
		return span{offset, ringStart}, nil
	case err != nil:
		return span{}, err
	case next.first.Offset > offset:
		w.close() // the scanner has passed the frame that follows the gap
		return span{offset, min(next.first.Offset, ringStart)}, nil
	}
	w.spot, w.addr = next, next.addr
	return span{}, nil
}

// findStored gives the log's first frame that ends after offset, or io.EOF.
func (w *walker) findStored(offset uint64) (spot, error) {
	s := w.sub.stream
	reached := func(f spot) bool { return f.end() > offset }
	if w.addr == unknownAddr {
		addr, err := s.seekSegment(reached)
		if err != nil {
			return spot{}, err
		}
		w.addr = addr
	}
	if w.scanner != nil && w.stored.frame.Addr < w.addr {
		w.close() // the ring has taken us further
	}
	if w.scanner == nil {
		w.scanner = s.log.Scan(w.addr)
	}
	for {
		if err := nextStored(w.scanner, false, &w.stored); err != nil {
			w.close()
			return spot{}, err
		}
		if f := w.stored.spot(w.stored.frame.Addr); reached(f) {
			return f, nil
		}
	}
}

// events gives the part of the frame last found that lies within a span, with
// the times that a view gives. It fails only if the frame's events cannot be decoded.
func (w *walker) events(within span, v view) (event.Slice, error) {
	if w.batch == nil {
		batch, err := unpack(&w.stored.Header, w.stored.stored)
		if err != nil {
			return event.Slice{}, err
		}
		if w.batch = batch; w.stored.compressed && w.sub.stream.compression.forwarded.Load() {
			batch.KeepCompressed(w.stored.stored, w.stored.blockBytes)
		}
		w.sub.stream.mu.Lock()
		if w.sub.reader != nil && w.worthKeeping(within) {
			w.sub.keepDecoded(liveFrame{w.spot, batch.Retain()})
		}
		w.sub.stream.mu.Unlock()
	}
	first, batch := w.first.Offset, w.batch
	if c, needed := w.sub.stream.correction(w.Clocks, v); needed {
		w.keepRetimed(batch.Retimed(c.apply))
		batch = cmp.Or(w.retimed, batch)
	}
	return batch.Slice(w.first).ArrivedAt(event.Arrival(w.Running)).Cut(int(within.From-first), int(min(within.To, w.end())-first)), nil
}

// lose counts events that a reader needs and cannot have. Those that were
// trimmed have been counted already, so what is left is damage.
func (sub *Subscription) lose(missing span) {
	s := sub.stream
	s.mu.Lock()
	count := sub.drop(missing, DropCorrupt)
	s.trimRing()
	s.mu.Unlock()
	if count > 0 {
		s.logger.Error("events are lost to damage in the log", "sink", sub.record.Name, "events", count, "from_offset", missing.From)
	}
}
