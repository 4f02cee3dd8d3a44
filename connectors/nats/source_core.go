package nats

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/connectors/natsconn"
)

const (
	// These bound what waits for the log, for all subjects together. The client
	// drops what comes beyond them.
	waitingMessages = 32768
	waitingBytes    = 8 << 20
	// coreHurryAt is a burst that should not wait for a paced fsync.
	coreHurryAt = 4096
)

// listener takes core subjects. Every message that reaches it is stored or
// counted as dropped.
type listener struct {
	pump *inbox.Pump[struct{}]
	out  connectors.Publisher

	// putting serialises the handlers of several subjects.
	putting sync.Mutex
	translator
}

func (s *source) listen(ctx context.Context, l *link, out connectors.Publisher) error {
	// What has arrived is stored even when the connection breaks, as nobody will send it again.
	storing, stopStoring := context.WithCancel(context.WithoutCancel(ctx))
	defer stopStoring()
	r := &listener{pump: inbox.NewPump[struct{}](s.env, out, &s.config.Decoder, coreHurryAt), out: out}
	var subscriptions []*nats.Subscription
	for _, subject := range s.config.Subjects {
		subscription, err := l.QueueSubscribe(subject, s.config.QueueGroup, func(m *nats.Msg) { r.put(storing, m) })
		if err != nil {
			return err
		}
		share := len(s.config.Subjects)
		if err := subscription.SetPendingLimits(max(waitingMessages/share, 1), max(waitingBytes/share, int(l.MaxPayload())+natsconn.MaxSubjectBytes*2)); err != nil {
			return err
		}
		subscriptions = append(subscriptions, subscription)
	}
	s.env.Connected()

	watched, release := l.Watch(ctx)
	defer release()
	stored, done := 0, make(chan error, 1)
	go func() {
		done <- r.pump.Run(storing, func(receipts []struct{}) error {
			stored += len(receipts)
			return nil
		})
		stopStoring()
	}()
	counted := r.countDrops(watched, storing, subscriptions)
	l.drain(subscriptions...)
	stopStoring()
	err := <-done
	l.Drop()
	// The connection carries nothing else, so this covers every way to lose one.
	if lost := int(l.Stats().InMsgs) - stored - counted; lost > 0 {
		out.Dropped("overflow", lost)
	}
	return cmp.Or(err, context.Cause(watched))
}

func (r *listener) put(ctx context.Context, m *nats.Msg) {
	r.putting.Lock()
	defer r.putting.Unlock()
	_ = r.pump.Put(ctx, r.translate(m, 0), struct{}{}) // it fails only at the end, where listen counts it
}

// countDrops reports what the client drops until either context ends, and gives the sum.
func (r *listener) countDrops(ctx, storing context.Context, subscriptions []*nats.Subscription) (counted int) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return counted
		case <-storing.Done():
			return counted
		}
		dropped := 0
		for _, subscription := range subscriptions {
			n, _ := subscription.Dropped() // a closed one is counted at the end
			dropped += n
		}
		if dropped > counted {
			r.out.Dropped("overflow", dropped-counted)
			counted = dropped
		}
	}
}
