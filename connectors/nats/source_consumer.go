package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
)

const (
	defaultAckWait = 30 * time.Second
	// ownDescription marks a consumer that follows a source's keys. Any other is
	// an operator's, and is never changed.
	ownDescription = "Created by Outfall, and kept as its source's keys say."
)

func (c *SourceConfig) consumerName(env connectors.Env) string {
	return cmp.Or(c.Consumer, string(appendName(nil, env.Node+"-"+env.ID)))
}

// appendName escapes what a token may hold and a consumer's name may not.
func appendName(dst []byte, value string) []byte {
	for _, c := range appendToken(nil, value) {
		if c == '/' || c == '\\' {
			dst = fmt.Appendf(dst, "%%%X", c)
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

// findConsumer gives nil if the stream is there and the consumer is not.
func (c *SourceConfig) findConsumer(ctx context.Context, l *link, name string) (info *jetstream.ConsumerInfo, err error) {
	err = l.Ask(ctx, func(ctx context.Context) error {
		consumer, err := l.JS.Consumer(ctx, c.Stream, name)
		switch {
		case errors.Is(err, jetstream.ErrConsumerNotFound):
			return nil
		case errors.Is(err, jetstream.ErrNotPullConsumer):
			return unfit(name, "it pushes its messages")
		case err != nil:
			return fmt.Errorf("looking for the consumer %s of the stream %s: %w", name, c.Stream, err)
		}
		info = consumer.CachedInfo()
		return c.checkConsumer(name, &info.Config)
	})
	return info, err
}

func unfit(name, reason string) error {
	return policy.Fail(policy.Blocked, fmt.Errorf("the consumer %s cannot be used: %s", name, reason))
}

// checkConsumer refuses one through which messages would be lost.
func (c *SourceConfig) checkConsumer(name string, found *jetstream.ConsumerConfig) error {
	switch {
	case found.AckPolicy != jetstream.AckExplicitPolicy:
		return unfit(name, "its ack policy is not explicit")
	case found.HeadersOnly:
		return unfit(name, "it delivers only headers")
	case len(found.PriorityGroups) > 0:
		return unfit(name, "it has priority groups")
	case found.Description != ownDescription && len(c.Subjects) > 0 && !c.filtersAs(found):
		return unfit(name, "its filter is not what subjects says, and Outfall did not create it")
	}
	return nil
}

func (c *SourceConfig) filtersAs(found *jetstream.ConsumerConfig) bool {
	filters := found.FilterSubjects
	if found.FilterSubject != "" {
		filters = []string{found.FilterSubject}
	}
	return slices.Equal(slices.Sorted(slices.Values(filters)), slices.Sorted(slices.Values(c.Subjects)))
}

// openConsumer finds or creates the durable consumer.
func (s *source) openConsumer(ctx context.Context, l *link) (*jetstream.ConsumerInfo, error) {
	c, name := s.config, s.config.consumerName(s.env)
	info, err := c.findConsumer(ctx, l, name)
	if err != nil {
		return nil, err
	}
	ackWait := cmp.Or(c.AckWait.Std(), defaultAckWait)
	// Each node bounds what it holds, and one that is stuck must not stop the others.
	wanted := jetstream.ConsumerConfig{Durable: name, Description: ownDescription, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1}
	switch {
	case info == nil && (c.StartFrom == "latest" || c.StartFrom == "end"):
		wanted.DeliverPolicy = jetstream.DeliverNewPolicy
	case info == nil:
	case info.Config.Description != ownDescription || c.filtersAs(&info.Config) && info.Config.AckWait == ackWait:
		if info.Config.MaxDeliver > 0 {
			s.env.Log.Warn("the consumer has max_deliver, so it gives up on messages that were not stored in time", "consumer", name)
		}
		return info, nil
	default:
		wanted = info.Config
	}
	wanted.AckWait, wanted.FilterSubject, wanted.FilterSubjects = ackWait, "", c.Subjects
	if len(c.Subjects) == 1 { // the form that permissions can name, and older servers take
		wanted.FilterSubject, wanted.FilterSubjects = c.Subjects[0], nil
	}
	return c.setUp(ctx, l, wanted)
}

func (c *SourceConfig) setUp(ctx context.Context, l *link, wanted jetstream.ConsumerConfig) (info *jetstream.ConsumerInfo, err error) {
	err = l.Ask(ctx, func(ctx context.Context) error {
		consumer, err := l.JS.CreateOrUpdateConsumer(ctx, c.Stream, wanted)
		if err != nil {
			return fmt.Errorf("setting up the consumer %s of the stream %s: %w", wanted.Durable, c.Stream, err)
		}
		info = consumer.CachedInfo()
		return nil
	})
	return info, err
}
