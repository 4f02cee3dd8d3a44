package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/outfall/outfall/connectors/memory"
	"github.com/outfall/outfall/core"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
)

// The internal source has no far end, so it brings its own cases.
var internalCases = map[string]func(*sourceTrial){
	"full log": func(s *sourceTrial) {
		s.sender.keys, s.maxBytes, s.sinkDown = `interval: 10ms, metrics: ["*"]`, 64*policy.KiB, true
		s.boot()
		eventually(s.t, "the log is full", func() bool { return s.node.Stats().Streams[0].Trouble != "" })
		s.stop()
		s.boot()
		s.raiseSink()
		s.awaitReadings()
		s.stop()
	},
	"unknown metric": func(s *sourceTrial) {
		s.sender.keys = "interval: 10ms, metrics: [main, outfall_task_keys, process_*, outfall_sink_lag]"
		s.boot()
		eventually(s.t, "the other metrics flow", func() bool { return s.source().Events > 0 })
		if source := s.source(); source.State != status.Degraded || !strings.Contains(source.LastError.Message, "called outfall_sink_lag;") {
			s.t.Errorf("the source is %s: %+v", source.State, source.LastError)
		}
		s.stop()
	},
}

// ownSamples gives a node's readings of itself, as a metric encoder words them, up to the last one wanted.
func ownSamples(t *testing.T, keys, last string) string {
	n := startNode(t, t.TempDir(), `
node: {id: gw}
streams: [{id: default, wal: {sync_interval: 5ms}}]
sources: [{id: in, kind: internal, config: {interval: 10ms, `+keys+`}}]
sinks: [{id: out, kind: memory, config: {capture: true, encoder: {type: prometheus_text}}}]`, core.Options{})
	defer n.stop()
	var lines []string
	eventually(t, "a reading arrives", func() bool {
		lines = nil
		for _, record := range n.def.Sinks[0].Config.(*memory.Config).Captured() {
			lines = append(lines, strings.TrimSpace(string(record.Bytes)))
		}
		return slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, last) })
	})
	return strings.Join(lines, "\n")
}

func TestTheNodesOwnMetricsAreSamples(t *testing.T) {
	for _, c := range []struct {
		keys, last   string
		has, hasNone []string
	}{{
		last:    `outfall_stream_held_bytes{node="gw",stream="default"} `,
		has:     []string{`outfall_sink_lag_events{node="gw",sink="out",stream="default"} `, `source="in",state="running"} 1 `},
		hasNone: []string{`state="blocked"`, "reason=", "outfall_build_info"},
	}, {
		keys:    "metrics: [outfall_stream_fsync_seconds, outfall_*_until_full]",
		last:    `outfall_stream_seconds_until_full{node="gw",stream="default"} +Inf `,
		has:     []string{"outfall_stream_fsync_seconds_count{", "outfall_stream_fsync_seconds_sum{"},
		hasNone: []string{"outfall_sink_", "_bucket"},
	}} {
		text := ownSamples(t, c.keys, c.last)
		for _, part := range slices.Concat(c.has, c.hasNone) {
			if want := slices.Contains(c.has, part); strings.Contains(text, part) != want {
				t.Errorf("with %q, holding %s should be %t of:\n%.3000s", c.keys, part, want, text)
			}
		}
	}
}
