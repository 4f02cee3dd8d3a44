package iceberg

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/connectors/internal/receipt"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// rounds is how often one send tries its commit while other writers come
// first. Then the engine's backoff spreads the rivals out.
const rounds = 3

type sink struct {
	config    *Config
	env       connectors.Env
	store     *bucket.Client
	catalog   *catalog
	manifests *manifests
	// marker is the table property that holds the token of this sink's last commit.
	marker string
}

// NewSink makes the sink.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) { return c.newSink(env) }

func (c *Config) newSink(env connectors.Env) (*sink, error) {
	if c.store == nil {
		return nil, fmt.Errorf("the sink %q has no store", c.From)
	}
	store := bucket.New(c.store, env, c.Timeout.Std())
	return &sink{
		config: c, env: env, store: store, manifests: newManifests(store, env.Node), marker: "outfall.committed." + env.Node + "." + env.ID,
		catalog: catalog{
			keys: &c.Catalog, store: store, transport: &bucket.Transport{Env: env, TLS: c.Catalog.TLS, Timeout: c.Timeout.Std()},
		}.about(c.Table),
	}, nil
}

// Send adds the objects of the range's receipts to the table, in one snapshot.
func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	ctx = bucket.WithProgress(ctx, d.Progress)
	to, err := s.resume(ctx, d)
	if err == nil {
		err = to.send(ctx, d)
	}
	if err == nil {
		return nil
	}
	failure := *policy.Classify(err)
	if failure.Class == policy.Blocked {
		s.store.Forget()
		s.catalog.root = ""
	}
	// The engine masks only this sink's secrets, and sigv4 sends the store's.
	failure.Err = connectors.Scrub(fmt.Errorf("table %s: %w", s.config.Table, err), s.config.store)
	return &failure
}

