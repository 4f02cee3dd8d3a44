package wal

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	tidwall "github.com/tidwall/wal"
)

// Writer appends to a log. One goroutine uses it, and a log has one.
type Writer struct {
	log *Log
	// head gives the body that starts a segment, as of the frames appended so far.
	head         func() []byte
	segmentBytes int64
	headBytes    int64 // of the last head, as stored

	file     *tidwall.Log // nil until the first Append, and after a failure
	index    uint64       // of tidwall's last entry
	rollAt   int64        // the segment size that file was opened with
	reopenAt time.Time
	unclean  bool // the disk may hold more than was synced

	sealed  []Segment // rolled since the last Sync
	current Segment
	synced  int64 // bytes of current
}

const (
	// tidwall lists every segment it ever had, until it is reopened. Opening
	// lists the directory, so it is done at a roll, and takes at most this
	// fraction of the time.
	reopenShare   = 200
	reopenAtMost  = time.Second
	keptFrameSize = 1 << 20
)

// scratch is the two copies that a frame passes through. All writers share
// them, so one that waits holds only its segment.
type scratch struct {
	frame []byte
	batch tidwall.Batch
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// NewWriter prepares to append to the log. It touches no file until Append.
func (l *Log) NewWriter(head func() []byte) *Writer {
	return &Writer{log: l, head: head}
}

// SetSegmentBytes sets the size at which segments are sealed. It is called
// before the first Append, and later only straight after a Sync.
func (w *Writer) SetSegmentBytes(n int64) {
	if n != w.segmentBytes {
		w.segmentBytes = n
		w.Close()
	}
}

// Append writes one frame, whose body is the parts in order, and gives its
// address. The frame is neither durable nor visible until Sync.
func (w *Writer) Append(parts ...[]byte) (addr int64, err error) {
	if err = w.startSegment(); err == nil {
		addr = w.current.End()
		err = w.write(parts)
	}
	if err != nil {
		return 0, w.rollBack(err)
	}
	return addr, nil
}

// Sync makes the appended frames durable and visible, and gives the number of
// segments that were sealed since the last Sync.
func (w *Writer) Sync() (rolls int, err error) {
	// A segment that has just begun gets its head now, or the one before it
	// could not be removed until more events came.
	if err = w.startSegment(); err == nil {
		err = w.log.faults.Do("fsync", w.log.dir, w.file.Sync)
	}
	if err != nil {
		return 0, w.rollBack(err)
	}
	rolls = len(w.sealed)
	w.log.extend(append(w.sealed, w.current))
	w.sealed, w.synced = w.sealed[:0], w.current.Size
	if rolls > 0 && time.Now().After(w.reopenAt) {
		w.Close()
	}
	return rolls, nil
}

// extend makes synced segments visible. The first may be the old tail, grown.
func (l *Log) extend(segments []Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.segments); n > 0 && l.segments[n-1].ID == segments[0].ID {
		l.segments = l.segments[:n-1]
	}
	l.segments = append(l.segments, segments...)
	l.end, l.tailDamaged = segments[len(segments)-1].End(), false
}

// Close gives back the file and the memory. Append opens them again.
func (w *Writer) Close() {
	if w.file != nil {
		// All that counts is synced already. If tidwall's own sync fails it
		// leaves the file to the garbage collector.
		_ = w.file.Close()
	}
	w.file = nil
}

// rollBack takes the log back to its last Sync. What it cannot undo now, the
// next Append undoes before it writes.
func (w *Writer) rollBack(cause error) error {
	w.Close()
	w.sealed = w.sealed[:0]
	w.unclean = w.log.cutBack() != nil
	return cause
}

// startSegment leaves the writer open on a segment that has its head.
func (w *Writer) startSegment() error {
	if w.file == nil {
		if err := w.open(); err != nil {
			return err
		}
	}
	if w.current.Size > 0 {
		return nil
	}
	head := w.head()
	if w.headBytes = StoredBytes(len(head)); 2*w.headBytes > w.rollAt {
		if err := w.openFile(); err != nil {
			return err
		}
	}
	return w.write([][]byte{head})
}

// fullAt is the size at which a segment is sealed. A head must leave its
// segment room for events, or heads alone would fill segment after segment.
func (w *Writer) fullAt() int64 { return max(w.segmentBytes, 4*w.headBytes) }

func (w *Writer) open() error {
	l := w.log
	if err := l.faults.MakeDir(l.dir); err != nil {
		return err
	}
	tail := l.tail()
	// Also when the tail is not as we left it: someone else changed the file.
	info, err := os.Stat(l.path(tail))
	intact := err == nil && info.Size() == tail.Size
	if w.unclean || !intact {
		if err := l.cutBack(); err != nil {
			return err
		}
		w.unclean = false
	}
	w.current, w.synced = tail, tail.Size
	if intact && !l.tailDamaged && tail.Size < w.fullAt() {
		err := w.openFile()
		if !errors.Is(err, tidwall.ErrCorrupt) {
			return err
		}
	}
	// A segment has fewer entries than bytes, so this id follows its last index.
	w.current, w.synced = Segment{ID: tail.ID + uint64(tail.Size) + 1, Addr: tail.End()}, 0
	path := l.path(w.current)
	if err := l.faults.Do("create", path, func() error { return os.WriteFile(path, nil, 0o640) }); err != nil {
		return err
	}
	if err := l.faults.Sync(l.dir); err != nil {
		return err
	}
	return w.openFile()
}

// openFile has tidwall open the current segment, which is the directory's last.
func (w *Writer) openFile() error {
	w.Close()
	start, rollAt := time.Now(), w.fullAt()
	err := w.log.faults.Do("open", w.log.dir, func() (err error) {
		w.file, err = tidwall.Open(w.log.dir, &tidwall.Options{
			NoSync: true, AllowEmpty: true, SegmentSize: int(rollAt), SegmentCacheSize: 1,
		})
		return err
	})
	if err != nil {
		return err
	}
	w.rollAt, w.reopenAt = rollAt, start.Add(max(reopenAtMost, reopenShare*time.Since(start)))
	w.index, err = w.file.LastIndex()
	return err
}

func (w *Writer) write(parts [][]byte) error {
	s, _ := scratches.Get().(*scratch)
	s.frame = appendFrame(s.frame[:0], Place{w.current.ID, w.current.Size}, w.synced, parts)
	if cap(s.frame) <= keptFrameSize {
		defer scratches.Put(s)
	}
	bodyBytes := len(s.frame) - envelopeBytes
	if bodyBytes > MaxBodyBytes {
		return fmt.Errorf("a frame of %d bytes is above the limit of %d", bodyBytes, MaxBodyBytes)
	}
	faults, dir := w.log.faults, w.log.dir
	s.batch.Clear()
	s.batch.Write(w.index+1, s.frame)
	if err := faults.Do("write", dir, func() error { return w.file.WriteBatch(&s.batch) }); err != nil {
		return err
	}
	w.index++
	w.current.Size += StoredBytes(bodyBytes)
	if w.current.Size < w.rollAt {
		return nil
	}
	// tidwall has synced the full segment and created the next.
	w.sealed = append(w.sealed, w.current)
	w.current, w.synced = Segment{ID: w.index + 1, Addr: w.current.End()}, 0
	return errors.Join(w.file.ClearCache(), faults.Sync(dir)) // it would keep the sealed one in memory
}
