package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/policy"
)

const (
	// These bound one pull, and so what waits behind the pump when the log is full.
	pullMessages = 4096
	pullBytes    = 2 << 20
	// pullGrace is how long past its expiry a pull may go without a word.
	pullGrace = 3 * time.Second

	statusHeader = "Status"
)

// puller reads a durable consumer, one pull at a time. jetstream's own iterator
// pulls ahead whatever becomes of the messages, so with a full log it would be
// sent the same ones after every ack_wait. This one has no pull out when a
// message that it holds falls due: the server then has nobody to send it to but
// the other nodes, and a full log causes no traffic.
type puller struct {
	*link
	pump *inbox.Pump[string]
	// next is the subject that takes pulls, and inbox the one they are answered on.
	next, inbox     string
	limits          pull
	ackWait, expiry time.Duration

	// ended carries each pull's end from the handler to the loop.
	ended chan pullEnd
	// acked holds a wake-up after each run of acknowledgements.
	acked                  chan struct{}
	received, acknowledged atomic.Uint64
	lastAck                atomic.Pointer[string]

	// owed is what is left of the pull that is out. It is stored before the pull
	// is sent, and then belongs to the handler, as the translator does.
	owed atomic.Pointer[pull]
	translator
}

// pull is a request for messages. bytes is 0 for no limit.
type pull struct{ messages, bytes int }

type pullEnd struct {
	// tooLarge is set if the next message did not fit.
	tooLarge bool
	err      error
}

func (s *source) consume(ctx context.Context, l *link, out connectors.Publisher) error {
	info, err := s.openConsumer(ctx, l)
	if err != nil {
		return err
	}
	s.env.Connected()
	if err := s.awaitEarlier(ctx, l, info); err != nil {
		return err
	}
	p := s.newPuller(l, info, out)
	// Once the connection is gone nothing can be acknowledged, so storing more would only repeat it.
	storing, stopStoring := context.WithCancel(l.Alive)
	defer stopStoring()
	subscription, err := l.Subscribe(p.inbox, func(m *nats.Msg) { p.handle(storing, m) })
	if err != nil {
		return err
	}
	if err := errors.Join(subscription.SetPendingLimits(-1, -1), l.Subscribed(ctx)); err != nil {
		return err
	}

	watched, release := l.Watch(ctx)
	defer release()
	pulling, stopPulling := context.WithCancelCause(watched)
	defer stopPulling(nil)
	var pumping sync.WaitGroup
	pumping.Go(func() { stopPulling(p.pump.Run(storing, p.acknowledge)) })
	err = p.loop(pulling)
	l.drain(subscription)
	stopStoring()
	pumping.Wait()
	confirming, cancel := context.WithTimeout(l.Alive, stopWait-lingerWait-drainWait)
	defer cancel()
	_ = p.confirm(confirming) // without it the last messages are only sent again
	return err
}

func (s *source) newPuller(l *link, info *jetstream.ConsumerInfo, out connectors.Publisher) *puller {
	limit := func(ours, consumers int) int { return min(ours, cmp.Or(max(consumers, 0), ours)) }
	config := &info.Config
	api := jetstream.DefaultAPIPrefix
	if s.config.Domain != "" {
		api = "$JS." + s.config.Domain + ".API."
	}
	p := &puller{
		link: l, next: api + "CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name, inbox: l.NewInbox(),
		limits:  pull{limit(pullMessages, config.MaxRequestBatch), limit(pullBytes, config.MaxRequestMaxBytes)},
		ackWait: config.AckWait, expiry: min(config.AckWait/3, cmp.Or(config.MaxRequestExpires, time.Minute)),
		ended: make(chan pullEnd, 1), acked: make(chan struct{}, 1),
	}
	p.pump = inbox.NewPump[string](s.env, out, &s.config.Decoder, max(limit(pullMessages, config.MaxAckPending)/2, 1))
	return p
}

// loop pulls until ctx ends or a pull fails.
func (p *puller) loop(ctx context.Context) error {
	// A mark says that the messages up to a count were sent no earlier than a time.
	type mark struct {
		since time.Time
		upTo  uint64
	}
	var marks []mark
	for request := p.limits; ctx.Err() == nil; {
		for len(marks) > 0 && marks[0].upTo <= p.acknowledged.Load() {
			marks = marks[1:]
		}
		if len(marks) > 0 && time.Since(marks[0].since) > p.ackWait/2 {
			if err := p.awaitStored(ctx); err != nil {
				return err
			}
			marks = nil
		}
		since, before := time.Now(), p.received.Load()
		end := p.pull(ctx, request)
		if end.err != nil {
			return end.err
		}
		marks = append(marks, mark{since, p.received.Load()})
		if request = p.limits; end.tooLarge && p.received.Load() == before {
			request = pull{messages: 1}
		}
	}
	return context.Cause(ctx)
}

