package mqtt

import (
	"bytes"
	"context"
	"testing"
	"time"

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
