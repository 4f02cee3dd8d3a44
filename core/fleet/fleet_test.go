package fleet

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/status"
)

func TestSelectors(t *testing.T) {
	labels := map[string]string{"site": "a", "ring": "x=y"}
	for text, want := range map[string]bool{
		"site=a": true, "site=b": false, "site = a , ring=x=y": true, "site!=a": false, "site=a,other!=z": true, "other=": true, "site=a,other=z": false,
	} {
		if s, err := ParseSelector(text); err != nil || s.Matches(labels) != want {
			t.Errorf("%q gives %v, %v", text, s, err)
		}
	}
	for _, text := range []string{"", "site", "=a", "!=a", "site==a", "site=a,", "ring!=last site=a", `site!="a"`, "site!=a*", "site!=a|b"} {
		if s, err := ParseSelector(text); err == nil {
			t.Errorf("%q gives %v", text, s)
		}
	}
}

func TestANodeWantsTheNewestReleaseThatMatches(t *testing.T) {
	var p plan
	release := func(id string, selector ...string) []Ref {
		p.Rollout = &Rollout{Revision: Revision{Ref: Ref{ID: id}, Selector: selector}}
		return p.release()
	}
	want := func(site, id string) {
		t.Helper()
		if got := p.wanted("gw", map[string]string{"site": site}); got.ID != id {
			t.Errorf("a node at %s wants %s, not %s", site, got.ID, id)
		}
	}
	release("all")
	release("narrow", "site=a", "ring=1")
	if gone := release("a", "site=a"); !slices.Equal(gone, []Ref{{ID: "narrow"}}) || !p.wasReleased("narrow") {
		t.Errorf("superseded: %v", gone)
	}
	want("a", "a")
	want("b", "all")
	p.Rollout = &Rollout{Revision: Revision{Ref: Ref{ID: "next"}}, Lease: time.Minute}
	want("a", "a")
	p.Rollout.Through = rank("gw")
	p.lapse(time.Minute)
	want("a", "next")
	p.lapse(time.Minute + 1)
	want("a", "a")
	if p.wasReleased("next") {
		t.Error("a halted revision counts as released")
	}
}

func TestHealth(t *testing.T) {
	const observe = 10 * time.Second
	finds := func(f connectors.Finding) func(context.Context) connectors.Finding {
		return func(context.Context) connectors.Finding { return f }
	}
	passes, fails := finds(connectors.Pass("")), finds(connectors.Fail(connectors.CauseDNS, "no such host"))
	// A part is well until the second from, then as first says, and from second 12 on as later does, if given.
	for name, c := range map[string]struct {
		first, later Vital
		from         int
		verdictAt    int
		failure      string
	}{
		"idle":                     {first: Vital{State: status.Running, Check: passes}, verdictAt: 10},
		"idle, and wrong":          {first: Vital{State: status.Running, Check: fails}, verdictAt: 11, failure: "no such host"},
		"delivers all the same":    {first: Vital{State: status.Running, Check: fails, Delivered: 1}, verdictAt: 10},
		"waits by design":          {first: Vital{State: status.Waiting, Check: fails, Backlog: 5}, verdictAt: 10},
		"gathers a batch":          {first: Vital{State: status.Running, Check: passes, Backlog: 5}, verdictAt: 31},
		"a few bad events":         {first: Vital{State: status.Running, Delivered: 99, Refused: 1}, verdictAt: 10},
		"refuses most":             {first: Vital{State: status.Running, Delivered: 1, Refused: 2}, verdictAt: 10, failure: "2 of 3"},
		"never reaches its broker": {first: Vital{State: status.Starting}, verdictAt: 41, failure: "does not start"},
		"stumbles at the end":      {first: Vital{State: status.Retrying}, from: 9, later: Vital{State: status.Running}, verdictAt: 12},
		"fails from the end on":    {first: Vital{State: status.Blocked}, from: 9, verdictAt: 19, failure: "blocked"},
	} {
		synctest.Test(t, func(t *testing.T) {
			e := newExaminer(observe)
			for second := range 100 {
				v := c.first
				if second < c.from {
					v = Vital{State: status.Running}
				} else if second >= 12 && c.later.State != "" {
					v = c.later
				}
				if healthy, failure := e.look(t.Context(), []Vital{v}); healthy || failure != nil {
					if second != c.verdictAt || healthy != (c.failure == "") || failure != nil && !strings.Contains(failure.Error(), c.failure) {
						t.Errorf("%s: at second %d, healthy is %t, and the failure %v", name, second, healthy, failure)
					}
					return
				}
				time.Sleep(time.Second)
			}
			t.Errorf("%s: no verdict", name)
		})
	}
}

func TestARecordThatCannotBeReadIsNoRecord(t *testing.T) {
	dir := t.TempDir()
	if err := (record{Trial: &trial{Before: 7}}).save(dir); err != nil {
		t.Fatal(err)
	}
	if r, err := loadRecord(dir); err != nil || r.Trial.Before != 7 {
		t.Errorf("%+v, %v", r, err)
	}
	for _, text := range []string{"", `{"v":1,"trial":{},"local":"x"}`, `{"v":2,"trial":{}}`} {
		if err := os.WriteFile(filepath.Join(dir, recordFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if r, err := loadRecord(dir); err == nil || r.Trial != nil {
			t.Errorf("%q gives %+v, %v", text, r, err)
		}
	}
}

// ailing is a node whose one sink fails.
type ailing struct{ Host }

func (ailing) Revision() (uint64, bool) { return 1, true }
func (ailing) Vitals() []Vital          { return []Vital{{Name: "sink cloud", State: status.Retrying}} }

func TestARevisionIsBlamedOnlyIfNATSStillAnswers(t *testing.T) {
	for answers, want := range map[bool]State{true: Reverted, false: ""} {
		synctest.Test(t, func(t *testing.T) {
			a := NewAgent(Options{Host: ailing{}, DataDir: t.TempDir()})
			a.connected = true // as it seems until the next heartbeat
			go func() {
				select {
				case <-a.news:
				case <-t.Context().Done():
					return
				}
				a.update(func() { a.connected, a.consulted = answers, time.Now() })
			}()
			if end, _ := a.observe(t.Context(), &attempt{Revision: Revision{Observe: time.Minute}}); end.reason == "" || end.blame != want {
				t.Errorf("NATS answers: %t, and the trial ends with %+v", answers, end)
			}
		})
	}
}
