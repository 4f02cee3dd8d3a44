package mqtt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// sessionKey names the checkpoint that lists the filters of the broker's
// session, since a broker cannot be asked for them.
const sessionKey = "session"

// subscriptions is that checkpoint.
type subscriptions struct {
	// owner is the client id and the broker.
	owner string
	// settled filters are subscribed to, and their retained messages are stored.
	// Doubtful ones may or may not be.
	settled, doubtful []string
}

func (s subscriptions) encode() []byte {
	stored := event.AppendField(nil, s.owner)
	for _, filter := range s.settled {
		stored = event.AppendField(stored, filter)
	}
	stored = event.AppendField(stored, "")
	for _, filter := range s.doubtful {
		stored = event.AppendField(stored, filter)
	}
	return stored
}

func decodeSubscriptions(stored []byte) (s subscriptions) {
	r := event.NewReader(stored)
	s.owner = string(r.Field())
	for list := &s.settled; r.Len() > 0 && r.Err() == nil; {
		if filter := r.Field(); len(filter) > 0 {
			*list = append(*list, string(filter))
		} else {
			list = &s.doubtful
		}
	}
	return s
}

// session brings the broker's subscriptions in line with the config.
//
// It subscribes on every connection: a session that the broker calls present
// may have been begun by a connection that broke before it could subscribe.
type session struct {
	config *SourceConfig
	env    connectors.Env
	out    connectors.Publisher
	conn   *connection

	stored []byte
	known  subscriptions
	// fresh filters have retained messages that the log has not, and stale ones
	// are no longer wanted.
	fresh, stale []string

	answers                      chan answer
	retainedRead, retainedStored atomic.Int64
}

type answer struct{ kind, code byte }

func newSession(config *SourceConfig, env connectors.Env, out connectors.Publisher, conn *connection) *session {
	s := &session{config: config, env: env, out: out, conn: conn, stored: out.Checkpoints()[sessionKey], answers: make(chan answer, 16)}
	before := decodeSubscriptions(s.stored)
	s.known.owner = config.clientID(env) + " at " + config.address()
	if !conn.resumed {
		if before.owner == s.known.owner && len(before.settled) > 0 && !config.CleanSession {
			env.Log.Warn("the broker has not kept the session, so what was published since the last connection is missing")
		}
		before = subscriptions{}
	}
	for _, filter := range config.Topics {
		if before.owner == s.known.owner && slices.Contains(before.settled, filter) {
			s.known.settled = append(s.known.settled, filter)
		} else {
			s.fresh = append(s.fresh, filter)
		}
	}
	// Under another owner's name too, as that may be the same broker at a new address.
	s.stale = slices.DeleteFunc(slices.Concat(before.settled, before.doubtful), func(filter string) bool {
		return slices.Contains(config.Topics, filter)
	})
	s.known.doubtful = slices.Concat(s.fresh, s.stale)
	return s
}

// wantsRetained reports whether a message with the retain flag is news. In
// 3.1.1 every SUBSCRIBE brings them all again; in 5 the broker is told not to.
func (s *session) wantsRetained(topic []byte) bool {
	s.retainedRead.Add(1)
	covers := func(filter string) bool { return matches(filter, string(topic)) }
	return s.conn.v5 || slices.ContainsFunc(s.fresh, covers) || !slices.ContainsFunc(s.known.settled, covers)
}

// answered never blocks the reader. What overflows is answers to keep-alives
// that nobody awaits.
func (s *session) answered(kind, code byte) {
	if kind == v5.PINGRESP && len(s.answers) > 0 {
		return
	}
	select {
	case s.answers <- answer{kind, code}:
	default:
	}
}

// ask sends a request, and gives the code in the answer of this kind.
func (s *session) ask(ctx context.Context, kind byte, write func(io.Writer) error) (byte, error) {
	for len(s.answers) > 0 {
		<-s.answers
	}
	if err := s.conn.request(write); err != nil {
		return 0, err
	}
	for {
		select {
		case a := <-s.answers:
			if a.kind == kind {
				return a.code, nil
			}
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// establish subscribes before it unsubscribes, so that topics which old and new
// filters share have no gap. Filters are on record before the broker hears of them.
func (s *session) establish(ctx context.Context) error {
	// With a full log, a broker that queues matters more than the record.
	if err := s.save(ctx, s.known, time.Second); err != nil && !errors.Is(err, event.ErrFull) {
		return err
	}
	for _, filter := range s.config.Topics {
		code, err := s.ask(ctx, v5.SUBACK, func(w io.Writer) error {
			return s.conn.writeSubscribe(w, filter, byte(s.config.QoS), !slices.Contains(s.fresh, filter))
		})
		switch {
		case err != nil:
			return err
		case code == firstFailure: // all that 3.1.1 can say
			return policy.Fail(policy.Blocked, fmt.Errorf("the broker refused the filter %s; check what this user may read", filter))
		case code > firstFailure:
			return refuse("the filter "+filter, code, "")
		case int(code) < s.config.QoS:
			s.env.Log.Warn("the broker grants only QoS 0, so messages are lost while the node is away or its log is full", "filter", filter)
		}
	}
	s.env.Connected()
	final := subscriptions{owner: s.known.owner, settled: s.config.Topics}
	for _, filter := range s.stale {
		code, err := s.ask(ctx, v5.UNSUBACK, func(w io.Writer) error { return s.conn.writeUnsubscribe(w, filter) })
		if err != nil {
			return err
		}
		if code >= firstFailure {
			s.env.Log.Warn("an old filter still applies", "error", refuse("to end "+filter, code, ""))
			final.doubtful = append(final.doubtful, filter)
		}
	}
	if err := s.awaitRetained(ctx); err != nil {
		return err
	}
	if err := s.save(ctx, final, 0); err != nil {
		return err
	}
	s.env.Log.Info("subscribed", "filters", s.config.Topics)
	return nil
}

// awaitRetained returns once the retained messages of fresh filters are stored:
// when all that came are acknowledged, and a round trip brings no more.
func (s *session) awaitRetained(ctx context.Context) error {
	for read := int64(-1); len(s.fresh) > 0 && read != s.retainedRead.Load(); {
		for read = s.retainedRead.Load(); s.retainedStored.Load() < read; {
			select {
			case <-time.After(10 * time.Millisecond):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if _, err := s.ask(ctx, v5.PINGRESP, func(w io.Writer) error {
			_, err := w.Write(pingRequest[:])
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// save writes nothing for a session that has not changed, or that is not kept.
func (s *session) save(ctx context.Context, subscribed subscriptions, patience time.Duration) error {
	value := subscribed.encode()
	if s.config.CleanSession {
		value = nil
	}
	if bytes.Equal(value, s.stored) {
		return nil
	}
	b := event.NewBatch(0)
	defer b.Release()
	b.SetCheckpoint(sessionKey, value)
	err := s.out.Publish(ctx, event.Publication{Batches: []*event.Batch{b}, HeldUp: true, Patience: patience})
	if err == nil {
		s.stored = value
	}
	return err
}
