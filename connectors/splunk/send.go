package splunk

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/policy"
)

// The pause between two questions to the indexers doubles from the one to the other.
const firstPoll, slowestPoll = 50 * time.Millisecond, 10 * time.Second

// unusedID is no batch's id. A real one reads true only once, so it must not be asked for idly.
const unusedID = "2147483647"

// envelopeBytes is about what an envelope adds to an event.
const envelopeBytes = 160

var errNoAck = policy.Fail(policy.Blocked, errors.New(
	"the collector gives no acknowledgement ids; turn on indexer acknowledgement for the token, or set indexer_ack: false"))

// sender posts ranges, and waits for the indexers if it is to.
type sender struct {
	config  *Config
	encoder *encoder
	log     *slog.Logger
	// acknowledges is set once the collector has shown that it does.
	acknowledges atomic.Bool
	// mute is set while the collector gives out ids and refuses questions about them.
	mute atomic.Bool
}

func (s *sender) send(a *httpsink.Attempt) error {
	required := s.config.IndexerAck != nil && *s.config.IndexerAck
	// Asked first, since a collector without acknowledgements would index the
	// events anew on each attempt.
	if required && !s.acknowledges.Load() || s.mute.Load() {
		if _, err := s.indexed(a, unusedID); err != nil {
			return err
		}
		s.acknowledges.Store(true)
	}
	reply, err := a.Post(a.Bytes()+min(envelopeBytes*a.Len(), a.Bytes()), func(body io.Writer) error { return s.encoder.write(body, a.Delivery) })
	if err != nil || reply == nil {
		return err
	}
	switch id := answerOf(reply).AckID; {
	case id != "" && (required || s.config.IndexerAck == nil):
		return s.await(a, id.String())
	case id != "":
		s.log.Warn("the token has indexer acknowledgement on; remove indexer_ack: false, or the collector will fill with unread acknowledgements")
	case required:
		s.acknowledges.Store(false)
		return errNoAck
	}
	return nil
}

// await gives up at the first question that fails. The collector may have
// restarted, and would then give this id to other events.
func (s *sender) await(a *httpsink.Attempt, id string) error {
	limit := s.config.AckTimeout.Std()
	for pause, began := firstPoll, time.Now(); ; pause = min(2*pause, slowestPoll) {
		select {
		case <-time.After(min(pause, s.config.Timeout.Std()/2)):
		case <-a.Context().Done():
			return a.Context().Err()
		}
		if done, err := s.indexed(a, id); done || err != nil {
			return err
		}
		if time.Since(began) >= limit {
			return fmt.Errorf("the indexers did not acknowledge the events in %s; a load balancer must keep a channel on one collector, or else set indexer_ack: false", limit)
		}
	}
}

// indexed asks about one batch.
func (s *sender) indexed(a *httpsink.Attempt, id string) (done bool, err error) {
	defer func() {
		if err == nil || policy.Classify(err).Class == policy.Blocked {
			s.mute.Store(err != nil)
		}
	}()
	reply, err := a.PostTo("ack", 0, func(body io.Writer) error {
		_, err := io.WriteString(body, `{"acks":[`+id+`]}`)
		return err
	})
	if err != nil && reply != nil {
		switch code := answerOf(reply).Code; {
		case code == nil:
		case *code == codeBadChannel && id == unusedID: // a channel that has yet to post
			return false, nil
		case *code == codeAckOff && s.config.IndexerAck == nil: // so the 200 is all there will be
			return true, nil
		}
	}
	if err != nil {
		failure := *policy.Classify(err)
		if failure.Class != policy.Passing { // which is never about the events
			failure.Class = policy.Blocked
		}
		failure.Err = fmt.Errorf("asking for an acknowledgement, which indexer_ack: false turns off: %w", failure.Err)
		return false, &failure
	}
	acks := answerOf(reply).Acks
	if acks == nil {
		return false, errNoAck
	}
	return acks[id], nil
}
