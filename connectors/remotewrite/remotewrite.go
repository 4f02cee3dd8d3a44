// Package remotewrite is the remote_write sink: Prometheus remote write 1.0.
// Package metric makes the requests, and package httpsink posts them.
//
// One request is out at a time, which keeps each series in time order.
// Prometheus stores nothing of a request in which it refuses one sample, and
// does not say which. Two refusals of many samples are sorted out here: those that
// are too old, and those sent again after a crash. Any other is left to the
// engine's search.
package remotewrite

import (
	"context"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/codec/metric"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the remote_write sink.
var SinkKind = connectors.SinkKind{
	Name:        "remote_write",
	Summary:     "Writes the numbers in events to Prometheus, or to a server that speaks its remote write.",
	EndpointKey: "url",
	NewConfig:   func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the remote_write sink.
type Config struct {
	URL conf.URL `key:"url" required:"true" doc:"Where samples are posted, such as http://prometheus:9090/api/v1/write."`
	httpsink.Client
	Encoder codec.EncoderConfig `key:"encoder" doc:"How events become samples. Its type is remote_write."`
}

// SetDefaults fills in the defaults.
func (c *Config) SetDefaults() {
	c.Client.SetDefaults()
	// A number takes more room as a sample than it did as text.
	c.BatchSize.Bytes, c.Encoder.Type = 512*policy.KiB, codec.EncodeRemoteWrite
}

// Validate checks the rules between keys.
func (c *Config) Validate(r conf.Report) {
	c.keys(httpsink.NoCompression).Validate(r)
	c.Encoder.ValidateOnly(r, codec.EncodeRemoteWrite)
}

func (c *Config) keys(compression string) *httpsink.Keys {
	return &httpsink.Keys{URL: c.URL, Client: c.Client, Compression: compression}
}

// Traits makes the sink serial, and asks for order.
func (*Config) Traits() connectors.SinkTraits {
	return connectors.SinkTraits{Serial: true, Ordered: codec.SeriesOrder}
}

// NewSink makes the sink. Its bodies come compressed.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	view := metric.NewView(c.Encoder.MetricOptions(env))
	return httpsink.New(c.keys(httpsink.NoCompression), httpsink.Protocol{
		Headers: metric.WriteHeaders(), Classify: classify,
		Exchange: func(a *httpsink.Attempt) error {
			w := view.Write()
			defer w.Release()
			return (&attempt{Attempt: a, write: w}).run()
		},
	}, env), nil
}

// Check posts a request with no series.
func (c *Config) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	return httpsink.Check(ctx, c.keys(httpsink.Snappy), httpsink.Protocol{Headers: metric.WriteHeaders(), Classify: classify}, env)
}
