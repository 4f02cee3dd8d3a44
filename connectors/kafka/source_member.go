package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/streams/event"
)

// handOverTime is how long a rebalance waits for records on their way to the
// log. After it the next member reads them too.
const handOverTime = time.Second

// lineagePrefix starts the metadata of our commits.
const lineagePrefix = "outfall:"

type partition struct {
	topic  string
	number int32
}

func (p partition) String() string { return p.topic + "/" + strconv.Itoa(int(p.number)) }

// claim is a partition while it is assigned to this member.
type claim struct {
	partition
	// lineage is drawn when a member finds no commit, or another program's, and
	// goes with each commit and checkpoint after that. So a checkpoint is not
	// believed once someone has reset the group's offsets, made the topic anew
	// or changed the cluster.
	lineage string
	// atEnd is set if the partition has no offset, and is to be read from its end.
	atEnd bool
	// stored is the offset below which all is synced.
	stored atomic.Pointer[kgo.EpochOffset]
	// committed is what the group is known to have, or -1.
	committed atomic.Int64
}

func (c *claim) checkpoint(at kgo.EpochOffset) []byte {
	return binary.AppendVarint(binary.AppendVarint(event.AppendField(nil, c.lineage), at.Offset), int64(at.Epoch))
}

// resume moves the claim on to a checkpoint that a crash left uncommitted.
func (c *claim) resume(checkpoint []byte) {
	r := event.NewReader(checkpoint)
	lineage, offset, epoch := r.Field(), r.Varint(), r.Varint()
	if r.Err() == nil && string(lineage) == c.lineage && offset > c.stored.Load().Offset {
		c.stored.Store(&kgo.EpochOffset{Epoch: int32(epoch), Offset: offset})
	}
}

// member is the source's standing in its group: which partitions it has, where
// each starts, and what is committed.
type member struct {
	env        connectors.Env
	out        connectors.Publisher
	fromLatest bool
	// storing holds a token while polled records are on their way to the log.
	storing chan struct{}
	// committing keeps an older commit from following a newer one.
	committing sync.Mutex
	// claims is replaced whole, by the client's callbacks, which take turns.
	claims atomic.Pointer[map[partition]*claim]
}

func newMember(env connectors.Env, out connectors.Publisher, fromLatest bool) *member {
	m := &member{env: env, out: out, fromLatest: fromLatest, storing: make(chan struct{}, 1)}
	m.claims.Store(&map[partition]*claim{})
	return m
}

func (m *member) options() []kgo.Opt {
	return []kgo.Opt{
		// A rebalance is blocked only until a poll's records are matched with their claims.
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnOffsetsFetched(m.claim), kgo.AdjustFetchOffsetsFn(m.starts),
		kgo.OnPartitionsRevoked(m.handOver), kgo.OnPartitionsLost(m.forget),
	}
}

// hold gives the claims, and makes a rebalance wait a little for letGo.
func (m *member) hold() map[partition]*claim {
	m.storing <- struct{}{}
	return *m.claims.Load()
}

func (m *member) letGo() { <-m.storing }

// claim settles where newly assigned partitions start. A new lineage is
// committed before any record is read, so latest is decided once.
func (m *member) claim(ctx context.Context, client *kgo.Client, fetched *kmsg.OffsetFetchResponse) error {
	claims, checkpoints := maps.Clone(*m.claims.Load()), m.out.Checkpoints()
	var fresh, unplaced []*claim
	for _, topic := range fetched.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				continue // the client reports it, and does not read the partition
			}
			c := &claim{partition: partition{topic.Topic, p.Partition}}
			c.stored.Store(&kgo.EpochOffset{Epoch: p.LeaderEpoch, Offset: p.Offset})
			claims[c.partition] = c
			if p.Offset >= 0 && p.Metadata != nil && strings.HasPrefix(*p.Metadata, lineagePrefix) {
				c.lineage = *p.Metadata
				c.committed.Store(p.Offset)
				c.resume(checkpoints[c.String()])
				continue
			}
			c.lineage = lineagePrefix + rand.Text()
			c.committed.Store(-1)
			if fresh = append(fresh, c); p.Offset < 0 {
				unplaced = append(unplaced, c)
			}
		}
	}
	if m.fromLatest && len(unplaced) > 0 {
		if err := chooseEnds(ctx, client, unplaced); err != nil {
			return err
		}
	}
	if err := m.place(ctx, client, unplaced); err != nil {
		return err
	}
	if err := m.commit(ctx, client, fresh); err != nil {
		return err
	}
	m.claims.Store(&claims)
	return nil
}

