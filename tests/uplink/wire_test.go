//go:build interop

package uplink

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/tests/rig"
)

// TestMain runs the tests, and so their nodes, in a network namespace of their own.
func TestMain(m *testing.M) {
	const mark = "OUTFALL_TEST_IN_NAMESPACE"
	if os.Getenv(mark) != "" {
		m.Run()
		return
	}
	const setUp = `ip link set lo up; for c in all default; do echo 0 >/proc/sys/net/ipv4/conf/$c/rp_filter; done; exec "$@"`
	unshare, err := exec.LookPath("unshare")
	if err == nil {
		command := append([]string{"unshare", "--net", "sh", "-ec", setUp, "sh"}, os.Args...)
		err = syscall.Exec(unshare, command, append(os.Environ(), mark+"=1"))
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

var wires atomic.Int32

// wire is a link to another namespace, made of two TUN devices and a modem
// between them, whose buffer takes all that TCP cares to send.
type wire struct {
	t *testing.T
	// device and near are this end's name and address, and far the other end's address.
	device, near, far string
	// listeners are at the other end.
	listeners []net.Listener
	names     net.PacketConn

	bytesPerSecond int
	roundTrip      time.Duration
	cut            atomic.Bool
	// longestQueue is the most that a packet on its way out has waited for its turn.
	longestQueue atomic.Int64

	farEnd *os.File
}

// newWire makes the other end. This one does not exist until plug.
func newWire(t *testing.T, bytesPerSecond int, roundTrip time.Duration) *wire {
	n := wires.Add(1)
	w := &wire{
		t: t, device: fmt.Sprint("wwan", n), near: fmt.Sprintf("10.9.%d.1", n), far: fmt.Sprintf("10.9.%d.2", n),
		bytesPerSecond: bytesPerSecond, roundTrip: roundTrip,
	}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		made <- w.makeFarEnd()
	}()
	rig.Must(t, <-made)
	t.Cleanup(func() { _, _ = w.farEnd.Close(), w.names.Close() })
	return w
}

func (w *wire) makeFarEnd() (err error) {
	if err = unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	if w.farEnd, err = openTUN("far"); err != nil {
		return err
	}
	if said, err := exec.Command("sh", "-ec", "ip address add "+w.far+"/24 dev far; ip link set far up").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	for range 2 {
		listener, err := net.Listen("tcp4", w.far+":0")
		if err != nil {
			return err
		}
		w.listeners = append(w.listeners, listener)
	}
	w.names, err = net.ListenPacket("udp4", w.far+":53")
	return err
}

// serveNames answers every look-up with the far end's address, and gives a Wrapper whose program asks there.
func (w *wire) serveNames() []string {
	go func() {
		for query := make([]byte, 1500); ; {
			var m dnsmessage.Message
			n, from, err := w.names.ReadFrom(query)
			if err != nil || m.Unpack(query[:n]) != nil {
				return
			}
			if m.Response, m.Authoritative, m.Additionals = true, true, nil; m.Questions[0].Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
					Body:   &dnsmessage.AResource{A: netip.MustParseAddr(w.far).As4()},
				}}
			}
			reply, _ := m.Pack()
			_, _ = w.names.WriteTo(reply, from)
		}
	}()
	settings := filepath.Join(w.t.TempDir(), "resolv.conf")
	rig.Must(w.t, os.WriteFile(settings, []byte("nameserver "+w.far+"\n"), 0o600))
	return []string{"unshare", "--mount", "sh", "-ec", `mount --bind "$0" /etc/resolv.conf; exec "$@"`, settings}
}

// mislead routes the far end's address into a device that leads nowhere, so that only a bound socket gets there.
func (w *wire) mislead() {
	nowhere, err := openTUN("nowhere")
	rig.Must(w.t, err)
	w.t.Cleanup(func() { _ = nowhere.Close() })
	rig.Output(w.t, "sh", "-ec", "ip link set nowhere up; ip route add "+w.far+" dev nowhere")
}

func openTUN(name string) (*os.File, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	request, err := unix.NewIfreq(name)
	if err == nil {
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}
	return os.NewFile(uintptr(fd), name), err
}

// plug makes this end, which is down.
func (w *wire) plug() {
	nearEnd, err := openTUN(w.device)
	rig.Must(w.t, err)
	w.t.Cleanup(func() { _ = nearEnd.Close() })
	go w.carry(nearEnd, w.farEnd, &w.longestQueue)
	go w.carry(w.farEnd, nearEnd, new(atomic.Int64))
}

func (w *wire) ip(arguments string) {
	w.t.Helper()
	rig.Output(w.t, strings.Fields("ip "+arguments+" dev "+w.device)...)
}

// connect gives this end its address. CUBIC, which most gateways use, fills any buffer.
func (w *wire) connect() {
	w.ip("link set up")
	w.ip("address replace " + w.near + "/24")
	w.ip("route replace " + w.far + " metric 10 congctl cubic")
}

func (w *wire) carry(from, to *os.File, longestQueue *atomic.Int64) {
	type packet struct {
		data []byte
		due  time.Time
	}
	onTheWay := make(chan packet, 8192)
	defer close(onTheWay)
	go func() {
		for p := range onTheWay {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // a device that is down loses it
		}
	}()
	var free time.Time
	for {
		data := make([]byte, 1500)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		if w.cut.Load() {
			continue
		}
		queue := max(0, time.Until(free))
		longestQueue.Store(max(longestQueue.Load(), int64(queue)))
		free = time.Now().Add(queue + time.Duration(n)*time.Second/time.Duration(w.bytesPerSecond))
		onTheWay <- packet{data[:n], free.Add(w.roundTrip / 2)}
	}
}
