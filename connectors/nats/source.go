package nats

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/policy"
)

// SourceKind declares the nats source.
var SourceKind = connectors.SourceKind{
	Name:      "nats",
	Summary:   "Reads a NATS JetStream stream through a durable consumer, or subscribes to core subjects.",
	NewConfig: func() connectors.SourceConfig { return new(SourceConfig) },
}

// SourceConfig holds the keys of the nats source.
type SourceConfig struct {
	natsconn.Server
	Stream     string              `key:"stream" doc:"The JetStream stream to read. Without it the source subscribes to core subjects, and loses what it cannot take."`
	Subjects   []string            `key:"subjects" doc:"The subjects to take, with the wildcards * and >. With stream the default is all of the stream's."`
	Consumer   string              `key:"consumer" doc:"With stream: the durable consumer, which is created if need be. Nodes that name the same one share its messages. The default is <node>-<connector>."`
	StartFrom  string              `key:"start_from" enum:"earliest,latest,beginning,end" doc:"With stream: where a consumer starts when it is created. The default is earliest; beginning and end mean the same two."`
	AckWait    policy.Duration     `key:"ack_wait" min:"1s" doc:"With stream: how long the server waits before it hands out a message again. The default is 30s."`
	QueueGroup string              `key:"queue_group" doc:"Without stream: nodes that name the same group share the messages."`
	Decoder    codec.DecoderConfig `key:"decoder" doc:"How a message becomes events."`
}

// Validate checks that the keys describe one way to read.
func (c *SourceConfig) Validate(r conf.Report) {
	natsconn.ValidateName(r, "stream", c.Stream)
	natsconn.ValidateName(r, "consumer", c.Consumer)
	for i, subject := range c.Subjects {
		if err := natsconn.CheckSubject(subject, true); err != nil {
			r.Error("subjects", subject+": "+err.Error(), "write a subject like telemetry.*.temperature or telemetry.>")
		} else if j := slices.IndexFunc(c.Subjects[:i], func(other string) bool { return overlap(other, subject) }); j >= 0 {
			r.Error("subjects", c.Subjects[j]+" and "+subject+" match the same messages", "keep the wider one")
		}
	}
	switch {
	case c.Stream != "" && c.QueueGroup != "":
		r.Error("queue_group", "a queue group is for core subjects", "to share a stream, give every node the same consumer")
	case c.Stream != "":
	case len(c.Subjects) == 0:
		r.Error("", "neither stream nor subjects is given", "give stream for JetStream, or subjects alone for core NATS")
	case c.Consumer != "" || c.StartFrom != "" || c.AckWait != 0 || c.Domain != "":
		r.Error("", "consumer, start_from, ack_wait and domain are for JetStream", "add stream, or remove them")
	case c.QueueGroup != "":
		if err := natsconn.CheckSubject(c.QueueGroup, false); err != nil {
			r.Error("queue_group", "a queue group is named like a subject, and "+err.Error(), "write a name like gateways")
		}
	}
}

// Traits says that core NATS does not wait for a subscriber.
func (c *SourceConfig) Traits() connectors.SourceTraits {
	return connectors.SourceTraits{Connects: true, CannotPushBack: c.Stream == ""}
}

// NewSource makes the source.
func (c *SourceConfig) NewSource(env connectors.Env) (connectors.Source, error) {
	return &source{c, env}, nil
}

type source struct {
	config *SourceConfig
	env    connectors.Env
}

// Of the two seconds that a source has to stop, the first two are for the messages
// that are on their way, and stopWait for everything.
const (
	lingerWait = 400 * time.Millisecond
	drainWait  = 600 * time.Millisecond
	stopWait   = 1800 * time.Millisecond
)

func (s *source) Run(ctx context.Context, out connectors.Publisher) error {
	if err := s.run(ctx, out); ctx.Err() == nil {
		return err
	}
	return nil
}

func (s *source) run(ctx context.Context, out connectors.Publisher) error {
	l, err := connect(ctx, &s.config.Server, s.env)
	if err != nil {
		return err
	}
	defer l.Drop()
	defer context.AfterFunc(ctx, func() {
		select {
		case <-time.After(stopWait):
			l.Cut()
		case <-l.Alive.Done():
		}
	})()
	if s.config.Stream == "" {
		return s.listen(ctx, l, out)
	}
	return s.consume(ctx, l, out)
}

// drain unsubscribes, and waits a short while for the handlers to take what was
// already on its way.
func (l *link) drain(subscriptions ...*nats.Subscription) {
	limit, cancel := context.WithTimeout(l.Alive, drainWait)
	defer cancel()
	var closed []<-chan nats.SubStatus
	for _, subscription := range subscriptions {
		if status := subscription.StatusChanged(nats.SubscriptionClosed); subscription.Drain() == nil {
			closed = append(closed, status)
		}
	}
	for _, status := range closed {
		select {
		case <-status:
		case <-limit.Done():
		}
	}
}

// translator turns NATS messages into the inbox's, reusing its buffers.
type translator struct {
	headers envelope.Reader
	names   []string
	message inbox.Message
}

// translate gives a message that lasts until the next call. stored is when a
// stream stored it, or 0.
func (t *translator) translate(m *nats.Msg, stored int64) *inbox.Message {
	t.headers.Reset()
	if len(m.Header) > 0 {
		t.names = slices.AppendSeq(t.names[:0], maps.Keys(m.Header))
		slices.Sort(t.names)
		for _, name := range t.names {
			// These were conditions of the publish, and say nothing of the event.
			if !strings.HasPrefix(name, "Nats-Expected-") {
				for _, value := range m.Header[name] {
					t.headers.Add(name, value)
				}
			}
		}
	}
	if len(t.headers.Topic) == 0 {
		t.headers.Topic = append(t.headers.Topic, m.Subject...)
	}
	at := cmp.Or(t.headers.Time, stored)
	t.message = inbox.Message{
		Topic: t.headers.Topic, Attrs: t.headers.Attrs, Payload: m.Data, Time: at, DeviceTime: at != 0,
		ContentType: m.Header.Get("Content-Type"),
	}
	return &t.message
}
