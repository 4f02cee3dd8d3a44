// Package natsconn is how Outfall reaches NATS, for the nats kinds and for
// fleets: the keys that name a server and a login, and one connection.
//
// A connection is never restored behind its user's back, and goes only to the
// servers that the keys name.
package natsconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
)

const (
	// connectWait bounds the dial, and then the greeting, of one server.
	connectWait = 10 * time.Second
	// requestWait bounds a request to JetStream's API.
	requestWait = 10 * time.Second
	// RoundTripWait bounds a ping that waits behind data on a slow link.
	RoundTripWait = 2 * time.Minute
)

// Link is one connection. Once it is broken it stays so.
type Link struct {
	*nats.Conn
	JS     jetstream.JetStream
	socket net.Conn
	// Alive ends when the connection does, with the cause.
	Alive context.Context
	end   context.CancelCauseFunc
	// Denials counts the operations that the server has not permitted, Denial is
	// the first of them, and Denied holds a wake-up after each.
	Denials atomic.Int64
	Denial  atomic.Pointer[error]
	Denied  chan struct{}
}

// Connect tries each server once, in random order so that a fleet spreads out.
// It uses Node, ID and Dial of env.
func (s *Server) Connect(ctx context.Context, env connectors.Env, options ...nats.Option) (*Link, error) {
	var failure error
	for _, i := range rand.Perm(len(s.URL)) {
		l, err := s.connectTo(ctx, env, s.URL[i].Reveal(), options)
		if err == nil {
			return l, nil
		}
		if failure == nil || needsOperator(err) {
			failure = fmt.Errorf("%s: %w", s.URL[i], err)
		}
	}
	if needsOperator(failure) {
		return nil, policy.Fail(policy.Blocked, failure)
	}
	return nil, failure
}

// needsOperator reports whether a failure to connect will not heal by itself.
func needsOperator(err error) bool {
	return IsLoginError(err) || errors.Is(err, nats.ErrSecureConnWanted) ||
		connectors.Diagnose(err).Cause == connectors.CauseTLS || policy.Classify(err).Class == policy.Blocked
}

// errLogin marks credentials that cannot even be offered.
var errLogin = errors.New("the credentials cannot be used")

