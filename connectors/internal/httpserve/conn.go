package httpserve

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/outfall/outfall/policy"
)

// phase is what a connection is doing, which decides how long it may take.
type phase uint32

const (
	fresh phase = iota // no request yet
	handshaking
	idle // between requests
	inHead
	inBody
	storing
	lingering
	phases
)

const (
	// maxHandshakeBytes is an eighth of what crypto/tls would buffer for a stranger.
	maxHandshakeBytes = 32 << 10
	// maxLingerBytes and maxLinger bound what is read and dropped after a refusal.
	maxLingerBytes = 4 * policy.MaxRequestBytes
	maxLinger      = 30 * time.Second
)

// conn is a socket that shows its progress to the watch. It lies below TLS, so
// that part of a record counts as progress.
type conn struct {
	net.Conn
	// surplus is set if it came when the listener was full.
	surplus bool
	sender  policy.Sender

	// state is the phase, plus a multiple of phases that differs after each change.
	state    atomic.Uint32
	blocked  atomic.Bool // in Read or Write
	received atomic.Int64
	// cause is the answer that a connection is due once it has been cut off.
	cause atomic.Pointer[Refusal]
	share share
	// trailers is the head that fasthttp adds a chunked body's trailers to, while
	// one is read. It is emptied before each wait, as limitHeaders explains.
	trailers *fasthttp.RequestHeader

	// pace is guarded by the watch's lock.
	pace pace
}

// connOf finds the conn that was handed to fasthttp.
func connOf(served net.Conn) *conn {
	if secure, ok := served.(*tls.Conn); ok {
		served = secure.NetConn()
	}
	c, _ := served.(*conn)
	return c
}

func (c *conn) phase() phase { return phase(c.state.Load()) % phases }

func (c *conn) enter(p phase) {
	const turns = 1 << 24
	turn := (phase(c.state.Load())/phases + 1) % turns
	c.state.Store(uint32(turn*phases + p))
}

// betweenRequests reports whether the sender expects no answer.
func (c *conn) betweenRequests() bool { p := c.phase(); return p == fresh || p == idle }

func (c *conn) Read(p []byte) (int, error) {
	if c.trailers != nil {
		*c.trailers = fasthttp.RequestHeader{}
	}
	c.blocked.Store(true)
	n, err := c.Conn.Read(p)
	c.blocked.Store(false)
	received := c.received.Add(int64(n))
	switch between := c.betweenRequests(); {
	case between && n > 0:
		c.enter(inHead)
	case between && err != nil:
		// fasthttp would answer any other error, though nobody asked.
		err = io.EOF
	case received > maxHandshakeBytes && c.phase() == handshaking:
		return 0, errors.New("the handshake is too large")
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.blocked.Store(true)
	n, err := c.Conn.Write(p)
	c.blocked.Store(false)
	return n, err
}

// Close leaves the socket open, so that it can linger after fasthttp is done.
func (c *conn) Close() error { return nil }

// cut fails the connection's reads from now on. It can still be answered.
// The caller holds the watch's lock.
func (c *conn) cut(cause *Refusal) {
	if c.cause.CompareAndSwap(nil, cause) {
		_ = c.SetReadDeadline(time.Unix(1, 0))
	}
}

// linger reads and drops what the sender still has to say. Closing a socket
// with unread input resets it, and the sender would never see its answer.
func (c *conn) linger() {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_, _ = io.CopyN(io.Discard, c, maxLingerBytes)
}
