package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/outfall/outfall/registry"
)

const (
	// waveGrowth is how many times larger each wave is than the one before.
	waveGrowth = 4
	// envelopeBytes is the part of max_payload that is left for what surrounds a bundle.
	envelopeBytes = 1024
	// MaxNoteBytes bounds a note, which every node reads with the plan.
	MaxNoteBytes = 200
	// renewalsPerLease is how often the plan is written in the time of one lease.
	renewalsPerLease = 6
	// lookEvery bounds the time between looks at a wave.
	lookEvery = 250 * time.Millisecond
)

// Deployment says what to roll out, and how.
type Deployment struct {
	Bundle   *registry.Bundle
	Selector Selector
	Note, By string
	// Canaries is the size of the first wave.
	Canaries int
	// MaxFailures is how many nodes may fail without halting the rollout.
	MaxFailures int
	// Observe is how long each node watches its health, and Timeout how much longer than twice that it may take to answer.
	Observe, Timeout time.Duration
	// Lease is how long the rollout outlives this process.
	Lease time.Duration
	// Say is told what happens, a line at a time.
	Say func(line string)
}

// Outcome says how a rollout went.
type Outcome struct {
	Revision uint64 `json:"revision"`
	// Halted says why it was not released. The nodes that had taken it go back.
	Halted string   `json:"halted,omitempty"`
	Passed []string `json:"passed"`
	// Failed gives the reason of each node that failed.
	Failed map[string]string `json:"failed"`
	// Absent nodes did not take part. If it was released, they take it when they can.
	Absent []string `json:"absent"`
}

// rollout is a deployment under way.
type rollout struct {
	*Operator
	Deployment
	revision Revision
	outcome  Outcome
	// through is how far the rollout has come, and renewed when the plan was last told so.
	through string
	renewed time.Time
}

// Deploy returns once the revision is released or halted, and the nodes that
// took it have kept it or gone back. If ctx ends, that halts it. An error
// means that no rollout began, or that its end could not be stored.
func (o *Operator) Deploy(ctx context.Context, d Deployment) (*Outcome, error) {
	if problems := d.Bundle.LiteralSecrets(); len(problems) > 0 {
		return nil, problems
	}
	bundle, err := json.Marshal(d.Bundle)
	if err != nil {
		return nil, err
	}
	r := &rollout{
		Operator: o, Deployment: d, outcome: Outcome{Passed: []string{}, Failed: map[string]string{}, Absent: []string{}},
		revision: Revision{Ref: Ref{ID: newID()}, Selector: d.Selector, Note: d.Note, Digest: digest(bundle), Observe: d.Observe},
	}
	waiting, err := r.enlist(ctx, len(bundle))
	if err == nil {
		err = r.begin(ctx)
	}
	if err != nil {
		return nil, err
	}
	d.Say(fmt.Sprintf("revision %d goes to %s: %d online, %d offline", r.revision.Number, d.Selector, len(waiting), len(r.outcome.Absent)))
	cause := r.insist(ctx, func() error {
		_, err := put(ctx, r.bucket, bundleKeys+r.revision.ID, storedBundle{current(), bundle})
		return err
	})
	for wave, size := 1, d.Canaries; cause == nil && len(waiting) > 0; wave, size = wave+1, size*waveGrowth {
		if size = min(size, len(waiting)); len(r.outcome.Passed) == 0 {
			size = min(size, d.Canaries) // nothing has been learnt yet
		}
		d.Say(fmt.Sprintf("wave %d: %s", wave, brieflyList(waiting[:size])))
		cause, waiting = r.wave(ctx, waiting[:size]), waiting[size:]
	}
	if cause == nil && len(r.outcome.Passed) == 0 {
		cause = errors.New("no node has passed")
	}
	if err := r.end(context.WithoutCancel(ctx), cmp.Or(context.Cause(ctx), cause)); err != nil {
		return nil, fmt.Errorf("the end of the rollout of revision %d could not be stored or announced; unless it was released, its nodes go back by themselves: %w", r.revision.Number, err)
	}
	r.awaitNodes(ctx)
	_ = r.countFailures() // to name those that cannot go back
	slices.Sort(r.outcome.Passed)
	slices.Sort(r.outcome.Absent)
	return &r.outcome, nil
}

