package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/policy"
)

const (
	// batchBytes is well under a broker's default limit, and makes several
	// requests of a window, which are on the wire together.
	batchBytes      = 512 << 10
	maxBatchedBytes = batchBytes - 1<<10
	// maxRecordBytes leaves room for the largest event to grow in its encoder.
	// Below it the broker decides what is too large.
	maxRecordBytes = 2 * policy.MaxEventBytes
	// maxTopics bounds the topics that a client keeps track of.
	maxTopics = 1024
	// recordRetries lets the client ride out an election, for some ten seconds.
	recordRetries = 12
	// fruitlessTries is how many tries with no record confirmed show that a
	// send is failing, not slow.
	fruitlessTries = 4
)

// producer is the clients of one Send at a time.
type producer struct {
	*sink
	headers *envelope.Writer
	// A client has one limit for both a batch and a record, so records that
	// outsize a batch go through a second one. Each is nil until it is needed.
	batching, single *link
	// topics holds those that the clients know, each under its own name.
	topics map[string]string
	name   []byte
}

func (p *producer) connect(limit int32) (*link, error) {
	c := p.config
	options := []kgo.Opt{
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(windowRecords), kgo.ProducerBatchMaxBytes(limit),
		kgo.AllowAutoTopicCreation(), kgo.RecordRetries(recordRetries),
		kgo.RequiredAcks(map[string]kgo.Acks{"all": kgo.AllISRAcks(), "1": kgo.LeaderAck(), "0": kgo.NoAck()}[c.Acks]),
		kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
		}[c.Compression], kgo.NoCompression()),
		// The most that the client allows: on a slow link a request takes long,
		// and the engine ends one that makes no progress.
		kgo.RequestTimeoutOverhead(15 * time.Minute),
		kgo.ProducerOnDataLossDetected(func(topic string, partition int32) {
			p.env.Log.Warn("a broker has lost records that it had confirmed", "topic", topic, "partition", partition)
		}),
	}
	if !c.idempotent() {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	return c.open(p.env, options...)
}

func (p *producer) disconnect() {
	for _, l := range []*link{p.batching, p.single} {
		if l != nil {
			l.drop()
		}
	}
	p.batching, p.single = nil, nil
}

// send returns nil once every record of the window has arrived. client points
// to batching or single.
func (p *producer) send(ctx context.Context, client **link, w *window) error {
	fresh := *client == nil
	if fresh {
		limit := int32(batchBytes)
		if client == &p.single {
			limit = maxRecordBytes
		}
		var err error
		if *client, err = p.connect(limit); err != nil {
			return err
		}
	}
	l := *client
	// An idempotent request that is unanswered heeds only the client's own context.
	stopAborting := context.AfterFunc(ctx, l.abort)
	var err error
	if fresh {
		err = l.reach(ctx)
	}
	if err == nil {
		err = p.blameTime(l.produce(ctx, w, p.config.Timeout.Std()/2))
	}
	if !stopAborting() {
		p.disconnect()
		if err != nil {
			return context.Cause(ctx)
		}
	}
	return err
}

// blameTime classes the refusal of a timestamp, by whose time it was.
func (p *producer) blameTime(err error) error {
	switch {
	case !errors.Is(err, kerr.InvalidTimestamp):
		return err
	case p.config.Timestamp == "event":
		return policy.Fail(policy.Refused, fmt.Errorf("%w (widen the topic's message.timestamp limits, or set timestamp: send)", err))
	}
	return policy.Fail(policy.Blocked, fmt.Errorf("%w (set this node's clock)", err))
}

// produce hands over the records and waits for their outcomes, for as long as
// the client has a prospect of any.
func (l *link) produce(ctx context.Context, w *window, patience time.Duration) error {
	for i := range w.slots {
		s := &w.slots[i]
		s.record.Context = s
		l.Produce(context.Background(), &s.record, settle)
	}
	l.tries.Store(0)
	l.connectError.Store(nil)
	flushing, stop := context.WithCancel(ctx)
	defer stop()
	flushed := make(chan error, 1)
	go func() { flushed <- l.Flush(flushing) }()
	look := time.NewTicker(patience)
	defer look.Stop()
	for waiting := int64(len(w.slots)); ; {
		select {
		case err := <-flushed:
			if err != nil {
				return err
			}
			return l.outcome(w)
		case <-l.troubled:
			if err := l.reach(ctx); err != nil {
				return err
			}
		case <-look.C:
			// The engine takes the bytes of each new try for progress.
			before := waiting
			if waiting = l.BufferedProduceRecords(); l.tries.Swap(0) >= fruitlessTries && waiting == before {
				return l.stuck(fmt.Errorf("no record was confirmed for %s", patience))
			}
		}
	}
}

// stuck adds the likely reason to the client's getting nowhere.
func (l *link) stuck(err error) error {
	if reason := l.connectError.Load(); reason != nil {
		return fmt.Errorf("%w; at the address that a broker advertises: %w", err, l.explain(*reason))
	}
	return fmt.Errorf("%w; a partition may have no leader, or too few replicas in sync", err)
}

// outcome gives the first error. One that blames the records comes last, since
// it would speak of all that have not arrived.
func (l *link) outcome(w *window) error {
	var blame, previous error
	for i := range w.slots {
		s := &w.slots[i]
		if s.arrived.Load() || previous != nil && errors.Is(s.err, previous) {
			continue
		}
		if previous = s.err; s.err == nil || errors.Is(s.err, kgo.ErrRecordRetries) {
			return l.stuck(fmt.Errorf("topic %s: the record was not taken", s.record.Topic))
		}
		err := l.explain(fmt.Errorf("topic %s: %w", s.record.Topic, s.err))
		if class := policy.Classify(err).Class; class != policy.TooLarge && class != policy.Refused && !errors.Is(err, kerr.InvalidTimestamp) {
			return err
		}
		if blame == nil {
			blame = err
		}
	}
	return blame
}
