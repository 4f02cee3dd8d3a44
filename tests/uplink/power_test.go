//go:build interop

package uplink

import (
	"path/filepath"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

func TestBudgetHoldsAcrossPowerCuts(t *testing.T) {
	t.Parallel()
	const budget = 500_000
	g, disk := newGateway(t), rig.NewDisk(t, 256<<20)
	g.DataDir = filepath.Join(disk.Dir, "data")
	c := newCloud(g, g.ledger)
	config := sinks(c.sink("cloud", rig.Eager))
	g.configure("bytes_per_day: 500kB", config).Start()
	for _, how := range []int{rig.DropJournal, rig.KeepJournal, rig.DropJournal} {
		g.send(200)
		c.AwaitAll(t)
		// Only what came before the cut, since the node outlives its disk by a moment.
		seen := c.read.Load()
		disk.Crash(g.Process, how)
		if g.Start(); g.status().Uplink.Budget.SpentBytes < seen {
			t.Fatalf("the other end has had %d bytes, but after a power cut the budget is %+v", seen, g.status().Uplink.Budget)
		}
		g.AwaitDrained("cloud")
	}
	g.send(5000)
	g.awaitWaiting("cloud", "budget")
	if seen := c.read.Load(); seen > budget {
		t.Errorf("the other end has had %d bytes", seen)
	}
	g.configure("bytes_per_day: 1GB", config).Command("reload").Expect(0)
	c.AwaitAll(t)
	g.Stop()
}
