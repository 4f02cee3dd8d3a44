package fleet

import (
	"strings"
	"time"
)

const (
	// missedBeats is how many heartbeats a node may miss before it counts as gone.
	missedBeats    = 3
	maxReasonBytes = 1024
)

// State is where a node stands.
type State string

// The states that a node reports.
const (
	// Running: no trial is on, and the last one, if any, did not fail.
	Running State = "running"
	// Trying: it applies a revision, or watches its own health under it.
	Trying State = "trying"
	// Passed: it is healthy, and waits for the rest of the rollout.
	Passed State = "passed"
	// Refused: the revision does not validate here, and nothing changed.
	Refused State = "refused"
	// Reverted: the revision was unhealthy here, and the node went back.
	Reverted State = "reverted"
	// Stuck: it should go back and cannot, and keeps trying.
	Stuck State = "stuck"
	// Modified: something else has been deployed through the node's own API.
	Modified State = "modified"
)

// The states that only an operator can see.
const (
	// Behind: it is running, but not yet what the plan wants.
	Behind State = "behind"
	// Offline: it has stopped, or missed its heartbeats.
	Offline State = "offline"
	// Unreadable: its report is damaged, or of a newer version.
	Unreadable State = "unreadable"
)

// report is what a node says of itself.
type report struct {
	versioned
	ID string `json:"id"`
	// Home stands for the hardware and the data directory, and Session for the process.
	Home    string            `json:"home"`
	Session string            `json:"session"`
	Build   string            `json:"build,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	BeatMS  int64             `json:"beat_ms"`
	Stopped bool              `json:"stopped,omitempty"`
	standing
	Load
}

// standing is a node's place in the plan.
type standing struct {
	Runs  Ref   `json:"runs,omitzero"`
	State State `json:"state"`
	// About is the revision that a state other than Running or Modified speaks of.
	About  Ref    `json:"about,omitzero"`
	Reason string `json:"reason,omitempty"`
}

// Load sums up how a node copes.
type Load struct {
	BacklogEvents uint64 `json:"backlog_events"`
	BacklogBytes  int64  `json:"backlog_bytes"`
	// Failing counts the sources, tasks and sinks that are in trouble.
	Failing int `json:"failing"`
}

// silentAfter is the age at which the writer of a report counts as gone.
func silentAfter(beatMS int64) time.Duration {
	return missedBeats * time.Duration(beatMS) * time.Millisecond
}

func shorten(reason string) string {
	return strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
}
