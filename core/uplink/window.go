package uplink

import (
	"cmp"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/policy"
)

const (
	segmentBytes = 1448
	// burstTime is how long after a round has begun further writes belong to it, as a body does to its header.
	burstTime = 10 * time.Millisecond
	// The kernel signals no acknowledgement, so a writer that waits for one looks, this often in a round trip.
	looksPerTrip       = 16
	fastLook, slowLook = 500 * time.Microsecond, 25 * time.Millisecond
	tcpClosed          = 7
)

// window bounds the bytes that a TCP connection has on their way. TCP alone fills
// whatever buffer the modem has, and all other traffic then waits behind that.
type window struct {
	size int64
	// written counts up; unconfirmed is what the kernel held at the last look, and all written since.
	written, unconfirmed int64
	looked               time.Time

	// The round under way has roundBytes, and ends when all up to roundEnd is confirmed.
	roundBytes, roundEnd int64
	roundBegan           time.Time
}

// await gives how many of so many bytes may be written, once some may.
func (w *window) await(socket *net.TCPConn, wanted int64, r *rules) (int64, error) {
	w.size = cmp.Or(w.size, policy.FirstWindow)
	if w.unconfirmed+wanted <= w.size && time.Since(w.looked) < burstTime {
		return wanted, nil
	}
	for waited := false; ; waited = true {
		info, err := w.look(socket)
		if err != nil || info.State == tcpClosed { // the write will say why
			return wanted, err
		}
		shortest := time.Duration(info.Min_rtt) * time.Microsecond
		if w.roundBytes > 0 && w.written-w.unconfirmed >= w.roundEnd {
			took := time.Since(w.roundBegan)
			if !waited { // it ended some time ago
				took = min(took, time.Duration(info.Rtt)*time.Microsecond)
			}
			w.size = policy.NextWindow(w.size, policy.Round{Bytes: w.roundBytes, Took: took, Shortest: shortest, Above: r.sendingAbove()})
			w.roundBytes = 0
		}
		if room := w.size - w.unconfirmed; room >= wanted {
			return wanted, nil
		} else if room >= segmentBytes {
			return room - room%segmentBytes, nil
		}
		time.Sleep(min(max(shortest/looksPerTrip, time.Since(w.roundBegan)/looksPerTrip, fastLook), slowLook))
	}
}

// look fails as a write would, once the socket is closed or its deadline has passed.
func (w *window) look(socket *net.TCPConn) (info *unix.TCPInfo, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var queued int
	unusable := raw.Write(func(fd uintptr) bool {
		if info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			queued, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		}
		return true
	})
	w.unconfirmed, w.looked = int64(queued), time.Now()
	return info, cmp.Or(unusable, err)
}

func (w *window) wrote(bytes int64) {
	w.written, w.unconfirmed = w.written+bytes, w.unconfirmed+bytes
	if w.roundBytes == 0 {
		w.roundBegan = time.Now()
	} else if time.Since(w.roundBegan) > burstTime {
		return
	}
	w.roundBytes, w.roundEnd = w.unconfirmed, w.written
}
