package uplink

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// chunksPerSecond is how finely a rate limit cuts what is written.
	chunksPerSecond = 20
	// greetingBytes of a connection go at once and are made up for later, since handshakes have time limits of their own.
	greetingBytes = 4 << 10
	// sendingFor is for how many seconds after a write a sink counts as sending.
	sendingFor = 2
)

// conn is a connection under its port's rules, as they are at each read and write.
type conn struct {
	net.Conn
	port        *Port
	deviceIndex int

	closeOnce sync.Once
	closed    chan struct{}

	// writing keeps a write whole, as the socket itself would.
	writing sync.Mutex
	window  window
	paced   int64
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if r := c.port.rules.Load(); r != nil && n > 0 {
		if c.port.wire.Add(int64(n)); r.budget != nil {
			r.budget.spend(int64(n), unlimited)
		}
	}
	return n, err
}

func (c *conn) Write(p []byte) (n int, err error) {
	r := c.port.rules.Load()
	if r == nil {
		return c.Conn.Write(p)
	}
	if r.budget != nil && !r.budget.spend(int64(len(p)), r.allowance) {
		c.port.refused.Add(int64(len(p)))
		c.abort()
		return 0, held("write", c.LocalAddr().Network(), Renewal)
	}
	c.port.wire.Add(int64(len(p)))
	if r.watched {
		c.port.wrote.Store(time.Now().Unix())
	}
	if r.yields || r.RateLimit.BytesPerSecond > 0 {
		n, err = c.writeSlowly(p, r)
	} else {
		n, err = c.Conn.Write(p)
	}
	if unwritten := int64(len(p) - n); unwritten > 0 {
		if c.port.wire.Add(-unwritten); r.budget != nil {
			r.budget.spend(-unwritten, unlimited)
		}
	}
	return n, err
}

// writeSlowly keeps to the rate limit and the window. A datagram goes whole.
func (c *conn) writeSlowly(p []byte, r *rules) (written int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	stream, isStream := c.socket().(*net.TCPConn)
	rate := int64(r.RateLimit.BytesPerSecond)
	for more := true; more; more = err == nil && written < len(p) {
		size := int64(len(p) - written)
		if isStream && rate > 0 {
			size = min(size, max(rate/chunksPerSecond, segmentBytes))
		}
		if isStream && r.yields {
			if size, err = c.window.await(stream, size, r); err != nil {
				break
			}
		}
		var n int
		n, err = c.writePaced(p[written:written+int(size)], rate)
		if written += n; isStream && r.yields {
			c.window.wrote(int64(n))
		}
	}
	return written, err
}

func (c *conn) writePaced(p []byte, rate int64) (int, error) {
	if rate == 0 {
		return c.Conn.Write(p)
	}
	wait := c.port.book(&c.port.bytes, int64(len(p)), rate)
	if c.paced += int64(len(p)); c.paced > greetingBytes {
		c.delay(wait)
	}
	n, err := c.Conn.Write(p)
	if n < len(p) { // as when the delay outlasted a deadline
		c.port.book(&c.port.bytes, int64(n-len(p)), rate)
	}
	return n, err
}

func (c *conn) delay(wait time.Duration) {
	if wait <= 0 {
		return
	}
	c.port.delayed.Add(1)
	defer c.port.delayed.Add(-1)
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.closed:
	}
}

// sendingAbove counts the sinks of higher priority that have lately written.
func (r *rules) sendingAbove() (count int) {
	now := time.Now().Unix()
	for _, p := range r.above {
		if since := now - p.wrote.Load(); since >= 0 && since <= sendingFor {
			count++
		}
	}
	return count
}

// NetConn is for socket options. What is read or written through it is under no rule.
func (c *conn) NetConn() net.Conn { return c.Conn }

// socket is the connection beneath the counting dialer's.
func (c *conn) socket() net.Conn { return c.Conn.(interface{ NetConn() net.Conn }).NetConn() }

func (c *conn) localAddress() netip.Addr {
	at, _ := netip.ParseAddrPort(c.LocalAddr().String())
	return at.Addr().Unmap().WithZone("")
}

// abort resets the connection, so that the peer takes no half record for a whole one.
func (c *conn) abort() {
	if stream, ok := c.socket().(*net.TCPConn); ok {
		_ = stream.SetLinger(0) // fails only once closed
	}
	_ = c.Close()
}

func (c *conn) Close() error {
	c.closeOnce.Do(func() {
		close(c.closed)
		c.port.mu.Lock()
		defer c.port.mu.Unlock()
		c.port.open = slices.DeleteFunc(c.port.open, func(other *conn) bool { return other == c })
	})
	return c.Conn.Close()
}
