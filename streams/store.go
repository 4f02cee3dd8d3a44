package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/outfall/outfall/wal"
	"github.com/outfall/outfall/wal/boltfile"
)

var (
	// ErrLocked means that another process has the data directory.
	ErrLocked = errors.New("in use by another Outfall process")
	// ErrTooNew means that the data directory was written by a newer Outfall.
	ErrTooNew = wal.ErrTooNew
)

// lockPatience lets a process that was just killed finish dying.
const lockPatience = 500 * time.Millisecond

// Name names a stream: one that users define, or a sink's dead letters.
type Name struct {
	ID   string
	Dead bool
}

const (
	streamsDir = "streams"
	deadDir    = "dead"
)

// String is also the path of the stream's log in the data directory.
func (n Name) String() string {
	if n.Dead {
		return deadDir + "/" + n.ID
	}
	return streamsDir + "/" + n.ID
}

func parseName(text string) Name {
	dir, id, _ := strings.Cut(text, "/")
	return Name{ID: id, Dead: dir == deadDir}
}

func (n Name) attr() slog.Attr {
	if n.Dead {
		return slog.String("dead_letters_of", n.ID)
	}
	return slog.String("stream", n.ID)
}

// Options says how to open a store.
type Options struct {
	Log *slog.Logger
	// ReadOnly opens the store for inspection, without locking or changing it.
	ReadOnly bool
	// Faults is nil outside tests.
	Faults wal.Faults
	// Built is the build's date, before which the wall clock is plainly wrong.
	Built time.Time
	// Clock is ThisMachine for a node. Without one no time outlives the store to be corrected.
	Clock Machine
}

// Store is a data directory: its streams and their cursors.
type Store struct {
	dir      string
	logger   *slog.Logger
	faults   wal.Faults
	readOnly bool
	lock     *flock.Flock
	clock    *clock

	// cursorTrouble is why the cursor file could not be used, if streams had events.
	cursorTrouble error
	// replaying is set from then until Start.
	replaying     atomic.Bool
	free, minFree atomic.Int64
	// dirty is set when the cursor file is out of date.
	dirty atomic.Bool

	rings, decoded, sending commons
	// writers counts the streams that have begun to write their logs.
	writers atomic.Uint32

	// spaceMu lets one goroutine at a time remove segments.
	spaceMu sync.Mutex
	flushMu sync.Mutex
	cursors cursorFile

	mu       sync.Mutex
	streams  map[Name]*Stream
	sorted   []*Stream
	identity []string

	step                         step
	tidyNow, closing, maintained chan struct{}
}

// Open locks a data directory and recovers all its streams. The caller then
// configures streams and subscribes, and calls Start.
func Open(dir string, o Options) (*Store, error) {
	st := &Store{
		dir: dir, logger: o.Log, faults: o.Faults, readOnly: o.ReadOnly, clock: newClock(o),
		cursors: cursorFile{path: filepath.Join(dir, cursorFileName), faults: o.Faults},
		streams: map[Name]*Stream{}, tidyNow: make(chan struct{}, 1), closing: make(chan struct{}),
		// The lock is on the directory itself, so it needs no free space and cannot be deleted.
		lock: flock.New(dir, flock.SetFlag(os.O_RDONLY)),
	}
	err := st.acquire()
	if err == nil {
		err = st.recover()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", dir, err), st.lock.Close())
	}
	st.SetMinFree(nil)
	return st, nil
}

func (st *Store) acquire() error {
	if st.readOnly {
		_, err := os.Stat(st.dir)
		return err
	}
	if err := st.faults.MakeDir(st.dir); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	_, err := st.lock.TryLockContext(ctx, lockPatience/20)
	if errors.Is(err, context.DeadlineExceeded) {
		return ErrLocked
	}
	return err
}

func (st *Store) recover() error {
	record, trouble := st.cursors.read()
	if trouble != nil {
		if !errors.Is(trouble, fs.ErrNotExist) && !errors.Is(trouble, boltfile.ErrDamaged) {
			return trouble
		}
		record = new(stateRecord)
	}
	st.clock.resumeFrom(record.Running)
	st.clock.trusted.Store(record.Trusted)
	if err := st.loadTimeline(); err != nil {
		return err
	}
	st.identity = record.Identity
	known, err := st.listStreams()
	if err != nil {
		return err
	}
	for name, stream := range record.Streams {
		known[parseName(name)] = stream
	}
	for name, stream := range known {
		s, err := openStream(st, name, stream)
		if err != nil {
			return err
		}
		st.streams[name] = s
		if trouble != nil && (s.history.End > 0 || errors.Is(trouble, boltfile.ErrDamaged)) {
			st.cursorTrouble = trouble
		}
	}
	if st.readOnly {
		return nil
	}
	st.clock.watch()
	if errors.Is(trouble, boltfile.ErrDamaged) {
		if _, err := st.faults.SetAside(st.cursors.path); err != nil {
			return err
		}
	}
	if st.cursorTrouble != nil {
		st.replaying.Store(true)
		st.logger.Warn("the cursors are lost; every sink replays from the earliest event, so repeats are possible", "cause", trouble)
	}
	return nil
}

