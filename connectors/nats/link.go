package nats

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/policy"
)

// link is a connection, with what the two kinds ask of it.
type link struct{ *natsconn.Link }

func connect(ctx context.Context, s *natsconn.Server, env connectors.Env) (*link, error) {
	l, err := s.Connect(ctx, env)
	if err != nil {
		return nil, err
	}
	return &link{l}, nil
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// findStream gives the named stream, or else the one that takes subjects that
// match filter, which may be empty if a name is given.
func (l *link) findStream(ctx context.Context, name, filter string) (*jetstream.StreamInfo, error) {
	var info *jetstream.StreamInfo
	err := l.Ask(ctx, func(ctx context.Context) (err error) {
		if name == "" {
			if name, err = l.JS.StreamNameBySubject(ctx, filter); err != nil {
				return fmt.Errorf("looking for a stream that takes the subject %s: %w", filter, err)
			}
		}
		stream, err := l.JS.Stream(ctx, name)
		if err != nil {
			return fmt.Errorf("looking for the stream %s: %w", name, err)
		}
		info = stream.CachedInfo()
		return nil
	})
	if err != nil || filter == "" {
		return info, err
	}
	for _, subject := range info.Config.Subjects {
		if overlap(subject, filter) {
			return info, nil
		}
	}
	return nil, policy.Fail(policy.Blocked,
		fmt.Errorf("%w: %s takes %q, and not %s", errOtherSubjects, name, info.Config.Subjects, filter))
}

var errOtherSubjects = errors.New("the stream does not take the subject")
