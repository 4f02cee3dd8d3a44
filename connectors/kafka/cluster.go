package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// Cluster holds the keys that say how to reach the brokers.
type Cluster struct {
	Brokers  []string  `key:"brokers" required:"true" doc:"Some of the cluster's brokers as host:port, in a list or separated by commas."`
	ClientID string    `key:"client_id" doc:"The name in the brokers' logs and quotas. The default is the node's id, a hyphen and the connector's id."`
	TLS      *conf.TLS `key:"tls" doc:"TLS to every broker. The default is none."`
	SASL     *SASL     `key:"sasl" doc:"Credentials. They need tls, or tls.enabled set to false."`
}

// SASL holds the keys under sasl.
type SASL struct {
	Mechanism string      `key:"mechanism" required:"true" enum:"PLAIN,SCRAM-SHA-256,SCRAM-SHA-512" doc:"How the password is proved."`
	Username  string      `key:"username" required:"true" doc:"The user, or an API key."`
	Password  conf.Secret `key:"password" required:"true" doc:"The password, or an API secret."`
}

func (c *Cluster) seeds() (addresses []string) {
	for address := range strings.SplitSeq(strings.Join(c.Brokers, ","), ",") {
		if address = strings.TrimSpace(address); address != "" {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (c *Cluster) validate(r conf.Report) {
	const form = "write host:port with no scheme, as in kafka-1.example.com:9093"
	// With no seed the client would try this host.
	if len(c.seeds()) == 0 {
		r.Error("brokers", "no broker is named", form)
	}
	for i, address := range c.seeds() {
		if _, ok := conf.HostOf(address); !ok {
			r.Error("brokers", fmt.Sprintf("broker %d is not a host and a port", i+1), form)
		}
	}
	if len(c.ClientID) > maxClientIDBytes {
		r.Error("client_id", fmt.Sprintf("a client id is at most %d bytes", maxClientIDBytes), "shorten it")
	}
	switch {
	case c.SASL == nil || c.TLS.On():
	case c.TLS == nil:
		r.Error("sasl", "sasl without tls would send credentials in clear", "add tls: {enabled: true}, or tls: {enabled: false} to accept that")
	default:
		r.Warn("sasl", "credentials go out in clear, since tls is off", "turn tls on")
	}
}

// mechanism reads the password for each connection, so a rotated one is used.
func (s *SASL) mechanism() sasl.Mechanism {
	salted := func(context.Context) (scram.Auth, error) {
		return scram.Auth{User: s.Username, Pass: s.Password.Reveal()}, nil
	}
	switch s.Mechanism {
	case "SCRAM-SHA-256":
		return scram.Sha256(salted)
	case "SCRAM-SHA-512":
		return scram.Sha512(salted)
	}
	return plain.Plain(func(context.Context) (plain.Auth, error) {
		return plain.Auth{User: s.Username, Pass: s.Password.Reveal()}, nil
	})
}

const (
	maxClientIDBytes = 256
	// dialTimeout is how long one broker gets before the next is tried.
	dialTimeout = 10 * time.Second
	// idleTimeout spares a sink with sparse events a handshake for each.
	idleTimeout = 3 * time.Minute
)

// link is a client, and what its connections have met with. The client retries
// for ever and says nothing, so this is how an outage comes to be reported.
type link struct {
	*kgo.Client
	env connectors.Env
	// abort ends whatever the client waits for.
	abort context.CancelFunc
	// troubled holds a signal once a connection could not be made, and
	// connectError the reason.
	troubled     chan struct{}
	connectError atomic.Pointer[error]
	// tries counts failed connections and replies to produce requests.
	tries atomic.Int64
	// hungUp is set if the latest login was answered by closing the connection.
	hungUp atomic.Bool
}

// open makes a client, which connects when it first needs to.
func (c *Cluster) open(env connectors.Env, options ...kgo.Opt) (*link, error) {
	ctx, abort := context.WithCancel(context.Background())
	l := &link{env: env, abort: abort, troubled: make(chan struct{}, 1)}
	id := c.ClientID
	if id == "" {
		id = env.Node + "-" + env.ID
	}
	shared := []kgo.Opt{
		kgo.WithContext(ctx), kgo.SeedBrokers(c.seeds()...), kgo.ClientID(id[:min(len(id), maxClientIDBytes)]),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			return c.dial(ctx, env, network, address)
		}),
		kgo.WithHooks(l), kgo.DisableClientMetrics(), kgo.ConnIdleTimeout(idleTimeout),
		kgo.RetryBackoffFn(backoff), kgo.MetadataMinAge(250 * time.Millisecond),
	}
	if c.SASL != nil {
		shared = append(shared, kgo.SASL(c.SASL.mechanism()))
	}
	var err error
	if l.Client, err = kgo.NewClient(append(shared, options...)...); err != nil {
		abort()
		return nil, err
	}
	return l, nil
}

// backoff is the client's pause within one attempt. Longer ones are the engine's.
func backoff(failures int) time.Duration {
	pause := 50 * time.Millisecond << min(max(failures, 0), 4)
	return pause/2 + rand.N(pause) //nolint:gosec // jitter
}

func (c *Cluster) dial(ctx context.Context, env connectors.Env, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if !c.TLS.On() {
		return env.Dial(ctx, network, address)
	}
	host, _, _ := net.SplitHostPort(address)
	config, err := c.TLS.ClientFor(host)
	if err != nil {
		return nil, policy.Fail(policy.Blocked, err)
	}
	if config.ServerName == "" {
		config.ServerName = host
	}
	conn, err := env.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS with %s: %w", address, err)
	}
	return secured, nil
}

