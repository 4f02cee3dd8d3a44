package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/status"
)

// startWait is how long a trial waits at least for a source to reach its broker,
// or for the outcome of the first send of a sink that has events.
const startWait = 30 * time.Second

// Vital is how a part of the node fares for which the revision on trial answers:
// one that it added or changed.
type Vital struct {
	// Name is such as "sink cloud".
	Name  string
	State status.State
	Error string
	// Delivered and Refused count events since the revision was applied.
	Delivered, Refused uint64
	Backlog            uint64
	// Check tries a sink's connection. It is nil for other parts.
	Check func(context.Context) connectors.Finding
}

// examiner judges a node's health under one revision. A part has failed once it
// has been in trouble for all of the observation time, so one bad reply halts no rollout.
type examiner struct {
	observe time.Duration
	began   time.Time
	// troubled has since when each part has been in trouble.
	troubled map[string]time.Time

	checks   sync.WaitGroup
	mu       sync.Mutex
	findings map[string]connectors.Finding
}

func newExaminer(observe time.Duration) *examiner {
	return &examiner{observe: observe, began: time.Now(), troubled: map[string]time.Time{}, findings: map[string]connectors.Finding{}}
}

// look gives an error if the revision has failed, and else whether it is healthy by now.
// The checks that it starts go on until ctx ends.
func (e *examiner) look(ctx context.Context, vitals []Vital) (healthy bool, failure error) {
	now, troubled := time.Now(), map[string]time.Time{}
	healthy = now.Sub(e.began) >= e.observe
	for i := range vitals {
		v := &vitals[i]
		trouble, known := e.examine(ctx, v)
		if healthy = healthy && known && trouble == ""; trouble == "" {
			continue
		}
		since, already := e.troubled[v.Name]
		if !already {
			since = now
		}
		if troubled[v.Name] = since; now.Sub(since) >= e.observe {
			failure = errors.Join(failure, fmt.Errorf("%s %s", v.Name, trouble))
		}
	}
	e.troubled = troubled
	return healthy, failure
}

// examine says what is wrong with a part, or else whether it is known that nothing is.
func (e *examiner) examine(ctx context.Context, v *Vital) (trouble string, known bool) {
	switch {
	case v.Refused > v.Delivered:
		return fmt.Sprintf("failed on %d of %d events: %s", v.Refused, v.Refused+v.Delivered, v.Error), true
	case v.State.Failing():
		return fmt.Sprintf("is %s: %s", v.State, v.Error), true
	case v.State == status.Starting && time.Since(e.began) > startWait:
		return "does not start", true
	case v.State == status.Starting:
		return "", false
	case v.State != status.Running || v.Check == nil || v.Delivered > 0: // it waits by design, or has proved itself
		return "", true
	}
	finding := e.finding(ctx, v)
	if finding.Verdict == connectors.Failed {
		return fmt.Sprintf("fails its check (%s): %s", finding.Cause, finding.Detail), true
	}
	return "", finding.Verdict != "" && (v.Backlog == 0 || time.Since(e.began) > startWait)
}

// finding gives the outcome of a sink's latest check, if one has ended. A check
// that fails is made again, since the destination may have been down for a moment.
func (e *examiner) finding(ctx context.Context, v *Vital) connectors.Finding {
	e.mu.Lock()
	defer e.mu.Unlock()
	finding, begun := e.findings[v.Name]
	if !begun {
		e.findings[v.Name] = finding
		e.checks.Go(func() {
			for again := true; again; {
				finding := v.Check(ctx)
				e.mu.Lock()
				e.findings[v.Name] = finding
				e.mu.Unlock()
				again = finding.Verdict == connectors.Failed && sleep(ctx, max(e.observe/4, leastLook))
			}
		})
	}
	return finding
}

// sleep reports whether it lasted its whole time.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
