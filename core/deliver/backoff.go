package deliver

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/outfall/outfall/policy"
)

// backoff is the pause after a failed attempt.
type backoff struct {
	// asked is the part that the destination wants, and own the rest.
	asked, own time.Duration
	// era is the clock's when the attempt began, and sent the consumer's count when it failed.
	era  int64
	sent uint64
	// outage is set unless other sends have worked since the job's failure before this one.
	outage bool
}

func (j *job) planBackoff(failure *policy.Failure) {
	whole := j.Settings.Retry.Backoff(failure, j.failures, rand.Float64()) //nolint:gosec // jitter
	asked, sent := min(failure.RetryAfter, policy.MaxRetryAfter), j.sent.Load()
	j.rest = backoff{asked: asked, own: whole - asked, sent: sent, outage: j.failures > 1 && sent == j.rest.sent}
}

// backOff takes the pause that is due, if any.
func (j *job) backOff(ctx context.Context) {
	asked, left := j.rest.asked, j.rest.own
	if j.rest.asked, j.rest.own = 0, 0; asked > 0 {
		pause(ctx, asked)
	}
	for left > 0 && !j.causeIsPast() && pause(ctx, min(left, linkPause)) {
		left -= linkPause
	}
}

// causeIsPast reports whether the last failure says nothing of the next attempt:
// the outage is over, or the clock that certificates are checked by has been set,
// or the interface has gone, whose return admit then waits for.
func (j *job) causeIsPast() bool {
	return j.rest.outage && j.sent.Load() != j.rest.sent || j.Subscription.Stream().ClockEra() != j.rest.era || j.Port.WaitsFor() != ""
}
