package uplink

import (
	"strings"
	"testing"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

func TestRateLimitDelaysPastTheTimeOut(t *testing.T) {
	t.Parallel()
	const rate, burst = 2000, 6000
	g := newGateway(t)
	secure, plain := newCloud(g, g.ledger), rig.NewReceiver(t, g.ledger).Up()
	const slow = "rate_limit: {bytes_per_second: 2000}, timeout: 2s"
	g.configure("", sinks(secure.sink("secure", rig.Eager, slow), rig.PushSink("plain", plain.URL, rig.Eager, slow))).Start()
	began := time.Now()
	g.send(60)
	secure.AwaitAll(t)
	if took := time.Since(began); float64(secure.read.Load()) > burst+rate*took.Seconds() {
		t.Errorf("%d bytes went in %s", secure.read.Load(), took)
	}
	plain.AwaitAll(t)
	// A stalled machine may cost an attempt, so only the full form counts them.
	for _, s := range g.status().Sinks {
		if s.State == status.Degraded || rig.Scale(false, s.Retries > 0) {
			t.Errorf("%s is %s after %d retries: %s", s.ID, s.State, s.Retries, strings.TrimSpace(s.LastError.Message))
		}
	}
}
