package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// SinkKind declares the kafka sink.
var SinkKind = connectors.SinkKind{
	Name:        "kafka",
	Summary:     "Produces one Kafka record for each event.",
	EndpointKey: "brokers",
	NewConfig:   func() connectors.SinkConfig { return new(SinkConfig) },
}

// SinkConfig holds the keys of the kafka sink.
type SinkConfig struct {
	policy.Sending
	Cluster
	Topic       codec.Template `key:"topic" required:"true" doc:"The Kafka topic: a template."`
	Key         codec.Template `key:"key" doc:"Each record's key: a template. Records with one key share a partition and keep their order. An empty one spreads records over all partitions, in no order."`
	Acks        string         `key:"acks" enum:"all,1,0" doc:"Who must have a record before it counts as delivered: every in-sync replica, the leader, or nobody."`
	Idempotent  *bool          `key:"idempotent" doc:"Whether brokers drop what is sent again after a broken connection. The default is true with acks all, which it needs."`
	Compression string         `key:"compression" enum:"none,gzip,snappy,lz4,zstd" doc:"How batches of records are compressed."`
	Timestamp   string         `key:"timestamp" enum:"send,event" doc:"Each record's timestamp: the time of sending, which is the default, or the event's time. Kafka counts retention from it."`
	envelope.Keys
	Encoder codec.EncoderConfig `key:"encoder" doc:"How each event is written as a record's value."`
}

// SetDefaults fills in the defaults.
func (c *SinkConfig) SetDefaults() {
	c.Sending.SetDefaults()
	c.Acks, c.Compression, c.Encoder.Type = "all", "snappy", codec.EncodeRaw
	_ = c.Key.UnmarshalText([]byte("{node}/{topic}")) // it is well formed
}

// Validate checks the rules between keys.
func (c *SinkConfig) Validate(r conf.Report) {
	c.validate(r)
	// Values are escaped, so only the template's own text can be at fault.
	if !isTopic(string(c.Topic.Bind(codec.Scope{}, escapeTopic).Append(nil, new(event.Event)))) {
		r.Error("topic", topicRule, "write one like telemetry or plant.{topic.2}")
	}
	if c.idempotent() && c.Acks != "all" {
		r.Error("idempotent", "idempotent writes need acks: all", "remove idempotent or acks")
	}
	if c.Timestamp == "" && !c.Wants("time") && c.Encoder.Type == codec.EncodeRaw {
		r.Warn("metadata", "neither a record's headers nor its timestamp hold the event's time", "add time, or choose timestamp: event or send")
	}
}

func (c *SinkConfig) idempotent() bool {
	if c.Idempotent != nil {
		return *c.Idempotent
	}
	return c.Acks == "all"
}

// Traits says when nothing is confirmed.
func (c *SinkConfig) Traits() connectors.SinkTraits {
	if c.Acks == "0" {
		return connectors.SinkTraits{Unconfirmed: "with acks: 0 no broker confirms a record"}
	}
	return connectors.SinkTraits{}
}

// NewSink makes the sink.
func (c *SinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	scope := codec.Scope{Node: env.Node, Stream: env.Stream, Labels: env.Labels}
	return &sink{
		config: c, env: env, encoder: c.Encoder.New(env),
		topic: c.Topic.Bind(scope, escapeTopic), key: c.Key.Bind(scope, codec.Unescaped),
	}, nil
}

type sink struct {
	config     *SinkConfig
	env        connectors.Env
	encoder    codec.Encoder
	topic, key *codec.Renderer

	// Each Send has a producer to itself, so that it can close the clients.
	mu   sync.Mutex
	idle []*producer
}

func (s *sink) borrow() *producer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.idle) - 1; last >= 0 {
		p := s.idle[last]
		s.idle = s.idle[:last]
		return p
	}
	return &producer{sink: s, headers: s.config.NewWriter(s.env), topics: map[string]string{}}
}

func (s *sink) giveBack(p *producer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, p)
}

func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	p := s.borrow()
	defer s.giveBack(p)
	a := attempt{producer: p, Delivery: d, window: newWindow(d.Bytes(), d.Len())}
	err := d.Each(func(events event.Slice) error {
		for e := range events.Events() {
			if err := a.add(ctx, e); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = a.flush(ctx, &a.batching)
	}
	if err != nil {
		// The window is left to the collector, since a client may still read it.
		return a.fail(err)
	}
	a.window.release()
	return nil
}

func (s *sink) Close() error {
	for _, p := range s.idle {
		p.disconnect()
	}
	return nil
}

// attempt sends one range, a window at a time.
type attempt struct {
	*producer
	*connectors.Delivery
	window *window
	// confirmed counts the records before the window, all of which have arrived.
	confirmed int
	// omitted holds the indexes of the events that gave no record.
	omitted []int
}

var errTopicTooLong = errors.New("the event's values make the topic longer than 249 bytes")

func (a *attempt) add(ctx context.Context, e *event.Event) error {
	a.name = a.topic.Append(a.name[:0], e)
	topic, known := a.topics[string(a.name)]
	if !known {
		var err error
		if topic, err = a.meetTopic(ctx); err != nil {
			return err
		}
	}
	size, err := a.window.add(a.producer, topic, e)
	if err != nil {
		index := a.confirmed + len(a.window.slots) + len(a.omitted)
		codec.Omit(a.Delivery, index, err)
		a.omitted = append(a.omitted, index)
		return nil
	}
	if size <= maxBatchedBytes {
		if !a.window.full() {
			return nil
		}
		return a.flush(ctx, &a.batching)
	}
	// Those before a large record go first, and then it goes alone.
	a.window.dropLast()
	if err := a.flush(ctx, &a.batching); err != nil {
		return err
	}
	_, _ = a.window.add(a.producer, topic, e) // it was encoded a moment ago
	return a.flush(ctx, &a.single)
}

// meetTopic takes note of the topic in a.name.
func (a *attempt) meetTopic(ctx context.Context) (string, error) {
	tooLong, crowded := len(a.name) > maxTopicBytes, len(a.topics) >= maxTopics
	if tooLong || crowded {
		if err := a.flush(ctx, &a.batching); err != nil {
			return "", err
		}
	}
	if tooLong {
		return "", policy.Fail(policy.Refused, fmt.Errorf("%w: %.80s", errTopicTooLong, a.name))
	}
	if crowded {
		a.disconnect()
		clear(a.topics)
	}
	topic := string(a.name)
	a.topics[topic] = topic
	return topic, nil
}

// flush sends the window through one of the producer's clients, and empties it
// if every record has arrived.
func (a *attempt) flush(ctx context.Context, client **link) error {
	if len(a.window.slots) == 0 {
		return nil
	}
	if err := a.send(ctx, client, a.window); err != nil {
		return err
	}
	a.confirmed += len(a.window.slots)
	a.window.empty()
	a.Progress()
	return nil
}

// fail confirms what has arrived all the same.
func (a *attempt) fail(err error) error {
	// A client remembers a refused login or topic, and goes on trying a record
	// that has no answer.
	if class := policy.Classify(err).Class; class != policy.TooLarge && class != policy.Refused {
		a.disconnect()
	}
	tracker := envelope.Track(a.Delivery)
	passed := 0
	for record := range a.confirmed + len(a.window.slots) {
		for passed < len(a.omitted) && a.omitted[passed] == record+passed {
			passed++
		}
		if record < a.confirmed || a.window.slots[record-a.confirmed].arrived.Load() {
			tracker.Settle(record+passed, nil)
		}
	}
	return tracker.Finish(err)
}
