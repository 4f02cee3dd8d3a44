package streams

import (
	"runtime"
	"time"

	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/wal"
)

// pendingFrame is a batch on its way to the log. It holds a reference to it.
type pendingFrame struct {
	batch       *event.Batch
	checkpoints []event.Checkpoint
	packed           // empty until the batch is compressed
	merged      bool // the batch is the stream's own, and can take more
	header      Header
	addr        int64
}

func releaseFrames(frames []pendingFrame) {
	for i := range frames {
		frames[i].release()
		frames[i].batch.Release()
	}
}

// commit is the publications that share one fsync.
type commit struct {
	frames []pendingFrame
	need   need
	// heldUp counts the publications whose senders wait to send more.
	heldUp int
	// awaited is set if a request waits for its answer.
	awaited bool
	// overwrite is set if a publisher has waited its time for the ring.
	overwrite bool
	done      chan struct{}
	err       error
}

// accept takes the frames over. The lock is held.
func (s *Stream) accept(frames []pendingFrame, wanted need, heldUp, overwrite bool) *commit {
	if !s.settings.WAL.Enabled {
		now := s.store.clock.read()
		for i := range frames {
			f := &frames[i]
			f.describe(event.ID{Epoch: s.epoch, Offset: s.history.End}, now)
			s.history.apply(&f.header)
			f.addr = s.endAddr
			s.endAddr += int64(f.batch.Footprint())
		}
		s.reveal(frames, overwrite)
		return nil
	}
	if s.queue == nil {
		s.queue = &commit{done: make(chan struct{})}
		s.writer.start(s)
	}
	c := s.queue
	for i := range frames {
		c.add(&frames[i])
	}
	c.need.disk, c.need.ring = c.need.disk+wanted.disk, c.need.ring+wanted.ring
	s.queued.disk, s.queued.ring = s.queued.disk+wanted.disk, s.queued.ring+wanted.ring
	c.overwrite = c.overwrite || overwrite
	if heldUp {
		if c.heldUp++; c.heldUp == 1 || c.heldUp == s.writer.expected {
			s.writer.wake()
		}
	}
	return c
}

func (c *commit) add(f *pendingFrame) {
	if f.stored != nil {
		c.frames = append(c.frames, *f)
		return
	}
	if n := len(c.frames); n == 0 || !c.frames[n-1].merged || c.frames[n-1].batch.Size()+f.batch.Size() > event.BatchBytes {
		c.frames = append(c.frames, pendingFrame{batch: event.NewBatch(f.batch.Bytes()), merged: true})
	}
	last := &c.frames[len(c.frames)-1]
	last.batch.Merge(f.batch)
	last.checkpoints = append(last.checkpoints, f.checkpoints...)
	f.batch.Release()
}

func (f *pendingFrame) describe(first event.ID, now Clocks) {
	f.header = Header{
		First: first, Count: f.batch.Len(), PayloadBytes: f.batch.Bytes(), Clocks: now,
		Checkpoints: f.checkpoints, compressed: f.buffer != nil, blockBytes: f.blockBytes,
	}
}

// writer is the one goroutine that appends to a stream's log. It starts with
// the first publication, so a stream that is only read costs no goroutine.
type writer struct {
	// These are guarded by the stream's lock.
	kick, done chan struct{}
	// expected is how many senders were held up when the last fsync ended.
	expected int
	// paceFrom is lastSync, for other goroutines.
	paceFrom time.Time

	step    step
	senders senders

	stream *Stream
	file   *wal.Writer
	// unsynced is the frames appended since the last fsync.
	unsynced []pendingFrame
	// headed is set once this epoch has written a head frame. That stores what
	// only the cursor file knew when the stream was opened.
	headed   bool
	lastSync time.Time // when it began
	syncTook time.Duration
	header   []byte
}

// start makes sure that the goroutine runs and looks at the queue.
func (w *writer) start(s *Stream) {
	if w.done == nil {
		w.stream, w.kick, w.done = s, make(chan struct{}, 1), make(chan struct{})
		w.file = s.log.NewWriter(w.head)
		s.store.writers.Add(1)
		go w.run()
	}
	w.wake()
}

