package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/grpcio"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// SinkKind declares the outfall sink.
var SinkKind = connectors.SinkKind{
	Name:        "outfall",
	Summary:     "Sends events to another node, compressed and exactly once.",
	EndpointKey: "address",
	NewConfig:   func() connectors.SinkConfig { return new(SinkConfig) },
}

// SinkConfig holds the keys of an outfall sink.
type SinkConfig struct {
	policy.Sending
	Address string      `key:"address" required:"true" doc:"Where the other node's outfall source listens, as host:port."`
	Token   conf.Secret `key:"token" doc:"The token of that source."`
	TLS     *conf.TLS   `key:"tls" doc:"Connect with TLS."`
}

// SetDefaults makes ranges long. One is sent at a time, which keeps order, and
// its blocks go out without waiting for each other, so the link rests for only
// one round trip in each.
func (c *SinkConfig) SetDefaults() {
	c.Sending.SetDefaults()
	c.BatchSize.Bytes, c.MaxBufferAge = 128*policy.MiB, policy.BufferAge(200*time.Millisecond)
}

func (c *SinkConfig) Validate(r conf.Report) {
	host, ok := conf.HostOf(c.Address)
	if c.Address != "" && !ok {
		r.Error("address", "this is not a host and a port", "write one like hub.example.com:9465, with no scheme")
	}
	switch {
	case !c.Token.IsSet() || c.TLS.On():
	case c.TLS == nil && !conf.IsLoopback(host):
		r.Error("token", "the token would cross the network in clear", "add tls: {enabled: true}, or say tls: {enabled: false}")
	default:
		r.Warn("token", "the token goes out in clear", "set tls.enabled: true")
	}
}

func (*SinkConfig) Traits() connectors.SinkTraits {
	return connectors.SinkTraits{
		Serial: true, ExactlyOnce: true, Forwards: true,
		Ordered: "the other node passes events on as they arrive, also to its sinks that need them in order",
	}
}

func (c *SinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) { return c.newSink(env) }

func (c *SinkConfig) newSink(env connectors.Env) (*sink, error) {
	labels := url.Values{}
	for name, value := range env.Labels {
		labels.Set(name, value)
	}
	target := grpcio.Target{Address: c.Address, Secure: c.TLS.On(), TLS: c.TLS, Metadata: func() []string {
		if !c.Token.IsSet() {
			return nil
		}
		return []string{"authorization", "Bearer " + c.Token.Reveal()}
	}}
	// It allocates on first use.
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(event.BatchBytes), zstd.WithLowerEncoderMem(true))
	return &sink{
		Client: grpcio.NewClient(target, env), batchSize: c.BatchSize, zstd: compressor,
		sender: sender{node: env.Node, stream: env.Stream, sink: env.ID, labels: labels.Encode()},
	}, err
}

// Check makes a call with no events.
func (c *SinkConfig) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	s, err := c.newSink(env)
	if err == nil {
		defer s.Close()
		_, err = s.Unary(ctx, forwardMethod, (&block{sender: s.sender.append(nil), layout: event.BlockLayout}).append(nil))
	}
	if err != nil {
		return grpcio.Diagnose(err)
	}
	return connectors.Pass("an outfall source at " + c.Address + " accepts this node")
}

type sink struct {
	*grpcio.Client
	sender    sender
	batchSize policy.BatchSize
	zstd      *zstd.Encoder
}

// heldUpBytes is the size of range that speaks of a backlog, whatever batch_size is.
const heldUpBytes = 64 << 10

func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	from := s.sender
	events, bytes := s.batchSize.Limits()
	from.generation, from.heldUp = d.Generation, int64(d.Len()) >= events || int64(d.Bytes()) >= min(bytes/2, heldUpBytes)
	return s.Call(ctx, forwardMethod, func(stream grpcio.Stream) error {
		answered := make(chan error, 1)
		go func() { answered <- awaitAcks(stream, d) }()
		w := blockWriter{stream: stream, zstd: s.zstd, sender: from.append(nil)}
		unsent := w.write(d)
		stream.CloseSend()
		err := <-answered
		if unsent != nil && !errors.Is(unsent, io.EOF) { // which only says that the call has ended
			return unsent
		}
		return err
	})
}

// awaitAcks moves the cursor as events are acknowledged, since on a slow link a
// call can last for hours.
func awaitAcks(stream grpcio.Stream, d *connectors.Delivery) error {
	for confirmed := 0; ; {
		answer, err := stream.Receive()
		switch {
		case err != nil && confirmed == d.Len():
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("the other node acknowledged %d of %d events", confirmed, d.Len())
		case err != nil:
			return err
		}
		if stored, err := readAck(answer); err == nil && stored > uint64(confirmed) && stored <= uint64(d.Len()) {
			if d.Progress(); int(stored) < d.Len() {
				d.Advance(int(stored))
			}
			confirmed = int(stored)
		}
	}
}
