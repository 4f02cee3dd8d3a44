package deliver

import (
	"context"
	"time"

	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/policy"
)

// linkPause is how often a sink that the uplink holds back asks again.
const linkPause = 250 * time.Millisecond

// admit waits until the uplink lets the top piece go. It gives false if the
// pieces have to be looked at anew first.
func (j *job) admit(ctx context.Context, p *piece) (*uplink.Pass, bool) {
	verdict := j.Port.Admit(policy.Load{
		Events: p.Len(), Bytes: int64(p.Bytes()), Needs: p.needs,
		Fixed: j.Traits.Pinned && (p.pinned || p.uncertain), Bulky: j.Traits.Pinned, Opaque: j.Traits.From != "",
	})
	j.showWait(verdict)
	switch {
	case verdict.WaitsFor != "" || verdict.Trouble != nil:
		pause(ctx, linkPause)
	case verdict.Part > 0:
		j.cut(p, verdict.Part)
	case verdict.Delay == 0 || pause(ctx, verdict.Delay):
		return verdict.Pass, true
	default:
		verdict.Pass.Unused()
	}
	return nil, false
}

// cut makes a piece of its own of the first events of the top one.
func (j *job) cut(p *piece, events int) {
	first, rest := piece{Range: p.Cut(0, events)}, piece{Range: p.Cut(events, p.Len())}
	// What the budget has taught about their cost goes with them.
	first.needs = p.needs * int64(events) / int64(p.Len())
	rest.needs = p.needs - first.needs
	*p = rest
	j.pieces = append(j.pieces, first)
}

// showWait tells the meter and the log when the reason for a wait changes.
func (j *job) showWait(verdict uplink.Verdict) {
	reason := verdict.WaitsFor
	if verdict.Trouble != nil {
		reason = verdict.Trouble.Error()
		j.Meter.Stalled(verdict.Trouble)
	}
	if verdict.WaitsFor != "" || reason != j.waitsFor { // another of the sink's jobs may have ended the wait
		j.Meter.Waiting(verdict.WaitsFor)
	}
	if reason == j.waitsFor {
		return
	}
	switch j.waitsFor = reason; {
	case verdict.Trouble != nil:
		j.Log.Error("the sink is blocked until someone fixes this; its events are kept", "error", verdict.Trouble)
	case reason != "":
		j.Log.Info("the sink waits, and its events are kept", "for", reason)
	default:
		j.Meter.Reset()
	}
}

// sendAdmitted makes one attempt. A failure that the uplink's rules caused is
// none of the destination's, so it counts toward nothing.
func (j *job) sendAdmitted(ctx context.Context, p *piece, pass *uplink.Pass) (held bool, err error) {
	if err = j.attempt(p.Range); err == nil {
		pass.Delivered()
		return false, nil
	}
	held, needs := pass.Failed()
	if held {
		p.uncertain, p.needs = true, max(p.needs, needs)
		pause(ctx, linkPause)
	}
	return held, err
}
