// Package otlphttp is the otlp_http sink: OTLP in protobuf, posted by package
// httpsink. It has no part of gRPC, so it is in every build.
package otlphttp

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec/otlp"
	"github.com/outfall/outfall/connectors/codec/protobuf"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/connectors/internal/otlpsink"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the otlp_http sink.
var SinkKind = connectors.SinkKind{
	Name:        "otlp_http",
	Summary:     "Sends logs and metrics to an OpenTelemetry receiver over HTTP.",
	EndpointKey: "endpoint",
	NewConfig:   func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the otlp_http sink.
type Config struct {
	otlpsink.Keys
	Compression string `key:"compression" enum:"none,gzip,zstd" doc:"How the body is compressed. Every receiver takes gzip."`
}

func (c *Config) SetDefaults() { c.Compression = httpsink.NoCompression }

func (c *Config) Validate(r conf.Report) {
	c.Requests(c.Compression).ValidateAs("endpoint", r)
	path, signal := strings.TrimRight(c.Endpoint.Reveal().Path, "/"), c.Signal()
	for _, other := range []otlp.Signal{otlp.Logs, otlp.Metrics} {
		if other != signal && strings.HasSuffix(path, other.Path()) {
			r.Error("endpoint", "the path is that of "+string(other)+", but the sink sends "+string(signal), "set signal_type: "+string(other))
		}
	}
}

func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	return httpsink.New(c.Requests(c.Compression), c.protocol(env), env), nil
}

// Check posts a request that holds nothing.
func (c *Config) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	return httpsink.Check(ctx, c.Requests(c.Compression), c.protocol(env), env)
}

func (c *Config) protocol(env connectors.Env) httpsink.Protocol {
	exporter := c.Exporter(env)
	return httpsink.Protocol{
		ContentType: otlp.ContentType, Path: c.Signal().Path(), Classify: classify,
		Exchange: func(a *httpsink.Attempt) error {
			return exporter.Export(a.Delivery, func(signal otlp.Signal, request []byte) ([]byte, error) {
				// The signals' paths differ only in their last part.
				reply, err := a.PostTo(string(signal), len(request), func(body io.Writer) error {
					_, err := body.Write(request)
					return err
				})
				if err != nil || !isProtobuf(reply) {
					return nil, err
				}
				return reply.Body, nil
			})
		},
	}
}

func isProtobuf(r *httpsink.Reply) bool {
	return strings.HasPrefix(r.Header.Get("Content-Type"), otlp.ContentType)
}

// classify retries a 500, though OTLP says not to: it does not speak of the events.
func classify(r *httpsink.Reply) (policy.Class, bool) {
	class, failed := httpsink.ByStatusOfAPI(r)
	if failed && isProtobuf(r) {
		for status := protobuf.Read(r.Body); status.Next(); {
			if status.Number == 2 { // google.rpc.Status.message, which the error is to quote
				r.Body = status.Bytes
			}
		}
	}
	if r.Status == http.StatusBadRequest && bytes.Contains(r.Body, []byte("body too large")) { // as the Collector says it
		class = policy.TooLarge
	}
	return class, failed
}
