package httpserve

import (
	"cmp"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/outfall/outfall/policy"
)

const (
	// The watch looks often only while requests wait for memory or the source stops.
	calmTick, busyTick = 250 * time.Millisecond, 10 * time.Millisecond

	minBytesPerSecond = 512

	// A sender has stalled if in stallAfter it brought less than 1/stallShare of
	// the memory that it holds. That is no offence until another needs its
	// memory or its place.
	stallAfter = 500 * time.Millisecond
	stallShare = 256

	// surplusConnections are accepted past the limit, only to be told so.
	surplusConnections = 64
	surplusTime        = time.Second

	// While the source stops, a connection that was just answered has stopIdle
	// to send the request that may be on its way. Others have until stopCut, and
	// at stopClose no answer is waited for.
	stopIdle  = 250 * time.Millisecond
	stopFresh = time.Second
	stopCut   = 1500 * time.Millisecond
	stopClose = 1800 * time.Millisecond
)

// pace is how a connection has done in its present phase. Only time spent
// waiting for the sender counts against it in debt and stall.
type pace struct {
	state    uint32
	received int64
	age      time.Duration
	// debt is how far it is behind minBytesPerSecond. Speed earns no credit.
	debt time.Duration
	// stall is the time since received was mark.
	stall time.Duration
	mark  int64
	// unheard is how long it has been blocked since it was cut, so in a write.
	unheard time.Duration
}

// observe brings c.pace up to date.
func (c *conn) observe(elapsed time.Duration) {
	p, state, received := &c.pace, c.state.Load(), c.received.Load()
	if state != p.state {
		*p = pace{state: state, received: received, mark: received}
		return
	}
	p.age += elapsed
	if c.blocked.Load() {
		p.debt += elapsed
		p.stall += elapsed
		if c.cause.Load() != nil {
			p.unheard += elapsed
		}
	}
	p.debt = max(0, p.debt-time.Duration(received-p.received)*(time.Second/minBytesPerSecond))
	p.received = received
	if received-p.mark >= max(c.share.held.Load()/stallShare, minBytesPerSecond/2) {
		p.stall, p.mark = 0, received
	}
}

// stalled reports whether c may be cut off for the sake of another.
func (c *conn) stalled() bool {
	return c.pace.stall >= stallAfter && c.pace.state == c.state.Load() && c.cause.Load() == nil
}

// watch knows a listener's connections, and holds them to their limits.
type watch struct {
	limits limits
	room   *room
	// tooLate is closed when a source that is stopping gives up on its requests.
	tooLate chan struct{}
	// first is signalled by a connection that is the only one. With none the watch sleeps.
	first chan struct{}

	mu      sync.Mutex
	conns   map[*conn]struct{}
	surplus int
}

func newWatch(l limits, r *room) *watch {
	return &watch{limits: l, room: r, tooLate: make(chan struct{}), first: make(chan struct{}, 1), conns: map[*conn]struct{}{}}
}

// admit takes in a connection. Past the limit it takes the place of one that is
// idle or stalled, or else is surplus.
func (w *watch) admit(raw net.Conn) *conn {
	w.mu.Lock()
	full := len(w.conns)-w.surplus >= w.limits.connections
	w.mu.Unlock()
	c := &conn{Conn: raw, sender: policy.NewSender(raw.RemoteAddr().String()), surplus: full && !w.displace()}
	c.enter(fresh)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conns[c] = struct{}{}
	if c.surplus {
		w.surplus++
	}
	if len(w.conns) == 1 && len(w.first) == 0 {
		w.first <- struct{}{}
	}
	return c
}

// displace cuts off the connection that has been stalled for longest, if any.
func (w *watch) displace() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	var worst *conn
	for c := range w.conns {
		if !c.surplus && c.stalled() && (worst == nil || c.pace.stall > worst.pace.stall) {
			worst = c
		}
	}
	if worst != nil {
		worst.cut(crowded)
	}
	return worst != nil
}

// mayLinger lets a connection whose last answer is written read again.
func (w *watch) mayLinger(c *conn) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cause := c.cause.Load(); cause == crowded || cause == unasked {
		return false
	}
	c.enter(lingering)
	c.cause.Store(nil)
	return c.SetReadDeadline(time.Time{}) == nil
}

func (w *watch) dismiss(c *conn) {
	w.mu.Lock()
	delete(w.conns, c)
	if c.surplus {
		w.surplus--
	}
	w.mu.Unlock()
	_ = c.Conn.Close()
}

func (w *watch) watching() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.conns) > 0
}

// run watches until finished. From stop on it winds the connections down.
func (w *watch) run(stop, finished <-chan struct{}) {
	timer := time.NewTimer(calmTick)
	defer timer.Stop()
	var stopped time.Time
	for last := time.Now(); ; {
		select {
		case <-timer.C:
		case <-w.first:
		case <-w.room.pressure:
		case <-stop:
			stop, stopped = nil, time.Now()
		case <-finished:
			return
		}
		now := time.Now()
		// If this process was held up, that is not the senders' doing.
		w.sweep(min(now.Sub(last), 2*calmTick))
		last = now
		next := calmTick
		if w.room.queued.Load() {
			w.relieve(now)
			next = busyTick
		}
		if stop == nil {
			w.windDown(now.Sub(stopped))
			next = busyTick
		}
		if next == busyTick || w.watching() {
			timer.Reset(next)
		}
	}
}

func (w *watch) sweep(elapsed time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.conns {
		c.observe(elapsed)
		switch {
		case c.pace.unheard > w.limits.linger:
			_ = c.Conn.Close()
		case !w.overdue(c):
		case c.betweenRequests():
			c.cut(unasked)
		default:
			c.cut(tooSlow)
		}
	}
}

func (w *watch) overdue(c *conn) bool {
	p := &c.pace
	if c.surplus && p.age > surplusTime {
		return true
	}
	switch phase(p.state) % phases {
	case idle:
		return p.age > w.limits.idle
	case inBody:
		return p.debt > w.limits.body
	case storing:
		return false
	case lingering:
		return p.debt > w.limits.linger || p.age > maxLinger
	default:
		return p.age > w.limits.head
	}
}

// relieve finds memory for the requests that wait for it: first that of stalled
// senders, the longest stalled first, and then that of other waiting requests.
func (w *watch) relieve(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var stalled []*conn
	var leaving, stored int64
	for c := range w.conns {
		switch held := c.share.held.Load(); {
		case held == 0:
		case c.cause.Load() != nil || c.share.denied.Load():
			leaving += held
		case c.phase() == storing:
			stored += held
		case c.stalled():
			stalled = append(stalled, c)
		}
	}
	slices.SortFunc(stalled, func(a, b *conn) int { return cmp.Compare(b.pace.stall, a.pace.stall) })
	shortfall := w.room.shortfall()
	for _, c := range stalled {
		if leaving >= shortfall {
			break
		}
		leaving += c.share.held.Load()
		c.cut(noMemory)
	}
	w.room.settle(now, leaving, stored)
}

func (w *watch) windDown(elapsed time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if elapsed > stopCut {
		w.room.denyAll()
		select {
		case <-w.tooLate:
		default:
			close(w.tooLate)
		}
	}
	for c := range w.conns {
		switch p := phase(c.pace.state) % phases; {
		case elapsed > stopClose && (c.blocked.Load() || p == lingering):
			_ = c.Conn.Close()
		case p == idle && c.pace.age > stopIdle, p == fresh && c.pace.age > stopFresh, p == lingering && c.pace.debt > stopIdle:
			c.cut(unasked)
		case elapsed > stopCut && p != lingering:
			c.cut(stopping)
		}
	}
}
