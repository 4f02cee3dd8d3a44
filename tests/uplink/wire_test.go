//go:build interop

package uplink

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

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
	unshare, err := exec.LookPath("unshare")
	if err == nil {
		command := append([]string{"unshare", "--net", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh"}, os.Args...)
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
	t.Cleanup(func() { _ = w.farEnd.Close() })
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
	return nil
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
	w.ip("route replace " + w.far + " congctl cubic")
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
