// Package connectors is the contract between Outfall and its kinds of source,
// sink and step.
//
// A connector only connects, moves data and closes. Batching, retries,
// splitting, dead letters, cursors and restarts belong to the engine. A kind
// is a name and a config struct, whose tags declare its keys (see package
// conf). Constructors open no socket and no file, so a node starts with every
// destination down. Kinds never import each other.
package connectors

import (
	"context"
	"io"
	"log/slog"
	"net"
	"time"
)

// Kinds is what one build of Outfall can run.
type Kinds struct {
	Sources []SourceKind
	Sinks   []SinkKind
	Steps   []StepKind
	// LeftOut gives, for the name of each kind that this build lacks, the build
	// tag that left it out.
	LeftOut map[string]string
}

// Sample is the value of one series of the node's own metrics.
type Sample struct {
	Name   string
	Labels map[string]string
	Value  float64
}

// Env is what the node gives each connector.
type Env struct {
	// ID is the connector's id, and Stream that of its stream.
	ID, Stream string
	// Node and Labels are node.id and node.labels.
	Node   string
	Labels map[string]string
	// Version is the build's version, for a User-Agent.
	Version string
	// Log names the connector, and bounds the rate of a repeating message.
	Log *slog.Logger
	// Dial opens a connection whose bytes are counted for this connector.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Listen gives a TCP listener, which the connector closes when it stops.
	// The node keeps the socket while a reload restarts the connector, so no
	// connection is refused meanwhile.
	Listen func(address string) (net.Listener, error)
	// ListenPacket is Listen for UDP.
	ListenPacket func(address string) (*PacketConn, error)
	// Connected is called by a source with the trait Connects, in each Run, once
	// the server has accepted its login and what it asks to read.
	Connected func()
	// Degraded is Connected for a source that can go on without some of its input.
	// cause says what is missing, for status to show, or is nil once nothing is.
	Degraded func(cause error)
	// ExactlyOnce is called by a Pinned sink that learns only from its
	// destination whether repeats are dropped there. Status shows its last word.
	ExactlyOnce func(bool)
	// Budget bounds the input that all sources together hold in memory.
	Budget *Budget
	// UntilSync is how long a source's stream would keep a publication that is not
	// HeldUp waiting for the fsync. Without it, a source publishes what it has at once.
	UntilSync func() time.Duration
	// Metrics gives the node's own metrics as they are now: the series of each
	// family whose name is wanted, which is asked of every family.
	Metrics func(wanted func(name string) bool) ([]Sample, error)
	// DiskRoom is how many more bytes a sink may write under dir. On the data
	// directory's disk that is down to half of node.min_free, which leaves
	// room for cursors; on another disk the node sets no limit.
	DiskRoom func(dir string) int64
	// Stdin and Stdout are the process's own.
	Stdin  io.Reader
	Stdout io.Writer
}
