//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

// Revision n has the sinks rn-0, rn-1 and so on, all on one stream. So a mix of two shows.
const sinksPerRevision = 3

func revisionBundle(n int64, padding string) string {
	sinks := make([]string, sinksPerRevision)
	for i := range sinks {
		sinks[i] = fmt.Sprintf(`{"id":"r%d-%d","description":%q}`, n%2, i, fmt.Sprint("revision ", n, padding))
	}
	return `{"streams":[{"id":"default"}],"sinks":[` + strings.Join(sinks, ",") + `]}`
}

func TestADeploySurvivesAPowerCutWhole(t *testing.T) {
	disk, n, random := rig.NewDisk(t, 256<<20), rig.NewNode(t), rig.Random(t, 0)
	n.DataDir = filepath.Join(disk.Dir, "data")
	n.Write(rig.NodeFile, fmt.Appendf(nil, "node: {data_dir: %q}\nadmin: {listen: %q, allow: {}}\n", n.DataDir, n.Admin))
	padding := strings.Repeat(" ", 8<<10) // so that a revision is several blocks
	var deployed int64
	n.Start()
	for cut := range rig.Scale(9, 300) {
		var confirmed atomic.Int64
		confirmed.Store(deployed)
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			for next := deployed + 1; ; next++ {
				for _, call := range [][3]string{{http.MethodPut, "bundle", revisionBundle(next, padding)}, {http.MethodPost, "deploy", ""}} {
					if reply, err := n.TryCall(call[0], call[1], call[2]); err != nil || reply.Status != http.StatusOK {
						return
					}
				}
				confirmed.Store(next)
			}
		}()
		rig.Await(t, "a deploy is confirmed", func() bool { return confirmed.Load() > deployed })
		time.Sleep(time.Duration(random.Int64N(int64(30 * time.Millisecond))))
		// An fsync that races the cut can report success, so only what was confirmed before it counts.
		least := confirmed.Load()
		disk.Crash(n.Process, []int{rig.KeepJournal, rig.DropJournal}[cut%2])
		<-ended
		if cut%3 == 2 {
			rig.Must(t, os.Remove(filepath.Join(n.DataDir, "registry.db")))
		}

		n.Start()
		var node status.Node
		rig.Must(t, json.Unmarshal([]byte(n.Call(http.MethodGet, "status", "").Body), &node))
		if node.Revision == nil {
			t.Fatalf("cut %d: no revision is deployed, and %d was confirmed", cut, least)
		}
		deployed = int64(node.Revision.Number)
		running := 0
		for _, s := range node.Sinks {
			if s.State != status.Removed && strings.HasPrefix(s.ID, fmt.Sprintf("r%d-", deployed%2)) {
				running++
			} else if s.State != status.Removed {
				t.Fatalf("cut %d: revision %d runs the sink %s", cut, deployed, s.ID)
			}
		}
		stored := n.Call(http.MethodGet, fmt.Sprint("revisions/", deployed), "").Body
		if deployed < least || deployed > confirmed.Load()+1 || running != sinksPerRevision || strings.Count(stored, fmt.Sprint("revision ", deployed, " ")) != sinksPerRevision {
			t.Fatalf("cut %d: %d was confirmed, and revision %d runs %d sinks", cut, least, deployed, running)
		}
		if history := n.Call(http.MethodGet, "revisions", "").Body; !strings.HasPrefix(history, fmt.Sprintf(`{"items":[{"number":%d,`, deployed)) {
			t.Fatalf("cut %d: the history of revision %d is %.200s", cut, deployed, history)
		}
	}
}
