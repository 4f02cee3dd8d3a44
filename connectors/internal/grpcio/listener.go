package grpcio

import (
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/outfall/outfall/policy"
)

const (
	// maxConnections is lower than for HTTP, since each costs about twice as much.
	maxConnections = policy.MaxConnections / 2
	// A connection may hold freeTransit bytes that no handler has taken. More
	// is reserved a step at a time, up to maxTransit for all connections, which
	// fits the largest message and leaves the rest of the budget to handlers.
	freeTransit = 32 << 10
	transitStep = 64 << 10
	maxTransit  = policy.MaxRequestBytes + 1<<20
	// Above easyTransit, a connection reads only when its calls have nothing to do.
	easyTransit = 2 << 20
	// transitPatience is how long a connection waits for memory, and
	// stallPatience how long it may hold some in silence, while none of its
	// messages is taken.
	transitPatience = 3 * time.Second
	stallPatience   = 30 * time.Second
	transitPoll     = 5 * time.Millisecond
)

// listener bounds a server's connections, and the memory of their messages in
// transit. gRPC gathers a message whole before a handler sees its length, so
// that can only be done where the bytes are read.
type listener struct {
	net.Listener
	server *server

	mu       sync.Mutex
	conns    map[*conn]struct{}
	reserved int64
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: raw, listener: l, sender: policy.NewSender(raw.RemoteAddr().String())}
		l.mu.Lock()
		admitted := len(l.conns) < maxConnections
		if admitted {
			l.conns[c] = struct{}{}
		}
		l.mu.Unlock()
		if admitted {
			return c, nil
		}
		l.server.count("connections", raw.RemoteAddr(), "there are too many connections")
		_ = raw.Close()
	}
}

func (l *listener) crowded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reserved > easyTransit
}

// hangUp ends every connection, also those that gRPC would wait for.
func (l *listener) hangUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		_ = c.Conn.Close()
	}
}

type conn struct {
	net.Conn
	listener *listener
	// sender belongs to the stream that it publishes to.
	sender policy.Sender
	heard  atomic.Bool
	// working counts the calls that are storing requests, which needs no more input.
	working atomic.Int32

	// The rest is guarded by the listener's lock.
	transit, reserved int64
	calls             int
	// moved is when bytes last came or a message was taken.
	moved time.Time
	stall *time.Timer
}

// sender is a connection's remote address, by which a handler finds it.
type sender struct {
	net.Addr
	conn *conn
}

func (c *conn) RemoteAddr() net.Addr { return sender{c.Conn.RemoteAddr(), c} }

var errNoMemory = errors.New("the memory for requests is taken")

// Read first covers what the last one brought. That may end a message, and so
// is never held back.
func (c *conn) Read(p []byte) (int, error) {
	for c.listener.crowded() {
		if runtime.Gosched(); c.working.Load() == 0 { // a handler has had the chance to find what the last read brought
			break
		}
		time.Sleep(transitPoll)
	}
	for covered, since := c.cover(); !covered; covered, since = c.cover() {
		if since > transitPatience || c.listener.server.ctx.Err() != nil {
			c.listener.server.count("busy", c.RemoteAddr(), errNoMemory.Error())
			return 0, errNoMemory
		}
		time.Sleep(transitPoll)
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard.Store(true)
		c.listener.mu.Lock()
		defer c.listener.mu.Unlock()
		c.transit, c.moved = c.transit+int64(n), time.Now()
	}
	return n, err
}

// cover tries to reserve what is in transit.
func (c *conn) cover() (covered bool, unmoved time.Duration) {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, open := l.conns[c]; !open {
		return true, 0
	}
	for c.transit > c.reserved+freeTransit {
		if l.reserved+transitStep > maxTransit || !l.server.env.Budget.TryReserve(transitStep) {
			return false, time.Since(c.moved)
		}
		l.reserved, c.reserved = l.reserved+transitStep, c.reserved+transitStep
		if c.stall == nil {
			c.stall = time.AfterFunc(stallPatience, c.checkStall)
		}
	}
	return true, 0
}

func (c *conn) checkStall() {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	switch left := stallPatience - time.Since(c.moved); {
	case c.reserved == 0:
		c.stall = nil
	case left > 0:
		c.stall.Reset(left)
	default:
		c.listener.server.count("timeout", c.RemoteAddr(), "a message arrived too slowly")
		_ = c.Conn.Close()
	}
}

// taken says that a handler has a message. The excess covers its framing.
func (c *conn) taken(bytes int) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.moved = time.Now()
	c.lower(c.transit - int64(bytes+bytes/32+128))
}

// called counts calls as they begin and end. With none, nothing is in transit.
func (c *conn) called(change int) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	if c.calls += change; c.calls == 0 {
		c.lower(0)
	}
}

func (c *conn) lower(transit int64) {
	c.transit = max(0, transit)
	needed := max(0, c.transit-freeTransit+transitStep-1) / transitStep * transitStep
	if spare := c.reserved - needed; spare > 0 {
		c.reserved, c.listener.reserved = needed, c.listener.reserved-spare
		c.listener.server.env.Budget.Release(spare)
	}
}

func (c *conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.lower(0)
	if c.stall != nil {
		c.stall.Stop()
	}
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

// countedTLS reports failed handshakes, which gRPC keeps to itself.
type countedTLS struct {
	credentials.TransportCredentials
	server *server
}

func (t countedTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secure, info, err := t.TransportCredentials.ServerHandshake(raw)
	if c, ok := raw.(*conn); ok && err != nil && c.heard.Load() { // and so not a probe of the port
		t.server.count("tls", raw.RemoteAddr(), "the TLS handshake failed: "+err.Error())
	}
	return secure, info, err
}
