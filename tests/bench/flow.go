package main

import (
	"time"

	"github.com/outfall/outfall/tests/rig"
)

func bulk(events int) rig.Load { return rig.Load{Events: events, PerRequest: 1000, Connections: 8} }

func single(events int) rig.Load { return rig.Load{Events: events, PerRequest: 1, Connections: 32} }

func to(url string, load rig.Load) rig.Load {
	load.URL = url
	return load
}

func perSecond(count int, elapsed time.Duration) float64 { return float64(count) / elapsed.Seconds() }

func percent(part, whole time.Duration) float64 { return 100 * part.Seconds() / whole.Seconds() }

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

var flowColumns = []column{
	{"Delivered events/s", 0, true}, {"Acknowledged events/s", 0, true}, {"Peak MiB", 1, true},
	{"Daemon CPU ns/event", 0, true}, {title: "Daemon CPU %"}, harnessCPU, {title: "Repeats"},
}

// flow sends a load through a daemon to so many healthy and hung receivers.
func flow(t rig.T, setUp relay, corpus *rig.Corpus, load rig.Load, healthy, hung int) []float64 {
	ledger := &rig.Ledger{Corpus: corpus}
	var receivers []*rig.Receiver
	for range healthy + hung {
		receivers = append(receivers, rig.NewReceiver(t, ledger).Up())
	}
	for _, receiver := range receivers[healthy:] {
		receiver.Serve(rig.Hang)
	}
	d := setUp(t, receivers...)
	d.start()

	daemonBefore, ownBefore := d.CPUTime(), ownCPUTime()
	started := ledger.Send(t, to(d.url, load)).Started
	// CPU use is that of the load: a last short batch waits with both cores idle.
	sending, daemonBusy, ownBusy := time.Since(started), d.CPUTime()-daemonBefore, ownCPUTime()-ownBefore
	var elapsed time.Duration
	delivered, repeats := 0, 0
	for _, receiver := range receivers[:healthy] {
		counts := receiver.AwaitAll(t)
		elapsed = max(elapsed, counts.LastArrival.Sub(started))
		delivered += counts.Distinct
		repeats += counts.Repeated
	}
	figures := []float64{
		perSecond(delivered, elapsed), perSecond(load.Events, sending), mebibytes(d.PeakBytes()),
		float64(d.CPUTime()-daemonBefore) / float64(delivered), percent(daemonBusy, sending), percent(ownBusy, sending), float64(repeats),
	}
	for _, receiver := range receivers[healthy:] {
		receiver.Down()
		receiver.Up().AwaitAll(t)
	}
	return figures
}

// drain brings a receiver up and returns the rate from its first request on,
// which leaves out the daemon's pause between attempts.
func drain(t rig.T, receiver *rig.Receiver) float64 {
	counts := receiver.Up().AwaitAll(t)
	return perSecond(counts.Distinct, counts.LastArrival.Sub(receiver.FirstRequest()))
}
