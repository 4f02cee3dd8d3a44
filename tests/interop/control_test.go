//go:build interop

package interop

import (
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// These tests break the log on purpose, to show that the others would notice.

// lostToPowerCuts takes a build through one life of crashes.
func lostToPowerCuts(t *testing.T, binary string, how int) int {
	t.Helper()
	l := newLife(t, how, new(coverage))
	l.Binary = binary
	cloud, archive := l.live(how)
	t.Logf("of %d acknowledged events, the HTTP receiver lacks %d and the file %d", l.Ledger.Acknowledged(), cloud.Lost, archive.Lost)
	return cloud.Lost + archive.Lost
}

func TestMissingFsyncIsFound(t *testing.T) {
	// Sealed segments, cursors and the file sink are still synced.
	binary := rig.Broken(t, "wal/writer.go", "w.file.Sync)", "func() error { return nil })")
	for _, how := range []int{rig.DropJournal, rig.KeepJournal} {
		if lostToPowerCuts(t, binary, how) == 0 {
			t.Errorf("power cuts of kind %d did not find it", how)
		}
	}
	if traceSyncs(t, binary).earlyForData == 0 {
		t.Error("the trace did not find it")
	}
}

func TestMissingDirectorySyncIsFound(t *testing.T) {
	binary := rig.Broken(t, "wal/writer.go", "w.file.ClearCache(), faults.Sync(dir)", "w.file.ClearCache()")
	if lostToPowerCuts(t, binary, rig.DropJournal) == 0 {
		t.Log("power cuts cannot find it on ext4, whose fsync of a new file also stores its name")
	}
	if traceSyncs(t, binary).earlyForName == 0 {
		t.Error("the trace did not find it")
	}
}
