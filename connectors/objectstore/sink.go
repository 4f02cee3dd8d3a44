package objectstore

import (
	"cmp"
	"context"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/connectors/internal/columnar"
	"github.com/outfall/outfall/policy"
)

// place is where objects go.
type place struct {
	Endpoint string `json:"endpoint,omitempty"`
	Bucket   string `json:"bucket"`
	Prefix   string `json:"prefix,omitempty"`
}

func (p place) object(name string) bucket.Object {
	return bucket.Object{Bucket: p.Bucket, Key: strings.TrimPrefix(p.Prefix+"/"+name, "/")}
}

type sink struct {
	config  *Config
	store   *bucket.Client
	place   place
	encoder codec.Encoder
}

// NewSink makes the sink.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	escape, err := c.Prefix.PathEscape()
	if err != nil {
		return nil, err
	}
	prefix := c.Prefix.Bind(codec.Scope{Node: env.Node, Stream: env.Stream, Labels: env.Labels}, escape).Append(nil, nil)
	return &sink{
		config: c, store: bucket.New(&c.Access, env, c.Timeout.Std()),
		place:   place{c.Endpoint.String(), c.Bucket, strings.Trim(string(prefix), "/")},
		encoder: cmp.Or(c.Encoder, &codec.EncoderConfig{Type: formatLines}).New(env),
	}, nil
}

// Send returns nil once the store has confirmed each of the range's objects.
func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	err := (&attempt{sink: s, Delivery: d, ctx: bucket.WithProgress(ctx, d.Progress)}).run()
	if err != nil && policy.Classify(err).Class == policy.Blocked {
		s.store.Forget()
	}
	return err
}

// Close drops the kept connections.
func (s *sink) Close() error {
	s.store.Close()
	return nil
}

// attempt is one Send. The keys may have changed since an earlier one whose
// outcome is not known, so it looks for what that one stored before it writes.
type attempt struct {
	*sink
	*connectors.Delivery
	ctx  context.Context
	kept *position
}

func (a *attempt) run() (unreadable error) {
	// Only a schema is indispensable. Without the rest, a change of keys can repeat one batch.
	a.kept, unreadable = loadPosition(a.Delivery)
	c, doubted := a.config, a.kept.doubted()
	switch {
	case c.From != "":
		return a.ship()
	case doubted.Keys != nil:
		return a.sendTables(*doubted.Keys)
	case c.Format == formatLines:
		return a.sendLines()
	case unreadable != nil:
		return unreadable
	case doubted.Token != "":
		if _, stored, err := a.findLines(); stored || err != nil {
			return err
		}
	}
	keys := c.Keys
	keys.Compression = cmp.Or(keys.Compression, "zstd")
	return a.sendTables(keys)
}

// earlier gives the other places in this store to which the range was sent.
func (a *attempt) earlier() (places []place) {
	for _, p := range a.kept.doubted().Places {
		if p != a.place && p.Endpoint == a.place.Endpoint {
			places = append(places, p)
		}
	}
	return places
}

// has reports whether an object of ours is there. A place that is gone or
// forbidden holds up nothing, since that may be why the keys were changed.
func (a *attempt) has(object bucket.Object, mark string) (bool, error) {
	found, err := a.store.Stat(a.ctx, object)
	if bucket.Status(err) != 0 && policy.Classify(err).Class == policy.Blocked {
		return false, nil
	}
	return found != nil && found.Mark == mark, err
}

// locate gives the object that is to have this name: where an earlier attempt
// left it, or else where the keys say.
func (a *attempt) locate(name, mark string) (bucket.Object, error) {
	for _, p := range a.earlier() {
		if found, err := a.has(p.object(name), mark); found || err != nil {
			return p.object(name), err
		}
	}
	return a.place.object(name), nil
}

// finish makes an object appear, once the cursor says where to look for it.
// keys is set for Parquet from a stream.
func (a *attempt) finish(upload *bucket.Upload, keys *columnar.Keys) error {
	if a.config.serial() {
		if err := a.kept.begin(a.place, keys); err != nil {
			return err
		}
	}
	return upload.Finish()
}
