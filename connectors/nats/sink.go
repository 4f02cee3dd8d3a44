package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// SinkKind declares the nats sink.
var SinkKind = connectors.SinkKind{
	Name:        "nats",
	Summary:     "Publishes each event to a NATS JetStream stream.",
	EndpointKey: "url",
	NewConfig:   func() connectors.SinkConfig { return new(SinkConfig) },
}

// SinkConfig holds the keys of the nats sink.
type SinkConfig struct {
	policy.Sending
	natsconn.Server
	envelope.Keys
	Subject    codec.Template      `key:"subject" required:"true" doc:"Each message's subject; a template."`
	Stream     string              `key:"stream" doc:"The JetStream stream that must store the messages. The default is whichever takes the subject."`
	Window     int                 `key:"window" min:"1" max:"65536" doc:"How many messages may await the stream's acknowledgement. 1 keeps order whatever happens."`
	SoleWriter bool                `key:"sole_writer" doc:"Nothing else writes to the stream. Order then holds through a full stream or a change of leader too, at any window."`
	Encoder    codec.EncoderConfig `key:"encoder" doc:"How each event is written in its message."`
}

// SetDefaults sends payloads as they came.
func (c *SinkConfig) SetDefaults() {
	c.Sending.SetDefaults()
	c.Server.SetDefaults()
	c.BatchSize.Bytes = 4 * policy.MiB
	c.Window, c.Encoder.Type = 4096, codec.EncodeRaw
}

// Validate checks the subject and the stream's name.
func (c *SinkConfig) Validate(r conf.Report) {
	if err := natsconn.CheckSubject(string(c.Subject.Bind(codec.Scope{}, appendToken).Append(nil, new(event.Event))), false); err != nil {
		r.Error("subject", err.Error(), "write a subject like telemetry.{node}")
	}
	natsconn.ValidateName(r, "stream", c.Stream)
}

// Traits makes the sink serial: it pipelines within one send, in order.
func (*SinkConfig) Traits() connectors.SinkTraits { return connectors.SinkTraits{Serial: true} }

// NewSink makes the sink.
func (c *SinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	return &sink{config: c, env: env, chain: chain{soleWriter: c.SoleWriter}, patience: leastPatience}, nil
}

type sink struct {
	config *SinkConfig
	env    connectors.Env
	// out is nil while there is no connection.
	out   *publisher
	chain chain
	// patience doubles whenever it runs out, in case the stream is only far away.
	patience time.Duration
}

const (
	// leastPatience is how long answers may stay away once the server has every
	// message. Those that a stream's leader took with it never come.
	leastPatience = 2 * time.Second
	mostPatience  = 2 * time.Minute
)

func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	if s.out != nil && s.out.IsClosed() {
		s.disconnect()
	}
	if s.out == nil {
		var err error
		if s.out, err = s.config.newPublisher(ctx, s.env); err != nil {
			return err
		}
		d.Progress()
	}
	unwatch := context.AfterFunc(ctx, s.out.Cut)
	a := attempt{sink: s, delivery: d, tracker: envelope.Track(d), settled: make([]bool, d.Len())}
	err := errResend
	for errors.Is(err, errResend) {
		err = a.pass(ctx)
	}
	result := a.tracker.Finish(err)
	if !unwatch() || s.out.abandoned || s.out.Denials.Load() > 0 {
		s.disconnect()
	}
	return result
}

func (s *sink) disconnect() {
	s.out.Drop()
	s.out = nil
	s.chain.reset()
}

func (s *sink) Close() error {
	if s.out != nil {
		s.disconnect()
	}
	return nil
}

// attempt is one Send. It publishes bursts, and awaits each before the next.
type attempt struct {
	*sink
	delivery *connectors.Delivery
	tracker  *envelope.Tracker
	settled  []bool
	record   []byte
}

// errResend ends a pass in which the stream turned messages away only because
// their chain broke.
var errResend = errors.New("the stream's sequence was not the expected one")

