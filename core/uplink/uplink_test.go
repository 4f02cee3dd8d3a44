package uplink

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/tests/rig"
)

func options(dir string) Options {
	began := time.Now()
	return Options{Dir: dir, Log: slog.New(slog.DiscardHandler), Now: func() policy.Moment { return policy.Moment{Boot: 1, Uptime: time.Since(began)} }}
}

func metered(id string, priority int) Sink {
	return Sink{ID: id, LinkUse: policy.LinkUse{Metered: true, Priority: priority}}
}

func configured(t testing.TB, settings policy.Uplink, sinks ...Sink) *Link {
	l := new(Link)
	l.Configure(options(t.TempDir()), settings, sinks)
	t.Cleanup(l.Close)
	return l
}

// connect gives both ends of a connection through a port.
func connect(t testing.TB, p *Port) (near, far net.Conn) {
	listener, err := net.Listen("tcp", rig.Address(t))
	rig.Must(t, err)
	defer listener.Close()
	near, err = p.Dialer(new(sockets.Dialer))(t.Context(), "tcp", listener.Addr().String())
	rig.Must(t, err)
	far, err = listener.Accept()
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestNoRulesUnlessConfigured(t *testing.T) {
	local := metered("disk", 5)
	local.Local = true
	l := configured(t, policy.Uplink{}, metered("a", 0), metered("b", 0), local)
	for id, p := range l.ports {
		if r := p.rules.Load(); r != nil || l.stopWatching != nil {
			t.Errorf("%s is under %+v", id, r)
		}
	}
}

func TestOnlyTheTopSpendsTheReserveAndTheNodeIsNeverHeld(t *testing.T) {
	l := configured(t, policy.Uplink{BytesPerDay: 5000, Reserve: 2000}, metered("low", 0), metered("top", 1))
	write := func(p *Port, bytes int) error {
		conn, _ := connect(t, p)
		_, err := conn.Write(make([]byte, bytes))
		return err
	}
	rig.Must(t, write(l.Port("low"), 2000))
	if err := write(l.Port("low"), 1001); !errors.Is(err, ErrHeld) {
		t.Errorf("a write into the reserve gave %v", err)
	}
	rig.Must(t, write(l.Port("top"), 3000))
	if _, err := l.Port("top").Dialer(new(sockets.Dialer))(t.Context(), "tcp", rig.Address(t)); !errors.Is(err, ErrHeld) {
		t.Errorf("a dial with nothing left gave %v", err)
	}
	rig.Must(t, write(&l.own, 100))
	if spent := l.Stats().Budget.SpentBytes; spent != 5100 {
		t.Errorf("%d bytes are spent", spent)
	}
}

func TestSendsAtOnceAreNotPromisedTheSameBytes(t *testing.T) {
	l := configured(t, policy.Uplink{BytesPerDay: 20_000}, metered("a", 0), metered("b", 0), metered("top", 1))
	load := policy.Load{Events: 1, Bytes: 8000}
	first := l.Port("a").Admit(load)
	if second := l.Port("b").Admit(load); first.Pass == nil || second.WaitsFor == "" {
		t.Fatalf("the verdicts are %+v and %+v", first, second)
	}
	top := l.Port("top").Admit(load)
	if top.Pass == nil {
		t.Fatalf("a promise to a lower sink holds up the top one: %+v", top)
	}
	top.Pass.Unused()
	first.Pass.Unused()
	if again := l.Port("b").Admit(load); again.Pass == nil {
		t.Errorf("what was not used is not free: %+v", again)
	}
}

func TestBudgetSurvivesACrashAtAnyWrite(t *testing.T) {
	o := options(t.TempDir())
	b := openBudget(o)
	b.setLease(1000)
	for spent := int64(100); spent <= 10_000; spent += 100 {
		b.spend(100, unlimited)
		if after := openBudget(o).today().Spent; after < spent || after > spent+1000 {
			t.Fatalf("%d were spent, and %d after a crash", spent, after)
		}
	}
	if b.file.serial > 11 {
		t.Errorf("the file was written %d times", b.file.serial)
	}
	b.close()
	if after := openBudget(o).today().Spent; after != 10_000 {
		t.Errorf("%d are spent after a stop", after)
	}

	path := filepath.Join(o.Dir, FileName)
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	for _, slot := range []int{0, slotBytes} {
		torn := bytes.Clone(content)
		torn[slot+20] ^= 1
		rig.Must(t, os.WriteFile(path, torn, 0o600))
		if after := openBudget(o).today().Spent; after < 10_000 {
			t.Errorf("%d are spent after a torn write", after)
		}
	}
}

func TestANodeWithNoClockAndDailyPowerCutsRenews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for boot := range uint64(3) {
			began, o := time.Now(), options(dir)
			o.Now = func() policy.Moment { return policy.Moment{Boot: boot + 1, Uptime: time.Since(began)} }
			b := openBudget(o)
			if boot == 0 {
				b.spend(500, unlimited)
			}
			for range 9 * 60 {
				time.Sleep(time.Minute)
				b.advance()
			}
			if spent := openBudget(o).today().Spent; (spent == 0) != (boot == 2) {
				t.Fatalf("after %d runs of nine hours %d bytes are spent", boot+1, spent)
			}
		}
	})
}