// place asks where partitions start or end.
func (m *member) place(ctx context.Context, client *kgo.Client, claims []*claim) error {
	if len(claims) == 0 {
		return nil
	}
	const latest, earliest, readCommitted = -1, -2, 1
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = readCommitted
	for _, c := range claims {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != c.topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: c.topic})
		}
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		if asked.Partition, asked.Timestamp = c.number, earliest; c.atEnd {
			asked.Timestamp = latest
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, asked)
	}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	offsets := map[partition]int64{}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("%s: %w", partition{topic.Topic, p.Partition}, err)
			}
			offsets[partition{topic.Topic, p.Partition}] = p.Offset
		}
	}
	for _, c := range claims {
		c.stored.Store(&kgo.EpochOffset{Epoch: -1, Offset: max(0, offsets[c.partition])})
	}
	return nil
}

// starts tells the client what claim has settled.
func (m *member) starts(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	for at, c := range *m.claims.Load() {
		if _, assigned := offsets[at.topic][at.number]; assigned {
			start := c.stored.Load()
			offsets[at.topic][at.number] = kgo.NewOffset().At(start.Offset).WithEpoch(start.Epoch)
		}
	}
	return offsets, nil
}

// handOver commits what is stored before other members take partitions.
func (m *member) handOver(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
	if len(revoked) == 0 {
		return
	}
	select {
	case m.storing <- struct{}{}:
		m.letGo()
	case <-time.After(handOverTime):
	}
	if err := m.commitStored(ctx, client); err != nil {
		m.env.Log.Warn("the last commit failed, so another member may read some records again", "error", err)
	}
	m.forget(ctx, client, revoked)
}

func (m *member) forget(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	claims := maps.Clone(*m.claims.Load())
	for topic, numbers := range lost {
		for _, number := range numbers {
			delete(claims, partition{topic, number})
		}
	}
	m.claims.Store(&claims)
}

// commitStored commits the partitions that have moved.
func (m *member) commitStored(ctx context.Context, client *kgo.Client) error {
	m.committing.Lock()
	defer m.committing.Unlock()
	var moved []*claim
	for _, c := range *m.claims.Load() {
		if c.stored.Load().Offset != c.committed.Load() {
			moved = append(moved, c)
		}
	}
	return m.commit(ctx, client, moved)
}

func (m *member) commit(ctx context.Context, client *kgo.Client, claims []*claim) (failure error) {
	offsets, named := map[string]map[int32]kgo.EpochOffset{}, map[partition]*claim{}
	for _, c := range claims {
		if offsets[c.topic] == nil {
			offsets[c.topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[c.topic][c.number], named[c.partition] = *c.stored.Load(), c
	}
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for i, p := range topic.Partitions {
				topic.Partitions[i].Metadata = &named[partition{topic.Topic, p.Partition}].lineage
			}
		}
		return nil
	})
	client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, reply *kmsg.OffsetCommitResponse, err error) {
		if failure = err; err != nil {
			return
		}
		for _, topic := range reply.Topics {
			for _, p := range topic.Partitions {
				at := partition{topic.Topic, p.Partition}
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					failure = cmp.Or(failure, fmt.Errorf("committing %s: %w", at, err))
				} else if c := named[at]; c != nil {
					c.committed.Store(offsets[at.topic][at.number].Offset)
				}
			}
		}
	})
	return failure
}