// pass publishes the events that are not settled yet.
func (a *attempt) pass(ctx context.Context) error {
	index := -1
	err := a.delivery.Each(func(s event.Slice) error {
		verbatim := a.out.encoder.Verbatim(s)
		for e := range s.Events() {
			if index++; a.settled[index] {
				continue
			}
			if err := a.publish(e, index, verbatim); err != nil {
				return err
			}
			if len(a.out.burst) >= a.chain.burstSize() {
				if err := a.finishBurst(ctx); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if len(a.out.burst) > 0 {
		// Also after an error, since what was stored need not be sent again.
		if burstErr := a.finishBurst(ctx); burstErr != nil {
			return burstErr
		}
	}
	return err
}

// publish adds an event to the burst, or settles one that cannot be sent.
func (a *attempt) publish(e *event.Event, index int, verbatim bool) (err error) {
	record := e.Payload
	if !verbatim {
		if a.record, err = a.out.encoder.Append(a.record[:0], e); err != nil {
			a.settled[index] = true
			a.tracker.Omit(index, err)
			return nil
		}
		record = a.record
	}
	if err = a.out.publish(e, record, index, a.chain.expected(len(a.out.burst)), a.delivery.Generation); isTooLarge(err) {
		a.settle(index, err)
		return nil
	}
	return err
}

func (a *attempt) settle(index int, err error) {
	a.settled[index] = true
	a.tracker.Settle(index, err)
}

// finishBurst settles what is out. After an error nothing more may be published
// in this pass.
func (a *attempt) finishBurst(ctx context.Context) error {
	failure := a.out.await(ctx, a.patience, a.delivery.Progress)
	switch {
	case errors.Is(failure, errUnanswered):
		a.patience = min(2*a.patience, mostPatience)
	case failure == nil:
		a.patience = max(a.patience-a.patience/64, leastPatience)
	}
	var resend, missed, overtaken bool
	for _, m := range a.out.burst {
		switch {
		case m.answered && m.err == nil:
			overtaken = overtaken || missed && !m.duplicate
			a.settle(m.index, nil)
		case isTooLarge(m.err):
			a.settle(m.index, m.err)
		case m.outOfTurn():
			resend, missed = true, true
		default:
			if missed = true; failure == nil {
				failure = m.err
			}
		}
	}
	if overtaken {
		a.env.Log.Warn("the stream stored events ahead of one that has to be sent again; sole_writer or window: 1 rules this out")
	}
	if a.chain.learn(a.out.burst, a.config.Window, time.Now()) {
		a.env.Log.Warn("sole_writer is set, but something else writes to the stream; remove the key")
	}
	a.out.burst = a.out.burst[:0]
	if failure == nil && resend {
		return errResend
	}
	return a.explain(ctx, failure)
}

func isTooLarge(err error) bool { return err != nil && policy.Classify(err).Class == policy.TooLarge }

// explain tells a stream that is missing from one that is changing its leader,
// which look the same to a publisher.
func (a *attempt) explain(ctx context.Context, failure error) error {
	if !errors.Is(failure, errNoStream) && !errors.Is(failure, errUnanswered) {
		return failure
	}
	subject, err := a.firstUnsettledSubject()
	if err != nil {
		return err
	}
	// A cluster without a leader does not answer this either.
	limited, cancel := context.WithTimeout(ctx, a.patience)
	defer cancel()
	if _, err = a.out.findStream(limited, a.config.Stream, subject); err == nil {
		return fmt.Errorf("%s: %w; the stream may be changing its leader", subject, failure)
	}
	if a.out.Denials.Load() > 0 && errors.Is(failure, errUnanswered) {
		return fmt.Errorf("%s: %w", subject, failure) // a user who may only publish learns no more
	}
	return fmt.Errorf("%s: %w: %w", subject, failure, err)
}

func (a *attempt) firstUnsettledSubject() (subject string, err error) {
	index := -1
	err = a.delivery.Each(func(s event.Slice) error {
		for e := range s.Events() {
			if index++; !a.settled[index] && subject == "" {
				subject = string(a.out.subjects.Append(nil, e))
			}
		}
		return nil
	})
	return subject, err
}
