//go:build interop

package telemetry

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// writeJournal has systemd's own writer add a file of entries to dir. The odd
// ones belong to a.service and the even ones to b.service, and each file is
// from a boot of its own.
func writeJournal(t *testing.T, dir string, from, to int) {
	program, err := rig.Tool("journal-remote/lib/systemd/systemd-journal-remote")
	rig.Must(t, err)
	var export []byte
	for n := from; n < to; n++ {
		message := fmt.Sprintf("\x1b[1mentry\n%d", n)
		export = fmt.Appendf(export, "__REALTIME_TIMESTAMP=%d\n__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=%032x\n_SYSTEMD_UNIT=%c.service\nPRIORITY=4\n"+
			"_HOSTNAME=plc7\nMESSAGE\n%c\x00\x00\x00\x00\x00\x00\x00%s\n\n", 1_772_431_200_000_000+n, n+1, from+1, 'b'-n%2, len(message), message)
	}
	scratch, name := t.TempDir(), fmt.Sprintf("remote-%d.journal", from)
	rig.Must(t, os.WriteFile(filepath.Join(scratch, "export"), export, 0o600))
	rig.Output(t, program, "--output="+filepath.Join(scratch, name), filepath.Join(scratch, "export"))
	rig.Must(t, os.Rename(filepath.Join(scratch, name), filepath.Join(dir, name)))
}

func expectJournal(t *testing.T, node *rig.Node, want ...[2]int) {
	t.Helper()
	var numbers, got []int
	for _, span := range want {
		for n := span[0] | 1; n < span[1]; n += 2 {
			numbers = append(numbers, n)
		}
	}
	for _, line := range awaitLogLines(t, filepath.Join(node.Dir, "events"), len(numbers)) {
		var e struct {
			Topic                       string `json:"_topic"`
			Time                        string `json:"_time"`
			Message, Severity, Hostname string
		}
		rig.Must(t, json.Unmarshal([]byte(line), &e))
		var n int
		_, _ = fmt.Sscan(strings.TrimPrefix(e.Message, "\x1b[1mentry\n"), &n)
		if e.Topic != "a.service" || e.Severity != "warning" || e.Hostname != "plc7" || e.Time != fmt.Sprintf("2026-03-02T06:00:00.%06d000Z", n) {
			t.Fatalf("entry %d is %s", n, line)
		}
		got = append(got, n)
	}
	if !slices.Equal(got, numbers) {
		t.Fatalf("got %d entries, from %d to %d; want the odd ones in %v", len(got), got[0], got[len(got)-1], want)
	}
}

func journalNode(t *testing.T, dir, keys string) *rig.Node {
	return rig.NewNode(t).Configure(rig.Config{
		Sources: []string{fmt.Sprintf("id: in, kind: journald, config: {directory: %q, units: [a.service], %s}", dir, keys)},
		Sinks:   []string{rig.FileSink("out", "events")},
	})
}

func TestJournalAcrossKillsBootsAndRotation(t *testing.T) {
	dir := t.TempDir()
	writeJournal(t, dir, 0, 6000)
	writeJournal(t, dir, 6000, 6010)
	node := journalNode(t, dir, "")
	node.Command("check").Expect(0)
	node.Start().AwaitMetric(1, "outfall_source_events_total")
	node.Kill()
	expectJournal(t, node.Start(), [2]int{0, 6010})
	writeJournal(t, dir, 6010, 6020)
	expectJournal(t, node, [2]int{0, 6020})
	node.Stop()

	// The entry at the cursor is gone, and the next one must not be skipped in its place.
	writeJournal(t, dir, 6021, 6030)
	rig.Must(t, os.Remove(filepath.Join(dir, "remote-6010.journal")))
	node.Command("run", "--until-done").Expect(0)
	expectJournal(t, node, [2]int{0, 6030})
}

func TestJournalFromLatest(t *testing.T) {
	dir := t.TempDir()
	writeJournal(t, dir, 0, 11) // which ends with an entry of another unit
	node := journalNode(t, dir, "start_from: latest")
	node.Command("run", "--until-done").Expect(0)
	writeJournal(t, dir, 11, 20)
	node.Command("run", "--until-done").Expect(0)
	expectJournal(t, node, [2]int{11, 20})
}

func TestJournalPatternTakesAUnitThatComesLater(t *testing.T) {
	dir := t.TempDir()
	writeJournal(t, dir, 0, 1) // of b.service alone
	node := rig.NewNode(t).Configure(rig.Config{
		Sources: []string{fmt.Sprintf(`id: in, kind: journald, config: {directory: %q, units: ["?.service"]}`, dir)},
		Sinks:   []string{rig.FileSink("out", "events")},
	}).Start()
	events := filepath.Join(node.Dir, "events")
	awaitLogLines(t, events, 1)
	writeJournal(t, dir, 1, 3)
	if lines := awaitLogLines(t, events, 2); !strings.Contains(lines[1], `"a.service"`) {
		t.Errorf("the events are %q", lines)
	}
}
