package remotewrite

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sort"
	"time"

	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/codec/metric"
	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/policy"
)

const (
	// safeReach is less than the hour for which Prometheus takes samples behind its
	// newest. A probe so far ahead of a sample cannot make that one too old.
	safeReach = int64(50 * time.Minute / time.Millisecond)
	// maxRounds ends a chase after a window that moves on with the server's clock.
	maxRounds = 8
	// spotChecks is how many events stand for a run that may have been sent before.
	spotChecks = 16
)

// ancient is too old for any server, so Prometheus stores nothing of a request that ends in it.
var ancient = metric.Probe{Millis: math.MinInt64 / 2}

type attempt struct {
	*httpsink.Attempt
	write *metric.Write
	// failure is why a question got no answer. No other is asked after it.
	failure error
}

// run narrows what it sends for as long as it can tell what the server refuses.
func (a *attempt) run() error {
	if err := a.write.Gather(a, func(i int, err error) { codec.Omit(a.Delivery, i, err) }); err != nil {
		return err
	}
	var cause error
	part := metric.Whole
	for round := 0; ; round++ {
		reply, err := a.Post(a.Bytes()/4, func(body io.Writer) error { return a.write.Encode(body, part) })
		if err == nil {
			break
		}
		cause = explain(reply, err)
		before := part
		switch {
		case round == maxRounds:
		case tooOld(reply):
			part.From = a.oldestTaken(part.From, says(reply, "too old"))
		case outOfOrder(reply):
			part.First = a.firstUnsent(part)
		}
		if a.failure != nil {
			return a.failure
		}
		if part == before {
			return cause
		}
	}
	if cause != nil {
		a.write.EachOutside(part, func(i, j int) { a.Refuse(i, j, cause) })
	}
	return nil
}

// ask gives the reply to a part and a probe, or nil after a failure.
func (a *attempt) ask(part metric.Part, probe metric.Probe) *httpsink.Reply {
	if a.failure != nil {
		return nil
	}
	reply, err := a.Post(0, func(body io.Writer) error { return a.write.Encode(body, part, probe) })
	if err != nil && policy.Classify(err).Class != policy.Refused {
		a.failure = err
	}
	return reply
}

// oldestTaken gives a time before which the server takes none of the samples, or
// from if it finds no later one. It asks with probes, since a real sample that
// was taken would put the earlier ones of its series out of order. A probe that
// is taken moves the server's newest time too, so none goes further than
// safeReach past the oldest sample that may still be good.
func (a *attempt) oldestTaken(from int64, windowed bool) int64 {
	times := a.write.Times()
	first, _ := slices.BinarySearch(times, from)
	times = times[first:]
	series := 0
	taken := func(i int) bool {
		refused := tooOld(a.ask(metric.Part{}, metric.Probe{Millis: times[i], Series: series}))
		// A server with a short out_of_order_time_window would call the next probe
		// too old for lying behind this one.
		if !refused && windowed {
			series++
		}
		return !refused
	}
	for len(times) > 0 {
		old, _ := slices.BinarySearch(times, times[0]+safeReach)
		atEdge := taken(old - 1)
		switch {
		case !atEdge:
		case old == 1 || taken(0): // as after strays
			old = 0
		default:
			old = sort.Search(old-1, taken)
		}
		if old > 0 {
			from, times = times[old-1]+1, times[old:]
		}
		if atEdge {
			break
		}
	}
	return from
}

// firstUnsent gives the end of a long run of events, at the start of a part, that
// the server is past already, or the part's start if there is none. After a crash
// there is one. The engine's search would give up within it, and set aside the
// new events after it too.
func (a *attempt) firstUnsent(part metric.Part) int {
	late := func(i, j int) bool { return outOfOrder(a.ask(metric.Part{From: part.From, First: i, End: j}, ancient)) }
	start, searchable := part.First, policy.IsolationSplits(a.Len())/2
	if a.Len()-start <= searchable || !late(start, start+searchable) {
		return start
	}
	length := sort.Search(a.Len()-start, func(i int) bool { return !late(start+i, a.Len()) })
	if length <= searchable {
		return start
	}
	// The last sample of each series is taken a second time, so not all are late.
	found := 0
	for n := range spotChecks {
		if i := start + n*length/spotChecks; late(i, i+1) {
			found++
		}
	}
	if found < spotChecks/2 {
		return start
	}
	return start + length
}

// classify knows that Thanos answers 409 where Prometheus answers 400.
func classify(r *httpsink.Reply) (class policy.Class, failed bool) {
	if r.Status == http.StatusConflict || pastWindow(r) {
		return policy.Refused, true
	}
	return httpsink.ByStatusOfAPI(r)
}

// pastWindow knows that Prometheus 2.42 answers 500, as if trying again could
// help, for a sample that is older than its out_of_order_time_window.
func pastWindow(r *httpsink.Reply) bool {
	return r.Status == http.StatusInternalServerError && bytes.Contains(r.Body, []byte("too old sample"))
}

func says(r *httpsink.Reply, text string) bool {
	return r != nil && (r.Status == http.StatusBadRequest || pastWindow(r)) && bytes.Contains(r.Body, []byte(text))
}

// tooOld knows that a time too far ahead is out of bounds as well.
func tooOld(r *httpsink.Reply) bool {
	return says(r, "too old") || says(r, "out of bounds") && !says(r, "future")
}

func outOfOrder(r *httpsink.Reply) bool { return says(r, "out of order") }

func explain(r *httpsink.Reply, err error) error {
	const remedy = "to take late samples the server needs storage.tsdb.out_of_order_time_window set wide enough, " +
		"and then outfall dead replay delivers them"
	switch {
	case tooOld(r):
		return fmt.Errorf("%w; %s", err, remedy)
	case outOfOrder(r):
		return fmt.Errorf("%w; after a crash or a lost reply they may be stored already; %s", err, remedy)
	}
	return err
}
