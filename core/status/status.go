// Package status describes a running node at one moment. The API, the metrics
// and the commands all show this one description, which holds no secret.
package status

import (
	"strings"
	"time"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
)

// State is what a connector is doing.
type State string

// The states of sources and sinks.
const (
	Running State = "running"
	// Retrying: it failed, and will try again by itself.
	Retrying State = "retrying"
	// Degraded: a sink has failed more than retry.max_attempts times in a row, or a
	// source goes on without some of its input.
	Degraded State = "degraded"
	// Blocked: someone has to fix something. No event is lost meanwhile.
	Blocked State = "blocked"
	// Waiting: a sink holds back by design, as for its interface, the day's budget or the clock.
	Waiting  State = "waiting"
	Disabled State = "disabled"
	// Paused: an operator holds a sink, until resume.
	Paused State = "paused"
	// Starting: a source is neither listening nor connected yet.
	Starting State = "starting"
	// Done: a source's input has ended.
	Done State = "done"
	// Removed: a sink has left the definition, and has a backlog or dead letters.
	Removed State = "removed"
)

// Failing reports whether a connector in this state has not got over its trouble.
func (s State) Failing() bool { return s == Retrying || s == Degraded || s == Blocked }

// The states that each role can be in.
var (
	SourceStates = []State{Starting, Running, Retrying, Degraded, Blocked, Done, Disabled}
	SinkStates   = []State{Running, Waiting, Retrying, Degraded, Blocked, Paused, Disabled, Removed}
)

// Error is a failure, and when it happened.
type Error struct {
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
}

// NewError records a failure that has just happened.
func NewError(err error) *Error { return &Error{err.Error(), time.Now()} }

// Node is the whole description.
type Node struct {
	ID         string    `json:"id"`
	Version    string    `json:"version"`
	ConfigHash string    `json:"config_hash"`
	Started    time.Time `json:"started"`
	// Time is the moment that is described.
	Time time.Time `json:"time"`
	// RepeatsPossible says why every sink replayed its stream, if they did.
	RepeatsPossible string `json:"repeats_possible,omitempty"`

	DiskFreeBytes   int64 `json:"disk_free_bytes"`
	MinFreeBytes    int64 `json:"min_free_bytes"`
	BudgetUsedBytes int64 `json:"budget_used_bytes"`
	// DiskFullSeconds is the time until held events bring the disk down to
	// MinFreeBytes, or nil if they will not.
	DiskFullSeconds *float64 `json:"seconds_until_disk_full"`

	Clock  streams.ClockStats `json:"clock"`
	Uplink Uplink             `json:"uplink"`
	Flash  Flash              `json:"flash"`
	// Revision is nil until one has been deployed, and Fleet unless the node belongs to one.
	Revision *Revision `json:"revision,omitempty"`
	Fleet    *Fleet    `json:"fleet,omitempty"`

	Reloads Reloads  `json:"reloads"`
	Sources []Source `json:"sources"`
	Streams []Stream `json:"streams"`
	Tasks   []Task   `json:"tasks"`
	Sinks   []Sink   `json:"sinks"`
}

// Reloads counts the reloads since the process started.
type Reloads struct {
	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
	// Error is set if the last one failed.
	Error *Error `json:"error,omitempty"`
}

// Connector is what sources and sinks have in common.
type Connector struct {
	ID        string `json:"id"`
	Kind      string `json:"kind,omitempty"`
	Stream    string `json:"stream"`
	State     State  `json:"state"`
	LastError *Error `json:"last_error,omitempty"`
	// EventsPerSecond is what it has lately stored or delivered.
	EventsPerSecond float64 `json:"events_per_second"`
}

// Source describes a source. Its counts start with the process.
type Source struct {
	Connector
	// ByStream is set if it is blocked only because its stream takes no events.
	ByStream bool `json:"blocked_by_stream,omitempty"`
	// Address is where it listens, if it does; several have commas between them.
	Address string            `json:"address,omitempty"`
	Events  uint64            `json:"events"`
	Bytes   uint64            `json:"bytes"`
	Dropped map[string]uint64 `json:"dropped,omitempty"`
	Refused map[string]uint64 `json:"refused_requests,omitempty"`
}

