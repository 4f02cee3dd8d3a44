package streams

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/wal"
	"github.com/outfall/outfall/wal/boltfile"
)

const (
	frameEvents = 10
	filled      = 9 * frameEvents
)

// fill leaves a stopped node with a few segments, of which "ahead" has taken
// all and "behind" nothing.
func fill(t *testing.T) *node {
	n := (&node{dir: t.TempDir(), settings: smallLog(), sinks: map[string]policy.Consumer{
		"ahead": required, "behind": {Required: true, StartFrom: policy.Latest},
	}}).start(t)
	for first := 0; first < filled; first += frameEvents {
		check(t, n.publish(first, frameEvents, 600, 0))
	}
	n.drain(t, "ahead")
	check(t, n.store.Close())
	if len(n.segmentPaths()) < 3 {
		t.Fatalf("only %d segments", len(n.segmentPaths()))
	}
	return n
}

func (n *node) cursorPath() string { return filepath.Join(n.dir, cursorFileName) }

func (n *node) copyTo(t *testing.T) *node {
	twin := &node{dir: t.TempDir(), settings: n.settings, sinks: n.sinks}
	check(t, os.CopyFS(twin.dir, os.DirFS(n.dir)))
	return twin
}

func (n *node) run(t *testing.T) *node {
	n.start(t)
	store := n.store
	t.Cleanup(func() { check(t, store.Close()) })
	return n
}

// expectAllBut drains "behind", and gives how many events it lost to damage.
func (n *node) expectAllBut(t *testing.T, most int) int {
	t.Helper()
	events := n.drain(t, "behind")
	for _, e := range events {
		if e.number != int(e.id.Offset) {
			t.Fatalf("got an altered event: %+v", e)
		}
	}
	c, lost := n.cursor("behind"), filled-len(events)
	if lost > most || int(c.Dropped[DropCorrupt]) != lost || int(dropped(c)) != lost {
		t.Fatalf("lost %d events, at most %d may be, and the count is %+v", lost, most, c)
	}
	return lost
}

func TestAFlippedBitAnywhereCostsAtMostOneFrame(t *testing.T) {
	original := fill(t)
	check(t, os.Remove(filepath.Join(original.dir, reserveFileName)))
	losses, replays, density := 0, 0, rig.Scale(1, 8)
	for _, path := range append(original.segmentPaths(), original.cursorPath()) {
		data, err := os.ReadFile(path)
		check(t, err)
		// Of bbolt's pages only the start holds anything.
		for at := 0; at < len(data); at += min(1+at%4096/density, 4096-at%4096) {
			n := original.copyTo(t)
			damaged := bytes.Clone(data)
			damaged[at] ^= 1 << (at % 8)
			check(t, os.WriteFile(filepath.Join(n.dir, path[len(original.dir):]), damaged, 0o600))
			n.start(t)
			losses += n.expectAllBut(t, frameEvents)
			if n.store.CursorTrouble() != nil {
				replays++
			} else if again := n.drain(t, "ahead"); len(again) > 0 {
				t.Fatalf("%s@%d: %d events came again unannounced", path, at, len(again))
			}
			check(t, n.publish(filled, 1, 0, 0))
			if got := n.drain(t, "behind"); len(got) != 1 || got[0].id.Offset != filled {
				t.Fatalf("%s@%d: the next event is %+v", path, at, got)
			}
			n.kill()
		}
	}
	if losses == 0 || replays == 0 {
		t.Errorf("the flips cost %d events and %d replays, so they missed something", losses, replays)
	}
}

func TestWithoutItsCursorsEverySinkReplays(t *testing.T) {
	original := fill(t)
	for name, spoil := range map[string]func(path string) error{
		"deleted":     os.Remove,
		"emptied":     func(path string) error { return os.Truncate(path, 0) },
		"cut":         func(path string) error { return os.Truncate(path, 8200) },
		"garbage":     func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte{0xa5}, 40000), 0o600) },
		"a directory": func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o750)) },
	} {
		t.Run(name, func(t *testing.T) {
			n := original.copyTo(t)
			check(t, spoil(n.cursorPath()))
			n.run(t).expectAllBut(t, 0)
			if again := n.drain(t, "ahead"); len(again) != filled || n.store.CursorTrouble() == nil {
				t.Errorf("replayed %d events, and reports %v", len(again), n.store.CursorTrouble())
			}
		})
	}
}

