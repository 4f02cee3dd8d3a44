package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/registry"
)

const (
	// formatVersion is in every value, in the bucket and on a node's disk.
	formatVersion = 1

	planKey = "plan"
	// A node's token follows these, and a revision's id the last.
	nodeKeys, rivalKeys, bundleKeys = "node.", "rival.", "bundle."

	clusterReplicas = 3
	// transferWait bounds the passage of a bundle over a slow link.
	transferWait = 5 * time.Minute
	// errNoReplicas is the server's word that it is in no cluster.
	errNoReplicas jetstream.ErrorCode = 10074
)

var (
	// errOvertaken means that a key has been written since it was read.
	errOvertaken  = errors.New("someone else has written the key meanwhile")
	errUnreadable = errors.New("cannot be read")
)

// versioned begins every value.
type versioned struct {
	Version int `json:"v"`
}

func current() versioned { return versioned{formatVersion} }

// decode reads a value of this build's version. what names it in the error.
func decode[T any](what string, data []byte, into *T) error {
	var head versioned
	err := json.Unmarshal(data, &head)
	if err == nil && head.Version != formatVersion {
		err = fmt.Errorf("it has version %d, and this build reads version %d", head.Version, formatVersion)
	} else if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s %w: %w", what, errUnreadable, err)
	}
	return nil
}

// storedBundle is the value of a bundle's key.
type storedBundle struct {
	versioned
	Bundle json.RawMessage `json:"bundle"`
}

// token gives a node's id as one part of a key or subject.
func token(id string) string {
	var b strings.Builder
	for _, c := range []byte(id) {
		if c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c == '-' || c == '_' {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "=%02X", c)
		}
	}
	return b.String()
}

// bucket is one connection to a fleet's bucket, for one goroutine.
//
// It goes to the bucket's stream, and not through the client's KeyValue, whose
// reads any replica may answer, and whose watchers need a consumer, with traffic
// every five seconds and the right to make consumers.
type bucket struct {
	*natsconn.Link
	name, stream string
	// keys begins the subjects of the keys, and puts those on which they are written.
	keys, puts string
	leader     nats.JetStreamContext
}

// open connects as the node with this id, or as an operator if that is empty.
func open(ctx context.Context, f *registry.Fleet, node string, dial registry.Dial) (*bucket, error) {
	server, options := f.Server, []nats.Option{}
	if node != "" {
		server.InboxPrefix += "." + token(node)
		options = append(options, nats.PingInterval(0)) // the heartbeat finds a dead link
	}
	link, err := server.Connect(ctx, connectors.Env{Node: node, ID: "fleet", Dial: dial}, options...)
	if err != nil {
		return nil, err
	}
	b := &bucket{Link: link, name: f.Bucket, stream: "KV_" + f.Bucket, keys: "$KV." + f.Bucket + "."}
	if b.puts = b.keys; f.Domain != "" {
		b.puts = "$JS." + f.Domain + ".API." + b.keys
	}
	if b.leader, err = link.JetStream(nats.Domain(f.Domain)); err == nil {
		if _, err = b.now(ctx); errors.Is(err, jetstream.ErrStreamNotFound) {
			err = b.create(ctx)
		}
	}
	if err != nil {
		link.Drop()
		return nil, fmt.Errorf("the bucket %s: %w", f.Bucket, err)
	}
	return b, nil
}

