package httpserve

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

const (
	maxHeadBytes = 8 << 10
	maxHeaders   = 100
	// publishPatience rides out a short wait for a sink, and still answers quickly.
	publishPatience = time.Second
)

func (s *server) newHTTP() *fasthttp.Server {
	return &fasthttp.Server{
		Handler:        s.handle,
		HeaderReceived: limitHeaders,
		ExpectHandler:  s.expect,
		ErrorHandler:   s.unreadable,

		StreamRequestBody: true,
		// When streaming this is no limit, but how much is read before the
		// handler runs, outside the budget. Zero would mean the default.
		MaxRequestBodySize:           1,
		DisablePreParseMultipartForm: true,
		ReadBufferSize:               maxHeadBytes,
		WriteBufferSize:              512,

		SecureErrorLogMessage: true,
		Logger:                noLog{},
		NoDefaultServerHeader: true,
		NoDefaultContentType:  true,
		// A gateway's clock is not to be trusted, and fasthttp's goroutine for
		// the date never ends.
		NoDefaultDate: true,
	}
}

// noLog drops what fasthttp would print, which can quote a request.
type noLog struct{}

func (noLog) Printf(string, ...any) {}

// tooManyHeaders cannot be a method that a sender used, since it has a space.
const tooManyHeaders = "too many headers"

// limitHeaders replaces a head of very many small fields, each of which
// fasthttp would keep in memory for as long as the connection lasts.
func limitHeaders(h *fasthttp.RequestHeader) fasthttp.RequestConfig {
	if bytes.Count(h.RawHeaders(), []byte("\n"))-1+len(h.PeekTrailerKeys()) > maxHeaders {
		*h = fasthttp.RequestHeader{}
		h.SetMethod(tooManyHeaders)
	}
	return fasthttp.RequestConfig{}
}

// screen judges a request by its head.
func (s *server) screen(ctx *fasthttp.RequestCtx) *Refusal {
	h := &ctx.Request.Header
	switch {
	case string(h.Method()) == tooManyHeaders:
		return headTooLarge
	case connOf(ctx.Conn()).surplus:
		return crowded
	case s.protocol.Documents == nil && string(ctx.Path()) != s.protocol.Path:
		return wrongPath
	case !h.IsPost():
		return wrongMethod
	case !s.authorized(h.Peek("Authorization")):
		return unauthorized
	case h.ContentLength() > policy.MaxRequestBytes:
		return bodyTooLarge
	case encodingOf(h) == unknownEncoding:
		return wrongEncoding
	case len(h.MultipartFormBoundary()) > 0:
		return multipart
	case s.protocol.Documents != nil:
		return s.protocol.Documents.Screen(ctx)
	}
	return nil
}

// expect answers Expect: 100-continue, sparing a sender the upload of a body
// that would be refused.
func (s *server) expect(ctx *fasthttp.RequestCtx) int {
	if r := s.screen(ctx); r != nil {
		s.refuse(ctx, r)
		return r.Status
	}
	connOf(ctx.Conn()).enter(inBody)
	return http.StatusContinue
}

// unreadable answers a request that fasthttp could not read.
func (s *server) unreadable(ctx *fasthttp.RequestCtx, err error) {
	r := notHTTP
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		r = headTooLarge
	} else if ctx.Request.Header.ContentLength() > 0 {
		r = cutOff
	}
	s.refuse(ctx, cmp.Or(connOf(ctx.Conn()).cause.Load(), r))
}

func (s *server) handle(ctx *fasthttp.RequestCtx) {
	c := connOf(ctx.Conn())
	r, whole := s.screen(ctx), false
	if r == nil {
		r, whole = s.store(ctx, c)
	}
	switch {
	case r != nil:
		s.refuse(ctx, r)
	case s.protocol.Documents != nil:
		s.protocol.Documents.Answer(ctx, nil)
	default:
		ctx.SetStatusCode(http.StatusNoContent)
	}
	if !whole || c.cause.Load() != nil || s.ctx.Err() != nil {
		ctx.SetConnectionClose()
	} else {
		c.enter(idle)
	}
}

// store publishes a request's events. whole says that its body was all read.
func (s *server) store(ctx *fasthttp.RequestCtx, c *conn) (refused *Refusal, whole bool) {
	stream := ctx.RequestBodyStream()
	if stream == nil {
		return noLength, false
	}
	c.enter(inBody)
	r := s.newRequest(c, &ctx.Request.Header, stream)
	defer r.release()
	if refused := r.read(ctx); refused != nil || len(r.batches) == 0 {
		return refused, r.wire.ended
	}
	c.enter(storing)
	err := s.out.Publish(s.ctx, event.Publication{Batches: r.batches, Sender: &c.sender, Patience: publishPatience})
	c.enter(inHead) // an answer that is not taken is as late as a head that does not come
	switch {
	case err == nil:
		return nil, true
	case errors.Is(err, event.ErrFull):
		return streamFull, true
	case s.ctx.Err() != nil:
		return stopping, true
	}
	s.env.Log.Error("cannot store events", "error", err)
	return notStored, true
}
