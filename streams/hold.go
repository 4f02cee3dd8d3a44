package streams

import (
	"slices"

	"github.com/outfall/outfall/streams/event"
)

// Hold keeps the events from offset on in the log after the cursor has passed
// them, for a consumer that rebuilds its state from them. nil holds none. It
// reaches the disk with the cursor.
func (sub *Subscription) Hold(offset *uint64) {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	if old := sub.record.Hold; (old == nil) != (offset == nil) || old != nil && *old != *offset {
		sub.record.Hold = offset
		sub.stream.store.dirty.Store(true)
	}
}

// Held gives the offset from which Hold keeps events, or else the cursor, and
// whether Hold was last given one.
func (sub *Subscription) Held() (from uint64, holds bool) {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	r := &sub.record
	if r.Hold == nil {
		return r.Cursor, false
	}
	return min(*r.Hold, r.Cursor), true
}

// HoldsTooMuch reports whether Hold keeps room that publishers will soon need.
func (sub *Subscription) HoldsTooMuch() bool {
	s, r := sub.stream, &sub.record
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Hold == nil || *r.Hold >= r.Cursor || !s.settings.WAL.Enabled {
		return false
	}
	size, _ := s.log.Size()
	short := size > int64(s.settings.WAL.MaxBytes)/2 || s.store.tight()
	// With the consumer caught up, nothing else would end a publisher's wait.
	waitedFor := s.refused != nil && r.Cursor == s.history.End
	return waitedFor || short && r.Cursor-*r.Hold > (s.history.End-s.floor)/4
}

// Bounds gives the offset of the oldest event that can be read, the cursor, and
// the offset of the stream's next event.
func (sub *Subscription) Bounds() (earliest, cursor, end uint64) {
	s := sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.earliest(), sub.record.Cursor, s.history.End
}

// Reread visits the events between two offsets, settled or not, and settles
// nothing. It gives how many of them the stream no longer has.
func (sub *Subscription) Reread(from, to uint64, visit func(event.Slice) error) (missing uint64, err error) {
	err = sub.walk(span{from, to}, unknownAddr, asFixed, visit, func(gap span) error {
		missing += gap.within(span{from, to}).len()
		return nil
	})
	return missing, err
}

// Resolve gives the offset that a stored position, which lies after an event of
// its epoch, means now. It is not known if it belongs to another log.
func (s *Stream) Resolve(position event.ID) (offset uint64, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	epochs := s.history.Epochs
	if i := slices.IndexFunc(epochs, func(e epoch) bool { return e.ID == position.Epoch }); i >= 0 {
		return min(position.Offset, s.history.epochEnd(i)), true
	}
	// The start is the same in every log.
	return position.Offset, position.Offset == 0 || len(epochs) == maxEpochs && position.Offset <= epochs[0].First
}

// Running reads the clock that frames carry. It stands still while the node is down.
func (s *Stream) Running() event.Arrival { return event.Arrival(s.store.clock.running()) }

// PositionAt gives the position that Resolve turns into this offset.
func (s *Stream) PositionAt(offset uint64) event.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	position := event.ID{Offset: offset}
	for _, e := range s.history.Epochs {
		if e.First < offset {
			position.Epoch = e.ID
		}
	}
	return position
}
