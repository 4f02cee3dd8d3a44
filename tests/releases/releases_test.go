// Package releases keeps, for each release, the folder of a node that was
// stopped with work undone, and shows that this version takes up all of it.
//
// An archive in testdata is never changed once its release is out. To add one:
//
//	go test ./tests/releases -write VERSION
package releases

import (
	"archive/zip"
	"bytes"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
)

// The input comes in rounds of so many events. Before the archive is made, the
// first is delivered but for one dead letter, the second is pinned, and the third
// only stored. A fourth comes afterwards.
const round = 100

func TestMain(m *testing.M) {
	if flag.Parse(); *release != "" {
		rig.Run(os.TempDir(), writeArchive)
	}
	m.Run()
}

// site is a node and its destinations.
type site struct {
	*rig.Node
	t           rig.T
	ledger      *rig.Ledger
	cloud, held *rig.Receiver
	store       *lake.MockStore
}

func newSite(t rig.T) *site {
	corpus, err := rig.NewCorpus([]byte(`{"time":"2026-03-01T08:30:00Z","device":"oven","celsius":21.5}` + "\n"))
	rig.Must(t, err)
	s := &site{Node: rig.NewNode(t), t: t, ledger: &rig.Ledger{Corpus: corpus}, store: lake.NewMockStore(t)}
	s.cloud, s.held = rig.NewReceiver(t, s.ledger), rig.NewReceiver(t, s.ledger)
	s.Launch = rig.Launch{
		// Checkpoints and receipts hold absolute paths. The node's file gives them by way
		// of the working directory, so that they are the same in any folder.
		Wrapper: []string{"env", "-C", s.Dir},
		Env:     []string{lake.NoMetadataService, "ADMIN=" + s.Admin, "CLOUD=" + s.cloud.URL, "HELD=" + s.held.URL, "STORE=" + s.store.URL},
	}
	return s
}

// feed appends a round to the source's file.
func (s *site) feed() {
	file, err := os.OpenFile(filepath.Join(s.Dir, "in.jsonl"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	rig.Must(s.t, err)
	_, err = file.Write(s.ledger.Take(round))
	rig.Must(s.t, err)
	rig.Must(s.t, file.Close())
}

func (s *site) awaitRead() {
	s.AwaitMetric(int64(s.ledger.Issued()), "outfall_task_in_events_total")
}

func TestThisVersionOpensWhatEachReleaseStored(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.zip")
	if rig.Must(t, err); len(paths) == 0 {
		t.Fatal("testdata has no archive")
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".zip"), func(t *testing.T) {
			t.Parallel()
			archive, err := zip.OpenReader(path)
			rig.Must(t, err)
			defer archive.Close()
			s := newSite(t)
			rig.Must(t, os.CopyFS(s.Dir, archive))
			takeUp(t, s)
		})
	}
}

func takeUp(t *testing.T, s *site) {
	unshipped := map[string][]byte{}
	for name := range rig.Files(t, filepath.Join(s.Dir, "lake")) {
		if strings.HasSuffix(name, ".parquet") {
			unshipped["shipped/"+name] = s.Read("lake/" + name)
		}
	}
	first := s.ledger.Take(round)
	s.ledger.Take(2 * round)
	s.cloud.Up().Add(bytes.Replace(first, s.deadLetter(), nil, 1))
	s.held.Up().Add(first)
	s.Command("inspect").Expect(0)
	s.feed()
	s.Start()
	s.awaitRead()

	for _, sink := range []string{"cloud", "bucket", "files", "shipped"} {
		s.AwaitDrained(sink)
	}
	if m := s.Metrics(); m.Sum("outfall_sink_state", "sink=held", "state=paused") != 1 || s.held.Counts().Distinct != round || s.cloud.Counts().Lost != 1 {
		t.Errorf("want the paused sink to wait and the other to lack its dead letter, but they have %v and %v", s.held.Counts(), s.cloud.Counts())
	}
	s.Command("resume", "held").Expect(0)
	s.Command("dead", "replay", "cloud").Expect(0)
	s.cloud.AwaitEachOnce(t)
	s.held.AwaitEachOnce(t)
	for _, sink := range []string{"held", "bucket", "files"} {
		s.AwaitMetric(4*round, "outfall_sink_delivered_events_total", "sink="+sink) // totals go on across restarts
	}
	if rig.Files(t, s.Dir)[draftsFile] != nil {
		takeUpRegistry(t, s)
	}
	s.Stop()

	objects, bucket := s.store.Objects(), &rig.Tally{Ledger: s.ledger}
	bucket.Add(first)
	for key, content := range objects {
		if strings.HasPrefix(key, "bucket/") {
			bucket.Add(content)
		}
	}
	bucket.WantEachOnce(t)
	if pinned := string(s.Read(pinnedFile)); objects[pinned] == nil {
		t.Errorf("the pinned range did not go out as %s, but among %v", pinned, slices.Sorted(maps.Keys(objects)))
	}
	if len(unshipped) == 0 {
		t.Error("the archive has no file that waits to be shipped")
	}
	for key, content := range unshipped {
		if !bytes.Equal(objects[key], content) {
			t.Errorf("%s was not shipped", key)
		}
	}

	s.Command("run", "--until-done").Expect(0)
	if got, want := string(s.Read("hours.jsonl")), `{"device":"oven","time":"2026-03-01T08:00:00.000000000Z","seq_count":400,"seq_sum":400000079800}`+"\n"; got != want {
		t.Errorf("the window that was open gave %s, want %s", got, want)
	}
}

func (s *site) deadLetter() []byte { return s.ledger.Corpus.Append(nil, 42, 1) }
