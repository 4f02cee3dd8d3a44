package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// recallWait is the consumer's ack_wait while messages are called back. It is
	// the least that the key allows, so a crash meanwhile leaves one that works.
	recallWait = time.Second
	// timerSlack is for the server's timer.
	timerSlack = 500 * time.Millisecond
	// peerWait is how long other nodes on the consumer have to show that they read it.
	peerWait = 2 * time.Second
)

// awaitEarlier waits until the messages that are out now are acknowledged or
// due again. The server hands out new messages meanwhile to whoever asks, so
// they would overtake those that this node held when it stopped. Those of
// another node that is alive are acknowledged in a moment.
func (s *source) awaitEarlier(ctx context.Context, l *link, first *jetstream.ConsumerInfo) error {
	began, due := time.Now(), time.Now().Add(first.Config.AckWait+timerSlack)
	mayRecall := first.Config.Description == ownDescription && first.Config.AckWait > recallWait && len(first.Config.BackOff) == 0
	for info, pause := first, 20*time.Millisecond; info != nil && info.NumAckPending > 0 && info.AckFloor.Stream < first.Delivered.Stream && time.Now().Before(due); pause *= 2 {
		// What a live node holds would be stored twice. One that reads has a pull out, or has had more.
		alone := s.config.Consumer == "" ||
			time.Since(began) >= peerWait && info.NumWaiting == 0 && info.Delivered.Consumer == first.Delivered.Consumer
		if mayRecall && alone {
			return s.recall(ctx, l, info.Config)
		}
		if pause > peerWait {
			s.env.Log.Info("waiting for the server to offer unacknowledged messages again, to keep their order",
				"messages", info.NumAckPending, "at_most", time.Until(due).Round(time.Second))
		}
		select {
		case <-time.After(min(pause, time.Until(due))):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		var err error
		if info, err = s.config.findConsumer(ctx, l, info.Name); err != nil {
			return err
		}
	}
	return nil
}

// recall makes the messages that are out fall due now. They stay at the head of
// the server's queue when ack_wait is raised again.
func (s *source) recall(ctx context.Context, l *link, usual jetstream.ConsumerConfig) error {
	brief := usual
	brief.AckWait = recallWait
	if _, err := s.config.setUp(ctx, l, brief); err != nil {
		return err
	}
	select {
	case <-time.After(recallWait + timerSlack):
	case <-ctx.Done():
	}
	_, err := s.config.setUp(context.WithoutCancel(ctx), l, usual) // a stop cuts the link in time
	return err
}
