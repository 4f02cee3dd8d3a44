package releases

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// draftsFile holds the drafts, in an archive of a release that has a registry.
const draftsFile = "drafts.json"

// fillRegistry deploys the sink first, and then second as well, and leaves third a draft.
func fillRegistry(s *site) {
	var sinks []string
	for _, id := range []string{"first", "second", "third"} {
		sinks = append(sinks, fmt.Sprintf(`{"id": %q, "kind": "memory", "config": {"max_buffer_age": "20ms"}}`, id))
		s.Write(draftsFile, fmt.Appendf(nil, `{"version": 1, "sinks": [%s]}`, strings.Join(sinks, ", ")))
		s.Command("registry", "import", draftsFile).Expect(0)
		if id != "third" {
			s.Command("registry", "deploy", "--note", "add "+id).Expect(0)
		}
	}
}

func takeUpRegistry(t *testing.T, s *site) {
	s.AwaitMetric(4*round, "outfall_sink_delivered_events_total", "sink=second")

	var drafts, stored struct{ Sinks []map[string]any }
	rig.Must(t, json.Unmarshal([]byte(s.Command("registry", "export").Expect(0).Stdout()), &drafts))
	rig.Must(t, json.Unmarshal(s.Read(draftsFile), &stored))
	if !reflect.DeepEqual(drafts, stored) {
		t.Errorf("the drafts are %v, want %v", drafts, stored)
	}

	var history struct {
		Items []struct {
			Number  int
			Note    string
			Current bool
		}
	}
	rig.Must(t, json.Unmarshal([]byte(s.Command("registry", "history", "--json").Expect(0).Stdout()), &history))
	if got, want := fmt.Sprint(history.Items), "[{2 add second true} {1 add first false}]"; got != want {
		t.Errorf("the history is %s, want %s", got, want)
	}

	s.Command("registry", "deploy").Expect(0)
	s.AwaitMetric(4*round, "outfall_sink_delivered_events_total", "sink=third")
	s.Command("registry", "rollback", "1").Expect(0)
	if m := s.Metrics(); m.Sum("outfall_sink_state", "sink=first", "state=running") != 1 || m.Sum("outfall_sink_state", "sink=second", "state=running") != 0 {
		t.Error("after a rollback the node does not run revision 1")
	}
}