// create makes a usual bucket, but without rollups, by which a write to one key can erase all the others.
func (b *bucket) create(ctx context.Context) error {
	err := b.Ask(ctx, func(ctx context.Context) error {
		config := jetstream.StreamConfig{
			Name: b.stream, Description: "An Outfall fleet", Subjects: []string{b.keys + ">"}, Replicas: clusterReplicas,
			MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, DenyDelete: true, AllowDirect: true,
		}
		_, err := b.JS.CreateStream(ctx, config)
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == errNoReplicas {
			config.Replicas = 1
			_, err = b.JS.CreateStream(ctx, config)
		}
		return err
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return fmt.Errorf("it does not exist, and this user could not make it, as an operator's outfall fleet status does: %w", err)
	}
	return nil
}

// wakeSubject is where a node hears that the plan has changed for it.
func (b *bucket) wakeSubject(node string) string { return "_OUTFALL." + b.name + "." + token(node) }

// now reads the clock that stamps the values.
func (b *bucket) now(ctx context.Context) (now time.Time, err error) {
	err = b.Ask(ctx, func(ctx context.Context) error {
		stream, err := b.JS.Stream(ctx, b.stream)
		if err != nil {
			return err
		}
		if now = stream.CachedInfo().TimeStamp; now.IsZero() {
			return errors.New("a fleet needs NATS 2.10 or later")
		}
		return nil
	})
	return now, err
}

// entry is a key as it was read. One that is missing or deleted has no value.
type entry struct {
	value    []byte
	sequence uint64
	written  time.Time
}

// about makes a request that concerns a key.
func (b *bucket) about(ctx context.Context, key string, request func(context.Context) error) error {
	if !strings.HasPrefix(key, bundleKeys) {
		return b.Ask(ctx, request)
	}
	watched, release := b.Watch(ctx)
	defer release()
	limited, cancel := context.WithTimeout(watched, transferWait)
	defer cancel()
	err := request(limited)
	if err != nil && watched.Err() != nil {
		return context.Cause(watched)
	}
	return err
}

func (b *bucket) get(ctx context.Context, key string) (e entry, err error) {
	err = b.about(ctx, key, func(ctx context.Context) error {
		message, err := b.leader.GetLastMsg(b.stream, b.keys+key, nats.Context(ctx))
		if err == nil {
			e = entry{message.Data, message.Sequence, message.Time}
		}
		return err
	})
	if err != nil && !errors.Is(err, nats.ErrMsgNotFound) {
		return e, fmt.Errorf("reading the key %s: %w", key, err)
	}
	return e, nil
}

// ifAt makes a put depend on the key's being as it was read.
func ifAt(sequence uint64) jetstream.PublishOpt {
	return jetstream.WithExpectLastSequencePerSubject(sequence)
}

// put gives the key's new sequence.
func put[T any](ctx context.Context, b *bucket, key string, value T, options ...jetstream.PublishOpt) (sequence uint64, err error) {
	data, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	err = b.about(ctx, key, func(ctx context.Context) error {
		ack, err := b.JS.Publish(ctx, b.puts+key, data, options...)
		if err == nil {
			sequence = ack.Sequence
		}
		return err
	})
	if api, ok := errors.AsType[*jetstream.APIError](err); ok &&
		(api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant) {
		err = errOvertaken
	}
	if err != nil {
		return 0, fmt.Errorf("writing the key %s: %w", key, err)
	}
	return sequence, nil
}

// plan reads the plan as it is stored.
func (b *bucket) plan(ctx context.Context) (*plan, entry, error) {
	p := &plan{versioned: current()}
	e, err := b.get(ctx, planKey)
	if err == nil && len(e.value) > 0 {
		err = decode("the fleet's plan", e.value, p)
	}
	return p, e, err
}

// livePlan is plan, with a rollout whose lease has run out shown as halted.
func (b *bucket) livePlan(ctx context.Context) (*plan, error) {
	p, e, err := b.plan(ctx)
	if err != nil || !p.rolling() {
		return p, err
	}
	// The time comes before the plan, or a slow link would make the plan look old.
	now, err := b.now(ctx)
	if err == nil && now.Sub(e.written) > p.Rollout.Lease {
		p, e, err = b.plan(ctx)
		p.lapse(now.Sub(e.written))
	}
	return p, err
}

// bundle reads a revision's bundle.
func (b *bucket) bundle(ctx context.Context, r *Revision) ([]byte, error) {
	e, err := b.get(ctx, bundleKeys+token(r.ID))
	if err != nil {
		return nil, err
	}
	var stored storedBundle
	what := fmt.Sprint("the bundle of revision ", r.Number)
	if len(e.value) == 0 {
		return nil, fmt.Errorf("%s %w: it is not in the bucket", what, errUnreadable)
	} else if err := decode(what, e.value, &stored); err != nil {
		return nil, err
	} else if digest(stored.Bundle) != r.Digest {
		return nil, fmt.Errorf("%s %w: it is not the one that was deployed", what, errUnreadable)
	}
	return stored.Bundle, nil
}
