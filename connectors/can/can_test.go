package can

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/connectors/internal/sourcetest"
	"github.com/outfall/outfall/tests/rig"
)

const engine = "BO_ 256 Engine: 8 A\n SG_ Speed : 0|16@1+ (0.25,0) [0|0] \"\" B\n SG_ Gear : 16|8@1+ (1,0) [0|0] \"\" B\nVAL_ 256 Gear 1 \"Rückwärts\";\n"

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func replayed(t *testing.T, log, keys string, checkpoints map[string][]byte) sourcetest.Stored {
	t.Helper()
	stored := sourcetest.Start(t, SourceKind, fmt.Sprintf("{replay: %q, %s}", write(t, log), keys), checkpoints).End()
	rig.Must(t, stored.Err)
	return stored
}

func wantLines(t *testing.T, stored sourcetest.Stored, want ...string) {
	t.Helper()
	if got := stored.Lines(); !slices.Equal(got, want) {
		t.Errorf("the events are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestWhatTheDatabaseDoesNotKnowIsKeptRaw(t *testing.T) {
	stored := replayed(t, "\uFEFF(1700000000.000000001) can0 100#0A0001\r\n\n"+`(1700000000.5)  can1 100#0a00 R
(0000000001.000000) can0 100#0A
(1.0) can0 00000100#0A0001
(1.0) can0 100#R8
(1.0) can0 20000004#0004000000000000
(1.0) can0 7FF##3000102030405060708090A0B
(1.0) can0 7FF#1122334455667788_E
(1.0) can0 7FF#01.0203.04.05.06.07.08
(1.0) can0 000#`, "dbc: "+write(t, engine), nil)
	wantLines(t, stored,
		`can0/Engine {"Speed":2.5,"Gear":1,"Gear_text":"Rückwärts"}`,
		`can1/Engine {"Speed":2.5}`,
		`can0/100 {"id":"100","type":"classic","data":"0A"}`,
		`can0/00000100 {"id":"00000100","type":"classic","data":"0A0001"}`,
		`can0/100 {"id":"100","type":"remote","length":8}`,
		`can0/20000004 {"id":"20000004","type":"error","data":"0004000000000000"}`,
		`can0/7FF {"id":"7FF","type":"fd","flags":"brs,esi","data":"000102030405060708090A0B"}`,
		`can0/7FF {"id":"7FF","type":"classic","data":"1122334455667788"}`,
		`can0/7FF {"id":"7FF","type":"classic","data":"0102030405060708"}`,
		`can0/000 {"id":"000","type":"classic","data":""}`)
	if a, b := stored.Events[0], stored.Events[1]; a.Time != 1700000000000000001 || b.Time != 1700000000500000000 || !a.DeviceTime {
		t.Errorf("the times are %d and %d", a.Time, b.Time)
	}
}

func TestALineThatIsNoFrameIsKeptWithItsCause(t *testing.T) {
	const good = "(1.0) can0 001#\n"
	for line, cause := range map[string]error{
		"can0  100   [1]  0A": errNotCandump, "(1,5) can0 100#0A": errTime, "(99999999999.0) can0 100#0A": errTime,
		"(1.0) can0 800#0A": errIdentifier, "(1.0) can0 1000#0A": errIdentifier, "(1.0) can0 100#0A0": errData,
		"(1.0) can0 100#000102030405060708": errData, "(1.0) can0 100#0A 0B": errNotCandump,
		"(1.0) can0 01200#80:00:00000001#0A":                 errXL,
		strings.Repeat("x", lineBytes) + "(1.0) can0 100#0A": errNotCandump,
	} {
		events := replayed(t, good+line+"\n"+good, "", nil).Events
		var kept []byte
		for _, e := range events[1 : len(events)-1] {
			if why, _ := e.Attrs.Get("decode_error"); string(why) != "line 2: "+cause.Error() {
				t.Errorf("%.40s is kept with %q; want %v", line, why, cause)
			}
			kept = append(kept, e.Payload...)
		}
		if strings.TrimSpace(string(kept)) != line {
			t.Errorf("%.40s is kept as %.40s", line, kept)
		}
	}
}

func TestFilters(t *testing.T) {
	const log = "(1.0) can0 100#\n(1.0) can0 10F#\n(1.0) can1 110##0\n(1.0) can0 00000100#\n(1.0) can0 18FEF100#\n(1.0) can0 20000100#\n"
	for keys, want := range map[string]string{
		"filters: [0x100, 272]":                         "can0/100 can1/110",
		"filters: [{id: 0x100, mask: 0x7F0}]":           "can0/100 can0/10F",
		"filters: [{id: 0x100, extended: true}]":        "can0/00000100",
		"filters: [{id: 0x00FEF100, mask: 0x03FFFF00}]": "can0/18FEF100",
		"interface: can1":                               "can1/110",
		"interface: can1, fd: false":                    "",
	} {
		var topics []string
		for _, e := range replayed(t, log, keys, nil).Events {
			topics = append(topics, string(e.Topic))
		}
		if got := strings.Join(topics, " "); got != want {
			t.Errorf("%s passes %s; want %s", keys, got, want)
		}
	}
}

func TestAReplayGoesOnInTheSameLogAndStartsAgainInAnother(t *testing.T) {
	for _, lines := range []int{1, 200} {
		log := strings.Repeat("(1.0) can0 001#\n", lines)
		at := replayed(t, log, "", nil).Checkpoints
		wantLines(t, replayed(t, log, "", at))
		wantLines(t, replayed(t, log+"(2.0) can0 002#\n", "", at), `can0/002 {"id":"002","type":"classic","data":""}`)
		if other := replayed(t, "(3.0) can0 003#\n"+log, "", at); len(other.Events) != lines+1 {
			t.Errorf("%d events came of another log's %d frames", len(other.Events), lines+1)
		}
	}
}

func TestCharsets(t *testing.T) {
	const log, want = "(1.0) can0 100#0A0001\n", `can0/Engine {"Speed":2.5,"Gear":1,"Gear_text":"Rückwärts"}`
	windows := write(t, strings.NewReplacer("ü", "\xFC", "ä", "\xE4").Replace(engine))
	wantLines(t, replayed(t, log, "dbc_charset: windows-1252, dbc: "+windows, nil), want)
	wantLines(t, replayed(t, log, "dbc_charset: windows-1252, dbc: "+write(t, "\uFEFF"+engine), nil), want)
	if _, problems := sourcetest.Configure(t, SourceKind, "{interface: can0, dbc: "+windows+"}"); !strings.HasPrefix(problems, "[warning") || !strings.Contains(problems, "line 4") {
		t.Error(problems)
	}
}

func TestValidation(t *testing.T) {
	good, bad := write(t, engine), write(t, strings.Replace(engine, "16|8", "16;8", 1))
	for _, c := range [][2]string{
		{"fd: true", "neither interface nor replay"},
		{"interface: can0, dbc: " + bad, bad + ": line 3: "},
		{"interface: can0, dbc: absent.dbc", "no such file"},
		{"interface: can0, filters: [1A3]", "like 419 or 0x1A3"},
		{"interface: can0, dbc: [" + good + ", " + good + "]", "Engine has the identifier of Engine"},
	} {
		if _, problems := sourcetest.Configure(t, SourceKind, "{"+c[0]+"}"); !strings.Contains(problems, c[1]) {
			t.Errorf("%s gives %s; want %s", c[0], problems, c[1])
		}
	}
}

func TestCheck(t *testing.T) {
	for keys, want := range map[string]string{
		"replay: " + write(t, "(1.0) can0 100#0A00\n"): `{ok  can0/Engine has {"Speed":2.5}}`,
		"replay: " + write(t, "date Mon Jan 1\n"):      "line 1: this is not a line of candump",
		"interface: no-such-bus":                       "{failed missing the interface no-such-bus",
	} {
		config, _ := sourcetest.Configure(t, SourceKind, fmt.Sprintf("{dbc: %s, %s}", write(t, engine), keys))
		if got := fmt.Sprint(config.(connectors.Checker).Check(t.Context(), sinktest.Env())); !strings.Contains(got, want) {
			t.Errorf("%s gives %s; want %s", keys, got, want)
		}
	}
}

// A pair of datagram sockets carries the kernel's frames and times as a CAN socket does.
func TestFramesFromASocket(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	rig.Must(t, err)
	rig.Must(t, unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1))
	bus, far := newSocket(os.NewFile(uintptr(pair[0]), "can0")), os.NewFile(uintptr(pair[1]), "far")
	defer bus.file.Close()
	defer far.Close()
	before := time.Now()
	for _, size := range []int{unix.CAN_MTU, fdFrameBytes} {
		raw := append(binary.NativeEndian.AppendUint32(nil, unix.CAN_EFF_FLAG|0x1A3), byte(size/8), flagBRS, 0, 0)
		_, err := far.Write(append(raw, slices.Repeat([]byte{0xAB}, size-dataAt)...))
		rig.Must(t, err)
	}
	sent := time.Now()
	stored := sourcetest.Drive(t, nil, func(ctx context.Context, env connectors.Env, out connectors.Publisher) error {
		return (&source{&Config{Interface: "can0"}, env}).receive(ctx, bus, new(decoder), out)
	}).AwaitEvents(2)
	wantLines(t, stored,
		`can0/000001A3 {"id":"000001A3","type":"classic","data":"ABAB"}`,
		`can0/000001A3 {"id":"000001A3","type":"fd","flags":"brs","data":"ABABABABABABABABAB"}`)
	if at := stored.Events[1].Time; at < before.UnixNano() || at > sent.UnixNano() {
		t.Errorf("the time is %d, not the kernel's, from %d to %d", at, before.UnixNano(), sent.UnixNano())
	}
}

func FuzzCandump(f *testing.F) {
	for _, line := range []string{"(1.5) can0 100#0A00", "(1.0) c 1FFFFFFF##1AB T", "(1.0) c 100#R3", "(1.0) c 100#00_F", "\x01#", " a #"} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		var parsed frame
		if _, err := parsed.parse(line); err == nil && (!json.Valid(parsed.appendRaw(nil)) || parsed.time < 0) {
			t.Fatalf("%q gives %s at %d", line, parsed.appendRaw(nil), parsed.time)
		}
	})
}