func TestLosingTheNewestCursorWriteCostsNoEvent(t *testing.T) {
	n := (&node{dir: t.TempDir(), settings: smallLog(), sinks: map[string]policy.Consumer{"behind": required}}).start(t)
	for first := 0; n.stream.Stats().Trims == 0; first += frameEvents {
		check(t, n.publish(first, frameEvents, 600, 0))
		n.drain(t, "behind")
	}
	n.kill()
	data, err := os.ReadFile(n.cursorPath())
	check(t, err)
	for _, metaPage := range []int{0, os.Getpagesize()} {
		twin, damaged := n.copyTo(t), bytes.Clone(data)
		damaged[metaPage+64] ^= 1 // its transaction id
		check(t, os.WriteFile(twin.cursorPath(), damaged, 0o600))
		if c := twin.run(t).cursor("behind"); dropped(c) > 0 || twin.store.CursorTrouble() != nil {
			t.Errorf("the cursor is %+v: %v", c, twin.store.CursorTrouble())
		}
	}
}

func TestAMissingSegmentIsCountedAndNoOffsetIsUsedTwice(t *testing.T) {
	original := fill(t)
	segments := len(original.segmentPaths())
	for _, gone := range [][2]int{{0, 1}, {1, 2}, {segments - 1, segments}, {0, segments}} {
		n := original.copyTo(t)
		for _, path := range n.segmentPaths()[gone[0]:gone[1]] {
			check(t, os.Remove(path))
		}
		if n.run(t).expectAllBut(t, filled) == 0 {
			t.Errorf("segments %v held no event", gone)
		}
		check(t, n.publish(filled, 1, 0, 0))
		if got := n.drain(t, "ahead"); len(got) != 1 || got[0].id.Offset != filled {
			t.Errorf("without segments %v, the sink that was ahead got %+v", gone, got)
		}
	}
}

func TestACursorPastTheEndOfItsEpochResumesAtTheNext(t *testing.T) {
	n := fill(t)
	stale, err := os.ReadFile(n.cursorPath())
	check(t, err)
	ids := n.copyTo(t).run(t).drain(t, "behind")

	// The log loses its end and its cursors, and other events take those offsets.
	check(t, errors.Join(os.Remove(n.cursorPath()), os.Remove(slices.Max(n.segmentPaths()))))
	n.start(t)
	kept := int(n.stream.Stats().End)
	check(t, n.publish(1000, filled, 0, 0))
	check(t, n.store.Close())
	check(t, os.WriteFile(n.cursorPath(), stale, 0o600))

	got := n.run(t).drain(t, "ahead")
	if len(got) != filled || got[0].number != 1000 || kept >= filled {
		t.Fatalf("got %d events after %d were kept", len(got), kept)
	}
	if old := ids[kept].id; got[0].id.Offset != old.Offset || got[0].id.Epoch == old.Epoch {
		t.Errorf("the id %s follows where %s was", got[0].id, old)
	}
}

func TestCursorsOfAnotherLogSkipNothing(t *testing.T) {
	n, other := fill(t), fill(t)
	check(t, os.Rename(other.cursorPath(), n.cursorPath()))
	if got := n.run(t).drain(t, "ahead"); len(got) != filled {
		t.Errorf("got %d events, want %d", len(got), filled)
	}
}

