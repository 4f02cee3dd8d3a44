package nats

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
	"unsafe"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// publisher is a connection that publishes bursts and gathers their answers.
// jetstream's own PublishAsync would cost a future and several allocations a
// message, and sends again by itself, out of order.
type publisher struct {
	*link
	answers chan *nats.Msg
	// burst is the messages that are out. Their answers come back on inbox, with
	// numbers that count up from first.
	burst []message
	inbox string
	first uint64
	// abandoned is set once answers were given up on, which may still come.
	abandoned bool

	subjects *codec.Renderer
	encoder  codec.Encoder
	envelope *envelope.Writer
	// idSuffix keeps two sinks of one stream from passing for each other's repeats.
	idSuffix, stream string

	// These are reused for each message, since the client copies what it sends.
	msg                        nats.Msg
	values                     []string
	subject, reply, id, follow []byte
}

// message is one that was published, and what became of it.
type message struct {
	// index is the event's place in the range.
	index               int
	answered, duplicate bool
	sequence            uint64
	err                 error
}

func (m *message) outOfTurn() bool { return errors.Is(m.err, errResend) }

func (c *SinkConfig) newPublisher(ctx context.Context, env connectors.Env) (*publisher, error) {
	l, err := connect(ctx, &c.Server, env)
	if err != nil {
		return nil, err
	}
	p := &publisher{
		// With room for whatever else listens to the subject and answers too.
		link: l, answers: make(chan *nats.Msg, 2*c.Window+16), inbox: l.NewInbox() + ".",
		subjects: c.Subject.Bind(scopeOf(env), appendToken), encoder: c.Encoder.New(env), envelope: c.NewWriter(env),
		idSuffix: "/" + string(appendToken(nil, env.ID)), stream: c.Stream, msg: nats.Msg{Header: nats.Header{}},
	}
	if _, err = l.ChanSubscribe(p.inbox+"*", p.answers); err == nil {
		err = l.Subscribed(ctx)
	}
	if err != nil {
		l.Drop()
		return nil, err
	}
	return p, nil
}

func scopeOf(env connectors.Env) codec.Scope {
	return codec.Scope{Node: env.Node, Stream: env.Stream, Labels: env.Labels}
}

// publish adds an event to the burst. follow is the stream's sequence that it
// must follow, or 0. After a TooLarge error the burst can go on.
func (p *publisher) publish(e *event.Event, record []byte, index int, follow, generation uint64) error {
	if p.subject = p.subjects.Append(p.subject[:0], e); len(p.subject) > natsconn.MaxSubjectBytes {
		return policy.Fail(policy.TooLarge, fmt.Errorf("the subject takes %d bytes, and the most is %d", len(p.subject), natsconn.MaxSubjectBytes))
	}
	p.reply = strconv.AppendUint(append(p.reply[:0], p.inbox...), p.first+uint64(len(p.burst)), 36)
	p.msg.Subject, p.msg.Reply, p.msg.Data = view(p.subject), view(p.reply), record

	clear(p.msg.Header)
	p.values = p.values[:0]
	p.id = append(e.ID.Append(p.id[:0]), p.idSuffix...)
	if generation > 0 { // or the stream would drop what a rewind sends again
		p.id = strconv.AppendUint(append(p.id, '/'), generation, 10)
	}
	p.setHeader(jetstream.MsgIDHeader, view(p.id))
	if p.stream != "" {
		p.setHeader(jetstream.ExpectedStreamHeader, p.stream)
	}
	if follow > 0 {
		p.follow = strconv.AppendUint(p.follow[:0], follow, 10)
		p.setHeader(jetstream.ExpectedLastSeqHeader, view(p.follow))
	}
	for _, header := range p.envelope.Headers(e) {
		p.setHeader(header.Name, view(header.Value))
	}

	err := p.PublishMsg(&p.msg)
	size := len(p.msg.Data)
	p.msg.Data = nil
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return policy.Fail(policy.TooLarge,
			fmt.Errorf("a message of %d bytes and its headers exceed the server's max_payload of %d", size, p.MaxPayload()))
	case err != nil:
		p.abandoned = true
		p.Cut()
		return fmt.Errorf("publishing to NATS: %w", err)
	}
	p.burst = append(p.burst, message{index: index})
	return nil
}

func (p *publisher) setHeader(name, value string) {
	p.values = append(p.values, value)
	p.msg.Header[name] = p.values[len(p.values)-1:]
}

