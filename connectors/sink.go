package connectors

import (
	"context"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// SinkKind declares a kind of sink.
type SinkKind struct {
	// Name is what users type after kind.
	Name string
	// Summary is one sentence for lists of kinds.
	Summary string
	// EndpointKey is the config key that run --endpoint sets, if any.
	EndpointKey string
	// BareBatchSizeIsBytes makes a batch_size without a unit count bytes.
	BareBatchSizeIsBytes bool
	// NewConfig gives a pointer to a zero config struct, ready for decoding.
	NewConfig func() SinkConfig
}

// SinkConfig is a sink's decoded and validated keys.
type SinkConfig interface {
	// Settings comes with an embedded policy.Sending.
	Settings() *policy.Sending
	Traits() SinkTraits
	// NewSink has no side effects. It is called again after a panic.
	NewSink(env Env) (Sink, error)
}

// Successor is a SinkConfig with From that needs keys of the sink that it names,
// such as its credentials. It restarts whenever that sink's keys change.
type Successor interface {
	// Follow is called once, after both are validated.
	Follow(from SinkConfig)
}

// SinkTraits is what the engine must know about a configured sink.
type SinkTraits struct {
	// Unconfirmed says why the destination never confirms a send, if it does
	// not. Validation then refuses at_least_once.
	Unconfirmed string
	// Serial sinks take one send at a time. Validation refuses a larger
	// max_in_flight.
	Serial bool
	// Local is set if the sink sends nothing over a network, so that the uplink's rules pass it by.
	Local bool
	// Ordered says why the destination needs events in their order, if it does.
	Ordered string
	// Pinned sinks deduplicate by Delivery.Token, so each range's bounds are
	// stored before it is first sent.
	Pinned bool
	// ExactlyOnce is set if the destination ends up with no repeats.
	ExactlyOnce bool
	// Forwards is set if the sink sends what event.Slice.Compressed gives.
	Forwards bool
	// Claims names what no other sink may use too, such as a file's path.
	Claims string
	// Leaves says what the sink's receipts speak of, if it gives any.
	Leaves Goods
	// From is the id of the sink whose receipts this one reads in place of a
	// stream, and Takes what they must speak of.
	From  string
	Takes Goods
}

// NeedsOrder says why the sink cannot take new events before a backlog, or nothing.
func (t SinkTraits) NeedsOrder() string {
	if t.From != "" {
		return "a sink with from takes files in the order in which they were finished"
	}
	return t.Ordered
}

// Goods is what one sink finishes and another can take further.
type Goods string

// The kinds of goods.
const (
	ParquetFiles   Goods = "Parquet files"
	ParquetObjects Goods = "Parquet objects"
)

// Loss says why a send that succeeded did not deliver some events.
type Loss string

// The losses that a sink can report.
const (
	// NoValue: the event holds nothing for this sink, such as no number for metrics.
	NoValue Loss = "no_value"
	// Discarded: the destination dropped events without saying which.
	Discarded Loss = "discarded"
)

// Sink takes events out.
type Sink interface {
	// Send returns nil once the destination has all of the range's events. It
	// makes one attempt, connecting first if need be, and returns soon after
	// ctx ends. A *policy.Failure gives an error its class. Up to
	// max_in_flight calls run at once.
	Send(ctx context.Context, d *Delivery) error
	// Close is called once, after the last Send has returned.
	Close() error
}

// Delivery is one attempt to send a range. Its functions are safe for
// concurrent use until Send returns.
type Delivery struct {
	event.Range
	// Token names the node, stream, sink, epoch, bounds and generation. It is
	// the same whenever this range is sent again, and no other range has it.
	// It is printable ASCII.
	Token string
	// Generation is the part of the token that rises when events are sent again
	// on purpose.
	Generation uint64
	// Replay is set if the events are dead letters that go out again.
	Replay bool
	// Progress tells the engine that data moved. An attempt times out when it
	// has not been called for the sink's timeout. It is cheap.
	Progress func()
	// Confirm is for destinations that take events one by one. Before Send
	// fails, it says that those from index i up to j have arrived, so that they
	// are not sent again. The failure then speaks of the others. It is called
	// once for a run of events, not for each, and never by a Pinned sink.
	Confirm func(i, j int)
	// Advance is for long ranges. It says that the first n events have arrived,
	// and moves the cursor past them at once, so the range cannot be walked
	// again. It is never called by a Pinned sink, or by one with a Position.
	Advance func(n int)
	// Refuse says that the events from index i up to j were left out, since the
	// destination can never take them. If Send succeeds they become dead
	// letters with this cause, and the others count as delivered. It spares a
	// sink that knows the culprits the engine's search for them.
	Refuse func(i, j int, cause error)
	// Lose counts so many of the events as dropped, if Send succeeds.
	Lose func(why Loss, events int)
	// Receipt describes, as a JSON object, something that this send finished
	// and synced. If Send succeeds, the sinks that name this one in from get
	// it as an event, and the range is not sent again. It copies its argument.
	Receipt func(object []byte)
	// Position is for Serial sinks that keep their own place.
	Position Position
}

// Position is a Serial sink's own place in its destination, such as the size
// of a file, stored with its cursor. Cursors reach the disk every few seconds,
// so after a crash the sink gets an earlier position, and then the events that
// followed it again, perhaps in other ranges.
type Position interface {
	// Load gives the position that goes with the start of this range, or nil.
	// The caller does not change it.
	Load() []byte
	// Save replaces that position, and returns once it and the cursor are on disk.
	Save(position []byte) error
	// Keep sets the position that goes with the end of this range. It takes
	// effect if Send succeeds.
	Keep(position []byte)
}
