package mqtt

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v3 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

func TestValidation(t *testing.T) {
	for keys, want := range map[string]string{
		"url: mqtts://b, topic: 'a/{topic}', tls: {alpn: x}":    "",
		"url: http://b, topic: a":                               "scheme",
		"url: mqtt://b/a, topic: a":                             "only a WebSocket URL",
		"url: mqtt://b, topic: 'a/#'":                           "wildcards",
		"url: mqtt://b, topic: a, will: {topic: a/+}":           "wildcards",
		"url: mqtt://b, topic: a, tls: {server_name: b}":        "TLS is on",
		"url: mqtt://b, topic: a, username: u, password: p":     "in clear",
		"url: 'mqtt://token@b', topic: a":                       "in clear",
		"url: 'mqtts://u:p@b', topic: a, username: u":           "credentials too",
		"url: mqtts://b, topic: a, tls: {ca_cert: absent.pem}":  "absent.pem",
		"url: mqtt://b, topic: a, version: 3.1.1, metadata: id": "no properties",
	} {
		_, problems := sinktest.Configure(t, SinkKind, "{"+keys+"}")
		if !strings.Contains(problems, want) || strings.Count(problems, "hint:") != min(len(want), 1) {
			t.Errorf("{%s} has the problems %q; want one with %q", keys, problems, want)
		}
	}
}

func TestFilters(t *testing.T) {
	for _, filter := range []string{"", "a#", "#/a", "a/b+", "a\x00", "$share/g", "$share//a", "$share/+/a"} {
		if checkFilter(filter) == nil {
			t.Errorf("the filter %q passes", filter)
		}
	}
	topics := []string{"a", "a/", "a/b", "a/b/c", "b", "$SYS/b"}
	for filter, want := range map[string]string{
		"#": "a a/ a/b a/b/c b", "a/#": "a a/ a/b a/b/c", "+": "a b", "+/b": "a/b", "a/+": "a/ a/b", "$SYS/#": "$SYS/b", "a/+/#": "a/ a/b a/b/c",
	} {
		got := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !matches(filter, topic) })
		if strings.Join(got, " ") != want || checkFilter(filter) != nil {
			t.Errorf("%s matches %q; want %s", filter, got, want)
		}
	}
}

func FuzzEscape(f *testing.F) {
	f.Add("$a/+#%\x00\x7f\xff\u0085\uFDD0\U0001FFFF é")
	f.Fuzz(func(t *testing.T, value string) {
		level := string(escapeLevel(nil, value))
		back, _ := url.PathUnescape(level)
		if back != value || strings.Contains(level, "/") || strings.HasPrefix(level, "$") || len(level) < 60_000 && checkName(level+"x") != nil {
			t.Fatalf("%q becomes %q", value, level)
		}
	})
}

// record is a log that always has room.
type record struct {
	connectors.Publisher
	payloads chan string
}

func (record) Checkpoints() map[string][]byte { return nil }

func (r record) Publish(_ context.Context, p event.Publication) error {
	for _, b := range p.Batches {
		for e := range b.Slice(event.ID{Epoch: 1}).Events() {
			if r.payloads != nil {
				r.payloads <- string(e.Payload)
			}
		}
	}
	return nil
}

// scripted gives a source's config and an env in which each dial reaches the
// next broker, once that has read the CONNECT.
func scripted(t *testing.T, brokers ...func(conn net.Conn, version byte)) (*SourceConfig, connectors.Env) {
	config, env := &SourceConfig{Topics: []string{"a"}}, sinktest.Env()
	config.SetDefaults()
	if err := config.URL.UnmarshalText([]byte("mqtt://127.0.0.1")); err != nil {
		t.Fatal(err)
	}
	env.Budget = connectors.NewBudget(policy.BudgetBytes)
	env.Dial = func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		broker := brokers[0]
		brokers = brokers[1:]
		go func() {
			defer far.Close()
			connect := make([]byte, 1000)
			_, _ = far.Read(connect)
			broker(far, connect[8])
		}()
		return near, nil
	}
	return config, env
}

func says(packets string) func(net.Conn, byte) {
	return func(conn net.Conn, _ byte) {
		go func() { _, _ = io.WriteString(conn, packets) }()
		_, _ = io.Copy(io.Discard, conn)
	}
}

func TestSourceFailures(t *testing.T) {
	const welcome = "\x20\x03\x00\x00\x00"
	for cause, c := range map[string]struct {
		broker string
		class  policy.Class
	}{
		"wrong username or password": {"\x20\x02\x00\x04", policy.Blocked},
		"so long a keep_alive":       {"\x20\x02\x00\x02", policy.Blocked},
		"not authorized":             {"\x20\x03\x00\x87\x00", policy.Blocked},
		"not an MQTT broker":         {"HTTP/1.1 400 Bad Request\r\n", policy.Passing},
		"deadline exceeded":          {"", policy.Passing},
		"silent for 45s":             {welcome, policy.Passing},
		"the same client_id":         {welcome + "\xe0\x01\x8e", policy.Passing},
		"malformed":                  {welcome + "\x32\x03\x00\x09a", policy.Passing},
	} {
		synctest.Test(t, func(t *testing.T) {
			config, env := scripted(t, says(c.broker))
			err := (&source{config, env}).Run(t.Context(), record{})
			if err == nil || !strings.Contains(err.Error(), cause) || policy.Classify(err).Class != c.class {
				t.Errorf("the error is %v; want %q in the class %v", err, cause, c.class)
			}
		})
	}
}

