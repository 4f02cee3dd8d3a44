// Package streams keeps named streams: their logs, rings, cursors and retention.
//
// A Store owns a data directory. A Producer publishes into one of its Streams,
// and a Subscription reads one, a Range at a time.
//
// Invariants:
//   - Publish returns nil only after the fsync, and readers see only synced events.
//   - Offsets count events and are never used twice in an epoch.
//   - Each event at or after a subscription's start is either pending or
//     settled, once, as delivered, a dead letter, or dropped with a reason.
//   - A cursor is moved, and the loss counted, before the events that it needs
//     are removed. So a gap that a reader finds is damage.
//   - Only cursors that are on disk let a segment go.
//
// Locks are taken in the order Store.spaceMu, Store.flushMu, Store.mu,
// Stream.mu. No file is touched under the last two, so readers never wait for
// an fsync.
package streams

import (
	"errors"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/wal"
)

// Stream is one named stream.
type Stream struct {
	store  *Store
	name   Name
	epoch  uint64
	logger *slog.Logger
	log    *wal.Log
	writer writer

	compression compression
	// headBytes is the size of the last head frame; a roll writes another.
	headBytes atomic.Int64

	mu       sync.Mutex
	settings policy.Stream
	// defined is false for a stream that is on disk but in no definition.
	defined bool
	relayed Relayed
	// history and endAddr count what is synced, or in the ring if the log is off.
	history history
	endAddr int64
	// headless is set while the last segment needs a head in place of a damaged one.
	headless bool
	// borrowed is set if the checkpoints came from the cursor file. It keeps
	// them until the log has been written.
	borrowed bool
	// floor is the offset of the oldest event that is kept.
	floor uint64
	// heads caches each segment's first good frame, by the segment's address.
	heads map[int64]spot
	ring  ring
	// cached is how much of the ring counts toward the node's limit.
	cached  int64
	decoded decoded
	subs    []*Subscription

	// queue gathers publications for the next fsync. queued also counts those
	// in the fsync that is under way.
	queue  *commit
	queued need
	// room is closed to wake the stalled publishers.
	room    chan struct{}
	stalled int
	// refused is what last found no room, while there is still none.
	refused *need
	// overdrawn counts what consumers were let write since the disk last had room.
	overdrawn int64
	// failure is the error of the last write, while no later one has worked.
	failure error
	hurried bool
	closed  bool

	published, rolls, trims uint64
	written                 int64
	fsyncs                  Histogram
}

// openStream recovers a stream from its log and from what the cursor file knew.
func openStream(store *Store, name Name, known *streamRecord) (*Stream, error) {
	s := &Stream{
		store: store, name: name, epoch: drawEpoch(), heads: map[int64]spot{},
		logger: store.logger.With(name.attr()),
	}
	s.settings.SetDefaults()
	s.settings.WAL.Enabled = !known.Unlogged
	if name.Dead {
		s.settings.WAL.Retain, s.relayed = 0, AllRelayed
	}
	var err error
	s.log, err = wal.Open(filepath.Join(store.dir, name.String()), wal.Options{
		Synced: known.Synced, ReadOnly: store.readOnly, Log: s.logger, Faults: store.faults,
	})
	if err != nil {
		return nil, err
	}
	if err := s.replay(); err != nil {
		return nil, err
	}
	if (known.Unlogged || known.Checkpoints != nil) && known.End >= s.history.End {
		s.history.Checkpoints, s.borrowed = known.Checkpoints, true
	}
	logEnd := s.history.End
	agreed := s.history.reconcile(&known.history)
	s.endAddr, s.floor = s.log.End(), s.history.End
	if first, err := s.firstFrom(0); err == nil {
		s.floor = first.first.Offset
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, c := range known.Cursors {
		sub := &Subscription{stream: s, record: c}
		s.subs = append(s.subs, sub)
		sub.recover(agreed, known.End)
		if known.Unlogged {
			sub.drop(span{logEnd, sub.backlog().To}, DropRestart)
		}
		sub.dropBelowFloor()
	}
	s.subs = slices.DeleteFunc(s.subs, (*Subscription).forgotten)
	if !store.readOnly {
		s.log.BePatient()
	}
	return s, nil
}

// replay reads the history from the newest head frame on. That is the last
// segment, unless its head is damaged.
func (s *Stream) replay() error {
	for _, segment := range slices.Backward(s.log.Segments()) {
		s.history = history{}
		headed := false
		err := s.scan(segment.Addr, true, func(f *storedFrame) bool {
			headed = headed || f.Head
			s.history.apply(&f.Header)
			s.store.clock.resumeFrom(f.Clocks.Running)
			return true
		})
		if headed || err != nil {
			return err
		}
		s.headless = true
	}
	return nil
}

// mendHead has a head written where the last one is damaged, since retention
// will take the good one before it.
func (s *Stream) mendHead() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.headless && !s.closed {
		s.headless = false
		s.accept(nil, need{disk: frameOverhead}, true, false)
	}
}

// Name says which stream this is.
func (s *Stream) Name() Name { return s.name }

// CanConfigure reports whether the settings can be applied without a restart.
// The log cannot be turned on or off on a stream that is in use.
func (s *Stream) CanConfigure(settings policy.Stream) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return settings.WAL.Enabled == s.settings.WAL.Enabled || !s.defined && s.published == 0
}

// Configure applies settings that CanConfigure allows, and marks the stream as defined.
func (s *Stream) Configure(settings policy.Stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if settings.WAL.Enabled != s.settings.WAL.Enabled {
		s.store.dirty.Store(true)
	}
	s.settings, s.defined = settings, true
	s.wakePublishers()
	s.writer.wake()
}

// Undefine marks a stream that the definition no longer has. Its events stay.
func (s *Stream) Undefine() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.defined, s.refused, s.failure = false, nil, nil
}

// Hurry ends the waiting between fsyncs, for a node that is stopping.
func (s *Stream) Hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hurried = true
	s.writer.wake()
}

// close writes what is queued, and refuses later publications.
func (s *Stream) close() {
	s.mu.Lock()
	s.closed, s.hurried = true, true
	s.wakePublishers()
	s.writer.wake()
	done := s.writer.done
	s.mu.Unlock()
	if done != nil {
		<-done
	}
}

// wakePublishers has those that wait for room look again. The lock is held.
func (s *Stream) wakePublishers() {
	if s.room != nil {
		close(s.room)
		s.room = nil
	}
}

// wakeReaders has those that wait for events look again. The lock is held.
func (s *Stream) wakeReaders() {
	for _, sub := range s.subs {
		if sub.reader != nil {
			signal(sub.reader.wake)
		}
	}
}

// signal leaves a token in a channel of capacity one, unless it has one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
