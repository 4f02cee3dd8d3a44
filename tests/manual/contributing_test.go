//go:build interop

package manual

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outfall/outfall/tests/field"
	"github.com/outfall/outfall/tests/rig"
)

// The daemon is built with the lines that the page says to add, and no other change.
func TestASinkTakesOneFolderAndOneLine(t *testing.T) {
	const list = "cmd/outfall/kinds/kinds.go"
	source, err := os.ReadFile(filepath.Join(top, list))
	rig.Must(t, err)
	changed := string(source)
	for _, b := range readPage(t, "CONTRIBUTING.md").blocks {
		if b.language != "diff" {
			continue
		}
		before := ""
		for line := range strings.Lines(b.text) {
			if line[0] == '+' {
				changed = strings.Replace(changed, before, before+line[1:], 1)
			}
			before = line[1:]
		}
	}
	if added := strings.Count(changed, "\n") - bytes.Count(source, []byte("\n")); added != 2 {
		t.Fatalf("the page adds %d lines to %s, want one and its import", added, list)
	}
	p, address := rig.NewPipeline(t), rig.Address(t)
	p.Binary = rig.Broken(t, list, string(source), changed)
	p.Sinks(fmt.Sprintf("id: out, kind: example, config: {address: %q, %s}", address, rig.Eager))
	p.Command("check").Expect(1)

	var denying atomic.Bool
	denying.Store(true)
	bad, arrived := p.Ledger.Corpus.Append(nil, 42, 1), &rig.Tally{Ledger: p.Ledger}
	field.Serve(t, address, func(conn net.Conn) {
		var lines []byte
		for reader := bufio.NewReader(conn); !bytes.HasSuffix(lines, []byte("\n\n")); {
			line, err := reader.ReadBytes('\n')
			if lines = append(lines, line...); err != nil {
				return
			}
		}
		switch {
		case denying.Load():
			fmt.Fprintln(conn, "denied")
		case bytes.Contains(lines, bad):
			fmt.Fprintln(conn, "invalid")
		default:
			arrived.Add(lines[:len(lines)-1])
			fmt.Fprintln(conn, "ok")
		}
	})
	p.Command("check").Expect(0)
	p.Start()
	p.Send(500)
	p.AwaitMetric(1, "outfall_sink_state", "state=blocked")
	denying.Store(false)
	p.AwaitMetric(499, "outfall_sink_delivered_events_total")
	p.AwaitMetric(1, "outfall_sink_dead_letters")
	if counts := arrived.Counts(); counts.Lost != 1 || counts.FirstLost != 42 || counts.Altered > 0 {
		t.Errorf("want all but the refused event, but %v", counts)
	}
}
