package sockets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/policy"
)

// Dialer opens connections and counts the bytes that cross them: TLS included,
// but not the headers of TCP, UDP and IP.
// The zero value is ready for use.
type Dialer struct {
	Sent, Received atomic.Uint64

	mu   sync.Mutex
	open map[*metered]struct{}
}

// Dial is the Dial of a connector's Env.
func (d *Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return d.DialWith(ctx, new(net.Dialer), network, address)
}

// DialWith is Dial with the socket options of how.
func (d *Dialer) DialWith(ctx context.Context, how *net.Dialer, network, address string) (net.Conn, error) {
	conn, err := how.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	m := &metered{conn, d}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open == nil {
		d.open = map[*metered]struct{}{}
	}
	d.open[m] = struct{}{}
	return m, nil
}

// Bind ties a dialer's sockets to a network interface, if one is named. Its
// look-ups go that way too, unless the name server is on this machine.
func Bind(how *net.Dialer, device string) {
	if device == "" {
		return
	}
	how.Control = func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), device) })
		if errors.Is(err, unix.EPERM) {
			return policy.Fail(policy.Blocked, fmt.Errorf("binding to %s needs CAP_NET_RAW before Linux 5.7: %w", device, err))
		}
		if err = cmp.Or(closed, err); err != nil {
			return fmt.Errorf("binding to %s: %w", device, err)
		}
		return nil
	}
	bound := &net.Dialer{Control: how.Control}
	how.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, server string) (net.Conn, error) {
		if at, err := netip.ParseAddrPort(server); err == nil && at.Addr().IsLoopback() {
			return new(net.Dialer).DialContext(ctx, network, server)
		}
		return bound.DialContext(ctx, network, server)
	}}
}

// Acknowledged is how many bytes the peers of the open connections have confirmed.
func (d *Dialer) Acknowledged() (total uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for m := range d.open {
		total += m.confirmed()
	}
	return total
}

type metered struct {
	net.Conn
	dialer *Dialer
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	m.dialer.Received.Add(uint64(n))
	return n, err
}

func (m *metered) Write(p []byte) (int, error) {
	n, err := m.Conn.Write(p)
	m.dialer.Sent.Add(uint64(n))
	return n, err
}

// NetConn is for socket options. What is read or written through it is not counted.
func (m *metered) NetConn() net.Conn { return m.Conn }

func (m *metered) Close() error {
	m.dialer.mu.Lock()
	delete(m.dialer.open, m)
	m.dialer.mu.Unlock()
	return m.Conn.Close()
}

func (m *metered) confirmed() (bytes uint64) {
	socket, ok := m.Conn.(syscall.Conn)
	if !ok {
		return 0
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a closed socket confirms nothing
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				bytes = info.Bytes_acked
			}
		})
	}
	return bytes
}
