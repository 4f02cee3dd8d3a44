package core

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/deliver"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/streams/event"
)

const (
	// sourceGrace is how long a source may take to stop before it is left behind.
	sourceGrace = 3 * time.Second
	// steadyAfter is how long a source must have run for its failures to count anew.
	steadyAfter = time.Minute
)

var sourceRetry = policy.Retry{
	InitialBackoff: policy.Duration(200 * time.Millisecond), MaxBackoff: policy.Duration(10 * time.Second),
}

// source is a defined source. It runs its connector, again after each failure,
// and is that connector's Publisher.
type source struct {
	def      registry.Source
	producer *streams.Producer
	log      *slog.Logger
	// counts is handed on to the source of the same id after a reload.
	counts *sourceCounts
	// failed holds the first failure that nobody has taken.
	failed chan error
	done   chan struct{}
	cancel context.CancelFunc
	// abandoned is set on a source that did not stop in time.
	abandoned atomic.Bool

	mu        sync.Mutex
	state     status.State
	addresses []string
	lastError *status.Error
}

type sourceCounts struct {
	events, bytes atomic.Uint64

	mu               sync.Mutex
	dropped, refused map[string]uint64
}

func newSource(def registry.Source, stream *streams.Stream, predecessor *source) *source {
	s := &source{def: def, producer: stream.Producer("source/" + def.ID), state: status.Disabled}
	if predecessor != nil {
		s.counts = predecessor.counts
	} else {
		s.counts = &sourceCounts{dropped: map[string]uint64{}, refused: map[string]uint64{}}
	}
	return s
}

func (s *source) id() string { return s.def.ID }

func (s *source) start(env connectors.Env) {
	env.Log = connectors.ScrubLog(env.Log, s.def.Config)
	listen, listenPacket := env.Listen, env.ListenPacket
	env.Listen = func(address string) (net.Listener, error) {
		listener, err := listen(address)
		if err == nil {
			s.listening(listener.Addr())
		}
		return listener, err
	}
	env.ListenPacket = func(address string) (*connectors.PacketConn, error) {
		conn, err := listenPacket(address)
		if err == nil {
			s.listening(conn.LocalAddr())
		}
		return conn, err
	}
	env.Connected, env.Degraded = func() { s.setState(status.Running, nil) }, s.degraded
	env.UntilSync = s.producer.UntilSync
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	s.log, s.state, s.failed, s.done = env.Log, status.Starting, make(chan error, 1), make(chan struct{})
	go s.run(ctx, env)
}

func (s *source) listening(address net.Addr) {
	s.log.Info("listening", "address", address.String(), "network", address.Network())
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state = status.Running; !slices.Contains(s.addresses, address.String()) {
		s.addresses = append(s.addresses, address.String())
	}
}

func (s *source) run(ctx context.Context, env connectors.Env) {
	defer close(s.done)
	traits := s.def.Config.Traits()
	for failures := 1; ; failures++ {
		if len(traits.Listen) == 0 && !traits.Connects {
			s.setState(status.Running, nil)
		}
		began := time.Now()
		err := deliver.Contain(s.log, func() error {
			connector, err := s.def.Config.NewSource(env)
			if err != nil {
				return err
			}
			return connector.Run(ctx, s)
		})
		err = connectors.Scrub(err, s.def.Config)
		if err == nil || ctx.Err() != nil {
			s.setState(status.Done, nil)
			return
		}
		failure, state := policy.Classify(err), status.Retrying
		if failure.Class == policy.Blocked {
			state = status.Blocked
		}
		s.log.Error("the source failed", "error", err)
		s.setState(state, err)
		select {
		case s.failed <- fmt.Errorf("source %s: %w", s.def.ID, err):
		default:
		}
		if time.Since(began) > steadyAfter {
			failures = 1
		}
		select {
		case <-time.After(sourceRetry.Backoff(failure, failures, rand.Float64())): //nolint:gosec // jitter
		case <-ctx.Done():
			return
		}
	}
}

func (s *source) degraded(cause error) {
	if cause = connectors.Scrub(cause, s.def.Config); cause == nil {
		s.setState(status.Running, nil)
		return
	}
	s.log.Warn("some of the source's input is missing", "error", cause)
	s.setState(status.Degraded, cause)
}

func (s *source) setState(state status.State, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state = state; err != nil {
		s.lastError = status.NewError(err)
	}
}

// opening reports whether the source has yet to try what is up to this host.
// A broker may take any time to answer, and nothing waits for that.
func (s *source) opening() bool {
	return s.status().State == status.Starting && !s.def.Config.Traits().Connects
}

func (s *source) stop() {
	if s.ended() {
		return
	}
	s.cancel()
	select {
	case <-s.done:
	case <-time.After(sourceGrace):
		s.abandoned.Store(true)
		s.log.Warn("the source does not stop; leaving it behind")
	}
}

func (s *source) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return s.done == nil || s.abandoned.Load()
	}
}

func (s *source) Publish(ctx context.Context, p event.Publication) error {
	if s.abandoned.Load() { // its successor has read the checkpoints
		return streams.ErrClosed
	}
	if err := s.producer.Publish(ctx, p); err != nil {
		return err
	}
	var events, bytes int
	for _, b := range p.Batches {
		events, bytes = events+b.Len(), bytes+b.Bytes()-b.Len()
	}
	s.counts.events.Add(uint64(events))
	s.counts.bytes.Add(uint64(bytes))
	return nil
}

func (s *source) Checkpoints() map[string][]byte { return s.producer.Checkpoints() }

func (s *source) Dropped(reason string, events int) {
	s.counts.mu.Lock()
	defer s.counts.mu.Unlock()
	s.counts.dropped[reason] += uint64(events)
}

func (s *source) Refused(reason string) {
	s.counts.mu.Lock()
	defer s.counts.mu.Unlock()
	s.counts.refused[reason]++
}

func (s *source) status() status.Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.mu.Lock()
	defer s.counts.mu.Unlock()
	return status.Source{
		Connector: status.Connector{ID: s.def.ID, Kind: s.def.Kind, Stream: s.def.Stream, State: s.state, LastError: s.lastError},
		Address:   strings.Join(s.addresses, ","), Events: s.counts.events.Load(), Bytes: s.counts.bytes.Load(),
		Dropped: maps.Clone(s.counts.dropped), Refused: maps.Clone(s.counts.refused),
	}
}