// drop closes the client without a word to the brokers.
func (l *link) drop() {
	l.abort()
	l.Close()
}

func (l *link) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, kgo.ErrClientClosed) {
		return
	}
	l.connectError.Store(&err)
	l.tries.Add(1)
	select {
	case l.troubled <- struct{}{}:
	default:
	}
}

func (l *link) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, exchange kgo.BrokerE2E) {
	if key == kmsg.SASLAuthenticate.Int16() {
		l.hungUp.Store(errors.Is(exchange.ReadErr, io.EOF))
	} else if key == kmsg.Produce.Int16() {
		l.tries.Add(1)
	}
}

// reach fails if no broker answers. While one does, the client can ride out the
// loss of another.
func (l *link) reach(ctx context.Context) error {
	err := l.Ping(ctx)
	select {
	case <-l.troubled: // of the brokers that Ping tried first
	default:
	}
	if err != nil {
		return fmt.Errorf("cannot use any broker: %w", l.explain(err))
	}
	return nil
}

// explain gives one of the client's errors its class.
func (l *link) explain(err error) error {
	if err == nil {
		return nil
	}
	if l.hungUp.Load() && errors.Is(err, io.EOF) {
		err = fmt.Errorf("the broker closed the connection on being given the credentials: %w", kerr.SaslAuthenticationFailed)
	}
	switch cause(err) {
	case connectors.CauseCredentials, connectors.CauseMissing, connectors.CauseTLS:
		return policy.Fail(policy.Blocked, err)
	default:
	}
	reply, _ := errors.AsType[*kerr.Error](err)
	switch reply {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return policy.Fail(policy.TooLarge, err)
	case kerr.InvalidRecord:
		return policy.Fail(policy.Refused, err)
	case kerr.InvalidTopicException, kerr.InvalidRequiredAcks, kerr.UnsupportedCompressionType, kerr.UnsupportedVersion,
		kerr.UnsupportedForMessageFormat, kerr.PolicyViolation, kerr.InvalidReplicationFactor,
		kerr.InvalidGroupID, kerr.InvalidSessionTimeout, kerr.InconsistentGroupProtocol, kerr.GroupMaxSizeReached:
		return policy.Fail(policy.Blocked, err)
	}
	return err
}

// cause says who can fix an error.
func cause(err error) connectors.Cause {
	switch reply, _ := errors.AsType[*kerr.Error](err); reply {
	case kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return connectors.CauseCredentials
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID:
		return connectors.CauseMissing
	}
	return connectors.Diagnose(err).Cause
}