func (w *writer) wake() { signal(w.kick) }

func (w *writer) run() {
	defer close(w.done)
	defer w.file.Close()
	s := w.stream
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-w.kick:
		case <-timer.C:
		}
		// Senders whose requests have arrived join this fsync, not the next.
		runtime.Gosched()
		s.mu.Lock()
		c, settings, closed := s.queue, s.settings.WAL, s.closed
		var delay time.Duration
		if c != nil && !s.hurried {
			delay = settings.SyncDelay(time.Since(w.lastSync), w.syncTook, c.heldUp, w.expected, c.awaited)
		}
		if delay == 0 {
			s.queue = nil
		}
		s.mu.Unlock()
		if delay > 0 {
			timer.Reset(delay)
		} else if c != nil {
			w.file.SetSegmentBytes(min(settings.SegmentBytes(), s.store.segmentShare()))
			w.step.begin(s.store.clock)
			w.commit(c)
			w.step.end()
		}
		if closed {
			return
		}
	}
}

// head describes the stream as of the frames appended so far.
func (w *writer) head() []byte {
	s := w.stream
	s.mu.Lock()
	h := s.history.clone()
	s.mu.Unlock()
	for i := range w.unsynced {
		h.apply(&w.unsynced[i].header)
	}
	head := h.head(s.epoch, s.store.clock.read())
	body := head.append(nil)
	s.headBytes.Store(wal.StoredBytes(len(body)))
	return body
}

func (w *writer) commit(c *commit) {
	s := w.stream
	var rolls int
	err := w.append(c.frames)
	w.lastSync = time.Now()
	if err == nil {
		rolls, err = w.file.Sync()
	}
	w.syncTook = time.Since(w.lastSync)
	w.unsynced, w.headed = nil, w.headed || err == nil
	endAddr := s.log.End()

	s.mu.Lock()
	s.queued.disk, s.queued.ring = s.queued.disk-c.need.disk, s.queued.ring-c.need.ring
	healed, written := s.failure != nil && err == nil, endAddr-s.endAddr
	s.failure, w.expected, w.paceFrom = err, c.heldUp, w.lastSync
	if s.queue != nil {
		w.expected += s.queue.heldUp
	}
	if err == nil {
		for i := range c.frames {
			s.history.apply(&c.frames[i].header)
		}
		s.written, s.endAddr = s.written+written, endAddr
		s.rolls += uint64(rolls)
		s.fsyncs.Observe(w.syncTook)
		s.reveal(c.frames, c.overwrite)
	} else {
		releaseFrames(c.frames)
	}
	s.wakePublishers()
	s.mu.Unlock()

	s.store.free.Add(-written)
	c.err = err
	close(c.done)
	switch {
	case err != nil:
		s.logger.Error("cannot write the log; nothing is acknowledged until it works again", "error", err)
	case healed:
		s.logger.Info("the log takes events again")
	}
	if rolls > 0 || err != nil {
		signal(s.store.tidyNow)
	}
}

func (w *writer) append(frames []pendingFrame) error {
	s := w.stream
	// Only this goroutine changes the history of a stream whose log is on.
	next, now := event.ID{Epoch: s.epoch, Offset: s.history.End}, s.store.clock.read()
	if _, segments := s.log.Size(); len(frames) == 0 || !w.headed && segments > 0 {
		if _, err := w.file.Append(w.head()); err != nil {
			return err
		}
	}
	for i := range frames {
		f := &frames[i]
		if f.stored == nil {
			f.packed = w.stream.compression.pack(f.batch)
		}
		f.describe(next, now)
		w.header = f.header.append(w.header[:0])
		var err error
		if f.addr, err = w.file.Append(w.header, f.stored); err != nil {
			return err
		}
		w.unsynced, next = frames[:i+1], next.Plus(f.header.Count)
	}
	return nil
}

// probe tries a write on a log that has failed, so that it heals even if
// senders have given up on it.
func (s *Stream) probe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil && !s.closed && s.queued.disk == 0 {
		s.accept(nil, need{disk: frameOverhead}, true, false)
	}
}
