package forecast

import (
	"testing"

	"github.com/outfall/outfall/core/status"
)

func TestDrainingWaitsForTheBudget(t *testing.T) {
	sink := func(priority int, lag uint64) Spender {
		s := &status.Sink{LagEvents: lag, Behind: true, DrainSeconds: new(5.0)}
		s.State = status.Running
		return Spender{Sink: s, Priority: priority, Allowance: 1000, BytesPerEvent: 10}
	}
	top, low := sink(1, 50), sink(0, 150)
	node := &status.Node{Uplink: status.Uplink{Budget: &status.Budget{SpentBytes: 400, RenewsSeconds: 60}}}
	new(Trends).FitBudget(node, []Spender{top, low})
	if *top.DrainSeconds != 5 || *low.DrainSeconds != 60+24*3600 {
		t.Errorf("the sinks drain in %v and %v s", *top.DrainSeconds, *low.DrainSeconds)
	}
}
