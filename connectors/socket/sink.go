package socket

import (
	"context"
	"fmt"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/codec/syslog"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// The sinks.
var (
	TCPSink = connectors.SinkKind{
		Name:        "tcp",
		Summary:     "Writes events as lines to one TCP connection.",
		EndpointKey: "address",
		NewConfig:   func() connectors.SinkConfig { return new(TCPSinkConfig) },
	}
	UDPSink = connectors.SinkKind{
		Name:        "udp",
		Summary:     "Sends each event as a UDP datagram.",
		EndpointKey: "address",
		NewConfig:   func() connectors.SinkConfig { return new(UDPSinkConfig) },
	}
	SyslogSink = connectors.SinkKind{
		Name:        "syslog",
		Summary:     "Sends events as syslog messages over UDP, TCP or TLS.",
		EndpointKey: "address",
		NewConfig:   func() connectors.SinkConfig { return new(SyslogSinkConfig) },
	}
)

// Peer holds the keys of every sink here.
type Peer struct {
	policy.Sending
	Address string `key:"address" required:"true" doc:"Where events go, as host:port."`
}

// Validate checks the form of the address.
func (p *Peer) Validate(r conf.Report) {
	if _, ok := conf.HostOf(p.Address); p.Address != "" && !ok {
		r.Error("address", fmt.Sprintf("%q is not a host and a port", p.Address), `write one like logs.example.com:514 or "[::1]:514"`)
	}
}

// Stream holds the keys of a sink that keeps a connection.
type Stream struct {
	TLS    *conf.TLS   `key:"tls" doc:"Connect with TLS."`
	Resend policy.Size `key:"resend" max:"64MiB" doc:"How much of what was last written is kept in memory, to be sent again if the connection breaks. It should be no less than the peer's receive buffer. 0 gives fewer repeats, and loses what the peer had not read."`
}

// SetDefaults covers the 6 MiB to which Linux has long let a receive buffer grow.
func (s *Stream) SetDefaults() { s.Resend = 6 * policy.MiB }

var (
	streamTraits   = connectors.SinkTraits{Serial: true}
	datagramTraits = connectors.SinkTraits{Serial: true, Unconfirmed: "UDP has no acknowledgement"}
)

// TCPSinkConfig holds the keys of the tcp sink.
type TCPSinkConfig struct {
	Peer
	Stream
	Encoder codec.EncoderConfig `key:"encoder" doc:"How each event is written."`
}

// Validate checks that the encoder makes lines.
func (c *TCPSinkConfig) Validate(r conf.Report) { c.Encoder.ValidateLines(r) }

// Traits says that there is one connection, so sends take turns.
func (*TCPSinkConfig) Traits() connectors.SinkTraits { return streamTraits }

// Check connects.
func (c *TCPSinkConfig) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	return newStreamSink(&c.Peer, &c.Stream, nil, env).check(ctx)
}

// NewSink makes the sink.
func (c *TCPSinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	encoder := c.Encoder.New(env)
	if c.Encoder.Type == codec.EncodeRaw {
		encoder = rawLines{encoder}
	}
	return newStreamSink(&c.Peer, &c.Stream, asLines(encoder), env), nil
}

// UDPSinkConfig holds the keys of the udp sink.
type UDPSinkConfig struct {
	Peer
	Encoder codec.EncoderConfig `key:"encoder" doc:"How each event is written in its datagram."`
}

// Traits says that nothing confirms a datagram.
func (*UDPSinkConfig) Traits() connectors.SinkTraits { return datagramTraits }

// Check resolves the address.
func (c *UDPSinkConfig) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	return checkDatagrams(ctx, c.Address, env)
}

// NewSink makes the sink.
func (c *UDPSinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	sink := &datagramSink{address: c.Address, encoder: c.Encoder.New(env), env: env}
	// Receivers of these formats want every line ended, the last one too.
	sink.endsLines = c.Encoder.Type == codec.EncodeJSONLines || c.Encoder.Type == codec.EncodeInflux || c.Encoder.Type == codec.EncodePrometheus
	return sink, nil
}

// SyslogSinkConfig holds the keys of the syslog sink.
type SyslogSinkConfig struct {
	Peer
	Mode string `key:"mode" enum:"tcp,udp" doc:"The transport."`
	Stream
	Framing string `key:"framing" enum:"newline,octet_counting" doc:"How messages are told apart over TCP. The default is octet_counting with tls, and newline without."`
	syslog.Keys
	Encoder struct {
		Type string `key:"type" enum:"syslog" doc:"The one format of this sink."`
	} `key:"encoder" doc:"Accepted so that a file can name the format."`
}

// SetDefaults chooses TCP, which can keep the promise of at_least_once.
func (c *SyslogSinkConfig) SetDefaults() { c.Mode, c.Encoder.Type = modeTCP, codec.EncodeSyslog }

// Validate refuses what UDP cannot do.
func (c *SyslogSinkConfig) Validate(r conf.Report) {
	if c.Mode == modeUDP && c.TLS.On() {
		r.Error("tls", "TLS needs TCP, but the mode is udp", "remove mode or tls")
	}
	if c.Mode == modeUDP && c.Framing != "" {
		r.Error("framing", "over UDP each message is a datagram, and needs no framing", "remove framing")
	}
}

// Traits are those of the transport.
func (c *SyslogSinkConfig) Traits() connectors.SinkTraits {
	if c.Mode == modeUDP {
		return datagramTraits
	}
	return streamTraits
}

// Check is that of the transport.
func (c *SyslogSinkConfig) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	if c.Mode == modeUDP {
		return checkDatagrams(ctx, c.Address, env)
	}
	return newStreamSink(&c.Peer, &c.Stream, nil, env).check(ctx)
}

// NewSink makes the sink.
func (c *SyslogSinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	counted := c.Framing == "octet_counting" || c.Framing == "" && c.TLS.On()
	// Many receivers split a datagram at its newlines, so only a length makes one safe.
	encoder := codec.NewSyslogEncoder(&c.Keys, env, counted)
	switch {
	case c.Mode == modeUDP:
		return &datagramSink{address: c.Address, encoder: encoder, env: env}, nil
	case counted:
		return newStreamSink(&c.Peer, &c.Stream, withLengths(encoder), env), nil
	}
	return newStreamSink(&c.Peer, &c.Stream, asLines(encoder), env), nil
}