// send goes round until the table is seen to need nothing more.
func (s *sink) send(ctx context.Context, d *connectors.Delivery) error {
	b, err := readBatch(d)
	if err != nil {
		return err
	}
	var beaten *draft
	for round, waited := 0, false; ; round++ {
		p, err := s.plan(ctx, b)
		if err != nil {
			return err
		}
		// Only now is it sure that nothing will refer to its files: a proxy that
		// repeats a request makes it conflict with itself, even before it is through.
		if beaten != nil && !p.committed && p.table.LastSequenceNumber >= beaten.snapshot.SequenceNumber {
			s.discard(ctx, beaten)
		}
		switch done := len(p.files) == 0 && !p.columns.changed; {
		case done && (waited || !p.committed):
			p.refuse(b)
			return nil
		case !done && round >= rounds:
			return errors.New("other writers keep coming first")
		}
		switch err := s.carryOut(ctx, p, d.Token); {
		case bucket.Status(err) == http.StatusConflict:
			s.env.Log.Debug("another writer came first", "error", err)
			beaten, waited = p.draft, false
			continue
		case err != nil:
			return err
		case s.config.ReadBackAfter == 0:
			p.refuse(b)
			return nil
		}
		// Some catalogs confirm two commits that arrive together, and keep one.
		select {
		case <-time.After(s.config.ReadBackAfter.Std()):
			beaten, waited = nil, true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// batch is the files of one send.
type batch struct {
	*connectors.Delivery
	files []receipt.File
	// indexes holds each file's place in the range.
	indexes []int
}

func readBatch(d *connectors.Delivery) (*batch, error) {
	b, i := &batch{Delivery: d}, 0
	return b, d.Each(func(s event.Slice) error {
		for e := range s.Events() {
			if file, err := receipt.Parse(e.Payload); err != nil {
				d.Refuse(i, i+1, err)
			} else {
				b.files, b.indexes = append(b.files, file), append(b.indexes, i)
			}
			i++
		}
		return nil
	})
}

func (s *sink) load(ctx context.Context) (*table, error) {
	m, err := s.catalog.load(ctx)
	if bucket.Status(err) == http.StatusNotFound && s.catalog.root != "" {
		if !s.config.CreateTable {
			return nil, fmt.Errorf("%w; create the table, or set create_table", err)
		}
		if err = s.catalog.create(ctx); err == nil {
			m, err = s.catalog.load(ctx)
		}
	}
	return usable(m, err)
}

func usable(m *metadata, err error) (*table, error) {
	if err != nil {
		return nil, err
	}
	t, err := inspect(m)
	if err != nil {
		return nil, policy.Fail(policy.Blocked, err)
	}
	return t, nil
}

// plan is what the table still needs of a batch.
type plan struct {
	table *table
	// committed says that the table has the batch's snapshot. Then there is no draft.
	committed bool
	draft     *draft
	files     []receipt.File
	columns   evolution
	// clashes holds the cause for the index of each file that the table cannot take.
	clashes map[int]error
}

func (s *sink) plan(ctx context.Context, b *batch) (p plan, err error) {
	if p.table, err = s.load(ctx); err != nil {
		return p, err
	}
	p.columns.columns, p.clashes = p.table.schema.Fields, make(map[int]error)
	if p.committed = p.table.Properties[s.marker] == b.Token; !p.committed {
		if p.draft, err = s.manifests.begin(ctx, p.table, b.files); err != nil {
			return p, err
		}
		p.columns.unwritten = !p.draft.foreign
	}
	var fitting []receipt.File
	for i, file := range b.files {
		if err := p.columns.add(file.Columns); err != nil {
			p.clashes[b.indexes[i]] = fmt.Errorf("the table %s cannot take %s: %w", s.config.Table, file.URL, err)
		} else {
			fitting = append(fitting, file)
		}
	}
	if !p.committed {
		p.files, err = p.draft.missing(ctx, fitting)
	}
	return p, err
}

func (p plan) refuse(b *batch) {
	for i, cause := range p.clashes {
		b.Refuse(i, i+1, cause)
	}
}

func (s *sink) carryOut(ctx context.Context, p plan, token string) error {
	c, t := s.catalog, p.table
	if p.columns.changed {
		// A commit of its own, since only the catalog knows the id that the schema gets.
		changed, err := usable(c.table(ctx, http.MethodPost, c.tablePath(), t.changeSchema(p.columns.columns)))
		if err != nil {
			return fmt.Errorf("adding columns: %w", err)
		}
		t.schema, t.LastUpdatedMs = changed.schema, changed.LastUpdatedMs
		s.env.Log.Info("the table has new columns", "table", s.config.Table, "columns", len(t.schema.Fields))
	}
	if len(p.files) == 0 {
		return nil
	}
	if err := p.draft.write(ctx, p.files); err != nil {
		return err
	}
	p.draft.snapshot.TimestampMs = max(c.now().UnixMilli(), t.LastUpdatedMs+1)
	if err := c.call(ctx, http.MethodPost, c.root+c.tablePath(), t.advance(&p.draft.snapshot, s.marker, token), nil); err != nil {
		return fmt.Errorf("adding files: %w", err)
	}
	return nil
}

// discard deletes the files of a draft that lost to another writer's.
func (s *sink) discard(ctx context.Context, lost *draft) {
	for _, location := range lost.written {
		object, err := bucket.Locate(location)
		if err = errors.Join(err, s.store.Remove(ctx, object)); err != nil {
			s.env.Log.Debug("an unused file stays in the table's folder", "error", err)
		}
	}
}

// Close drops the kept connections.
func (s *sink) Close() error {
	s.store.Close()
	s.catalog.transport.Close()
	return nil
}

// Check reads the table, and creates nothing.
func (c *Config) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	s, err := c.newSink(env)
	if err != nil {
		return connectors.Diagnose(err)
	}
	defer s.Close()
	_, err = usable(s.catalog.load(ctx))
	switch {
	case err == nil:
		return connectors.Pass("the table " + c.Table + " is there, and can take the files")
	case bucket.Status(err) == http.StatusNotFound && s.catalog.root != "" && c.CreateTable:
		return connectors.Doubt("the catalog has no table " + c.Table + " yet; the first file will create it")
	}
	return bucket.Diagnose(connectors.Scrub(fmt.Errorf("table %s: %w", c.Table, err), c.store))
}
