package grpcio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

const (
	// patience bounds a wait for memory or for room in the log.
	patience = time.Second
	// maxDecodedBytes bounds the events that one call holds.
	maxDecodedBytes = policy.MaxRequestBytes * 3 / 2
	// While a server's calls hold busyBytes, requests wait as they came, which is
	// mostly compressed. Decoding more of them would store none sooner.
	busyBytes = 6 << 20
)

var (
	errBusy      = unavailable("busy", errNoMemory.Error())
	errFull      = unavailable("full", "the stream is full")
	errNotStored = unavailable("not_stored", "the events could not be stored")
	errInflated  = &Refusal{codes.ResourceExhausted, "too_large",
		fmt.Sprintf("message too large: it is more than %s once decompressed", policy.Size(policy.MaxRequestBytes))}
	errManyEvents = &Refusal{codes.ResourceExhausted, "too_large",
		fmt.Sprintf("message too large: its events take more than %s once decoded", policy.Size(maxDecodedBytes))}
)

// Call is one call, and the events that it has decoded and not yet published.
type Call struct {
	server *server
	stream grpc.ServerStream
	conn   *conn

	batches []*event.Batch
	// open is the last batch, if it takes more. size covers the others.
	open *event.Batch
	size int
	// hint is about what the present request's events take.
	hint int
	// held is taken from the budget, and credit is the part of it not yet used.
	held   int64
	credit int
	fault  error
	// admitted is set from the first request of a publication to its end.
	admitted bool
}

var _ codec.Batches = (*Call)(nil)

// Unary takes one request, publishes the events that decode adds, and sends its answer.
func (c *Call) Unary(decode func(request []byte) (answer []byte, err error)) error {
	request, err := c.receive()
	if errors.Is(err, io.EOF) {
		return errors.New("the call holds no request")
	} else if err != nil {
		return err
	}
	var answer []byte
	err = c.decode(request, func(message []byte) (err error) {
		answer, err = decode(message)
		return err
	})
	if err == nil {
		err = c.publish(event.Publication{Sender: &c.conn.sender})
	}
	if err != nil {
		return err
	}
	return c.Answer(answer)
}

// receive gives io.EOF after the last request.
func (c *Call) receive() (request *event.Buffer, err error) {
	if err = c.stream.RecvMsg(&request); err == nil || errors.Is(err, io.EOF) {
		return request, err
	}
	switch refused := status.Convert(err); refused.Code() {
	case codes.ResourceExhausted:
		c.server.count("too_large", c.conn.RemoteAddr(), refused.Message())
	case codes.Internal, codes.Unimplemented:
		c.server.count("malformed", c.conn.RemoteAddr(), refused.Message())
	default:
	}
	return nil, errGone
}

// decode releases the request. After an error the call holds none of its events.
func (c *Call) decode(request *event.Buffer, decode func([]byte) error) error {
	defer request.Release()
	before, kept := len(c.batches), c.held
	err := c.admit(request)
	if err == nil {
		err = decode(request.B)
	}
	if c.Seal(); c.fault != nil {
		err, c.fault = c.fault, nil
	}
	if err != nil {
		c.drop(before)
	}
	for _, b := range c.batches[before:] {
		kept += int64(b.Footprint())
	}
	c.giveBack(max(0, c.held-kept))
	c.credit = 0
	return err
}

// admit reserves a request's memory, and then inflates it if need be.
func (c *Call) admit(request *event.Buffer) error {
	stated, zipped := gzipSize(request.B)
	if c.hint = len(request.B); zipped {
		if stated > policy.MaxRequestBytes {
			return errInflated
		}
		c.hint = int(stated)
	}
	if !c.admitted { // from then on it may have what others wait for, and must not wait for them
		c.admitted = true
		c.conn.working.Add(1)
		select {
		case c.server.door <- struct{}{}:
			defer func() { <-c.server.door }()
		case <-c.stream.Context().Done():
			return errGone
		}
		for c.server.held.Load() >= busyBytes {
			<-c.server.freed // no call holds memory for long, even while the source stops
		}
	}
	c.conn.taken(len(request.B))
	// All that most requests need is taken in one step, since calls that each
	// held a part would wait for each other.
	err := c.Reserve(3*c.hint + 3*event.BatchBytes)
	if c.credit = 2*c.hint + 3*event.BatchBytes; err == nil && zipped {
		err = inflate(request, c.hint)
	}
	return err
}

func (c *Call) giveBack(bytes int64) {
	c.held -= bytes
	c.server.env.Budget.Release(bytes)
	c.server.held.Add(-bytes)
	select {
	case c.server.freed <- struct{}{}:
	default:
	}
}

// Reserve takes bytes from the budget while a request is decoded.
func (c *Call) Reserve(bytes int) error {
	if bytes <= c.credit {
		c.credit -= bytes
		return nil
	}
	budget := c.server.env.Budget
	// A request within its limits always fits, if only by itself.
	more := min(int64(bytes), budget.Size()*3/8-c.held)
	if more > 0 && !budget.TryReserve(more) {
		ctx, cancel := context.WithTimeout(c.server.ctx, patience)
		defer cancel()
		if budget.Reserve(ctx, more) != nil {
			return errBusy
		}
	}
	c.held += more
	c.server.held.Add(more)
	return nil
}

// Open gives a batch that is not Full. A decoder goes on only while Err is nil.
func (c *Call) Open(bytes int) *event.Batch {
	if c.open == nil || c.open.Full() {
		c.Seal()
		bytes = max(bytes, min(c.hint, event.BatchBytes))
		if c.fault == nil {
			c.fault = c.Reserve(bytes)
		}
		c.open = event.NewBatch(bytes)
		c.batches = append(c.batches, c.open)
	}
	return c.open
}

// Seal makes the next event start another batch.
func (c *Call) Seal() {
	if c.open != nil {
		c.size, c.open = c.size+c.open.Size(), nil
	}
	if c.size > maxDecodedBytes {
		c.fault = errManyEvents
	}
}

// Err says why the request can take no more events.
func (c *Call) Err() error { return c.fault }

// Add copies an event, which is within the limits of package policy.
func (c *Call) Add(e *event.Event) error {
	c.Open(len(e.Payload)).Add(e)
	return c.fault
}

// Publish returns nil once the events so far are synced. heldUp is as in event.Publication.
func (c *Call) Publish(heldUp bool) error { return c.publish(event.Publication{HeldUp: heldUp}) }

func (c *Call) publish(p event.Publication) error {
	defer c.release()
	s := c.server
	if s.ctx.Err() != nil { // an answer might not get out any more
		return errStopping
	}
	p.Batches, p.Patience = c.batches, patience
	err := s.out.Publish(s.ctx, p)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, event.ErrFull):
		return errFull
	case s.ctx.Err() != nil:
		return errStopping
	}
	s.env.Log.Error("cannot store events", "error", err)
	return errNotStored
}

// Answer sends a message to the caller.
func (c *Call) Answer(message []byte) error {
	if c.stream.SendMsg(message) != nil {
		return errGone
	}
	return nil
}

// drop forgets all but the first so many batches.
func (c *Call) drop(keep int) {
	for _, b := range c.batches[keep:] {
		b.Release()
	}
	clear(c.batches[keep:])
	c.batches, c.open = c.batches[:keep], nil
}

func (c *Call) release() {
	c.drop(0)
	c.giveBack(c.held)
	if c.admitted {
		c.conn.working.Add(-1)
	}
	c.size, c.admitted = 0, false
}
