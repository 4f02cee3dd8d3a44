package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/streams/event"
)

// Check logs in, and looks for the stream that takes the subject.
func (c *SinkConfig) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	p, err := c.newPublisher(ctx, env)
	if err != nil {
		return diagnose(err)
	}
	defer p.Drop()
	info, err := p.findStream(ctx, c.Stream, c.filter(env))
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		return connectors.Doubt("logged in, but this user may not look at streams: " + err.Error())
	case err != nil:
		return diagnose(err)
	case info.Config.Sealed || info.Config.NoAck:
		return connectors.Fail(connectors.CauseOther, "the stream "+info.Config.Name+" is sealed, or has no_ack set")
	}
	return connectors.Pass(fmt.Sprintf("logged in, and the stream %s takes the subject and drops repeats within %s; only a publish can show whether this user may",
		info.Config.Name, info.Config.Duplicates))
}

// filter matches every subject that the template can give.
func (c *SinkConfig) filter(env connectors.Env) string {
	subjects := c.Subject.Bind(scopeOf(env), appendToken)
	tokens := strings.Split(string(subjects.Append(nil, new(event.Event))), ".")
	// Values of the event are missing from that one, and these differ in date and hour too.
	const dayAndHour = 25 * 3600e9
	others := strings.Split(string(subjects.Append(nil, &event.Event{Time: dayAndHour})), ".")
	for i, token := range tokens {
		if token != others[i] || strings.Contains(token, codec.MissingValue) && !strings.Contains(c.Subject.String(), token) || token == codec.MissingValue {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}

// Check logs in, and looks for the stream and the consumer. It creates no
// consumer and joins no queue group, which would take messages from a node.
func (c *SourceConfig) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	l, err := connect(ctx, &c.Server, env)
	if err != nil {
		return diagnose(err)
	}
	defer l.Drop()
	if c.Stream == "" {
		return c.checkSubjects(ctx, l)
	}
	name := c.consumerName(env)
	info, err := c.findConsumer(ctx, l, name)
	switch {
	case err != nil:
		return diagnose(err)
	case info == nil:
		return connectors.Pass(fmt.Sprintf("logged in, and the stream %s is there; the consumer %s will be created", c.Stream, name))
	}
	return connectors.Pass(fmt.Sprintf("logged in, and the consumer %s of the stream %s has %d messages waiting", name, c.Stream, info.NumPending))
}

func (c *SourceConfig) checkSubjects(ctx context.Context, l *link) connectors.Finding {
	for _, subject := range c.Subjects {
		if _, err := l.Subscribe(subject, func(*nats.Msg) {}); err != nil {
			return diagnose(err)
		}
	}
	switch err := l.Subscribed(ctx); {
	case errors.Is(err, nats.ErrPermissionViolation) && c.QueueGroup != "":
		return connectors.Doubt("logged in, but this user may subscribe only in a queue group, if at all: " + err.Error())
	case err != nil:
		return diagnose(err)
	}
	return connectors.Pass("logged in, and this user may subscribe to the subjects")
}

func diagnose(err error) connectors.Finding {
	switch finding := connectors.Diagnose(err); {
	case natsconn.IsLoginError(err), errors.Is(err, nats.ErrPermissionViolation):
		finding.Cause = connectors.CauseCredentials
		return finding
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, errOtherSubjects), errors.Is(err, nats.ErrNoResponders):
		finding.Cause = connectors.CauseMissing
		return finding
	case errors.Is(err, nats.ErrTLS), errors.Is(err, nats.ErrSecureConnWanted):
		finding.Cause = connectors.CauseTLS
		return finding
	default:
		return finding
	}
}
