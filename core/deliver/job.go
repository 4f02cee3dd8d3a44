package deliver

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"

	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/streams/event"
)

// leastCeiling keeps a destination that calls everything too large from
// shrinking ranges to single events.
const leastCeiling = 4 << 10

// job settles one range, in as many pieces as that takes.
type job struct {
	*lane
	// pieces is a stack, with the earliest events on top.
	pieces     []piece
	failures   int
	splitsLeft int
	// waitsFor is why the uplink holds the job back, if it does.
	waitsFor string
	// rest is the pause that is due before the next attempt.
	rest backoff
	// unflushed is set once it has set a piece aside.
	unflushed bool
}

type piece struct {
	*streams.Range
	pinned bool
	// uncertain is set once an attempt may have been stored without our knowing.
	uncertain bool
	// needs is what it would have cost, at the least, when the budget cut it short.
	needs int64
}

// deliver returns when the range is settled or ctx has ended.
func (l *lane) deliver(ctx context.Context, r *streams.Range) {
	// Also an earlier reader's pin is stored anew, since its write may have failed.
	j := job{lane: l, pieces: []piece{{Range: r, uncertain: r.Repinned}}, splitsLeft: policy.IsolationSplits(r.Len())}
	if l == l.main { // new events are few, and the backlog's sends many
		l.leash.tie(&j)
	}
	defer l.leash.untie(&j)
	for len(j.pieces) > 0 && take(ctx, l.sending) {
		refused, failure := j.sendPieces(ctx)
		// Without the token, so that a replay can make room for these.
		<-l.sending
		if refused != nil {
			j.setAsidePiece(ctx, refused, failure)
		}
		j.backOff(ctx)
	}
	j.showWait(uplink.Verdict{})
	if j.unflushed {
		_ = l.Subscription.Flush() // a crash before this only repeats the dead letters
	}
}

// sendPieces goes on until no piece is left, ctx ends, one has to be set aside, or it gives way.
func (j *job) sendPieces(ctx context.Context) (refused *streams.Range, failure *policy.Failure) {
	for len(j.pieces) > 0 && ctx.Err() == nil {
		// The other lane has its turn after each step, and during a pause.
		if refused, failure = j.step(ctx); refused != nil || j.Settings.CatchUp == policy.LiveFirst {
			break
		}
		j.backOff(ctx)
	}
	return refused, failure
}

// step makes at most one attempt with the top piece.
func (j *job) step(ctx context.Context) (refused *streams.Range, failure *policy.Failure) {
	p := &j.pieces[len(j.pieces)-1]
	if parts, whole := p.Pending(); !whole {
		j.replace(parts, false)
		return nil, nil
	}
	if j.cutForMemory(p) {
		return nil, nil
	}
	pass, admitted := j.admit(ctx, p)
	if !admitted {
		return nil, nil
	}
	if j.Traits.Pinned && !p.pinned {
		pass.Unused()
		p.pinned = j.stored(ctx, p.PinAs(p.Range))
		return nil, nil
	}
	era := j.Subscription.Stream().ClockEra()
	held, err := j.sendAdmitted(ctx, p, pass)
	if err == nil {
		j.failures = 0
		j.replace(nil, false)
		return nil, nil
	}
	if failure = policy.Classify(err); !held && !errors.Is(err, streams.ErrGap) && j.alive.Err() == nil {
		refused, j.rest.era = j.react(ctx, p, failure), era
	}
	if p.uncertain {
		j.leash.tie(j)
	}
	return refused, failure
}

