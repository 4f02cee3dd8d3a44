package grpcio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

const (
	// idleTime is below the minute after which common NATs forget a connection.
	idleTime = 50 * time.Second
	// maxAnswerBytes is what OTLP lets a server send. Above it, an answer would
	// pass for the refusal of a request as too large.
	maxAnswerBytes    = 4 << 20
	answerWindowBytes = 64 << 10
	maxQuotedBytes    = 512
)

// Target says whom a client calls.
type Target struct {
	// Address is host:port.
	Address string
	Secure  bool
	TLS     *conf.TLS
	// Metadata gives names and values in turn. It is called for each attempt,
	// since a secret can be rotated.
	Metadata func() []string
	// Gzip compresses requests.
	Gzip bool
}

// Client calls one server. It is safe for concurrent use.
type Client struct {
	target Target
	env    connectors.Env

	mu   sync.Mutex
	link *link
}

// NewClient opens no socket and no file.
func NewClient(target Target, env connectors.Env) *Client { return &Client{target: target, env: env} }

// Stream is the client's side of a call. One goroutine may send while another receives.
type Stream struct{ stream grpc.ClientStream }

// Send does not keep the message. After an error, Receive gives the cause.
func (s Stream) Send(message []byte) error { return s.stream.SendMsg(message) }

// CloseSend says that no request follows.
func (s Stream) CloseSend() { _ = s.stream.CloseSend() } // it never fails

// Receive gives the next answer, or io.EOF once the call has ended well.
func (s Stream) Receive() ([]byte, error) {
	var answer *event.Buffer
	if err := s.stream.RecvMsg(&answer); err != nil {
		return nil, err
	}
	return answer.B, nil
}