// view reads bytes as a string for the length of one call.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

var (
	errUnanswered = errors.New("no stream acknowledged the message")
	errNoStream   = errors.New("no stream listens to the subject")
)

// await returns nil once the whole burst is answered. It gives up when the
// server has had every message and then nothing came for so long.
func (p *publisher) await(ctx context.Context, patience time.Duration, progress func()) (err error) {
	defer func() {
		p.first += uint64(len(p.burst))
		p.abandoned = p.abandoned || err != nil
	}()
	quiet := time.NewTimer(patience / 4)
	defer quiet.Stop()
	// The server answers a publish that it does not permit with a denial alone.
	for left, before, flushed := len(p.burst), len(p.burst), false; ; {
		if left -= p.takeAnswers(); left <= int(p.Denials.Load()) {
			if denial := p.Denial.Load(); denial != nil {
				return *denial
			}
			return nil
		}
		if left < before {
			progress()
			quiet.Reset(patience / 4)
			before, flushed = left, false
		}
		select {
		case answer := <-p.answers:
			if p.take(answer) {
				left--
			}
		case <-p.Denied:
		case <-quiet.C:
			if flushed {
				return errUnanswered
			}
			if err := p.RoundTrip(ctx); err != nil {
				p.takeAnswers()
				return err
			}
			quiet.Reset(patience)
			flushed = true
		case <-p.Alive.Done():
			p.takeAnswers()
			return context.Cause(p.Alive)
		case <-ctx.Done():
			p.takeAnswers()
			return context.Cause(ctx)
		}
	}
}

// takeAnswers takes those that are there now, and counts the messages answered.
func (p *publisher) takeAnswers() (answered int) {
	for range len(p.answers) {
		if p.take(<-p.answers) {
			answered++
		}
	}
	return answered
}

// take reports whether this is a stream's first answer to a message of the burst.
func (p *publisher) take(answer *nats.Msg) bool {
	number, err := strconv.ParseUint(answer.Subject[min(len(p.inbox), len(answer.Subject)):], 36, 64)
	if err != nil || number-p.first >= uint64(len(p.burst)) {
		return false
	}
	m := &p.burst[number-p.first]
	if m.answered {
		return false
	}
	m.read(answer)
	return m.answered
}

// The err_code values of a stream's answer that are told apart.
const (
	codeMessageTooLarge   = 10054
	codeOtherStream       = 10060
	codeWrongSequence     = 10071
	codeStoreFailed       = 10077
	codeHeadersTooLarge   = 10097
	codeSealed            = 10109
	codeWrongSequenceSoon = 10164
)

// read records an answer, unless it comes from a subscriber that is no stream.
func (m *message) read(answer *nats.Msg) {
	if len(answer.Data) == 0 && answer.Header.Get(statusHeader) == "503" {
		m.answered, m.err = true, errNoStream
		return
	}
	var stream, problem gjson.Result
	var sequence uint64
	var duplicate bool
	gjson.Parse(view(answer.Data)).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "stream":
			stream = value
		case "seq":
			sequence = value.Uint()
		case "duplicate":
			duplicate = value.Bool()
		case "error":
			problem = value
		}
		return true
	})
	switch {
	case problem.IsObject() && problem.Get("err_code").Exists():
		m.answered, m.err = true, streamError(stream.Str, problem.Get("err_code").Int(), problem.Get("description").Str)
	case stream.Str == "":
	case sequence == 0:
		// Older clusters call a message a duplicate while the first is not stored yet.
		m.answered, m.err = true, fmt.Errorf("the stream %s gave the message no sequence", stream.Str)
	default:
		m.answered, m.sequence, m.duplicate = true, sequence, duplicate
	}
}

func streamError(stream string, code int64, description string) error {
	if code == codeWrongSequence || code == codeWrongSequenceSoon {
		return errResend
	}
	err := fmt.Errorf("the stream %s answered: %s (%d)", stream, description, code)
	switch {
	case code == codeMessageTooLarge, code == codeHeadersTooLarge, code == codeStoreFailed && description == "message too large":
		return policy.Fail(policy.TooLarge, err)
	case code == codeOtherStream, code == codeSealed:
		return policy.Fail(policy.Blocked, err)
	}
	return err // such as a stream that is full, until its consumers catch up
}