// enlist gives the nodes that can take part, in the order in which they will.
func (r *rollout) enlist(ctx context.Context, bundleBytes int) (ids []string, err error) {
	var now time.Time
	err = r.insist(ctx, func() (err error) {
		if most := int(r.bucket.MaxPayload()) - envelopeBytes; bundleBytes > most {
			return refusal("the bundle takes %d bytes as JSON, and this NATS server's max_payload leaves room for %d", bundleBytes, most)
		}
		if err = r.hear(ctx, 0); err == nil {
			now, err = r.bucket.now(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, key := range r.Selector.keys() {
		if !slices.ContainsFunc(slices.Collect(maps.Values(r.nodes)), func(s seen) bool { return s.Labels[key] != "" }) {
			return nil, fmt.Errorf("none of the fleet's %d nodes has the label %q; outfall fleet status --json shows theirs", len(r.nodes), key)
		}
	}
	byRank := map[string]string{}
	for _, s := range r.nodes {
		if matches := r.Selector.Matches(s.Labels); matches && s.online(now) {
			byRank[rank(s.ID)] = s.ID
		} else if matches {
			r.outcome.Absent = append(r.outcome.Absent, s.ID)
		}
	}
	if len(byRank) == 0 {
		return nil, fmt.Errorf("no node is there to try the bundle: of the fleet's %d, %d match (%s), and none of those is online",
			len(r.nodes), len(r.outcome.Absent), r.Selector)
	}
	for _, place := range slices.Sorted(maps.Keys(byRank)) {
		ids = append(ids, byRank[place])
	}
	return ids, nil
}

// begin takes the plan's one place for a rollout, and admits no node yet.
func (r *rollout) begin(ctx context.Context) error {
	var unneeded []Ref
	err := r.change(ctx, func(p *plan, age time.Duration) error {
		if p.rolls(r.revision.ID) {
			return nil
		}
		if p.lapse(age); p.rolling() {
			return refusal("%s is rolling out revision %d; wait for that, or end it with outfall fleet halt", p.Rollout.By, p.Rollout.Number)
		}
		if len(p.Released) >= maxReleases && !slices.ContainsFunc(p.Released, func(old Revision) bool { return r.Selector.covers(old.Selector) }) {
			return refusal("the fleet has revisions for %d selectors, which is the most; use one of them, or one that covers some", maxReleases)
		}
		if unneeded = nil; p.Rollout != nil {
			unneeded = []Ref{p.Rollout.Ref}
		}
		p.Last++
		r.revision.Number, r.outcome.Revision = p.Last, p.Last
		p.Rollout = &Rollout{Revision: r.revision, By: r.By, Lease: r.Lease}
		return nil
	})
	if err == nil {
		r.discard(ctx, unneeded)
	}
	return err
}

// discard deletes bundles. One that stays costs only room.
func (r *rollout) discard(ctx context.Context, revisions []Ref) {
	for _, revision := range revisions {
		_ = r.bucket.Ask(ctx, func(ctx context.Context) error {
			store, err := r.bucket.JS.KeyValue(ctx, r.bucket.name)
			if err != nil {
				return err
			}
			return store.Delete(ctx, bundleKeys+revision.ID)
		})
	}
}

// lost says why the plan no longer has this rollout under way, or nil. A lease that has
// run out, as while a laptop slept, is not renewed: the nodes have gone back.
func (r *rollout) lost(p *plan, age time.Duration) error {
	switch p.lapse(age); {
	case p.rolls(r.revision.ID):
		return nil
	case p.Rollout != nil && p.Rollout.ID == r.revision.ID:
		return refusal("%s", p.Rollout.Halted)
	}
	return refusal("another rollout has taken its place")
}

// renew keeps the lease, and wakes the nodes that have yet to begin.
func (r *rollout) renew(ctx context.Context, sleepers []string) error {
	r.renewed = time.Now()
	err := r.change(ctx, func(p *plan, age time.Duration) error {
		err := r.lost(p, age)
		if err == nil {
			p.Rollout.Through = r.through
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.wake(ctx, sleepers)
}

// wave admits some nodes, and returns when each has answered, or the rollout must halt.
func (r *rollout) wave(ctx context.Context, ids []string) error {
	r.through, r.renewed = rank(ids[len(ids)-1]), time.Time{}
	limit := 2*r.Observe + r.Timeout
	for began := time.Now(); ; {
		if err := r.countFailures(); err != nil {
			return err
		}
		var passed, trying, sleepers []string
		for _, id := range ids {
			switch s := r.nodes[token(id)]; {
			case r.outcome.Failed[id] != "":
			case s.About.ID != r.revision.ID:
				sleepers = append(sleepers, id)
			case s.State == Passed:
				passed = append(passed, id)
			default:
				trying = append(trying, id)
			}
		}
		if len(trying)+len(sleepers) == 0 || time.Since(began) > limit {
			r.outcome.Passed, r.outcome.Absent = append(r.outcome.Passed, passed...), append(r.outcome.Absent, sleepers...)
			for _, id := range trying {
				r.fail(id, fmt.Sprintf("took it, and gave no verdict in %s", limit))
			}
			return r.countFailures()
		}
		if time.Since(r.renewed) > r.Lease/renewalsPerLease {
			if err := r.renew(ctx, sleepers); err != nil {
				return err
			}
		}
		if err := r.insist(ctx, func() error { return r.hear(ctx, min(lookEvery, r.Lease/renewalsPerLease)) }); err != nil {
			return err
		}
	}
}

// countFailures looks at every node, since one of an earlier wave may turn unhealthy yet.
func (r *rollout) countFailures() error {
	for _, s := range r.nodes {
		if s.About.ID != r.revision.ID || r.outcome.Failed[s.ID] != "" {
			continue
		}
		switch s.State {
		case Refused:
			r.fail(s.ID, "refused it: "+s.Reason)
		case Reverted:
			r.fail(s.ID, "went back: "+s.Reason)
		case Stuck:
			r.fail(s.ID, "is stuck: "+s.Reason)
		default:
		}
	}
	if len(r.outcome.Failed) > r.MaxFailures {
		return errors.New("it failed on " + brieflyList(slices.Sorted(maps.Keys(r.outcome.Failed))))
	}
	return nil
}

func (r *rollout) fail(id, reason string) {
	r.outcome.Failed[id] = reason
	r.outcome.Passed = slices.DeleteFunc(r.outcome.Passed, func(passed string) bool { return passed == id })
	r.Say(id + " " + reason)
}

// end releases the revision, unless there is a cause to halt it, and tells the nodes.
func (r *rollout) end(ctx context.Context, cause error) error {
	var unneeded []Ref
	var lost error
	err := r.change(ctx, func(p *plan, age time.Duration) error {
		switch lost = r.lost(p, age); {
		case p.wasReleased(r.revision.ID):
		case lost != nil:
			r.outcome.Halted = lost.Error()
			return lost // and write nothing, which would renew another's lease
		case cause != nil:
			r.outcome.Halted = shorten(cause.Error())
			p.Rollout.Halted = r.outcome.Halted
		default:
			unneeded = p.release()
		}
		return nil
	})
	if err != nil && (lost == nil || r.outcome.Halted == "") {
		return err
	}
	if err := r.wakeAll(ctx, r.Selector); err != nil {
		return err
	}
	r.discard(ctx, unneeded)
	return nil
}

// awaitNodes waits a while for the nodes that have answered to end their trials.
func (r *rollout) awaitNodes(ctx context.Context) {
	onTrial := func() bool {
		for _, s := range r.nodes {
			if s.About.ID == r.revision.ID && (s.State == Passed || s.State == Trying) && !s.Stopped && r.outcome.Failed[s.ID] == "" {
				return true
			}
		}
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	for onTrial() {
		if r.insist(ctx, func() error { return r.hear(ctx, lookEvery) }) != nil {
			r.Say("not every node has confirmed the end of its trial; see outfall fleet status")
			return
		}
	}
}

func brieflyList(ids []string) string {
	const most = 4
	if len(ids) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:most-1], ", "), len(ids)-most+1)
	}
	return strings.Join(ids, ", ")
}
