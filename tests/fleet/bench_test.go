package fleet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/outfall/outfall/tests/brokers"
)

// BenchmarkRollout times a change of every node's sink, until all have confirmed
// it. That is five waves, and so five times the observation time.
func BenchmarkRollout(b *testing.B) {
	const nodes, observe = 200, 500 * time.Millisecond
	w := newWorld(b)
	_, urls := brokers.StartNATSCluster(b)
	w.keys = "url: " + urls
	w.operator()
	for i := range nodes {
		w.add(fmt.Sprint("gw-", i)).start()
	}
	for _, n := range w.nodes {
		n.awaitContact()
	}
	w.release(w.bundle(w.cloud.URL))
	for i := 0; b.Loop(); i++ {
		d := w.bundle(fmt.Sprint(w.cloud.URL, "/", i))
		d.Observe = observe
		if outcome := w.release(d); len(outcome.Passed) != nodes {
			b.Fatalf("%+v", outcome)
		}
	}
	w.send()
	w.cloud.AwaitAll(b)
}
