//go:build interop

package lake

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/core"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/tests/rig"
)

const clockConfig = `
node: {clock_wait: %s}
admin: {listen: none}
sources: [{id: in, kind: http, config: {listen: %q}}]
tasks:
  - {id: copy, sink_streams: [copies], steps: [{filter: seq >= 0}]}
  - {id: days, sink_streams: [days], steps: [{window: {size: 1d, fields: [seq], aggregates: [count], idle_close: 2s}}]}
sinks:
  - {id: direct, kind: parquet, config: {dir: direct, max_buffer_age: 100ms}}
  - {id: copies, kind: parquet, stream: copies, config: {dir: copies, max_buffer_age: 100ms}}
  - {id: days, kind: parquet, stream: days, config: {dir: days, max_buffer_age: 100ms}}`

// unsetNode runs in the test's process on a clock that it takes for wrong. Sources
// stamp events by the real one, so it is the right time that lies decades ahead.
type unsetNode struct {
	*core.Node
	t            *testing.T
	dir, address string
	ahead        atomic.Int64
}

const decades = 20000 * 24 * time.Hour

func startUnset(t *testing.T, clockWait string) *unsetNode {
	n := &unsetNode{t: t, dir: t.TempDir(), address: rig.Address(t)}
	def, err := registry.Parse(filepath.Join(n.dir, "node.yaml"), fmt.Appendf(nil, clockConfig, clockWait, n.address), registry.Options{Kinds: kinds.All()})
	rig.Must(t, err)
	booted := time.Now()
	n.Node, err = core.Start(def, core.Options{Built: booted.Add(decades / 2), Clock: func() streams.Clocks {
		now, ahead := time.Now(), n.ahead.Load()
		return streams.Clocks{Wall: now.UnixNano() + ahead, Synchronised: ahead != 0, Boot: 1, Uptime: now.Sub(booted)}
	}})
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, n.Stop()) })
	n.AwaitSources(t.Context())
	reply, err := http.Post("http://"+n.address+"/ingest", "application/x-ndjson", strings.NewReader(`{"seq":0}`+"\n"+`{"seq":1}`))
	rig.Must(t, err)
	rig.Must(t, reply.Body.Close())
	return n
}

func (n *unsetNode) awaitDelivery() {
	rig.Await(n.t, "each sink to deliver", func() bool {
		var delivered uint64
		for _, s := range n.Stats().Sinks {
			delivered += s.Delivered
		}
		return delivered == 5
	})
}

func TestEventsFromBeforeTheClockWasSetLandInTheRightPartitions(t *testing.T) {
	before := time.Now()
	n := startUnset(t, "10m")
	after := time.Now()
	rig.Await(t, "the consumers to wait", func() bool {
		stats := n.Stats()
		return stats.Sinks[1].State == status.Waiting && stats.Tasks[1].State == status.Waiting && stats.Clock.State == streams.ClockWrong
	})
	n.ahead.Store(int64(decades))
	n.awaitDelivery()
	from, to := before.Add(decades).Add(-time.Millisecond), after.Add(decades).Add(time.Millisecond)
	for _, dir := range []string{"direct", "copies"} {
		wantRows(t, fmt.Sprintf(`SELECT count(*) AS right FROM %s WHERE date = _time::DATE AND epoch_ns(_time) BETWEEN %d AND %d`,
			Folder(filepath.Join(n.dir, dir)), from.UnixNano(), to.UnixNano()), `{"right":2}`)
	}
	wantRows(t, fmt.Sprintf(`SELECT seq_count FROM %s WHERE date IN ('%s', '%s')`, Folder(filepath.Join(n.dir, "days")),
		from.UTC().Format(time.DateOnly), to.UTC().Format(time.DateOnly)), `{"seq_count":2}`)
}

func TestTimesThatAreStillWrongAfterTheWaitAreMarked(t *testing.T) {
	n := startUnset(t, "300ms")
	n.awaitDelivery()
	for dir, want := range map[string]int{"direct": 2, "copies": 2, "days": 1} {
		wantRows(t, fmt.Sprintf(`SELECT count(*) AS marked FROM %s WHERE _attributes LIKE '%%"time_uncertain":"true"%%'`,
			Folder(filepath.Join(n.dir, dir))), fmt.Sprintf(`{"marked":%d}`, want))
	}
}
