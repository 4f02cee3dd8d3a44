package stdio

import (
	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/pipe"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the stdout sink.
var SinkKind = connectors.SinkKind{
	Name:      "stdout",
	Summary:   "Writes events to standard output, one a line.",
	NewConfig: func() connectors.SinkConfig { return new(SinkConfig) },
}

// SinkConfig holds the keys of the stdout sink.
type SinkConfig struct {
	policy.Sending
	Encoder codec.EncoderConfig `key:"encoder" doc:"How each event is written."`
}

// Validate checks that the encoder makes lines.
func (c *SinkConfig) Validate(r conf.Report) { c.Encoder.ValidateLines(r) }

// Traits says that there is one output, so sends take turns.
func (*SinkConfig) Traits() connectors.SinkTraits {
	return connectors.SinkTraits{Local: true, Serial: true}
}

// NewSink makes the sink.
func (c *SinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	return pipe.NewSender(env.Stdout, c.Encoder.New(env)), nil
}