// Call makes one attempt, in which talk uses the stream. The error has a class.
func (c *Client) Call(ctx context.Context, method string, talk func(Stream) error) error {
	l, err := c.connect()
	if err != nil {
		return policy.Fail(policy.Blocked, err)
	}
	pairs := c.target.Metadata()
	for i := 1; i < len(pairs); i += 2 {
		if strings.ContainsFunc(pairs[i], func(r rune) bool { return r < ' ' || r > '~' }) {
			return policy.Fail(policy.Blocked, fmt.Errorf("the value for %s is not printable ASCII, which gRPC cannot carry", pairs[i-1]))
		}
	}
	calling, cancel := context.WithCancel(metadata.AppendToOutgoingContext(ctx, pairs...))
	defer cancel()
	stream, err := l.NewStream(calling, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	unreached := err != nil
	if !unreached {
		err = talk(Stream{stream})
	}
	if _, fromGRPC := status.FromError(err); err == nil || !fromGRPC {
		return err
	}
	cause := l.cause.Load()
	// A link that is kept would wait out gRPC's backoff, or may swallow bytes.
	if unreached || ctx.Err() != nil || l.GetState() != connectivity.Ready {
		c.drop(l)
	}
	if !unreached {
		return c.judge(status.Convert(err))
	}
	if cause != nil {
		err = *cause
	} else if ctx.Err() != nil {
		err = ctx.Err()
	}
	class := policy.Passing
	if connectors.Diagnose(err).Cause == connectors.CauseTLS {
		class = policy.Blocked
	}
	// The engine knows by this type that the range's size was not the cause.
	return policy.Fail(class, connectors.Reword(&net.OpError{Op: "dial", Net: "tcp", Err: err},
		fmt.Sprintf("connecting to %s with gRPC: %v", c.target.Address, err)))
}

// Unary sends one request and gives its answer.
func (c *Client) Unary(ctx context.Context, method string, request []byte) (answer []byte, err error) {
	err = c.Call(ctx, method, func(s Stream) (err error) {
		_ = s.Send(request)
		s.CloseSend()
		if answer, err = s.Receive(); errors.Is(err, io.EOF) {
			return fmt.Errorf("%s ended the call with no answer", c.target.Address)
		} else if err != nil {
			return err
		}
		// Only the status that follows says that the request was taken.
		if _, err = s.Receive(); errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return answer, err
}

// answered is an error that a server's status gave.
type answered struct {
	code codes.Code
	text string
}

func (a *answered) Error() string { return a.text }

func (c *Client) judge(s *status.Status) error {
	var secrets []string
	for i, value := range c.target.Metadata() {
		if i%2 == 1 {
			secrets = append(secrets, strings.Fields(value)...)
		}
	}
	failure := &policy.Failure{Err: &answered{s.Code(),
		fmt.Sprintf("the call to %s ended with %s: %s", c.target.Address, s.Code(), conf.Mask(s.Message(), maxQuotedBytes, secrets))}}
	throttled := false
	for _, detail := range s.Details() {
		if retry, ok := detail.(*errdetails.RetryInfo); ok {
			failure.RetryAfter, throttled = retry.GetRetryDelay().AsDuration(), true
		}
	}
	switch s.Code() {
	case codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented, codes.NotFound, codes.FailedPrecondition:
		failure.Class = policy.Blocked
	case codes.InvalidArgument:
		failure.Class = policy.Refused
	case codes.ResourceExhausted:
		// The code also means a spent quota, which must make no dead letters.
		says := func(words string) bool { return strings.Contains(s.Message(), words) }
		if !throttled && (says("larger than max") || says("too large") || says("exceeds maximum size")) {
			failure.Class = policy.TooLarge
		}
	default:
	}
	return failure
}

// Diagnose gives the finding of a check whose call failed.
func Diagnose(err error) connectors.Finding {
	a, ok := errors.AsType[*answered](err)
	if !ok {
		return connectors.Diagnose(err)
	}
	switch a.code {
	case codes.Unauthenticated, codes.PermissionDenied:
		return connectors.Fail(connectors.CauseCredentials, a.text)
	case codes.Unimplemented, codes.NotFound:
		return connectors.Fail(connectors.CauseMissing, a.text)
	case codes.DeadlineExceeded:
		return connectors.Fail(connectors.CauseTimeout, a.text)
	case codes.InvalidArgument, codes.ResourceExhausted:
		return connectors.Doubt("connected, but only an event would prove the rest: " + a.text)
	default:
		return connectors.Fail(connectors.CauseOther, a.text)
	}
}

// Close drops the connection.
func (c *Client) Close() error {
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	if l != nil {
		c.drop(l)
	}
	return nil
}

func (c *Client) drop(l *link) {
	c.mu.Lock()
	if c.link == l {
		c.link = nil
	}
	c.mu.Unlock()
	_ = l.Close() // another call may have been first
}

// link is a channel, with the error behind its last failure to connect, of
// which gRPC passes on only the text.
type link struct {
	*grpc.ClientConn
	cause atomic.Pointer[error]
}

func (l *link) note(err error) {
	if err != nil {
		l.cause.CompareAndSwap(nil, &err)
	}
}

func (c *Client) connect() (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != nil {
		return c.link, nil
	}
	l, security := new(link), insecure.NewCredentials()
	if c.target.Secure {
		host, _, _ := net.SplitHostPort(c.target.Address)
		config, err := c.target.TLS.ClientFor(host)
		if err != nil {
			return nil, err
		}
		security = notedTLS{credentials.NewTLS(config), l}
	}
	calls := []grpc.CallOption{grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(maxAnswerBytes)}
	if c.target.Gzip {
		calls = append(calls, grpc.UseCompressor("gzip"))
	}
	var err error
	l.ClientConn, err = grpc.NewClient("passthrough:///"+strings.ReplaceAll(c.target.Address, "%", "%25"),
		grpc.WithTransportCredentials(security), grpc.WithDefaultCallOptions(calls...),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			l.cause.Store(nil)
			conn, err := c.env.Dial(ctx, "tcp", c.target.Address)
			l.note(err)
			return conn, err
		}),
		// A link that fails is dropped, so gRPC is never to try again or to give up by itself.
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: time.Hour, Multiplier: 1, MaxDelay: time.Hour}}),
		grpc.WithDisableRetry(), grpc.WithIdleTimeout(idleTime), grpc.WithUserAgent("outfall/"+c.env.Version),
		// Answers are tiny, so pings that measure the link would be wasted.
		grpc.WithStaticStreamWindowSize(answerWindowBytes), grpc.WithStaticConnWindowSize(answerWindowBytes))
	if err != nil {
		return nil, err
	}
	c.link = l
	return l, nil
}

type notedTLS struct {
	credentials.TransportCredentials
	link *link
}

func (t notedTLS) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secure, info, err := t.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if t.link.note(err); err != nil {
		return nil, nil, err
	}
	return notedConn{secure, t.link}, info, nil
}

// notedConn is needed since under TLS 1.3 a refused client certificate shows only in a read.
type notedConn struct {
	net.Conn
	link *link
}

func (c notedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.link.note(err)
	return n, err
}