func TestRateLimitDelaysAndLosesNothing(t *testing.T) {
	slow := metered("slow", 0)
	slow.RateLimit.BytesPerSecond = 100_000
	near, far := connect(t, configured(t, policy.Uplink{}, slow, metered("top", 1)).Port("slow"))
	sent, began := bytes.Repeat([]byte("0123456"), 7000), time.Now()
	go func() {
		_, _ = near.Write(sent)
		_ = near.Close()
	}()
	got, err := io.ReadAll(far)
	if took := time.Since(began); err != nil || !bytes.Equal(got, sent) || took < 300*time.Millisecond {
		t.Errorf("%d of %d bytes came in %s: %v", len(got), len(sent), took, err)
	}
}

func TestAWriteThatYieldsEndsWithItsDeadlineOrConnection(t *testing.T) {
	p := configured(t, policy.Uplink{}, metered("low", 0), metered("top", 1)).Port("low")
	for name, end := range map[string]func(near, far net.Conn) error{
		"deadline": func(near, _ net.Conn) error { return near.SetWriteDeadline(time.Now()) },
		"close":    func(near, _ net.Conn) error { return near.Close() },
		"reset":    func(_, far net.Conn) error { return far.Close() },
	} {
		near, far := connect(t, p)
		rig.Must(t, far.(*net.TCPConn).SetReadBuffer(1))
		var failed atomic.Bool
		go func() {
			for block := make([]byte, 1<<20); !failed.Load(); {
				_, err := near.Write(block)
				failed.Store(err != nil)
			}
		}()
		_, err := far.Read(make([]byte, 1))
		rig.Must(t, errors.Join(err, end(near, far)))
		rig.Await(t, "the write to end with its "+name, failed.Load)
	}
}

func TestAConnectionGoesWithItsInterface(t *testing.T) {
	bound := metered("bound", 0)
	bound.Interface = "lo"
	p := configured(t, policy.Uplink{}, bound).Port("bound")
	near, _ := connect(t, p)
	pass := p.Admit(policy.Load{Events: 1}).Pass
	p.dropStranded()
	_, err := near.Write([]byte("x"))
	rig.Must(t, err)

	d := p.rules.Load().device
	d.mu.Lock()
	d.name = "outfall-none"
	d.mu.Unlock()
	_, err = near.Read(make([]byte, 1))
	if byRules, _ := pass.Failed(); !errors.Is(err, net.ErrClosed) || !byRules {
		t.Errorf("the read gave %v, which is blamed on the rules: %v", err, byRules)
	}
}

// BenchmarkWrite shows what each rule costs on a fast link.
func BenchmarkWrite(b *testing.B) {
	for name, c := range map[string]struct {
		settings policy.Uplink
		other    int
	}{"plain": {}, "yielding": {other: 1}, "budget": {settings: policy.Uplink{BytesPerDay: 1000 * policy.TiB}}} {
		b.Run(name, func(b *testing.B) {
			near, far := connect(b, configured(b, c.settings, metered("a", 0), metered("b", c.other)).Port("a"))
			go func() { _, _ = io.Copy(io.Discard, far) }()
			block := make([]byte, 16<<10)
			b.SetBytes(int64(len(block)))
			for b.Loop() {
				_, err := near.Write(block)
				rig.Must(b, err)
			}
		})
	}
}