// Stream describes a stream.
type Stream struct {
	ID      string `json:"id"`
	Defined bool   `json:"defined"`
	Logged  bool   `json:"logged"`
	// Trouble says why it takes no events.
	Trouble string `json:"trouble,omitempty"`
	// Full is set if that trouble is a lack of room.
	Full bool `json:"full"`
	// Floor is the offset of the oldest event kept, and End that of the next.
	Floor uint64 `json:"floor"`
	End   uint64 `json:"end"`

	DiskBytes int64 `json:"disk_bytes"`
	// HeldBytes is the part of DiskBytes that HeldBy, the slowest required sink, still needs.
	HeldBytes int64  `json:"held_bytes"`
	HeldBy    string `json:"held_by,omitempty"`
	MaxBytes  int64  `json:"max_bytes"`
	RingBytes int64  `json:"ring_bytes"`

	OnFull policy.OnFull `json:"on_full,omitempty"`
	// GrowthBytesPerSecond is the trend of HeldBytes.
	GrowthBytesPerSecond float64 `json:"growth_bytes_per_second"`
	// FullSeconds is the time until the limit FullBy is reached, or nil if none will be.
	FullSeconds *float64 `json:"seconds_until_full"`
	FullBy      Limit    `json:"full_by,omitempty"`

	WrittenBytes int64             `json:"written_bytes"`
	Rolls        uint64            `json:"segment_rolls"`
	Trims        uint64            `json:"segment_trims"`
	Fsyncs       streams.Histogram `json:"-"`
}

// Limit names the key that ends a log's growth.
type Limit string

// The limits of a log.
const (
	ByMaxBytes Limit = "wal.max_bytes"
	ByMinFree  Limit = "node.min_free"
)

// Sink describes a sink. Its Totals go on across restarts, and with LagEvents
// account for every event of its stream since the sink's start.
type Sink struct {
	Connector
	// Guarantee is exactly_once, at_least_once or best_effort.
	Guarantee string `json:"guarantee,omitempty"`
	Required  bool   `json:"required"`
	// WaitsFor says why its state is Waiting.
	WaitsFor string `json:"waits_for,omitempty"`
	streams.Totals
	Cursor     uint64  `json:"cursor"`
	LagEvents  uint64  `json:"lag_events"`
	LagBytes   int64   `json:"lag_bytes"`
	LagSeconds float64 `json:"lag_seconds"`
	// Behind is set if the lag is more than a working sink has in hand.
	Behind bool `json:"behind"`
	// DrainSeconds is the time until it is no longer behind, or nil if the lag does not shrink.
	DrainSeconds  *float64 `json:"seconds_to_drain"`
	MaxLagBytes   int64    `json:"max_lag_bytes,omitempty"`
	MaxLagSeconds float64  `json:"max_lag_seconds,omitempty"`
	// SinceStart is the part of Totals that this process has counted.
	SinceStart streams.Totals `json:"since_start"`

	// Letters describes the dead letters that are there now.
	Letters Letters `json:"letters"`

	Retries       uint64            `json:"retries"`
	SentBytes     uint64            `json:"wire_sent_bytes"`
	ReceivedBytes uint64            `json:"wire_received_bytes"`
	Sends         streams.Histogram `json:"-"`
}

// TaskPrefix makes, of a task's id, the name of its cursor and its dead letters.
const TaskPrefix = "task:"

// Task describes a task. What it has taken in counts as delivered.
type Task struct {
	Sink
	Outputs []string `json:"outputs"`
	// These count from the start of the process. Failed is the new dead letters,
	// and AtLimit the keys that found a step at its max_keys.
	Out      uint64 `json:"out"`
	Filtered uint64 `json:"filtered"`
	Failed   uint64 `json:"failed"`
	AtLimit  uint64 `json:"at_key_limit"`
	// Keys is the size of its steps' state.
	Keys int64 `json:"keys"`
}

// TaskOf gives the task that a cursor's description is of, if it is of one.
func TaskOf(s Sink) (t Task, ok bool) {
	s.ID, ok = strings.CutPrefix(s.ID, TaskPrefix)
	return Task{Sink: s}, ok
}

// Letters describes a sink's dead letters.
type Letters struct {
	Pending   uint64 `json:"pending"`
	DiskBytes int64  `json:"disk_bytes"`
	// Lost counts those that dead_letters.on_full or damage took.
	Lost uint64 `json:"lost"`
}

// Reloaded says what a reload did. A connector that restarted is in both lists.
type Reloaded struct {
	ConfigHash string   `json:"config_hash"`
	Stopped    []string `json:"stopped,omitempty"`
	Started    []string `json:"started,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
}

// Replayed says what became of the dead letters that were sent again.
type Replayed struct {
	Delivered uint64 `json:"delivered"`
	Refused   uint64 `json:"refused"`
}

// Rewound says how a sink's cursor moved, or would have.
type Rewound struct {
	streams.Move
	DryRun bool `json:"dry_run"`
	// Short is set if the place that was asked for is older than the log.
	Short bool `json:"short"`
}

// Held says whether a sink is paused, and whether the call made it so.
type Held struct {
	Paused  bool `json:"paused"`
	Changed bool `json:"changed"`
}

// Purged counts the dead letters that were deleted.
type Purged struct {
	Purged uint64 `json:"purged"`
}
