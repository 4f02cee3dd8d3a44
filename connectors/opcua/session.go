package opcua

import (
	"context"
	"errors"
	"time"

	"github.com/gopcua/opcua/ua"
)

const (
	// sessionTimeout is short since a PLC has few sessions, and a power cut closes none.
	sessionTimeout = time.Minute
	// farewellWait is how long a stopping source waits for its session to close.
	farewellWait = 500 * time.Millisecond
)

// session is a login on a channel.
type session struct {
	*channel
	// idleLimit is how long the server keeps it without a request.
	idleLimit time.Duration
	// perRequest is how many nodes a request names; it halves when the server says so.
	perRequest int
}

func (s *session) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellWait)
	defer cancel()
	if s.token != nil {
		_, _ = call[*ua.CloseSessionResponse](ctx, s.channel, &ua.CloseSessionRequest{DeleteSubscriptions: true}, 0) // else it times out
	}
	s.channel.close(ctx)
}

// inParts calls send for as many nodes at a time as the server takes.
func (s *session) inParts(nodes []*node, send func(part []*node) error) error {
	for len(nodes) > 0 {
		n := min(s.perRequest, len(nodes))
		switch err := send(nodes[:n]); {
		case err == nil:
			nodes = nodes[n:]
		case n > 1 && (errors.Is(err, ua.StatusBadTooManyOperations) || errors.Is(err, ua.StatusBadRequestTooLarge)):
			s.perRequest = n / 2
		case n > 1 && tooLarge(err): // one value may be the cause, so other requests stay whole
			if err := s.inParts(nodes[:n/2], send); err != nil {
				return err
			}
			if err := s.inParts(nodes[n/2:n], send); err != nil {
				return err
			}
			nodes = nodes[n:]
		default:
			return err
		}
	}
	return nil
}

// tooLarge reports whether a message passed a limit of the server's or of the library's.
func tooLarge(err error) bool {
	return errors.Is(err, ua.StatusBadResponseTooLarge) || errors.Is(err, ua.StatusBadEncodingLimitsExceeded)
}

var errMiscounted = errors.New("the server's reply does not have one result for each node")

// read gives take the present value of each node. One that is too large spares the rest.
func (s *session) read(ctx context.Context, nodes []*node, take func(*node, *ua.DataValue) error) error {
	return s.inParts(nodes, func(part []*node) error {
		request := &ua.ReadRequest{TimestampsToReturn: ua.TimestampsToReturnBoth, NodesToRead: make([]*ua.ReadValueID, len(part))}
		for i, n := range part {
			request.NodesToRead[i] = n.target
		}
		reply, err := call[*ua.ReadResponse](ctx, s.channel, request, 0)
		if len(part) == 1 && tooLarge(err) {
			return take(part[0], &ua.DataValue{Status: ua.StatusBadEncodingLimitsExceeded})
		}
		if err == nil && len(reply.Results) != len(part) {
			err = errMiscounted
		}
		for i := 0; err == nil && i < len(part); i++ {
			err = take(part[i], reply.Results[i])
		}
		return err
	})
}

// namespaceArray is the id of the server's list of namespaces.
const namespaceArray = 2255

func (s *session) namespaces(ctx context.Context) (uris []string, err error) {
	err = s.read(ctx, []*node{{target: valueOf(ua.NewNumericNodeID(0, namespaceArray))}}, func(_ *node, v *ua.DataValue) error {
		if !isBad(v.Status) {
			uris, _ = v.Value.Value().([]string)
		}
		return nil
	})
	return uris, err
}

func valueOf(id *ua.NodeID) *ua.ReadValueID {
	return &ua.ReadValueID{NodeID: id, AttributeID: ua.AttributeIDValue, DataEncoding: new(ua.QualifiedName)}
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// duration takes a server's number, and so is at most a week.
func duration(milliseconds float64) time.Duration {
	return time.Duration(min(max(milliseconds, 0), 7*24*3600e3) * float64(time.Millisecond))
}
