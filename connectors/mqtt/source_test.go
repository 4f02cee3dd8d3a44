package mqtt

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/streams/event"
)

type timed struct {
	record
	times []int64
}

func (r *timed) Publish(_ context.Context, p event.Publication) error {
	for _, b := range p.Batches {
		for e := range b.Slice(event.ID{Epoch: 1}).Events() {
			r.times = append(r.times, e.Time)
		}
	}
	return nil
}

func TestAMessageThatComesWithTheConnackHasATime(t *testing.T) {
	config, env := scripted(t)
	conn := newConnection(replay{Reader: bytes.NewReader([]byte("\x30\x05\x00\x01a{}"))}, dialect{})
	conn.stream = conn.socket
	if _, err := conn.in.Peek(1); err != nil {
		t.Fatal(err)
	}
	out, start := new(timed), time.Now().Add(-time.Hour).UnixNano()
	r := &receiver{conn: conn, session: newSession(config, env, out, conn), pump: inbox.NewPump[receipt](env, out, &config.Decoder, 1)}
	ctx, stop := context.WithCancel(t.Context())
	_ = r.read(ctx) // it ends with the input
	stop()
	if err := r.pump.Run(ctx, r.acknowledge); err != nil || len(out.times) != 1 || out.times[0] < start {
		t.Fatalf("the times are %v: %v", out.times, err)
	}
}

func TestPaceAsksOnceForASlowSendersFsync(t *testing.T) {
	now := time.Now()
	p, hurried := pace{window: 20, probing: now.Add(-probeTime)}, 0
	// Five more come during each fsync, which then answers fifteen.
	for waiting := 1; hurried < 3; waiting++ {
		if waiting > 20 {
			waiting -= 15
		}
		now = now.Add(5 * time.Millisecond)
		p.arrive(waiting, now)
		p.look(waiting, now, func() {
			if hurried++; waiting != 15 {
				t.Errorf("it hurried with %d waiting", waiting)
			}
		})
	}
}

func TestASessionThatTheBrokerShortensDrawsAWarning(t *testing.T) {
	for connack, want := range map[string]bool{
		"\x20\x03\x00\x00\x00":                     false,
		"\x20\x08\x00\x00\x05\x11\xff\xff\xff\xff": false,
		"\x20\x08\x00\x00\x05\x11\x00\x00\x0e\x10": true,
	} {
		synctest.Test(t, func(t *testing.T) {
			config, env := scripted(t, says(connack))
			var log strings.Builder
			env.Log = slog.New(slog.NewTextHandler(&log, nil))
			_ = (&source{config, env}).Run(t.Context(), record{}) // it ends with the broker's silence
			if strings.Contains(log.String(), "kept_for=1h0m0s") != want || strings.Contains(log.String(), "session_expiry") != want {
				t.Errorf("after %q the log is %s", connack, &log)
			}
		})
	}
}

type remembering struct {
	record
	subscriptions
}

func (r remembering) Checkpoints() map[string][]byte {
	return map[string][]byte{sessionKey: r.encode()}
}

// The broker may have a subscription whose retained messages never reached the log.
func TestRetainedMessagesAreAskedForUntilTheyAreStored(t *testing.T) {
	const always, onlyIfNew = 0, 1
	for want, before := range map[byte]subscriptions{always: {doubtful: []string{"a"}}, onlyIfNew: {settled: []string{"a"}}} {
		synctest.Test(t, func(t *testing.T) {
			var got []v5.SubOptions
			config, env := scripted(t, func(conn net.Conn, _ byte) {
				_, _ = io.WriteString(conn, "\x20\x03\x01\x00\x00")
				if p, err := v5.ReadPacket(conn); err == nil {
					got = p.Content.(*v5.Subscribe).Subscriptions
				}
			})
			before.owner = config.clientID(env) + " at " + config.address()
			_ = (&source{config, env}).Run(t.Context(), remembering{subscriptions: before}) // it ends with the hang-up
			if synctest.Wait(); len(got) != 1 || got[0].RetainHandling != want {
				t.Errorf("with %+v it subscribes as %+v", before, got)
			}
		})
	}
}
