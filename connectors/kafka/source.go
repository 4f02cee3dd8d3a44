package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/policy"
)

// SourceKind declares the kafka source.
var SourceKind = connectors.SourceKind{
	Name:      "kafka",
	Summary:   "Reads Kafka topics as a member of a consumer group.",
	NewConfig: func() connectors.SourceConfig { return new(SourceConfig) },
}

// SourceConfig holds the keys of the kafka source.
type SourceConfig struct {
	Cluster
	Topics         []string            `key:"topics" required:"true" doc:"The Kafka topics to read."`
	Group          string              `key:"group" doc:"The consumer group. Nodes that name the same one share the partitions. The default is the node's id, a hyphen and the source's id, so that each node reads everything."`
	StartFrom      string              `key:"start_from" enum:"earliest,latest" doc:"Where to start in a topic for which the group has no offsets. A partition that is added later is read from its start."`
	SessionTimeout policy.Duration     `key:"session_timeout" min:"100ms" max:"1h" doc:"How long the group waits for a silent member before others take its partitions. Brokers allow 6s to 30m by default."`
	Timeout        policy.Duration     `key:"timeout" min:"100ms" max:"15m" doc:"How long a broker may take to answer, a fetch's transfer included."`
	MaxBatchBytes  policy.Size         `key:"max_batch_bytes" min:"1MiB" max:"512MiB" doc:"The most that one of a producer's batches may hold once decompressed. At a larger one the source is blocked."`
	Decoder        codec.DecoderConfig `key:"decoder" doc:"How each record's value becomes events."`
}

// SetDefaults fills in the defaults.
func (c *SourceConfig) SetDefaults() {
	c.StartFrom, c.MaxBatchBytes = "earliest", 16*policy.MiB
	c.SessionTimeout, c.Timeout = policy.Duration(20*time.Second), policy.Duration(time.Minute)
}

// Validate checks the names.
func (c *SourceConfig) Validate(r conf.Report) {
	c.validate(r)
	if len(c.Topics) == 0 {
		r.Error("topics", "no topic is named", "write topics: [telemetry]")
	}
	for _, topic := range c.Topics {
		if !isTopic(topic) {
			r.Error("topics", fmt.Sprintf("%q is not a topic: %s", topic, topicRule), "name each topic in full, in a list")
		}
	}
}

// Traits has nothing to add.
func (*SourceConfig) Traits() connectors.SourceTraits {
	return connectors.SourceTraits{Connects: true}
}

func (c *SourceConfig) group(env connectors.Env) string { return cmp.Or(c.Group, env.Node+"-"+env.ID) }

// NewSource makes the source.
func (c *SourceConfig) NewSource(env connectors.Env) (connectors.Source, error) {
	return &source{config: c, env: env}, nil
}

const (
	// commitEvery bounds what another member reads again after this one is killed.
	commitEvery = time.Second
	// partingTime bounds the last commit and the leaving of the group.
	partingTime = 1500 * time.Millisecond
)

// keyAttribute holds a record's key.
const keyAttribute = "kafka_key"

type source struct {
	config *SourceConfig
	env    connectors.Env

	link   *link
	member *member
	meter  *fetchMeter
	inbox  *inbox.Inbox
	// held is the partitions whose records are in the inbox.
	held []advance
	// wasBehind is set if the latest poll left records with the brokers.
	wasBehind bool

	headers envelope.Reader
	message inbox.Message
}

// advance is where a partition will be once the inbox is published.
type advance struct {
	claim *claim
	to    kgo.EpochOffset
}

func (s *source) Run(ctx context.Context, out connectors.Publisher) error {
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err := s.join(running, out)
	if err == nil {
		s.env.Connected()
		s.inbox = inbox.New(s.env, out, &s.config.Decoder)
		defer s.inbox.Close()
		var tending sync.WaitGroup
		tending.Go(func() { fail(s.tend(running)) })
		for running.Err() == nil {
			if err := s.poll(running); err != nil {
				fail(err)
			}
		}
		err = context.Cause(running)
		// Leaving commits what is stored.
		parting := time.AfterFunc(partingTime, s.link.abort)
		defer parting.Stop()
		tending.Wait()
		s.link.CloseAllowingRebalance()
		s.link.abort()
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// join makes sure of the login and the topics, for which a member would wait in
// silence, and then starts the member.
func (s *source) join(ctx context.Context, out connectors.Publisher) error {
	c := s.config
	s.meter = new(fetchMeter)
	probe, err := c.open(s.env, kgo.RequestTimeoutOverhead(c.Timeout.Std()),
		kgo.MaxDecompressBatchBytes(int(c.MaxBatchBytes)), kgo.WithPools(&s.meter.buffers))
	if err != nil {
		return err
	}
	defer probe.drop()
	defer context.AfterFunc(ctx, probe.abort)()
	if err := probe.reach(ctx); err != nil {
		return err
	}
	if _, err := probe.findTopics(ctx, c.Topics, kmsg.ACLOperationRead); err != nil {
		return err
	}
	// The library gives out a decompressor with a limit in no other way.
	s.meter.decompressor, _ = probe.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	s.member = newMember(s.env, out, c.StartFrom == "latest")
	options := []kgo.Opt{
		kgo.ConsumerGroup(c.group(s.env)), kgo.ConsumeTopics(c.Topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(c.SessionTimeout.Std()), kgo.HeartbeatInterval(min(3*time.Second, c.SessionTimeout.Std()/4)),
		kgo.RequestTimeoutOverhead(c.Timeout.Std()), kgo.BrokerMaxReadBytes(int32(c.MaxBatchBytes) + 2*fetchBytes),
	}
	s.link, err = c.open(s.env, append(append(options, s.member.options()...), s.meter.options()...)...)
	return err
}

// tend commits, and watches for an outage, whether or not the log has room.
func (s *source) tend(ctx context.Context) error {
	due := time.NewTicker(commitEvery)
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.link.troubled:
			if err := s.link.reach(ctx); err != nil {
				return err
			}
			if reason := s.link.connectError.Load(); reason != nil {
				s.env.Log.Warn("one of the brokers cannot be reached", "error", *reason)
			}
		case <-due.C:
			err := s.link.explain(s.member.commitStored(ctx, s.link.Client))
			if err != nil && policy.Classify(err).Class == policy.Blocked {
				return err
			}
			if err != nil && ctx.Err() == nil {
				s.env.Log.Warn("a commit failed and will be tried again", "error", err)
			}
		}
	}
}

// poll stores what one round of fetches brought.
func (s *source) poll(ctx context.Context) error {
	fetches := s.link.PollFetches(ctx)
	claims := s.member.hold()
	defer s.member.letGo()
	s.link.AllowRebalance()
	s.meter.resize(s.link.Client, fetches)

	var trouble error
	behind := false
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for i := range topic.Partitions {
				p := &topic.Partitions[i]
				at := partition{topic.Topic, p.Partition}
				trouble = cmp.Or(trouble, s.judge(at, p.Err))
				if len(p.Records) == 0 {
					continue
				}
				// The one offset more may be the marker that ends a transaction.
				behind = behind || p.LastStableOffset > p.Records[len(p.Records)-1].Offset+2
				if err := s.take(ctx, claims[at], p); err != nil {
					return err
				}
			}
		}
	}
	// A fetch that ends one partition's backlog may have left out the others.
	heldUp := behind || s.wasBehind
	s.wasBehind = behind
	return cmp.Or(s.flush(ctx, heldUp), trouble)
}

