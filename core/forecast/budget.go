package forecast

import (
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
)

// Spender is a sink that the day's budget applies to.
type Spender struct {
	*status.Sink
	Priority  int
	Allowance int64
	// BytesPerEvent is what its events have lately cost on the wire, or zero.
	BytesPerEvent float64
	// Spent is set if it waits for the budget, since what is left pays for no send.
	Spent bool
}

// FitBudget corrects the times to drain that Fill gave, which go by the present
// speed alone. A sink's backlog is gone once the budget has paid for it, and for
// those of the sinks that are not below it.
func (t *Trends) FitBudget(n *status.Node, spenders []Spender) {
	budget := n.Uplink.Budget
	if budget == nil {
		return
	}
	for _, s := range spenders {
		if !s.Behind || s.State != status.Running && !s.Spent {
			continue
		}
		debt := policy.Debt{
			Allowance: s.Allowance, Room: max(0, s.Allowance-budget.SpentBytes), Left: time.Duration(budget.RenewsSeconds * float64(time.Second)),
		}
		for _, rival := range spenders {
			if rival.Priority >= s.Priority {
				debt.Bytes += rival.eventBytes() * float64(rival.LagEvents)
				debt.GrowthPerSecond += rival.eventBytes() * t.arrivals(n, rival.Stream)
			}
		}
		if s.Spent {
			debt.Room = 0
		}
		switch seconds := debt.PaidAfter(); {
		case seconds == never:
			s.DrainSeconds = nil
		case seconds > 0 && (s.DrainSeconds == nil || seconds > *s.DrainSeconds):
			s.DrainSeconds = &seconds
		}
	}
}

// eventBytes falls back on an event's size in the log, which is compressed too.
func (s Spender) eventBytes() float64 {
	if s.BytesPerEvent > 0 {
		return s.BytesPerEvent
	}
	return float64(s.LagBytes) / float64(max(s.LagEvents, 1))
}

// arrivals is how many events a second a stream takes.
func (t *Trends) arrivals(n *status.Node, stream string) float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range n.Streams {
		if s := &n.Streams[i]; s.ID == stream {
			return max(0, t.series[subject{arrived, stream, ""}].slope(point{n.Time.Sub(t.origin), int64(s.End)}, growthWindow))
		}
	}
	return 0
}