// awaitStored returns once the server knows that all that came is stored.
func (p *puller) awaitStored(ctx context.Context) error {
	for p.acknowledged.Load() < p.received.Load() {
		select {
		case <-p.acked:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	limited, cancel := context.WithTimeout(ctx, natsconn.RoundTripWait)
	defer cancel()
	return p.confirm(limited)
}

// confirm repeats the last acknowledgement as a request. The server handles
// them in order, but apart from pulls and pings.
func (p *puller) confirm(ctx context.Context) error {
	if last := p.lastAck.Load(); last != nil {
		if _, err := p.RequestWithContext(ctx, *last, nil); err != nil {
			return fmt.Errorf("acknowledging messages: %w", cmp.Or(context.Cause(ctx), err))
		}
	}
	return nil
}

// pull asks for messages, and returns when the handler has had the last.
func (p *puller) pull(ctx context.Context, request pull) pullEnd {
	p.owed.Store(new(request))
	body := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, request.messages, request.bytes, p.expiry)
	if err := p.PublishRequest(p.next, p.inbox, body); err != nil {
		return pullEnd{err: fmt.Errorf("asking for messages: %w", err)}
	}
	overdue := time.NewTimer(p.expiry + pullGrace)
	defer overdue.Stop()
	for seen, flushed := p.received.Load(), false; ; overdue.Reset(pullGrace) {
		select {
		case end := <-p.ended:
			return end
		case <-ctx.Done():
			p.linger()
			return pullEnd{err: context.Cause(ctx)}
		case <-overdue.C:
		}
		switch now := p.received.Load(); {
		case now > seen || now > p.acknowledged.Load(): // the link or the log is slow
			seen, flushed = now, false
		case flushed:
			return pullEnd{err: errors.New("the consumer did not answer a pull; it may have changed its leader")}
		default:
			if err := p.RoundTrip(ctx); err != nil {
				return pullEnd{err: err}
			}
			flushed = true
		}
	}
}

// linger lets a pull end or fall quiet before a stop. A pull cannot be called
// off, and a message that is sent as the subscription ends stays unacknowledged,
// which the next start would wait out.
func (p *puller) linger() {
	const looks = 8
	for look, seen := 0, uint64(math.MaxUint64); look < looks && seen != p.received.Load(); look++ {
		seen = p.received.Load()
		select {
		case <-p.ended:
			return
		case <-time.After(lingerWait / looks):
		}
	}
}

// handle takes one answer to a pull. It waits while the log is full.
func (p *puller) handle(ctx context.Context, m *nats.Msg) {
	owed := p.owed.Load()
	if m.Reply == "" {
		p.handleStatus(m, owed)
		return
	}
	p.received.Add(1)
	stored, backlog := readAckSubject(m.Reply)
	if p.pump.Put(ctx, p.translate(m, stored), m.Reply) != nil {
		return // the pump has stopped, and the server will send it again
	}
	if backlog {
		p.pump.Hurry()
	}
	if owed == nil {
		return
	}
	owed.messages--
	owed.bytes -= m.Size()
	// The server ends a pull without a word when either count is used up exactly.
	if owed.messages == 0 || owed.bytes == 0 {
		p.finish(pullEnd{})
	}
}

func (p *puller) handleStatus(m *nats.Msg, owed *pull) {
	status, description := m.Header.Get(statusHeader), m.Header.Get("Description")
	tooLarge := description == "Message Size Exceeds MaxBytes"
	switch {
	case description == "Batch Completed": // it follows a pull that has been counted to its end
	case status == "408" || tooLarge:
		if unsent, err := strconv.Atoi(m.Header.Get("Nats-Pending-Messages")); err == nil && owed != nil && unsent < owed.messages {
			// Starting again waits for them, which keeps the order.
			p.finish(pullEnd{err: fmt.Errorf("%d messages were lost on their way from the stream", owed.messages-unsent)})
			return
		}
		p.finish(pullEnd{tooLarge: tooLarge})
	case status == "503":
		p.finish(pullEnd{err: errors.New("the consumer does not answer; it is gone, or has no leader")})
	case strings.HasPrefix(description, "Exceeded MaxRequest"):
		p.finish(pullEnd{err: policy.Fail(policy.Blocked, errors.New("the consumer's limits refuse a pull: "+description))})
	default:
		p.finish(pullEnd{err: fmt.Errorf("the consumer ended a pull: %s %s", status, description)})
	}
}

func (p *puller) finish(end pullEnd) {
	p.owed.Store(nil)
	select {
	case p.ended <- end:
	default:
	}
}

// acknowledge is called after each fsync.
func (p *puller) acknowledge(subjects []string) error {
	for _, subject := range subjects {
		if err := p.Publish(subject, nil); err != nil {
			return fmt.Errorf("acknowledging messages: %w", err)
		}
	}
	p.lastAck.Store(new(subjects[len(subjects)-1]))
	p.acknowledged.Add(uint64(len(subjects)))
	wake(p.acked)
	return nil
}

// readAckSubject gives the time at which the stream stored a message, or 0, and
// whether many more wait behind it. Msg.Metadata would allocate for each. The subject is
// $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.sequence.time.waiting[.more].
func readAckSubject(subject string) (stored int64, backlog bool) {
	const shortForm, timeAt, longBy = 9, 7, 2
	at := timeAt
	if strings.Count(subject, ".") >= shortForm {
		at += longBy
	}
	for range at {
		_, subject, _ = strings.Cut(subject, ".")
	}
	timeText, rest, _ := strings.Cut(subject, ".")
	waitingText, _, _ := strings.Cut(rest, ".")
	stored, timeErr := strconv.ParseInt(timeText, 10, 64)
	waiting, waitingErr := strconv.ParseUint(waitingText, 10, 64)
	if timeErr != nil || waitingErr != nil {
		return 0, false
	}
	return stored, waiting >= pullMessages
}
