package socket

import (
	"context"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/codec/syslog"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// The sources.
var (
	TCPSource = connectors.SourceKind{
		Name:      "tcp",
		Summary:   "Takes lines from TCP connections.",
		NewConfig: func() connectors.SourceConfig { return new(TCPSourceConfig) },
	}
	UDPSource = connectors.SourceKind{
		Name:      "udp",
		Summary:   "Takes UDP datagrams.",
		NewConfig: func() connectors.SourceConfig { return new(UDPSourceConfig) },
	}
	SyslogSource = connectors.SourceKind{
		Name:      "syslog",
		Summary:   "Takes syslog messages over UDP, TCP and TLS.",
		NewConfig: func() connectors.SourceConfig { return new(SyslogSourceConfig) },
	}
)

// The values of mode.
const (
	modeTCP = "tcp"
	modeUDP = "udp"
)

// Listener holds the keys of a source that takes connections.
type Listener struct {
	conf.Socket
	MaxMessageSize policy.Size `key:"max_message_size" min:"64KiB" max:"8MiB" doc:"The longest line or message on a connection. A longer one is skipped and counted."`
}

// SetDefaults leaves the address to the kind.
func (l *Listener) SetDefaults() { l.MaxMessageSize = policy.MiB }

// examineUDP checks an address alone, since UDP cannot authenticate.
func examineUDP(r conf.Report, listen string) { conf.Socket{Listen: listen, Auth: "none"}.Examine(r) }

// TCPSourceConfig holds the keys of the tcp source.
type TCPSourceConfig struct {
	Listener
	Decoder codec.DecoderConfig `key:"decoder" doc:"How each connection's bytes become events."`
}

// SetDefaults chooses a port on loopback.
func (c *TCPSourceConfig) SetDefaults() { c.Listen = "127.0.0.1:5170" }

// Validate checks the address and the decoder.
func (c *TCPSourceConfig) Validate(r conf.Report) {
	c.Examine(r)
	c.Decoder.ValidateWithoutTopic(r)
}

// Traits names the socket.
func (c *TCPSourceConfig) Traits() connectors.SourceTraits {
	return connectors.SourceTraits{Listen: []connectors.Socket{{Address: c.Listen}}}
}

// Check tries the address.
func (c *TCPSourceConfig) Check(_ context.Context, env connectors.Env) connectors.Finding {
	return checkSockets(env, c.Traits().Listen)
}

// NewSource makes the source.
func (c *TCPSourceConfig) NewSource(env connectors.Env) (connectors.Source, error) {
	return &server{env: env, keys: &c.Listener, sockets: c.Traits().Listen, newReader: func(from *sender) streamReader {
		return newLineReader(&c.Decoder, from)
	}}, nil
}

// UDPSourceConfig holds the keys of the udp source.
type UDPSourceConfig struct {
	Listen  string              `key:"listen" doc:"The address to listen on, as host:port."`
	Decoder codec.DecoderConfig `key:"decoder" doc:"How each datagram becomes events."`
}

// SetDefaults chooses a port on loopback.
func (c *UDPSourceConfig) SetDefaults() { c.Listen = "127.0.0.1:5170" }

// Validate checks the address and the decoder.
func (c *UDPSourceConfig) Validate(r conf.Report) {
	examineUDP(r, c.Listen)
	c.Decoder.ValidateWithoutTopic(r)
}

// Traits names the socket, and says that senders never wait.
func (c *UDPSourceConfig) Traits() connectors.SourceTraits {
	return connectors.SourceTraits{Listen: []connectors.Socket{{Address: c.Listen, UDP: true}}, CannotPushBack: true}
}

// Check tries the address.
func (c *UDPSourceConfig) Check(_ context.Context, env connectors.Env) connectors.Finding {
	return checkSockets(env, c.Traits().Listen)
}

// NewSource makes the source.
func (c *UDPSourceConfig) NewSource(env connectors.Env) (connectors.Source, error) {
	decoder := c.Decoder.NewMessages(nil)
	var message codec.Message
	return &server{env: env, sockets: c.Traits().Listen, readDatagram: func(to codec.Batches, from *sender, data []byte, now int64) {
		message = codec.Message{Attrs: from.attrs, Time: now, Payload: data}
		decoder.Decode(to, &message)
		from.warnOfKept(decoder.Kept())
	}}, nil
}

// SyslogSourceConfig holds the keys of the syslog source.
type SyslogSourceConfig struct {
	Listener
	Mode     string      `key:"mode" enum:"udp,tcp" doc:"The one transport to listen on. The default is both, or only TCP if tls is set."`
	Timezone syslog.Zone `key:"timezone" doc:"The zone of RFC 3164's times, which name none: UTC, Local, a name such as Europe/Berlin, or an offset such as +05:30."`
}

// SetDefaults chooses a port on loopback that needs no privilege.
func (c *SyslogSourceConfig) SetDefaults() { c.Listen = "127.0.0.1:5514" }

// Validate checks the address, and that TLS has TCP beneath it.
func (c *SyslogSourceConfig) Validate(r conf.Report) {
	switch {
	case c.Mode != modeUDP:
		c.Examine(r)
	case c.TLS.On():
		r.Error("tls", "TLS needs TCP, but the mode is udp", "remove mode or tls")
	default:
		examineUDP(r, c.Listen)
	}
}

// Traits names the sockets.
func (c *SyslogSourceConfig) Traits() (traits connectors.SourceTraits) {
	if c.Mode != modeUDP {
		traits.Listen = append(traits.Listen, connectors.Socket{Address: c.Listen})
	}
	if c.Mode != modeTCP && !c.TLS.On() {
		traits.Listen, traits.CannotPushBack = append(traits.Listen, connectors.Socket{Address: c.Listen, UDP: true}), true
	}
	return traits
}

// Check tries the addresses.
func (c *SyslogSourceConfig) Check(_ context.Context, env connectors.Env) connectors.Finding {
	return checkSockets(env, c.Traits().Listen)
}

// NewSource makes the source.
func (c *SyslogSourceConfig) NewSource(env connectors.Env) (connectors.Source, error) {
	messages := &syslogMessages{parser: syslog.Parser{Zone: c.Timezone}}
	return &server{
		env: env, keys: &c.Listener, sockets: c.Traits().Listen, readDatagram: messages.addDatagram,
		newReader: func(from *sender) streamReader {
			return &frameReader{messages: messages, from: from}
		},
	}, nil
}

func checkSockets(env connectors.Env, sockets []connectors.Socket) (finding connectors.Finding) {
	for _, socket := range sockets {
		check := connectors.CheckListen
		if socket.UDP {
			check = connectors.CheckListenPacket
		}
		if finding = check(env, socket.Address); finding.Verdict != connectors.Passed {
			break
		}
	}
	return finding
}