// IsLoginError reports whether the credentials are at fault.
func IsLoginError(err error) bool {
	for _, target := range []error{
		errLogin, nats.ErrAuthorization, nats.ErrAuthExpired, nats.ErrAuthRevoked, nats.ErrAccountAuthExpired, nats.ErrNkeysNotSupported,
	} {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func (s *Server) secure(target *url.URL) bool {
	return s.TLS.On() || s.TLSFirst || target.Scheme == "tls" || target.Scheme == "wss"
}

// dialer adapts a function to nats.CustomDialer.
type dialer func(network, address string) (net.Conn, error)

func (d dialer) Dial(network, address string) (net.Conn, error) { return d(network, address) }

func (s *Server) connectTo(ctx context.Context, env connectors.Env, target *url.URL, options []nats.Option) (*Link, error) {
	o := nats.GetDefaultOptions()
	o.Servers, o.Name, o.InboxPrefix = []string{target.String()}, "outfall "+env.Node+" "+env.ID, s.InboxPrefix
	o.AllowReconnect, o.IgnoreDiscoveredServers, o.SkipHostLookup = false, true, true
	// A write may take as long as it makes progress, which the engine watches.
	o.Timeout, o.FlusherTimeout = connectWait, 0
	o.Secure, o.TLSHandshakeFirst = s.secure(target), s.TLSFirst
	for _, set := range options {
		if err := set(&o); err != nil {
			return nil, err
		}
	}
	var err error
	if o.Secure {
		if o.TLSConfig, err = s.TLS.ClientFor(target.Hostname()); err != nil {
			return nil, policy.Fail(policy.Blocked, err)
		}
	}
	if err := s.login(&o); err != nil {
		return nil, fmt.Errorf("%w: %w", errLogin, err)
	}

	l := &Link{Denied: make(chan struct{}, 1)}
	l.Alive, l.end = context.WithCancelCause(context.Background())
	o.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { l.notice(err) }
	o.ClosedCB = func(c *nats.Conn) {
		l.end(fmt.Errorf("the connection to NATS has ended: %w", cmp.Or(c.LastError(), nats.ErrConnectionClosed)))
	}
	var dialErr error // the client replaces this with one that has no cause
	unwatch := func() bool { return true }
	o.CustomDialer = dialer(func(network, address string) (net.Conn, error) {
		limited, cancel := context.WithTimeout(ctx, connectWait)
		defer cancel()
		if l.socket, dialErr = env.Dial(limited, network, address); dialErr == nil {
			unwatch = context.AfterFunc(ctx, l.Cut)
		}
		return l.socket, dialErr
	})
	l.Conn, err = o.Connect()
	unwatch()
	if err != nil {
		if l.socket != nil {
			l.Cut()
		}
		return nil, cmp.Or(dialErr, context.Cause(ctx), err)
	}
	if s.Domain == "" {
		l.JS, err = jetstream.New(l.Conn)
	} else {
		l.JS, err = jetstream.NewWithDomain(l.Conn, s.Domain)
	}
	if err != nil {
		l.Drop()
		return nil, err
	}
	return l, nil
}

// login reveals the credentials as they are now.
func (s *Server) login(o *nats.Options) error {
	o.User, o.Password, o.Token = s.Username, s.Password.Reveal(), s.Token.Reveal()
	switch {
	case s.Credentials != "":
		if err := s.readCredentials(); err != nil {
			return err
		}
		return nats.UserCredentials(string(s.Credentials))(o)
	case s.NKey.IsSet():
		pair, err := nkeys.ParseDecoratedUserNKey([]byte(s.NKey.Reveal()))
		if err != nil {
			return err
		}
		o.SignatureCB = pair.Sign
		o.Nkey, err = pair.PublicKey()
		return err
	}
	return nil
}

// readCredentials keeps the client from sending any other file as a JWT.
func (s *Server) readCredentials() error {
	content, err := os.ReadFile(string(s.Credentials))
	if err != nil {
		return err
	}
	if _, err := nkeys.ParseDecoratedUserNKey(content); err != nil || !strings.Contains(string(content), "USER JWT") {
		return fmt.Errorf("%s does not hold a user's JWT and seed", s.Credentials)
	}
	return nil
}

// notice takes the errors that the server sends on its own. It answers an
// operation that it does not permit in this way alone, and stays connected.
func (l *Link) notice(err error) {
	if !errors.Is(err, nats.ErrPermissionViolation) && !errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		return
	}
	l.Denial.CompareAndSwap(nil, new(policy.Fail(policy.Blocked, err)))
	l.Denials.Add(1)
	select {
	case l.Denied <- struct{}{}:
	default:
	}
}

// Watch gives a context that also ends when the connection does, or when the
// server denies an operation. Only one may be in use at a time.
func (l *Link) Watch(ctx context.Context) (watched context.Context, release func()) {
	watched, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-watched.Done():
		case <-l.Alive.Done():
			cancel(context.Cause(l.Alive))
		case <-l.Denied:
			cancel(*l.Denial.Load())
		}
	}()
	return watched, func() {
		cancel(nil)
		<-done
	}
}

// Ask makes requests to JetStream's API, and sorts their error.
func (l *Link) Ask(ctx context.Context, requests func(context.Context) error) error {
	watched, release := l.Watch(ctx)
	defer release()
	limited, cancel := context.WithTimeout(watched, requestWait)
	defer cancel()
	err := requests(limited)
	api, _ := errors.AsType[*jetstream.APIError](err)
	switch {
	case err == nil:
		return nil
	case watched.Err() != nil:
		return context.Cause(watched)
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("JetStream does not answer; it is off, in another domain, or beyond a link that is down: %w", err)
	case api != nil && (api.Code == 400 || api.Code == 404 || api.ErrorCode == jetstream.JSErrCodeJetStreamNotEnabledForAccount):
		return policy.Fail(policy.Blocked, err)
	}
	return err
}

// RoundTrip returns once the server has handled all that was sent before, and
// all that it sent before has been received.
func (l *Link) RoundTrip(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, RoundTripWait)
	defer cancel()
	if err := l.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("waiting for the NATS server: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// Subscribed returns once the server has accepted the subscriptions so far.
func (l *Link) Subscribed(ctx context.Context) error {
	if err := l.RoundTrip(ctx); err != nil {
		return err
	}
	// The callback may not have run yet.
	if err := l.LastError(); errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		return policy.Fail(policy.Blocked, err)
	}
	return nil
}

// Cut ends a write that is stuck, which holds the client's lock.
func (l *Link) Cut() { _ = l.socket.Close() }

// Drop does not wait to send what is buffered.
func (l *Link) Drop() {
	l.Cut()
	l.Close()
}
