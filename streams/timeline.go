package streams

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/outfall/outfall/wal/boltfile"
)

const (
	timelineFileName = "clock"
	// maxEras is room for a thousand boots that begin with a wrong clock.
	maxEras = 4096
	// leastStep is the smallest change of the wall clock that counts as setting it.
	leastStep = 500 * time.Millisecond
)

func stepped(a, b int64) bool { return time.Duration(a-b).Abs() >= leastStep }

// era is a stretch of one boot in which the wall clock was not set.
type era struct {
	Boot uint64 `json:"boot"`
	// Since is the uptime at which the node noticed it.
	Since time.Duration `json:"since"`
	// Booted is the wall clock less the uptime.
	Booted int64 `json:"booted"`
	// Noted is the first view that has it.
	Noted        view `json:"noted"`
	Synchronised bool `json:"synchronised,omitempty"`
	Wrong        bool `json:"wrong,omitempty"`
}

// covers holds on after synchronisation is lost: such a clock only drifts.
func (e era) covers(c Clocks) bool {
	return e.Noted != 0 && e.Boot == c.Boot && !stepped(e.Booted, c.booted()) && (e.Synchronised || !c.Synchronised)
}

// view names what was known of the wall clock at some moment, by the running
// clock. Events that are read under one view always have the same times.
type view int64

const (
	// asFixed stands for the views that FixTimes has stored.
	asFixed view = -1
	// asStored leaves every event as it is. Pins that name no view have it.
	asStored view = 0
	// plainView knows of no step.
	plainView  view = 1
	everything view = math.MaxInt64
)

// timeline is the eras in order. It never changes.
type timeline struct {
	// eras leaves out earlier boots whose frames say all that there is to say.
	eras []era
	// view is the earliest that has all that bears on any event.
	view view
}

func newTimeline(eras []era) *timeline {
	t := &timeline{view: plainView}
	for len(eras) > 0 {
		n := slices.IndexFunc(eras, func(e era) bool { return e.Boot != eras[0].Boot })
		if n < 0 {
			n = len(eras)
		}
		matters := slices.ContainsFunc(eras[:n], func(e era) bool { return e.Wrong || stepped(e.Booted, eras[0].Booted) })
		if matters {
			t.view = eras[n-1].Noted
		}
		if matters || n == len(eras) {
			t.eras = append(t.eras, eras[:n]...)
		}
		eras = eras[n:]
	}
	t.eras = t.eras[max(0, len(t.eras)-maxEras):]
	return t
}

func (t *timeline) last() (e era) {
	if n := len(t.eras); n > 0 {
		return t.eras[n-1]
	}
	return e
}

// of gives those eras of a boot that a view has.
func (t *timeline) of(boot uint64, v view) []era {
	end := len(t.eras)
	for end > 0 && (t.eras[end-1].Boot != boot || t.eras[end-1].Noted > v) {
		end--
	}
	start := end
	for start > 0 && t.eras[start-1].Boot == boot {
		start--
	}
	return t.eras[start:end]
}

// loadTimeline fails only for a newer format. Without the file, times that
// needed correction are left as they are.
func (st *Store) loadTimeline() error {
	var eras []era
	sealed, err := os.ReadFile(filepath.Join(st.dir, timelineFileName))
	if err == nil {
		eras, err = boltfile.UnsealJSON[[]era](cursorVersion, sealed)
	}
	switch {
	case errors.Is(err, ErrTooNew):
		return err
	case err == nil:
		known := newTimeline(eras)
		st.clock.known.Store(known)
		st.clock.resumeFrom(time.Duration(known.last().Noted))
	case !errors.Is(err, fs.ErrNotExist):
		st.logger.Warn("the record of the clock's steps is lost, so earlier times cannot be corrected", "cause", err)
	}
	st.clock.saved = st.clock.known.Load()
	return nil
}

// firmView stores the timeline if it has changed, and gives the latest view that a restart would find.
func (st *Store) firmView() view {
	c := st.clock
	c.saveMu.Lock()
	defer c.saveMu.Unlock()
	known := c.known.Load()
	if known == c.saved || st.readOnly {
		return c.saved.view
	}
	text, err := json.Marshal(known.eras)
	if err == nil {
		_, err = st.faults.WriteFile(filepath.Join(st.dir, timelineFileName), boltfile.Seal(cursorVersion, text), 0o640)
	}
	if err != nil {
		st.logger.Error("cannot store the clock's steps, and will try again", "error", err)
	} else {
		c.saved = known
	}
	return c.saved.view
}