// listStreams finds the logs on disk.
func (st *Store) listStreams() (map[Name]*streamRecord, error) {
	found := map[Name]*streamRecord{}
	for _, parent := range []string{streamsDir, deadDir} {
		entries, blocked, err := st.faults.ReadDir(filepath.Join(st.dir, parent))
		if blocked && !st.readOnly {
			_, err = st.faults.SetAside(filepath.Join(st.dir, parent))
		}
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			// No id has a dot, and all that was set aside does.
			if !strings.Contains(entry.Name(), ".") {
				found[Name{ID: entry.Name(), Dead: parent == deadDir}] = new(streamRecord)
			}
		}
	}
	return found, nil
}

// Start writes the cursors, so that new ones are safe before any source
// starts, and begins retention. If they cannot be written, as on a full disk,
// the store still drains, and tries again.
func (st *Store) Start() {
	st.replaying.Store(false)
	st.dirty.Store(true)
	if st.Flush() != nil {
		st.Tidy()
	}
	_ = st.FlushFirmly()
	st.keepReserve()
	st.firmView()
	st.maintained = make(chan struct{})
	go st.maintain()
}

// Stream gives the stream with this name, creating it if need be.
func (st *Store) Stream(name Name) (*Stream, error) {
	if s := st.Find(name); s != nil {
		return s, nil
	}
	s, err := openStream(st, name, new(streamRecord))
	if err != nil {
		return nil, err
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.streams[name] == nil {
		st.streams[name] = s
	}
	return st.streams[name], nil
}

// Find gives the stream with this name, or nil.
func (st *Store) Find(name Name) *Stream {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.streams[name]
}

// Streams gives all streams, in the order of their ids. The caller does not change the list.
func (st *Store) Streams() []*Stream {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.sorted) != len(st.streams) { // streams are only ever added
		st.sorted = slices.SortedFunc(maps.Values(st.streams), func(a, b *Stream) int {
			return cmp.Or(cmp.Compare(a.name.ID, b.name.ID), cmp.Compare(a.name.String(), b.name.String()))
		})
	}
	return st.sorted
}

// CursorTrouble says why every sink started again from the earliest event, or nil.
func (st *Store) CursorTrouble() error { return st.cursorTrouble }

// Identity gives what SetIdentity last stored.
func (st *Store) Identity() []string {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.identity
}

// SetIdentity stores, with the cursors, what the node's default id derives from.
func (st *Store) SetIdentity(identity []string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.identity = identity
	st.dirty.Store(true)
}

// Flush writes all cursors together, if any has moved.
func (st *Store) Flush() error {
	st.flushMu.Lock()
	defer st.flushMu.Unlock()
	if st.cursors.path == "" {
		return ErrClosed
	}
	if !st.dirty.Swap(false) {
		return nil
	}
	streams := st.Streams()
	record := &stateRecord{Running: st.clock.running(), Trusted: st.clock.trusted.Load(), Identity: st.Identity(), Streams: map[string]*streamRecord{}}
	for _, s := range streams {
		record.Streams[s.name.String()] = s.snapshot()
	}
	err := st.cursors.write(record)
	if errors.Is(err, syscall.ENOSPC) && st.releaseReserve() {
		err = st.cursors.write(record)
	}
	if err != nil {
		st.dirty.Store(true)
		st.logger.Error("cannot write the cursors; a restart would repeat events", "error", err)
		return fmt.Errorf("cannot write the cursors: %w", err)
	}
	for _, s := range streams {
		s.markDurable(record.Streams[s.name.String()])
	}
	return nil
}

// FlushFirmly writes the cursors twice. If bbolt's newest write is damaged it
// reads as the one before, so only what both hold is certain. A failure is
// logged too, and the cursors stay due.
func (st *Store) FlushFirmly() error {
	if err := st.Flush(); err != nil {
		return err
	}
	st.dirty.Store(true)
	return st.Flush()
}

func (s *Stream) snapshot() *streamRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	record := &streamRecord{history: s.history, Synced: s.log.Synced(), Unlogged: !s.settings.WAL.Enabled}
	record.Checkpoints = nil
	if record.Unlogged || s.borrowed && s.written == 0 {
		record.history = s.history.clone()
	}
	for _, sub := range s.subs {
		if !sub.watcher {
			record.Cursors = append(record.Cursors, sub.stored())
		}
	}
	return record
}

func (s *Stream) markDurable(written *streamRecord) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range written.Cursors {
		sub := s.find(written.Cursors[i].Name)
		cursor := written.Cursors[i].Cursor
		sub.durable, sub.written, sub.awaited = min(sub.written, cursor), cursor, false
	}
	s.wakePublishers()
}

// Close syncs what is queued, writes the cursors and gives up the lock.
func (st *Store) Close() error {
	if st.readOnly {
		return nil
	}
	close(st.closing)
	for _, s := range st.Streams() {
		s.close()
	}
	var err error
	if st.maintained != nil {
		<-st.maintained
		st.clock.watch()
		st.firmView()
		st.dirty.Store(true) // the running clock has moved
		err = st.FlushFirmly()
	}
	st.flushMu.Lock()
	defer st.flushMu.Unlock()
	st.cursors.close()
	st.cursors.path = ""
	return errors.Join(err, st.lock.Close())
}