func TestAGoodChecksumOverABadBodyIsSkippedAndCounted(t *testing.T) {
	n := fill(t)
	log, err := wal.Open(filepath.Join(n.dir, testStream.String()), wal.Options{Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	w := log.NewWriter(func() []byte { return nil })
	w.SetSegmentBytes(1 << 20)
	bad := Header{First: event.ID{Epoch: 7, Offset: filled}, Count: 5, PayloadBytes: 50, blockBytes: 60, compressed: true}
	for _, body := range [][]byte{[]byte("no header"), append(bad.append(nil), "no zstd"...)} {
		_, err = w.Append(body)
		check(t, err)
	}
	_, err = w.Sync()
	check(t, err)
	w.Close()

	check(t, n.run(t).publish(filled+5, 1, 0, 0))
	if got := n.drain(t, "ahead"); len(got) != 1 || got[0].number != filled+5 || n.cursor("ahead").Dropped[DropCorrupt] != 5 {
		t.Errorf("got %+v, with %+v", got, n.cursor("ahead"))
	}
	report, err := n.stream.Inspect(func(*InspectedFrame) error { return nil })
	if err != nil || report.Events != filled+1 || len(report.Damage) != 1 || report.Damage[0].LostEvents != 5 {
		t.Errorf("inspection gives %+v, %v", report, err)
	}
}

func TestOnlyALockOrANewerFormatPreventsAStart(t *testing.T) {
	n := fill(t).start(t)
	if err := (&node{dir: n.dir}).tryStart(); !errors.Is(err, ErrLocked) {
		t.Errorf("a second store gives %v", err)
	}
	n.store.flushMu.Lock()
	check(t, n.store.cursors.put(boltfile.Seal(cursorVersion+1, []byte("anything"))))
	n.store.flushMu.Unlock()
	n.kill()
	if err := n.tryStart(); !errors.Is(err, ErrTooNew) {
		t.Errorf("a newer cursor file gives %v", err)
	}

	n = &node{dir: t.TempDir(), settings: smallLog(), sinks: n.sinks}
	for _, name := range []string{streamsDir, deadDir, cursorFileName} {
		check(t, os.WriteFile(filepath.Join(n.dir, name), []byte("in the way"), 0o600))
	}
	for _, name := range []string{reserveFileName, cursorFileName + ".new"} {
		check(t, os.MkdirAll(filepath.Join(n.dir, name, "in the way"), 0o750))
	}
	check(t, n.run(t).publish(0, filled, 0, 0))
	n.expectAllBut(t, 0)
}

func TestOpeningReadsOnlyTheEndsOfTheLog(t *testing.T) {
	n := fill(t)
	paths := n.segmentPaths()
	n.faults = func(op, path string) error {
		if op == "read" && path != paths[0] && path != paths[len(paths)-1] {
			t.Errorf("read %s", path)
		}
		return nil
	}
	store, err := Open(n.dir, Options{Log: slog.New(slog.DiscardHandler), Faults: n.faults})
	check(t, err)
	if end := store.Find(testStream).history.End; end != filled {
		t.Errorf("the stream ends at %d", end)
	}
	check(t, store.Close())
}

func FuzzFrame(f *testing.F) {
	b := event.NewBatch(0)
	for i := range 3 {
		b.Add(&event.Event{ID: event.ID{Epoch: uint64(i)}, Time: int64(i), Topic: []byte("t"), Attrs: event.Attrs{}.With("k", "v"), Payload: []byte("a\nb")})
		frame := pendingFrame{batch: b, packed: new(compression).pack(b), checkpoints: []event.Checkpoint{{Key: "k", Value: []byte("v")}}}
		frame.describe(event.ID{Epoch: 1, Offset: 2}, Clocks{Wall: 3})
		f.Add(append(frame.header.append(nil), frame.stored...))
		b.Add(&event.Event{Kind: event.Text, Payload: bytes.Repeat([]byte("z"), 150)})
	}
	head := (&history{End: 9, Epochs: []epoch{{1, 0}}}).head(1, Clocks{})
	f.Add(head.append(nil))
	f.Fuzz(func(t *testing.T, body []byte) {
		header, stored, err := parseBody(body, true)
		if err != nil {
			return
		}
		new(history).apply(&header)
		batch, err := unpack(&header, stored)
		if err != nil {
			return
		}
		defer batch.Release()
		count, size := 0, 0
		for e := range batch.Slice(header.First).Events() {
			count, size = count+1, size+len(e.Payload)+1
			e.Attrs.Get("k")
		}
		if count != header.Count || size != header.PayloadBytes {
			t.Fatalf("read %d events of %d bytes from %+v", count, size, header)
		}
	})
}
