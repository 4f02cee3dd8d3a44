// Package httpsink is the one HTTP sink. A kind that posts events embeds Keys
// in its config, and supplies a Protocol: how a range becomes a body, and what
// a reply means.
//
// Requests go over HTTP/1.1, so one that is given up takes its
// connection with it and the next does not wait on a dead link. Redirects are
// never followed. No error holds a credential, or the URL's path or query.
package httpsink

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
)

// idleTimeout is below the minute after which common proxies and NATs forget a
// connection without saying so.
const idleTimeout = 50 * time.Second

// thriftyIdleTimeout outlasts the minute between a metered sink's batches. A
// handshake for each costs more than the odd attempt on a forgotten connection.
const thriftyIdleTimeout = 90 * time.Second

// Protocol is what differs between the kinds that post events.
type Protocol struct {
	// ContentType is sent unless the user's headers have their own.
	ContentType string
	// Headers are those that the protocol demands. The user's do not replace them.
	Headers http.Header
	// Path, if set, is added to the URL's path unless that ends with it already.
	Path string
	// Encode writes the body for a range, before compression. Its error may
	// have a class. If it writes nothing, the send succeeds with no request.
	Encode func(body io.Writer, d *connectors.Delivery) error
	// Classify judges a reply. A protocol whose replies have no body to go by
	// uses ByStatus, and the others fall back on it.
	Classify func(*Reply) (class policy.Class, failed bool)
	// Accepted, if set, reads the reply to the body from Encode, if that was a success.
	Accepted func(d *connectors.Delivery, r *Reply) error
	// Exchange, if set, takes the place of Encode and Accepted, for a range
	// that may need several requests.
	Exchange func(a *Attempt) error

	// Empty is a body that holds no event, before compression, for Check.
	Empty []byte
	// Judge, if set, is asked first what the reply to Empty proves. It gives
	// the zero Finding to leave that to the status.
	Judge func(r *Reply, said string) connectors.Finding
}

// Sink posts ranges to one URL. It is safe for concurrent use.
type Sink struct {
	keys       *Keys
	protocol   Protocol
	env        connectors.Env
	compressor *compressor
	// target is the URL without its credentials, and origin what errors call it.
	target *url.URL
	origin string
	// fixed holds the headers that are the same for every attempt.
	fixed http.Header

	mu        sync.Mutex
	transport *http.Transport
}

// New makes a sink. It opens no socket and no file.
func New(keys *Keys, protocol Protocol, env connectors.Env) *Sink {
	target := keys.URL.Reveal()
	target.User = nil
	if base := strings.TrimRight(target.Path, "/"); protocol.Path != "" {
		target.Path, target.RawPath = strings.TrimSuffix(base, protocol.Path)+protocol.Path, ""
	}
	return &Sink{
		keys: keys, protocol: protocol, env: env, compressor: newCompressor(keys.Compression),
		target: target, origin: target.Scheme + "://" + target.Host, fixed: keys.fixedHeaders(protocol.ContentType, env),
	}
}

// Send posts the range.
func (s *Sink) Send(ctx context.Context, d *connectors.Delivery) error {
	transport, err := s.loadTransport()
	if err != nil {
		return policy.Fail(policy.Blocked, err)
	}
	header, secrets, err := s.keys.attemptHeaders(s.fixed, s.protocol.Headers)
	if err != nil {
		return policy.Fail(policy.Blocked, err)
	}
	a := &Attempt{Delivery: d, sink: s, ctx: ctx, transport: transport, header: header, secrets: secrets}
	if s.protocol.Exchange != nil {
		return s.protocol.Exchange(a)
	}
	reply, err := a.Post(d.Bytes(), func(body io.Writer) error { return s.protocol.Encode(body, d) })
	if err != nil || reply == nil || s.protocol.Accepted == nil {
		return err
	}
	return s.protocol.Accepted(d, reply)
}

// loadTransport reads the TLS files on first use, and again until that works.
func (s *Sink) loadTransport() (*http.Transport, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport != nil {
		return s.transport, nil
	}
	tlsConfig, err := s.keys.tlsConfig()
	if err != nil {
		return nil, err
	}
	idle := idleTimeout
	if s.keys.Thrifty {
		// A resumed session would go on showing a client certificate that has been renewed.
		if idle = thriftyIdleTimeout; tlsConfig.GetClientCertificate == nil {
			tlsConfig.ClientSessionCache = tls.NewLRUClientSessionCache(2) // the destination and a proxy
		}
	}
	s.transport = &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		OnProxyConnectResponse: checkTunnel,
		DialContext:            s.dial,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    s.keys.Timeout.Std(),
		DisableCompression:     true,
		MaxIdleConnsPerHost:    s.keys.MaxInFlight,
		IdleConnTimeout:        idle,
		MaxResponseHeaderBytes: maxReplyBytes,
	}
	return s.transport, nil
}

func (s *Sink) dial(ctx context.Context, network, address string) (net.Conn, error) {
	// net/http lets a dial outlive its request, so it needs a bound of its own.
	ctx, cancel := context.WithTimeout(ctx, s.keys.Timeout.Std())
	defer cancel()
	conn, err := s.env.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &directConn{Conn: conn, reportEvery: s.keys.Timeout.Std() / 4}, nil
}

// Close drops the kept connections, and ends dials that nothing waits for.
func (s *Sink) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport != nil {
		s.transport.CloseIdleConnections()
	}
	return nil
}
