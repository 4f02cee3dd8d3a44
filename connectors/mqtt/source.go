package mqtt

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/policy"
)

// SourceKind declares the mqtt source.
var SourceKind = connectors.SourceKind{
	Name:      "mqtt",
	Summary:   "Subscribes to an MQTT broker, and acknowledges each message after the fsync.",
	NewConfig: func() connectors.SourceConfig { return new(SourceConfig) },
}

// SourceConfig holds the keys of the mqtt source.
type SourceConfig struct {
	Keys
	Topics         []string            `key:"topics" required:"true" doc:"Topic filters, with the wildcards + and #. $share/GROUP/FILTER shares the messages among several nodes."`
	QoS            int                 `key:"qos" min:"0" max:"1" doc:"At 1 the broker keeps each message until it is acknowledged. At 0 it does not."`
	CleanSession   bool                `key:"clean_session" doc:"Starts each connection afresh, so that what is published in between is lost."`
	SessionExpiry  policy.Duration     `key:"session_expiry" min:"1s" doc:"How long an MQTT 5 broker keeps the session and its messages while the node is away."`
	ReceiveMaximum int                 `key:"receive_maximum" min:"1" max:"65535" doc:"How many unacknowledged messages an MQTT 5 broker may send."`
	Decoder        codec.DecoderConfig `key:"decoder" doc:"How a message becomes events."`
}

// SetDefaults fills in the default of every key.
func (c *SourceConfig) SetDefaults() {
	c.Keys.SetDefaults()
	c.QoS, c.SessionExpiry, c.ReceiveMaximum = 1, policy.Duration(30*24*time.Hour), 4096
}

// Validate checks the filters.
func (c *SourceConfig) Validate(r conf.Report) {
	if c.Topics != nil && len(c.Topics) == 0 {
		r.Error("topics", "there is no filter", `write one like plant/+/temperature, or "#" for everything`)
	}
	for i, filter := range c.Topics {
		key := "topics." + strconv.Itoa(i)
		if err := checkFilter(filter); err != nil {
			r.Error(key, err.Error(), "write a filter like plant/+/temperature or plant/#")
		} else if slices.Index(c.Topics, filter) < i {
			r.Error(key, "this filter is given twice", "remove one")
		}
	}
}

// Traits says that nothing waits at QoS 0.
func (c *SourceConfig) Traits() connectors.SourceTraits {
	return connectors.SourceTraits{Connects: true, CannotPushBack: c.QoS == 0, Claims: c.claim()}
}

// NewSource makes the source.
func (c *SourceConfig) NewSource(env connectors.Env) (connectors.Source, error) {
	return &source{config: c, env: env}, nil
}

type source struct {
	config *SourceConfig
	env    connectors.Env
}

// Run serves one connection, with three goroutines: one reads messages into
// the pump, one subscribes, and this one stores and acknowledges.
func (s *source) Run(ctx context.Context, out connectors.Publisher) error {
	g := greeting{clientID: s.config.clientID(s.env), window: uint16(s.config.ReceiveMaximum)}
	if !s.config.CleanSession {
		g.expiry = s.config.SessionExpiry.Std()
	}
	conn, err := s.config.connect(ctx, s.env, g)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer conn.close()
	s.env.Log.Info("connected", "broker", s.config.address(), "protocol", conn.String(), "client_id", g.clientID, "resumed", conn.resumed)
	if conn.expiry < g.expiry.Truncate(time.Second) {
		s.env.Log.Warn("the broker keeps the session for less than session_expiry, so a longer outage loses messages", "kept_for", conn.expiry)
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(conn.alive, stop)()
	// A write of acknowledgements to a dead link must not hold up a stop.
	defer context.AfterFunc(ctx, func() { _ = conn.socket.SetWriteDeadline(time.Now().Add(leaveTime)) })()

	session := newSession(s.config, s.env, out, conn)
	r := &receiver{
		conn: conn, session: session, pace: newPace(time.Now()),
		pump: inbox.NewPump[receipt](s.env, out, &s.config.Decoder, max(1, s.config.ReceiveMaximum/2)),
	}
	var reading, subscribing sync.WaitGroup
	reading.Go(func() { _ = conn.fail(contain(s.env, func() error { return r.read(running) })) })
	subscribing.Go(func() {
		if err := session.establish(running); err != nil && running.Err() == nil {
			_ = conn.fail(err)
		}
	})
	err = r.pump.Run(running, r.acknowledge)
	if err == nil {
		err = context.Cause(conn.alive)
	}
	stop()
	subscribing.Wait()
	defer conn.leave()()
	reading.Wait()
	if lost := r.unrepeatable.Load(); lost > 0 {
		out.Dropped("not_stored", int(lost))
	}
	return unlessStopped(ctx, err)
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// contain makes an error of a panic, which the engine cannot do for a
// goroutine that it did not start.
func contain(env connectors.Env, run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			env.Log.Error("panic while reading from the broker", "panic", cause, "stack", string(debug.Stack()))
			err = errors.New("reading from the broker ended in a panic")
		}
	}()
	return run()
}
