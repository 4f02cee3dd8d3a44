package streams

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// ErrClosed means that the store has been closed.
var ErrClosed = errors.New("the stream is closed")

const (
	// mergeBelow is the size under which batches that share an fsync share a
	// frame. A larger one is compressed by its publisher, beside the writer.
	mergeBelow = 16 << 10
	// frameOverhead is at least what a frame takes besides its events and checkpoints.
	frameOverhead = 128
	// retryEvery is how often a stalled publisher looks for what nothing
	// announces: free disk, or a disk that works again.
	retryEvery = 200 * time.Millisecond
)

// need is the room that a publication takes.
type need struct {
	disk, ring int64
	// These are the producer's Overfill and Drains.
	overfill, drains bool
}

// Producer publishes into a stream under a name, which keys its checkpoints.
// It is safe for concurrent use.
type Producer struct {
	stream *Stream
	prefix string
	// Overfill lets the producer go past wal.max_bytes, if waiting for room
	// would wait for the producer itself.
	Overfill bool
	// Drains is for a consumer of another stream, whose backlog waits for it.
	// It may use half of node.min_free, as dead letters always may.
	Drains bool
}

// Producer gives the way in for the producer with this name.
func (s *Stream) Producer(name string) *Producer { return &Producer{stream: s, prefix: name + "\x00"} }

// Checkpoints gives the producer's stored checkpoints, by key.
func (p *Producer) Checkpoints() map[string][]byte {
	p.stream.mu.Lock()
	defer p.stream.mu.Unlock()
	own := map[string][]byte{}
	for key, value := range p.stream.history.Checkpoints {
		if key, ok := strings.CutPrefix(key, p.prefix); ok {
			own[key] = value
		}
	}
	return own
}

// Publish stores the batches, and returns nil once they are synced. After an
// error none is stored. ctx ends only a wait for room or for a failing disk.
func (p *Producer) Publish(ctx context.Context, pub event.Publication) error {
	s := p.stream
	w := waiter{stream: s, patience: pub.Patience}
	defer w.end()
	if pub.Sender != nil {
		request := s.writer.senders.arrive(pub)
		defer s.writer.senders.answered(request)
		pub.HeldUp = pub.HeldUp || request.HeldUp
	}
	for {
		var few [2]pendingFrame
		frames, wanted := p.prepare(few[:0], pub.Batches)
		if len(frames) == 0 {
			return nil
		}
		c, err := p.admit(ctx, &w, frames, wanted, &pub)
		if err != nil {
			releaseFrames(frames)
			return err
		}
		if c == nil {
			return nil
		}
		<-c.done
		if c.err == nil {
			return nil
		}
		if !w.wait(ctx, nil, retryEvery) {
			return fmt.Errorf("cannot write the log: %w", c.err)
		}
	}
}

// prepare does the work that needs no lock.
func (p *Producer) prepare(frames []pendingFrame, batches []*event.Batch) ([]pendingFrame, need) {
	wanted := need{overfill: p.Overfill, drains: p.Drains || p.stream.name.Dead}
	for _, b := range batches {
		if b.Len() == 0 && len(b.Checkpoints()) == 0 {
			continue
		}
		f := pendingFrame{batch: b.Retain()}
		for _, c := range b.Checkpoints() {
			f.checkpoints = append(f.checkpoints, event.Checkpoint{Key: p.prefix + c.Key, Value: c.Value})
			wanted.disk += int64(len(p.prefix) + len(c.Key) + len(c.Value) + 8)
		}
		size := b.Size()
		if size >= mergeBelow && p.stream.Logged() {
			f.packed = p.stream.compression.pack(b)
			size = len(f.stored)
		}
		wanted.disk += int64(size + frameOverhead)
		wanted.ring += int64(b.Footprint())
		frames = append(frames, f)
	}
	return frames, wanted
}

// Logged reports whether the log is on.
func (s *Stream) Logged() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings.WAL.Enabled
}

// admit waits for room, and hands the frames over. It gives the commit to wait
// for, or nil if the log is off.
func (p *Producer) admit(ctx context.Context, w *waiter, frames []pendingFrame, wanted need, pub *event.Publication) (*commit, error) {
	s := p.stream
	for tidied := false; ; tidied = !tidied {
		s.mu.Lock()
		if s.closed {
			s.mu.Unlock()
			return nil, ErrClosed
		}
		full, pause := s.diskFull(wanted), retryEvery
		if full == nil {
			s.overdrawn = 0
		} else if tidied && errors.Is(full, errDiskFull) && s.overdraw(wanted) {
			full = nil
		}
		ringFull := s.ringFull(wanted.ring)
		if full == nil && ringFull {
			full = errRingFull
			if s.settings.Mode() == policy.BufferTimeout {
				if left := s.settings.Buffer.Timeout.Std() - w.waited(); left > 0 {
					// This wait ends in a place for the events, so it is not cut short.
					pause, w.patience = min(pause, left), extended(w.patience, s.settings.Buffer.Timeout.Std())
				} else {
					full = nil
				}
			}
		}
		if full == nil {
			s.refused = nil
			c := s.accept(frames, wanted, pub.HeldUp, ringFull)
			if c != nil && pub.Sender != nil && !pub.HeldUp && !c.awaited {
				c.awaited = true
				s.writer.wake()
			}
			s.mu.Unlock()
			return c, nil
		}
		if !tidied {
			s.mu.Unlock()
			s.store.makeRoom(s, wanted)
			continue
		}
		if s.room == nil {
			s.room = make(chan struct{})
		}
		room := s.room
		if !errors.Is(full, errRingFull) {
			refused := wanted
			s.refused = &refused
		}
		s.mu.Unlock()
		if !w.wait(ctx, room, pause) {
			return nil, full
		}
	}
}

func extended(patience, atLeast time.Duration) time.Duration {
	if patience == 0 {
		return 0
	}
	return max(patience, atLeast+retryEvery)
}

// waiter is one publisher's wait for room or for a disk that works.
type waiter struct {
	stream   *Stream
	patience time.Duration
	since    time.Time
}

func (w *waiter) waited() time.Duration {
	if w.since.IsZero() {
		return 0
	}
	return time.Since(w.since)
}

// wait pauses until wake is closed or pause has passed, and reports whether
// the publisher should try again.
func (w *waiter) wait(ctx context.Context, wake <-chan struct{}, pause time.Duration) bool {
	if w.since.IsZero() {
		w.since = time.Now()
		w.stream.countStalled(+1)
	}
	if w.patience > 0 {
		left := w.patience - w.waited()
		if left <= 0 {
			return false
		}
		pause = min(pause, left)
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-wake:
	case <-timer.C:
	case <-ctx.Done():
		return false
	}
	return true
}

func (w *waiter) end() {
	if !w.since.IsZero() {
		w.stream.countStalled(-1)
	}
}

// countStalled also wakes readers, who then send their short ranges.
func (s *Stream) countStalled(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stalled += change
	s.wakeReaders()
}
