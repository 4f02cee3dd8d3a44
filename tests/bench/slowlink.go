package main

import (
	"fmt"
	"time"

	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/tests/telemetry"
)

var _ = register("slow-link", (*bench).slowLink)

// hub takes events from other nodes, and passes them to a receiver.
func (b *bench) hub(t rig.T, receiver *rig.Receiver) *rig.Node {
	hub := b.node(t)
	return hub.Configure(rig.Config{
		Sources: []string{fmt.Sprintf("id: in, kind: outfall, config: {listen: %q}", hub.Ingest)},
		Sinks:   []string{rig.PushSink("out", receiver.URL)},
	})
}

// gateway sends to a node at address, soon after that comes up.
func (b *bench) gateway(t rig.T, address string) *rig.Node {
	return b.node(t).Configure(rig.Config{Sinks: []string{
		fmt.Sprintf("id: up, kind: outfall, config: {address: %q, retry: {max_backoff: 100ms}}", address),
	}}).Start()
}

func (b *bench) slowLink() table {
	const bitsPerSecond, roundTrip = 10e6, 300 * time.Millisecond
	load := bulk(max(1, b.events/8))
	run := func(t rig.T) []float64 {
		receiver, far := rig.NewReceiver(t, &rig.Ledger{Corpus: b.corpus}).Up(), rig.Address(t)
		hub, node := b.hub(t, receiver).Start(), b.gateway(t, far)
		receiver.Ledger.Send(t, to(node.URL(), load))
		link := telemetry.StartSlowLink(t, far, hub.Ingest, roundTrip, bitsPerSecond)
		elapsed := receiver.AwaitAll(t).LastArrival.Sub(*link.First.Load())
		receiver.WantEachOnce(t)
		carried := float64(link.Carried.Load())
		return []float64{perSecond(load.Events, elapsed), 100 * 8 * carried / elapsed.Seconds() / bitsPerSecond, carried / float64(load.Events) / b.corpus.MeanBytes()}
	}
	return table{
		format(float64(load.Events), 0) + " events wait on one node, and drain to another over 10 Mbit/s with a round trip of 300 ms. " +
			"The time includes connecting and the last batch's wait.",
		[]column{{title: "Delivered events/s"}, {title: "Link used %"}, {title: "Wire per payload byte", decimals: 3}},
		[]row{{"Outfall", run}},
	}
}
