package streams

import (
	"testing"
	"time"

	"github.com/outfall/outfall/policy"
)

func TestABacklogThatIsPassedOverHoldsUpNoPublisher(t *testing.T) {
	onGateway(t, "with buffer.mode timeout", func(g *gateway) {
		g.settings.Buffer.Mode, g.settings.Buffer.Size = policy.BufferTimeout, 4*policy.KiB
		g.powerOn(g.now())
		check(g.T, g.publish(0, 100, 100, time.Minute))
		g.restart()
		time.Sleep(time.Minute)
		reader := g.subs["a"].Read(policy.BatchSize{Events: 10}, policy.SendAtOnce)
		defer reader.Close()
		reader.LiveFirst()
		for next := 100; next < 200; next += 10 {
			check(g.T, g.publish(next, 10, 100, time.Minute))
			r, err := reader.Next(g.Context())
			check(g.T, err)
			r.Delivered(Outcome{})
			g.stream.mu.Lock()
			held := len(g.stream.ring.frames)
			g.stream.mu.Unlock()
			if r.From != uint64(next) || held > 0 {
				g.Fatalf("the range starts at %d, want %d; the ring holds %d frames", r.From, next, held)
			}
		}
	})
}
