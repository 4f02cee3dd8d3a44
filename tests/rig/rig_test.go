package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestEventsAreJSONWithTheirNumbers(t *testing.T) {
	for _, corpus := range []*Corpus{Telemetry(1, 7), Logs(1, 70), Waveforms(1, 3)} {
		want := 1_000_099_950
		for line := range bytes.Lines(corpus.Append(nil, 99_950, 200)) {
			var event struct{ Seq int }
			if err := json.Unmarshal(line, &event); err != nil || event.Seq != want {
				t.Fatalf("%s: number %d, want %d; error %v", line, event.Seq, want, err)
			}
			want++
		}
		if want != 1_000_100_150 {
			t.Fatalf("the events ended before %d", want)
		}
	}
}

// Every other test trusts the tally to see a fault.
func TestTallyTellsFaultsApart(t *testing.T) {
	ledger := &Ledger{Corpus: Telemetry(1, 50)}
	e := slices.Collect(bytes.Lines(ledger.Take(6)))
	changed := bytes.Replace(e[2], []byte("good"), []byte("gold"), 1)
	neverSent := ledger.Corpus.Append(nil, 6, 1)
	path := filepath.Join(t.TempDir(), "events")
	Must(t, os.WriteFile(path, slices.Concat(e[0], e[1], e[1], changed, neverSent, e[4], e[5][:len(e[5])-1]), 0o600))

	tally := Tally{Ledger: ledger}
	tally.AddFile(t, path)
	got := tally.Counts()
	got.LastArrival = time.Time{}
	want := Counts{Distinct: 3, Repeated: 1, Altered: 3, FirstAltered: string(changed), Lost: 3, FirstLost: 2, LastLost: 5}
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestTallyFindsNumbersInRewrittenEvents(t *testing.T) {
	ledger := &Ledger{Corpus: Telemetry(1, 50)}
	ledger.Take(2)
	tally := Tally{Ledger: ledger, Rewritten: true}
	tally.Add([]byte(`{"freq":"1000000000","seq":"1000000001"}` + "\n" + `{"freq":1000000000}` + "\n"))
	if got := tally.Counts(); got.Distinct != 1 || got.Altered != 1 || got.Lost != 1 || got.FirstLost != 0 {
		t.Fatal(got)
	}
}

func TestLoadOutlastsAnOutageAndRefusals(t *testing.T) {
	ledger := &Ledger{Corpus: Telemetry(1, 50)}
	receiver := NewReceiver(t, ledger)
	senders := ledger.Start(t, Load{URL: receiver.URL, Events: 1003, PerRequest: 10, Connections: 4, Broken: Resend})
	var requests atomic.Int64
	receiver.Serve(func(*http.Request, []byte) int {
		if requests.Add(1) <= 5 {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	senders.Wait()
	receiver.AwaitEachOnce(t)
	if ledger.Acknowledged() != 1003 || senders.Accepted() != 101 || senders.Refused() != 5 {
		t.Fatalf("%d events in %d requests, %d refused", ledger.Acknowledged(), senders.Accepted(), senders.Refused())
	}
}

func TestTryCleansUpAfterEveryEnd(t *testing.T) {
	never := make(chan struct{})
	defer close(never)
	for want, end := range map[string]func(T){
		"<nil>":   func(T) {},
		"refused": func(t T) { t.Fatalf("refused") },
		"panic":   func(T) { panic("broken") },
	} {
		cleaned := 0
		err := Try(t.TempDir(), Patience, func(t T) {
			t.Cleanup(func() { cleaned++ })
			end(t)
		})
		if cleaned != 1 || !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%s: cleaned up %d times, and gave %v", want, cleaned, err)
		}
	}
	if Try(t.TempDir(), time.Millisecond, func(T) { <-never }) == nil {
		t.Error("a body that hangs did not fail")
	}
}
