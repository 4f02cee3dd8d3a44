package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outfall/outfall/registry"
)

const (
	// A trial looks at the node ten times in the observation time, within these bounds.
	leastLook, mostLook = 20 * time.Millisecond, time.Second
	// stuckPause follows a failure to go back, or to store that the trial has ended.
	stuckPause = 5 * time.Second
)

// attempt is one trial of a revision.
type attempt struct {
	Revision
	bundle []byte
	// unfit is set if the bundle cannot be had.
	unfit error

	// The rest is guarded by the agent's lock.
	state   State
	reason  string
	applied bool
	// released and halted are what the plan was last seen to say.
	released bool
	halted   string
}

// ending is how a trial ends. The zero value keeps the revision.
type ending struct {
	reason string
	// blame is the state to report if the revision is at fault. Else it may be tried again.
	blame State
}

func (a *Agent) conductTrials(ctx context.Context) {
	if a.record.Trial != nil {
		a.endInterrupted(ctx)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case t := <-a.attempts:
			a.conduct(ctx, t)
		}
	}
}

// endInterrupted goes back at once, since the revision may be what ended the
// process. It may also have been the power, so the revision has one more chance.
func (a *Agent) endInterrupted(ctx context.Context) {
	end := ending{reason: "the node restarted during the trial"}
	a.mu.Lock()
	t := a.attempt
	if a.record.Interrupted == t.ID {
		end = ending{"the node restarted during the trial, twice", Reverted}
	}
	a.record.Interrupted = t.ID
	a.mu.Unlock()
	a.finish(ctx, t, end)
}

func (a *Agent) conduct(ctx context.Context, t *attempt) {
	err := t.unfit
	if err == nil {
		begun := a.record
		before, _ := a.Host.Revision()
		begun.Trial = &trial{Ref: t.Ref, Before: before}
		if err = begun.save(a.DataDir); err == nil {
			a.update(func() { a.record = begun })
			err = a.Host.Try(t.bundle, fmt.Sprintf("fleet revision %d %s", t.Number, t.Note))
		}
	}
	switch t.bundle = nil; {
	case errors.Is(err, ErrStopping):
	case err != nil:
		a.finish(ctx, t, ending{err.Error(), Refused})
	default:
		a.Log.Info("trying a revision of the fleet", "revision", t.Number)
		a.update(func() { t.applied = true })
		if end, decided := a.observe(ctx, t); decided {
			a.finish(ctx, t, end)
		}
	}
}

// update changes what the node would report.
func (a *Agent) update(change func()) {
	a.mu.Lock()
	change()
	a.mu.Unlock()
	a.stir()
}

// observe watches the node until the trial is decided, or ctx ends.
func (a *Agent) observe(ctx context.Context, t *attempt) (_ ending, decided bool) {
	examiner := newExaminer(t.Observe)
	defer examiner.checks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var well time.Time // when the revision was last seen not to have failed
	for passed := false; sleep(ctx, min(max(t.Observe/10, leastLook), mostLook)); {
		a.mu.Lock()
		released, halted, connected, consulted := t.released, t.halted, a.connected, a.consulted
		a.mu.Unlock()
		healthy, failure := examiner.look(ctx, a.Host.Vitals())
		if failure == nil {
			well = time.Now()
		}
		_, byFleet := a.Host.Revision()
		switch {
		case ctx.Err() != nil: // what the node shows as it stops is not the revision's doing
		case !byFleet:
			return ending{"something else was deployed through the node's API during the trial", Reverted}, true
		case halted != "":
			return ending{reason: halted}, true
		// A link that is dead looks connected until something is asked of it.
		case failure != nil && connected && !consulted.After(well):
			a.stir()
		case failure != nil && connected:
			return ending{failure.Error(), Reverted}, true
		// With NATS out of reach too, the uplink is the likelier cause.
		case failure != nil && !passed:
			return ending{reason: failure.Error()}, true
		case (healthy || passed) && released:
			return ending{}, true
		case passed:
			a.Host.Spare()
		case healthy:
			passed = true
			a.update(func() { t.state = Passed })
		}
	}
	return ending{}, false
}

// finish carries an ending out, and keeps at it until that has worked or ctx ends.
func (a *Agent) finish(ctx context.Context, t *attempt, end ending) {
	for {
		err := a.end(t, end)
		if err == nil || errors.Is(err, ErrStopping) {
			return
		}
		a.Log.Error("cannot end the trial of a revision of the fleet", "revision", t.Number, "error", err)
		a.update(func() { t.state, t.reason = Stuck, shorten(errors.Join(err, errors.New(end.reason)).Error()) })
		if !sleep(ctx, stuckPause) {
			return
		}
	}
}

func (a *Agent) end(t *attempt, end ending) error {
	ended := a.record
	local, byFleet := a.Host.Revision()
	switch {
	case end.reason == "":
		ended = record{Good: t.Ref, Local: local}
	case ended.Trial != nil && byFleet && local != ended.Trial.Before:
		switch err := a.Host.GoBack(ended.Trial.Before, fmt.Sprintf("back from fleet revision %d", t.Number)); {
		case errors.Is(err, registry.ErrNotFound): // the history is lost, so the way back is to take the released revision anew
			ended.Good, ended.Local, end = t.Ref, local, ending{fmt.Sprintf("%s; going back: %v", end.reason, err), Stuck}
		case err != nil:
			return fmt.Errorf("going back: %w", err)
		case ended.Local == ended.Trial.Before: // going back makes a revision too; one that was modified stays so
			ended.Local, _ = a.Host.Revision()
		}
	}
	if end.blame != "" {
		ended.Failed = &standing{State: end.blame, About: t.Ref, Reason: shorten(end.reason)}
	}
	// A trial that could not be stored has not begun, and needs no stored end.
	stored := a.record.Trial != nil
	if ended.Trial = nil; stored {
		if err := ended.save(a.DataDir); err != nil {
			return err
		}
	}
	a.Host.Settle()
	if end.reason == "" {
		a.Log.Info("the node keeps a revision of the fleet", "revision", t.Number)
	} else {
		a.Log.Warn("the node does not keep a revision of the fleet", "revision", t.Number, "reason", end.reason)
	}
	a.update(func() { a.record, a.attempt = ended, nil })
	return nil
}