// react carries out the policy's decision on a failed send. It gives the
// range if that is to be set aside.
func (j *job) react(ctx context.Context, p *piece, failure *policy.Failure) *streams.Range {
	opErr, _ := errors.AsType[*net.OpError](failure)
	unreached := opErr != nil && (opErr.Op == "dial" || opErr.Op == "proxyconnect")
	retried := failure.Class == policy.Passing || failure.Class == policy.Blocked
	if _, whole := p.Pending(); !whole {
		if !retried {
			return nil // the sink has confirmed some, so the rest go again by themselves
		}
		j.failures = 0 // it is getting on
	}
	if retried {
		j.failures++
	}
	action := j.Settings.Decide(policy.Attempt{
		Class: failure.Class, Events: p.Len(), Failures: j.failures, Unreached: unreached,
		Pinned: j.Traits.Pinned, Uncertain: p.uncertain, SplitsLeft: j.splitsLeft,
	})
	p.uncertain = p.uncertain || failure.Class == policy.Passing && !unreached
	j.Meter.failed(failure, j.failures > j.Settings.Retry.MaxAttempts)
	if failure.Class == policy.TooLarge {
		j.learnCeiling(p.Range)
	}

	switch action {
	case policy.SetAside:
		return p.Range
	case policy.GiveUp:
		if j.replay { // a dead letter is never dropped
			return p.Range
		}
		j.Log.Error("giving up on events", "events", p.Len(), "error", failure)
		p.GaveUp()
		j.failures = 0
	case policy.Isolate:
		if failure.Class == policy.Refused {
			j.splitsLeft--
		}
		halves := p.Halves()
		// Until the split is on disk the halves count as not pinned, so neither is sent.
		j.replace(halves, j.Traits.Pinned && j.stored(ctx, p.PinAs(halves...)))
	case policy.TryHalves:
		j.replace(p.Halves(), false)
		fallthrough
	case policy.TryAgain:
		j.planBackoff(failure)
		if failure.Class == policy.Blocked {
			j.Log.Error("the sink is blocked until someone fixes this; its events are kept", "error", failure)
		} else {
			j.Log.Warn("a send failed and will be tried again", "error", failure, "failures", j.failures)
		}
	}
	return nil
}

// replace puts parts in the place of the top piece.
func (j *job) replace(parts []*streams.Range, pinned bool) {
	j.pieces = j.pieces[:len(j.pieces)-1]
	for _, part := range slices.Backward(parts) {
		j.pieces = append(j.pieces, piece{Range: part, pinned: pinned})
	}
}

// stored reports whether a write to the node's own disk worked, and pauses if not.
func (j *job) stored(ctx context.Context, err error) bool {
	if err != nil && ctx.Err() == nil {
		j.Meter.Stalled(err)
		pause(ctx, diskPause)
	}
	return err == nil
}

// learnCeiling keeps later ranges under a size that was too large, so that a
// destination's limit is paid for once and not by every range.
func (j *job) learnCeiling(r *streams.Range) {
	// The limit may be on events, and then it says nothing of ranges.
	if r.Len() == 1 {
		j.ceiling.Store(math.MaxInt64)
		return
	}
	var bytes int64
	err := r.Each(func(s event.Slice) error {
		bytes += int64(s.Bytes())
		return nil
	})
	if lower := max(bytes*3/4, leastCeiling); err == nil && lower < j.ceiling.Load() {
		j.ceiling.Store(lower)
	}
}

// setAsidePiece makes dead letters of the top piece. It waits while they have no room.
func (j *job) setAsidePiece(ctx context.Context, r *streams.Range, failure *policy.Failure) {
	attrs := LetterAttrs(classOf(failure, r.Len()), failure)
	for ctx.Err() == nil {
		err := j.DeadLetters.add(ctx, j.content(r), func(int) event.Attrs { return attrs }, j.replay, j.Meter.Stalled)
		switch {
		case errors.Is(err, streams.ErrGap):
			return
		case j.stored(ctx, err):
			j.Log.Error("the destination refuses events; they are kept as dead letters", "events", r.Len(), "error", failure)
			r.SetAside()
			j.setAside.Add(uint64(r.Len()))
			j.unflushed = true
			j.Meter.Reset()
			return
		}
	}
}
