// Package example is the sink that CONTRIBUTING.md walks through. No build has
// it. It sends each range to a TCP service as lines, then an empty line, and
// reads a one-line verdict.
package example

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the example sink.
var SinkKind = connectors.SinkKind{
	Name:        "example",
	Summary:     "Sends events as lines to a service that confirms them.",
	EndpointKey: "address",
	NewConfig:   func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the example sink.
type Config struct {
	policy.Sending
	Address string              `key:"address" required:"true" doc:"The service's host and port."`
	Encoder codec.EncoderConfig `key:"encoder" doc:"How each event is written."`
}

func (c *Config) Validate(r conf.Report) { c.Encoder.ValidateLines(r) }

func (*Config) Traits() connectors.SinkTraits { return connectors.SinkTraits{} }

func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	return &sink{env, c.Address, c.Encoder.New(env)}, nil
}

func (c *Config) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	conn, err := env.Dial(ctx, "tcp", c.Address)
	if err != nil {
		return connectors.Diagnose(err)
	}
	defer conn.Close()
	return connectors.Pass(c.Address + " takes connections")
}

type sink struct {
	env     connectors.Env
	address string
	encoder codec.Encoder
}

func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	conn, err := s.env.Dial(ctx, "tcp", s.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = codec.EachChunk(s.encoder, d, 0, func(lines []byte, _ int) error {
		_, err := conn.Write(lines)
		d.Progress()
		return err
	})
	if err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "\n"); err != nil {
		return err
	}
	verdict, err := bufio.NewReader(conn).ReadSlice('\n')
	if err != nil {
		return err
	}
	return classify(strings.TrimSpace(string(verdict)))
}

func (*sink) Close() error { return nil }

func classify(verdict string) error {
	err := fmt.Errorf("the service answered %q", verdict)
	switch verdict {
	case "ok":
		return nil
	case "denied":
		return policy.Fail(policy.Blocked, err)
	case "invalid":
		return policy.Fail(policy.Refused, err)
	}
	return err
}
