package otlp

import (
	"cmp"
	"context"
	"encoding/base64"
	"net"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/codec/otlp"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/grpcio"
	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/connectors/internal/otlpsink"
)

// SinkKind declares the otlp_grpc sink.
var SinkKind = connectors.SinkKind{
	Name:        "otlp_grpc",
	Summary:     "Sends logs and metrics to an OpenTelemetry receiver over gRPC.",
	EndpointKey: "endpoint",
	NewConfig:   func() connectors.SinkConfig { return new(SinkConfig) },
}

// SinkConfig holds the keys of the otlp_grpc sink.
type SinkConfig struct {
	otlpsink.Keys
	Compression string `key:"compression" enum:"none,gzip" doc:"How each request is compressed."`
}

func (c *SinkConfig) SetDefaults() { c.Compression = httpsink.NoCompression }

func (c *SinkConfig) Validate(r conf.Report) {
	c.Requests(c.Compression).ValidateAs("endpoint", r)
	if target := c.Endpoint.Reveal(); strings.Trim(target.Path, "/") != "" || target.RawQuery != "" || target.User != nil {
		r.Error("endpoint", "a gRPC endpoint has no path, query or credentials", "write one like http://localhost:4317, or use otlp_http")
	}
}

func (c *SinkConfig) client(env connectors.Env) *grpcio.Client {
	target, port := c.Endpoint.Reveal(), "4317"
	if target.Scheme == "https" {
		port = "443"
	}
	return grpcio.NewClient(grpcio.Target{
		Address: net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), port)), Secure: target.Scheme == "https", TLS: c.TLS,
		Metadata: c.metadata, Gzip: c.Compression == "gzip",
	}, env)
}

func (c *SinkConfig) metadata() (pairs []string) {
	for name, value := range c.Headers {
		if value.IsSet() {
			pairs = append(pairs, name, strings.TrimSpace(value.Reveal()))
		}
	}
	switch {
	case c.Auth == nil:
	case c.Auth.Token.IsSet():
		pairs = append(pairs, "authorization", "Bearer "+strings.TrimSpace(c.Auth.Token.Reveal()))
	default:
		pairs = append(pairs, "authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(c.Auth.Username+":"+c.Auth.Password.Reveal())))
	}
	return pairs
}

func (c *SinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	return &sink{c.client(env), c.Exporter(env)}, nil
}

// Check exports a request that holds nothing.
func (c *SinkConfig) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	client := c.client(env)
	defer client.Close()
	if _, err := client.Unary(ctx, c.Signal().Method(), nil); err != nil {
		return grpcio.Diagnose(err)
	}
	return connectors.Pass(c.Endpoint.String() + " takes " + string(c.Signal()))
}

type sink struct {
	*grpcio.Client
	exporter *codec.OTLPExporter
}

func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	return s.exporter.Export(d, func(signal otlp.Signal, request []byte) ([]byte, error) {
		d.Progress()
		return s.Unary(ctx, signal.Method(), request)
	})
}
