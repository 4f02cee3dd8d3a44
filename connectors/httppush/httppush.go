// Package httppush is the http_push sink: it posts each range to a URL as
// lines, and judges the reply by its status. Package httpsink does the posting.
package httppush

import (
	"cmp"
	"io"
	"mime"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/httpsink"
)

// SinkKind declares the http_push sink.
var SinkKind = connectors.SinkKind{
	Name:                 "http_push",
	Summary:              "Posts batches of events to an HTTP endpoint.",
	EndpointKey:          "url",
	BareBatchSizeIsBytes: true,
	NewConfig:            func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the http_push sink.
type Config struct {
	httpsink.Keys
	ContentType string              `key:"content_type" doc:"The Content-Type header. The default is the encoder's."`
	Encoder     codec.EncoderConfig `key:"encoder" doc:"How each event is written in the body."`
}

// Validate checks compression and content_type. Decoding has run the rules of the embedded keys.
func (c *Config) Validate(r conf.Report) {
	if c.Encoder.Type == codec.EncodeRemoteWrite && c.Compression != "none" {
		r.Error("compression", "the remote_write encoder compresses its bodies itself", "remove compression")
	}
	if c.ContentType == "" {
		return
	}
	if mediaType, _, err := mime.ParseMediaType(c.ContentType); err != nil || !strings.Contains(mediaType, "/") ||
		strings.ContainsAny(c.ContentType, "\r\n") {
		r.Error("content_type", "this is not a media type", "write one like application/x-ndjson or text/plain")
	}
}

// Economise compresses too, unless the body is compressed or labelled already.
func (c *Config) Economise(given func(key string) bool) {
	c.Sending.Economise(given)
	encoded := c.Encoder.Type == codec.EncodeRemoteWrite
	for name, value := range c.Headers {
		encoded = encoded || strings.EqualFold(name, "Content-Encoding") && value.IsSet()
	}
	if !encoded && !given("compression") {
		c.Compression = "gzip"
	}
}

// Traits asks for order if the format does.
func (c *Config) Traits() connectors.SinkTraits {
	return connectors.SinkTraits{Ordered: c.Encoder.Ordered()}
}

// NewSink makes the sink.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	return httpsink.New(&c.Keys, c.protocol(env), env), nil
}

func (c *Config) protocol(env connectors.Env) httpsink.Protocol {
	encoder := c.Encoder.New(env)
	p := httpsink.Protocol{
		ContentType: cmp.Or(c.ContentType, encoder.ContentType()),
		Encode:      func(body io.Writer, d *connectors.Delivery) error { return codec.WriteBody(encoder, body, d) },
		Classify:    httpsink.ByStatus,
	}
	if whole, ok := encoder.(codec.BodyEncoder); ok {
		p.Headers = whole.Headers()
	}
	return p
}
