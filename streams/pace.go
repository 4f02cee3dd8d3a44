package streams

import (
	"sync"
	"time"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// senders gives policy.Senders a lock and a clock.
type senders struct {
	mu    sync.Mutex
	began time.Time
	seen  policy.Senders
}

func (s *senders) arrive(pub event.Publication) policy.Request {
	bytes := 0
	for _, b := range pub.Batches {
		bytes += b.Size()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.began.IsZero() {
		s.began = time.Now().Add(-1)
	}
	return s.seen.Arrive(pub.Sender, bytes, time.Since(s.began))
}

func (s *senders) answered(r policy.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.Answered(time.Since(s.began))
}

// UntilSync is how long a publication that nobody waits for would wait for its fsync.
func (p *Producer) UntilSync() time.Duration {
	s := p.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.settings.WAL.Enabled || s.hurried {
		return 0
	}
	return s.settings.WAL.SyncDelay(time.Since(s.writer.paceFrom), 0, 0, 0, false)
}

// Appended gives the bytes that the log has taken since it was opened, and in how many fsyncs.
func (s *Stream) Appended() (bytes, fsyncs uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return uint64(s.written), s.fsyncs.Count
}
