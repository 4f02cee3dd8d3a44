package mqtt

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// SinkKind declares the mqtt_publish sink.
var SinkKind = connectors.SinkKind{
	Name:        "mqtt_publish",
	Summary:     "Publishes each event to an MQTT broker.",
	EndpointKey: "url",
	NewConfig:   func() connectors.SinkConfig { return new(SinkConfig) },
}

// Headers gives envelope.Keys a second name, so that both Keys can be embedded.
type Headers = envelope.Keys

// SinkConfig holds the keys of the mqtt_publish sink.
type SinkConfig struct {
	policy.Sending
	Keys
	Topic         codec.Template      `key:"topic" required:"true" doc:"The topic of each message: a template, such as site/{node}/{topic}."`
	QoS           int                 `key:"qos" min:"0" max:"1" doc:"At 1 an event is delivered once the broker acknowledges it, at 0 once it is written."`
	Retain        bool                `key:"retain" doc:"Asks the broker to keep each topic's last message for new subscribers."`
	Will          *Will               `key:"will" doc:"A message that the broker publishes if the connection ends without a goodbye."`
	Window        int                 `key:"window" min:"1" max:"65535" doc:"The most messages that await an acknowledgement. An MQTT 5 broker may set fewer."`
	MaxPacketSize policy.Size         `key:"max_packet_size" doc:"The largest packet that the broker takes, for one that does not say. An event that needs more is a dead letter."`
	Encoder       codec.EncoderConfig `key:"encoder" doc:"How each event is written in its message."`
	Headers
}

// Will holds the keys under will.
type Will struct {
	Topic   codec.Template `key:"topic" required:"true" doc:"Its topic, in which {node}, {stream} and {label.NAME} have values."`
	Payload string         `key:"payload" doc:"Its text."`
	QoS     int            `key:"qos" min:"0" max:"1" doc:"Its QoS."`
	Retain  bool           `key:"retain" doc:"Whether the broker retains it."`
}

// SetDefaults fills in the default of every key.
func (w *Will) SetDefaults() { w.QoS = 1 }

// Validate checks what MQTT can carry.
func (w *Will) Validate(r conf.Report) {
	validateTopic(r, w.Topic)
	if len(w.Payload) > math.MaxUint16 {
		r.Error("payload", "a will is at most 65,535 bytes", "shorten it")
	}
}

// SetDefaults fills in the default of every key.
func (c *SinkConfig) SetDefaults() {
	c.Sending.SetDefaults()
	c.Keys.SetDefaults()
	c.QoS, c.Window, c.Encoder.Type = 1, 1000, codec.EncodeRaw
}

// Validate checks the topic.
func (c *SinkConfig) Validate(r conf.Report) {
	validateTopic(r, c.Topic)
	if c.Version == "3.1.1" && len(c.Metadata) > 0 {
		r.Error("metadata", "MQTT 3.1.1 has no properties to carry it", "use version 5, or encoder: {type: json_lines, metadata: [...]}")
	}
}

// validateTopic judges the template's own text, since values are escaped.
func validateTopic(r conf.Report, topic codec.Template) {
	if topic.String() == "" {
		r.Error("topic", "the topic is empty", "write one like site/{node}/readings")
	} else if err := checkName(string(bindTopic(topic, connectors.Env{}).Append(nil, new(event.Event)))); err != nil {
		r.Error("topic", err.Error(), "write one like site/{node}/readings")
	}
}

func bindTopic(topic codec.Template, env connectors.Env) *codec.Renderer {
	return topic.Bind(codec.Scope{Node: env.Node, Stream: env.Stream, Labels: env.Labels}, escapeLevel).WithTopicEscape(escapeLevels)
}

// Traits says that one connection carries one send at a time, in order.
func (c *SinkConfig) Traits() connectors.SinkTraits {
	traits := connectors.SinkTraits{Serial: true, Claims: c.claim()}
	if c.QoS == 0 {
		traits.Unconfirmed = "a broker acknowledges nothing at QoS 0"
	}
	if c.Retain {
		traits.Ordered = "with retain, the broker would keep an old message in place of the newest"
	}
	return traits
}

// offered says what the sink needs and the broker lacks.
func (c *SinkConfig) offered(w welcome) error {
	switch {
	case c.QoS > w.maxQoS:
		return policy.Fail(policy.Blocked, errors.New("the broker offers only QoS 0; set qos: 0"))
	case c.Retain && !w.retains:
		return policy.Fail(policy.Blocked, errors.New("the broker does not retain messages; remove retain"))
	}
	return nil
}

// NewSink makes the sink.
func (c *SinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	s := &sink{config: c, env: env, greeting: greeting{clientID: c.clientID(env)}}
	if c.Will != nil {
		s.greeting.will, s.greeting.willTopic = c.Will, string(bindTopic(c.Will.Topic, env).Append(nil, new(event.Event)))
	}
	return s, nil
}

// sink has a clean session: after a failure the engine sends again what was not
// acknowledged, so the broker need remember nothing.
type sink struct {
	config   *SinkConfig
	env      connectors.Env
	greeting greeting
	link     *publisher // nil when there is no connection
	// hangUps counts the sends in a row that ended in one.
	hangUps int
}

func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	err := s.send(ctx, d)
	if s.link == nil || !hungUp(err) {
		s.hangUps = 0
		return err
	}
	if s.hangUps++; s.hangUps < hangUpsBeforeProbe {
		return err
	}
	sizes := s.link.unanswered()
	s.hangUp()
	s.hangUps = 0
	// With no will, which each of its connections would set off.
	connect := func(ctx context.Context) (*connection, error) {
		return s.config.connect(ctx, s.env, greeting{clientID: s.greeting.clientID})
	}
	if size := (probe{connect, d.Progress}).leastRefused(ctx, sizes); size > 0 {
		s.env.Log.Warn("the broker hangs up on packets of this size, so such events become dead letters; set max_packet_size to its limit",
			"bytes", packetBytes(size))
		if s.open(ctx) == nil {
			s.link.limit, s.link.expires = min(s.link.limit, packetBytes(size)-1), time.Now().Add(learntLimitTime)
		}
	}
	return err
}

func (s *sink) open(ctx context.Context) error {
	conn, err := s.config.connect(ctx, s.env, s.greeting)
	if err == nil {
		s.link = newPublisher(s.config, s.env, conn)
	}
	return err
}

func (s *sink) send(ctx context.Context, d *connectors.Delivery) error {
	if l := s.link; l != nil && (l.conn.alive.Err() != nil || !l.expires.IsZero() && time.Now().After(l.expires)) {
		s.hangUp()
	}
	if s.link == nil {
		if err := s.open(ctx); err != nil {
			return err
		}
	}
	if err := s.config.offered(s.link.conn.welcome); err != nil {
		s.hangUp() // so that the next attempt learns of a change
		return err
	}
	return s.link.publish(ctx, d)
}

func (s *sink) Close() error {
	if s.link != nil {
		s.hangUp()
	}
	return nil
}

func (s *sink) hangUp() {
	defer s.link.conn.leave()()
	s.link.reading.Wait()
	s.link.conn.close()
	s.link = nil
}
