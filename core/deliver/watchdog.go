package deliver

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/policy"
)

// looks is how often within its limit a watchdog looks at the wire.
const looks = 8

// watchdog ends an attempt that makes no progress.
type watchdog struct {
	start  time.Time
	limit  time.Duration
	cancel context.CancelCauseFunc
	fed    atomic.Int64 // time since start

	mu    sync.Mutex
	timer *time.Timer // nil once stopped
	moves func() bool
}

func startWatchdog(limit time.Duration, moves func() bool, cancel context.CancelCauseFunc) *watchdog {
	w := &watchdog{start: time.Now(), limit: limit, cancel: cancel, moves: moves}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(limit/looks, w.look)
	return w
}

// wireMoves gives a function that reports whether an attempt has got on, unknown
// to the sink, since the last call. The first call only takes a reading, so that a quick send takes none.
func (c *Consumer) wireMoves() func() bool {
	seen, overtaken := uint64(math.MaxUint64), uint64(0)
	return func() bool {
		moved := false
		if c.Acknowledged != nil {
			now := c.Acknowledged()
			moved, seen = now > seen, now
		}
		// New events would keep a send of the backlog that hangs alive for ever.
		if sent := c.sent.Load(); c.Settings.CatchUp == policy.LiveFirst && sent != overtaken {
			moved, overtaken = false, sent
		}
		return moved || c.Port.Delaying()
	}
}

func (w *watchdog) feed() { w.fed.Store(int64(time.Since(w.start))) }

func (w *watchdog) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	if w.moves() {
		w.feed()
	}
	if left := w.limit - (time.Since(w.start) - time.Duration(w.fed.Load())); left > 0 {
		w.timer.Reset(min(left, w.limit/looks))
	} else {
		w.cancel(fmt.Errorf("no progress for %s", w.limit))
	}
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}