// judge gives the error with which a fetch ends the source, if it does.
func (s *source) judge(at partition, err error) error {
	if err == nil || errors.Is(err, errFetchFull) {
		return nil
	}
	if _, lost := errors.AsType[*kgo.ErrDataLoss](err); lost {
		s.env.Log.Warn("a broker has lost records that were read; reading goes on from where its log ends", "error", err)
		return nil
	}
	if large, ok := errors.AsType[*kgo.ErrDecompressTooLarge](err); ok {
		return policy.Fail(policy.Blocked, fmt.Errorf("%s: the batch at offset %d holds more than %s; raise max_batch_bytes",
			at, large.Offset, s.config.MaxBatchBytes))
	}
	if _, ofGroup := errors.AsType[*kgo.ErrGroupSession](err); ofGroup {
		err = s.link.explain(fmt.Errorf("group %s: %w", s.config.group(s.env), err))
		if policy.Classify(err).Class != policy.Blocked {
			s.env.Log.Warn("joining the group again", "error", err)
			return nil
		}
		return err
	}
	if at.topic != "" {
		err = fmt.Errorf("%s: %w", at, err)
	}
	return s.link.explain(err)
}

// take puts one partition's records into the inbox.
func (s *source) take(ctx context.Context, c *claim, p *kgo.FetchPartition) error {
	if c == nil {
		return fmt.Errorf("records came from partition %d, which was not assigned", p.Partition)
	}
	if next := c.stored.Load().Offset; p.LogStartOffset > next && p.Records[0].Offset >= p.LogStartOffset {
		s.env.Log.Warn("the broker deleted records before they were read", "partition", c.String(), "from", next, "to", p.LogStartOffset)
	}
	now := time.Now().UnixNano()
	for i, r := range p.Records {
		if err := s.inbox.Add(ctx, s.read(r, now)); err != nil {
			return err
		}
		full := s.inbox.Full()
		if full || i == len(p.Records)-1 {
			s.held = append(s.held, advance{c, kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}})
		}
		if r.Recycle(); full {
			if err := s.flush(ctx, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// read gives the record as a message, which lasts until the next call.
func (s *source) read(r *kgo.Record, now int64) *inbox.Message {
	m, h := &s.message, &s.headers
	*m = inbox.Message{Payload: r.Value, Time: now}
	h.Reset()
	for _, header := range r.Headers {
		value := unsafe.String(unsafe.SliceData(header.Value), len(header.Value)) // Add does not keep it
		h.Add(header.Key, value)
		if strings.EqualFold(header.Key, "content-type") {
			m.ContentType = value
		}
	}
	if len(r.Key) > 0 {
		h.Attrs = h.Attrs.With(keyAttribute, unsafe.String(&r.Key[0], len(r.Key)))
	}
	if len(h.Topic) == 0 {
		h.Topic = append(h.Topic, r.Topic...)
	}
	m.Topic, m.Attrs = h.Topic, h.Attrs
	if millis := r.Timestamp.UnixMilli(); h.HasTime {
		m.Time, m.DeviceTime = h.Time, true
	} else if 0 < millis && millis < math.MaxInt64/1_000_000 {
		m.Time, m.DeviceTime = millis*1e6, true
	}
	return m
}

// flush publishes the inbox together with the offsets that follow its records.
func (s *source) flush(ctx context.Context, heldUp bool) error {
	for _, a := range s.held {
		s.inbox.SetCheckpoint(a.claim.String(), a.claim.checkpoint(a.to))
	}
	if err := s.inbox.Flush(ctx, heldUp); err != nil {
		return err
	}
	for _, a := range s.held {
		a.claim.stored.Store(&a.to)
	}
	s.held = s.held[:0]
	return nil
}
