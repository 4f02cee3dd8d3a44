package fleet_test

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/tests/rig"
)

func (w *world) deployment(bundle string) fleet.Deployment {
	d := w.bundle(w.cloud.URL)
	d.Bundle = w.parse(bundle)
	return d
}

func TestAHaltRepeatsNothingToTheSameDestination(t *testing.T) {
	w := runningWorld(t, 1)
	tuned := w.deployment("sinks: [{" + rig.PushSink("cloud", w.cloud.URL, rig.Eager, "batch_size: 64KiB, priority: 1") + "}]")
	canary, interrupt := w.begin(w.operator(), tuned)
	w.send()
	rig.Await(t, "the sink has settled all", func() bool { return canary.sink("cloud").Delivered == 8 })
	interrupt()
	canary.awaitState(fleet.Running, 1)
	w.send()
	w.cloud.AwaitEachOnce(t)
	if rewound := canary.sink("cloud").Rewound; rewound > 0 {
		t.Errorf("%d events were rewound", rewound)
	}
}

func TestARevisionDropsNothingUntilItIsKept(t *testing.T) {
	const small = "streams: [{id: default, wal: {max_bytes: 64KiB, on_full: drop_oldest, retain: 0s}}]\n"
	const large = "streams: [{id: default, wal: {max_bytes: 1MiB, retain: 0s}}]\n"
	for name, c := range map[string]struct{ streams, keys, id string }{
		"shrinks the stream":      {small, "", "cloud"},
		"bounds the lag":          {large, "max_lag: {bytes: 1KiB}, ", "cloud"},
		"makes the sink optional": {large, "required: false, ", "cloud"},
		"replaces the sink":       {large, "required: false, ", "other"},
	} {
		t.Run(name, func(t *testing.T) {
			w := runningWorld(t, 1)
			n := w.nodes[0]
			w.ledger.Corpus = rig.Noise(1, 700)
			// About two segments. Each that is sealed has the limits applied.
			fill := func() { w.ledger.Send(t, rig.Load{URL: "http://" + n.ingest + "/ingest", Events: 350, PerRequest: 70}) }
			w.release(w.deployment(large + bundleText(w.cloud.URL)))
			n.awaitState(fleet.Running, 2)
			w.cloud.Down()
			fill()
			hasty := w.deployment(c.streams + "sinks: [{" + c.keys + rig.PushSink(c.id, w.cloud.URL, rig.Eager) + "}]")
			_, interrupt := w.begin(w.operator(), hasty)
			fill()
			n.stop()
			interrupt()
			n.start().awaitState(fleet.Running, 2)
			w.cloud.Up()
			w.cloud.AwaitEachOnce(t)

			w.release(hasty)
			n.awaitState(fleet.Running, 4)
			if got := n.Stats().Streams[0].MaxBytes; c.streams == small && got != 64<<10 {
				t.Errorf("the released revision leaves the stream %d bytes", got)
			}
		})
	}
}

func TestANodeThatCannotGoBackIsStuckUntilItCan(t *testing.T) {
	w := runningWorld(t, 1)
	address := rig.Address(t)
	w.release(w.deployment("sources: [{" + rig.HTTPSource("second", address) + "}]\n" + bundleText(w.cloud.URL)))
	w.nodes[0].awaitState(fleet.Running, 2)
	canary, interrupt := w.divert(w.operator(), rig.Patience)
	squatter, err := net.Listen("tcp", address)
	rig.Must(t, err)
	defer squatter.Close()
	interrupt()
	w.awaitMember(canary.id, "is stuck", func(m fleet.Member) bool {
		return m.State == fleet.Stuck && m.Revision == 3 && strings.Contains(m.Reason, address)
	})
	w.send()
	rig.Must(t, squatter.Close())
	canary.awaitState(fleet.Running, 2)
	w.cloud.AwaitEachOnce(t)
}

func TestANodeThatHasLostItsRevisionTakesItAgain(t *testing.T) {
	w := runningWorld(t, 1)
	n := w.nodes[0].awaitState(fleet.Running, 1)
	n.stop()
	for _, name := range []string{"registry.db", "deployed.json"} {
		rig.Must(t, os.Remove(n.dataFile(name)))
	}
	n.start()
	w.send()
	w.cloud.AwaitAll(t)
}
