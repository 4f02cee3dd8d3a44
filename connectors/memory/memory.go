// Package memory is the memory sink, for tests and benchmarks that run a node
// through the Go API. It encodes events and counts them, and can keep the
// latest. Nothing survives the process.
//
// What a sink took is read from its config, which outlives restarts of the sink:
//
//	records := definition.Sinks[0].Config.(*memory.Config).Captured()
package memory

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// SinkKind declares the memory sink.
var SinkKind = connectors.SinkKind{
	Name:      "memory",
	Summary:   "Counts events and can keep the latest in memory, for tests and benchmarks.",
	NewConfig: func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the memory sink, and what the sink has taken.
type Config struct {
	policy.Sending
	Encoder   codec.EncoderConfig `key:"encoder" doc:"How each event is encoded."`
	Capture   bool                `key:"capture" doc:"Keep each event's bytes and the time it arrived, for a Go program to read."`
	MaxEvents int                 `key:"max_events" min:"1" doc:"How many of the latest events capture keeps."`

	mu     sync.Mutex
	totals Totals
	// ring holds the captured records. Once it is full the oldest is at oldest.
	ring   []Record
	oldest int
}

// Record is one captured event.
type Record struct {
	ID event.ID
	// At is when the sink took the event.
	At time.Time
	// Bytes is the encoded event, with no newline after it. It is read-only.
	Bytes []byte
}

// Totals counts all that the sink has taken, captured or not.
type Totals struct {
	Events int64
	// Bytes is the size of the records, each with one byte for a newline.
	Bytes int64
}

// SetDefaults fills in the defaults.
func (c *Config) SetDefaults() {
	c.Sending.SetDefaults()
	c.MaxEvents = 1_000_000
}

// Traits has nothing to add.
func (*Config) Traits() connectors.SinkTraits { return connectors.SinkTraits{Local: true} }

// Totals gives the counts so far.
func (c *Config) Totals() Totals {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.totals
}

// Captured gives the latest events, oldest first. It is empty without capture.
func (c *Config) Captured() []Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Concat(c.ring[c.oldest:], c.ring[:c.oldest])
}

func (c *Config) add(sent Totals, records []Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Events += sent.Events
	c.totals.Bytes += sent.Bytes
	room := min(len(records), c.MaxEvents-len(c.ring))
	c.ring = append(c.ring, records[:room]...)
	for _, record := range records[room:] {
		c.ring[c.oldest] = record
		c.oldest = (c.oldest + 1) % len(c.ring)
	}
}

// NewSink makes the sink.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	return &sink{config: c, encoder: c.Encoder.New(env)}, nil
}

type sink struct {
	config  *Config
	encoder codec.Encoder
}

// Send takes all of the range or, if it cannot be read, none of it.
func (s *sink) Send(_ context.Context, d *connectors.Delivery) error {
	sent := Totals{Events: int64(d.Len())}
	var records []Record
	var err error
	if s.config.Capture {
		records, sent.Bytes, err = s.capture(d)
	} else {
		err = codec.EachChunk(s.encoder, d, 0, func(lines []byte, _ int) error {
			sent.Bytes += int64(len(lines))
			return nil
		})
	}
	if err == nil {
		s.config.add(sent, records)
	}
	return err
}

func (s *sink) capture(r *connectors.Delivery) (records []Record, size int64, err error) {
	now, encoded := time.Now(), make([]byte, 0, r.Bytes())
	records = make([]Record, 0, r.Len())
	index := -1
	err = r.Each(func(slice event.Slice) error {
		for e := range slice.Events() {
			start := len(encoded)
			var err error
			index++
			if encoded, err = s.encoder.Append(encoded, e); err != nil {
				codec.Omit(r, index, err)
				continue
			}
			records = append(records, Record{ID: e.ID, At: now, Bytes: slices.Clip(encoded[start:])})
		}
		return nil
	})
	return records, int64(len(encoded) + len(records)), err
}

func (*sink) Close() error { return nil }
