package policy

import (
	"testing"
	"time"
)

// share runs windows of falling priority against each other on a link with an endless
// buffer, and gives the queue that they settle on, and the first one's part of the link.
func share(bytesPerSecond float64, shortest time.Duration, sinks int) (queue time.Duration, first float64) {
	windows, total := make([]int64, sinks), int64(0)
	for i := range windows {
		windows[i] = FirstWindow
	}
	for range 60 {
		total = 0
		for _, w := range windows {
			total += w
		}
		took := max(shortest, time.Duration(float64(total)/bytesPerSecond*float64(time.Second)))
		for i, w := range windows {
			windows[i] = NextWindow(w, Round{Bytes: w, Took: took, Shortest: shortest, Above: i})
		}
		queue = took - shortest
	}
	return queue, float64(windows[0]) / float64(total)
}

func TestWindowFillsTheLinkButNotItsBuffer(t *testing.T) {
	for _, bytesPerSecond := range []float64{16e3, 1e6, 1e8} {
		if queue, _ := share(bytesPerSecond, 300*time.Millisecond, 1); queue <= 0 || queue > queueTarget+time.Millisecond {
			t.Errorf("at %g bytes a second the queue is %s", bytesPerSecond, queue)
		}
	}
	if _, first := share(1e6, 300*time.Millisecond, 2); first < 0.95 || first >= 1 {
		t.Errorf("the higher sink has %.2f of the link", first)
	}
	if window := NextWindow(FirstWindow, Round{Bytes: FirstWindow, Took: time.Millisecond, Shortest: time.Millisecond}); window < int64(MiB) {
		t.Errorf("after a round trip of a fast link the window is %d", window)
	}
}

func TestEconomiseLeavesWhatWasGiven(t *testing.T) {
	var plain, given Sending
	plain.SetDefaults()
	plain.Economise(func(string) bool { return false })
	if plain.MaxBufferAge != BufferAge(time.Minute) || plain.Retry.InitialBackoff != Duration(5*time.Second) {
		t.Errorf("the defaults are %+v", plain)
	}
	given.SetDefaults()
	given.Retry.MaxBackoff = Duration(time.Second)
	given.Economise(func(key string) bool { return key != "retry.initial_backoff" })
	if given.MaxBufferAge != SendAtOnce || given.Retry.MaxBackoff != Duration(time.Second) || given.Retry.InitialBackoff != Duration(time.Second) {
		t.Errorf("the given keys became %+v", given)
	}
}