// The broker speaks only 3.1.1, has a message at QoS 2 from another program's
// session, and refuses the filter.
func TestSourceFallsBackAndNamesARefusedFilter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []byte
		config, env := scripted(t, says("\x20\x02\x00\x01"), func(conn net.Conn, version byte) {
			heard = append(heard, version)
			for _, packets := range []string{"\x20\x02\x01\x00", "\x34\x07\x00\x01a\x00\x09hi", "\x62\x02\x00\x09"} {
				_, _ = io.WriteString(conn, packets)
				if p, err := v3.ReadPacket(conn); err == nil {
					heard = append(heard, p.String()[:6]...)
				}
			}
			says("\x90\x03\x00\x01\x80")(conn, version)
		})
		log := record{payloads: make(chan string, 1)}
		err := (&source{config, env}).Run(t.Context(), log)
		if string(heard) != "\x04SUBSCRPUBRECPUBCOM" || <-log.payloads != "hi" {
			t.Errorf("the broker heard %q", heard)
		}
		if !strings.Contains(err.Error(), "refused the filter a") || policy.Classify(err).Class != policy.Blocked {
			t.Errorf("the error is %v", err)
		}
	})
}

func TestPaceLearnsTheWindow(t *testing.T) {
	// At 200 messages a second for ten seconds, with a paced fsync every 250 ms.
	for window, most := range map[int]int{20: 140, 4096: 60} {
		synctest.Test(t, func(t *testing.T) {
			p, hurried := newPace(time.Now()), new(atomic.Bool)
			waiting, queued, fsyncs, stalled, synced := 0, 0, 0, 0, time.Now()
			for range 2000 {
				time.Sleep(5 * time.Millisecond)
				for queued++; queued > 0 && waiting < window; queued-- {
					waiting++
					p.arrive(waiting, time.Now())
				}
				if queued > 0 {
					stalled++
				}
				p.look(waiting, time.Now(), func() { hurried.Store(true) })
				if synctest.Wait(); hurried.Load() || time.Since(synced) >= 250*time.Millisecond {
					waiting, fsyncs, synced = 0, fsyncs+1, time.Now()
					hurried.Store(false)
				}
			}
			if fsyncs > most || stalled > 50 {
				t.Errorf("a window of %d took %d fsyncs, and held up the broker %d times", window, fsyncs, stalled)
			}
		})
	}
}

func TestPaceNeverProbesAFastSender(t *testing.T) {
	now := time.Now()
	p, hurried := newPace(now), 0
	for range 100_000 {
		now = now.Add(probeGap / 10)
		p.arrive(20, now)
		p.look(20, now, func() { hurried++ })
	}
	if hurried != 100_000 {
		t.Fatalf("a full window was left waiting %d times", 100_000-hurried)
	}
}

type replay struct {
	net.Conn
	*bytes.Reader
}

func (r replay) Read(p []byte) (int, error) { return r.Reader.Read(p) }
func (replay) Write(p []byte) (int, error)  { return len(p), nil }
func (replay) Close() error                 { return nil }

// Whatever a broker sends, reading ends in an error and the budget is given back.
func FuzzReceive(f *testing.F) {
	f.Add([]byte("\x33\x0f\x00\x01a\x00\x01\x07\x26\x00\x01k\x00\x01v{}\xd0\x00\x90\x04\x00\x01\x00\x01\xe0\x01\x8e"), true)
	f.Add([]byte("\x31\x05\x00\x01a{}\x62\x02\x00\x01"), false)
	f.Fuzz(func(t *testing.T, packets []byte, v5 bool) {
		config, env := scripted(t)
		conn := newConnection(replay{Reader: bytes.NewReader(packets)}, dialect{v5})
		conn.stream = conn.socket
		_, _ = conn.readConnack(packets, greeting{})
		r := &receiver{conn: conn, session: newSession(config, env, record{}, conn), pump: inbox.NewPump[receipt](env, record{}, &config.Decoder, 1)}
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			defer stop()
			if r.read(ctx) == nil {
				t.Error("reading ended with no error")
			}
		}()
		if err := r.pump.Run(ctx, r.acknowledge); err != nil || env.Budget.Used() != 0 {
			t.Fatalf("%d bytes are held: %v", env.Budget.Used(), err)
		}
	})
}
