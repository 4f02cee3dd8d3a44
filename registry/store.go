package registry

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/wal"
	"github.com/outfall/outfall/wal/boltfile"
)

// keptRevisions bounds the history.
const keptRevisions = 20

// The ways in which a Store refuses a call, beside Problems.
var (
	ErrNotFound = errors.New("not found")
	// ErrStale means that a conditional write has lost to another.
	ErrStale = errors.New("it has been changed since it was read; read it again")
	// ErrNotStored means that the disk did not take a change.
	ErrNotStored = errors.New("the change could not be stored")
)

// Store is a node's registry: its drafts, its deployed revision and its history.
//
// A revision is deployed once its plain copy is in place. The database follows,
// then or when it is next read, so losing it costs only the history and the
// drafts that were not deployed. It is not read before a call needs it, and not
// made before one changes something. Only the holder of the data directory's
// lock has a Store.
type Store struct {
	dir     string
	db      database
	log     *slog.Logger
	current atomic.Pointer[Revision]

	mu sync.Mutex
	// held is nil until the database has been read. unsaved is what of it the file lacks.
	held    *contents
	unsaved values
	// own is set while the file is one that this process has made.
	own bool
}

// contents is what the database holds, but for the bundles of the history.
type contents struct {
	drafts  map[conf.Part]draft
	history []Stamp
}

// tag changes whenever a draft does.
func (c *contents) tag() string {
	var sum [sha256.Size]byte
	for name, d := range c.drafts {
		for i, b := range sha256.Sum256([]byte(name.String() + " " + d.Tag)) {
			sum[i] ^= b
		}
	}
	return hex.EncodeToString(sum[:hashBytes])
}

// set writes or, for one with no text, removes a draft, and notes that among changed.
func (c *contents) set(p part, changed values) {
	key, now := draftPrefix+p.String(), time.Now().UTC()
	old, existed := c.drafts[p.Part]
	switch {
	case string(old.Text) == string(p.text):
		return
	case p.text == nil:
		delete(c.drafts, p.Part)
		changed[key] = nil
		return
	case !existed:
		old.Created = now
	}
	c.drafts[p.Part] = draft{p.Section, p.ID, old.Created, now, rand.Text(), p.text}
	changed[key], _ = json.Marshal(c.drafts[p.Part]) // it holds nothing that cannot marshal
}

// follow adds a revision to the history. Each draft that was as in the one before follows it.
func (c *contents) follow(before *Bundle, r *Revision, changed values) {
	for _, p := range slices.Concat(before.parts, r.Bundle.parts) {
		if d, next := c.drafts[p.Part].part(), r.Bundle.find(p.Part); d.same(before.find(p.Part)) && !d.same(next) {
			c.set(next, changed)
		}
	}
	// A later number is left only if the plain copy was put back from a backup.
	for len(c.history) > 0 && c.history[len(c.history)-1].Number >= r.Number {
		changed[revisionKey(c.history[len(c.history)-1].Number)], c.history = nil, c.history[:len(c.history)-1]
	}
	changed[revisionKey(r.Number)], c.history = r.encode(), append(c.history, r.Stamp)
	for len(c.history) > keptRevisions {
		changed[revisionKey(c.history[0].Number)], c.history = nil, c.history[1:]
	}
}

// OpenStore reads the deployed revision. Only a newer format makes it fail.
func OpenStore(def *Definition, log *slog.Logger, faults wal.Faults) (*Store, error) {
	dir := string(def.Node.DataDir)
	s := &Store{dir: dir, log: log, db: database{filepath.Join(dir, databaseName), def.Kinds(), faults}}
	r, err := readDeployed(def)
	if r == nil {
		return nil, err
	}
	if s.current.Store(r); err != nil {
		log.Error("the copy of the deployed revision cannot be read; the node runs the newest in the history, or else its file alone", "error", err, "revision", r.Number)
		_, _ = faults.SetAside(filepath.Join(dir, deployedFileName)) // it may be missing
		if r.Number > 0 {
			_, _ = writeDeployedFile(dir, faults, r) // the database still has it
		}
	}
	return s, nil
}

// Current gives the deployed revision. It never waits.
func (s *Store) Current() *Revision { return s.current.Load() }

// load reads the database, if that has not been done. mu is held.
func (s *Store) load() error {
	if s.held != nil {
		return nil
	}
	c, newest, err := s.db.read(s.Current().Number)
	switch {
	case errors.Is(err, boltfile.ErrDamaged):
		aside, _ := s.db.faults.SetAside(s.db.path)
		s.log.Error("the registry's database is damaged; the drafts begin again from the deployed revision", "error", err, "moved_to", aside)
		c, newest = contents{drafts: map[conf.Part]draft{}}, &Bundle{}
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	s.held, s.unsaved = &c, values{}
	if r := s.Current(); r.Number > 0 && (len(c.history) == 0 || c.history[len(c.history)-1].Number != r.Number) {
		s.follow(newest, r)
	}
	return nil
}

func (s *Store) follow(before *Bundle, r *Revision) {
	s.held.follow(before, r, s.unsaved)
	if err := s.save(*s.held, values{}); err != nil {
		s.log.Error("cannot add the deployed revision to the history, and will try again with the next change", "error", err)
	}
}

// save stores next, which differs from what is held by changed, and then holds it. mu is held.
func (s *Store) save(next contents, changed values) error {
	for key, text := range s.unsaved {
		if _, newer := changed[key]; !newer {
			changed[key] = text
		}
	}
	changed[indexKey], _ = json.Marshal(index{next.tag(), next.history})
	// The first write of a process, and one that fails, make a new file, so
	// bbolt does not write to one that may be damaged.
	if s.own = s.own && s.db.update(changed) == nil; !s.own {
		if err := s.db.replace(s.everything(&next, changed)); err != nil {
			return fmt.Errorf("%w: %w", ErrNotStored, err)
		}
	}
	s.held, s.unsaved, s.own = &next, values{}, true
	return nil
}

// everything gives all the values of a new file. A revision that the old one
// has lost leaves the history.
func (s *Store) everything(c *contents, changed values) values {
	all := s.db.revisions()
	maps.Copy(all, changed)
	if r := s.Current(); r.Number > 0 {
		all[revisionKey(r.Number)] = r.encode()
	}
	for name, d := range c.drafts {
		all[draftPrefix+name.String()], _ = json.Marshal(d)
	}
	c.history = slices.DeleteFunc(slices.Clone(c.history), func(stamp Stamp) bool {
		lost := all[revisionKey(stamp.Number)] == nil
		if lost {
			s.log.Warn("the registry's database has lost a revision of the history", "revision", stamp.Number)
		}
		return lost
	})
	all[indexKey], _ = json.Marshal(index{c.tag(), c.history})
	return all
}

// write changes drafts, all or none. mu is held.
func (s *Store) write(parts []part) error {
	next, changed := contents{maps.Clone(s.held.drafts), s.held.history}, values{}
	for _, p := range parts {
		next.set(p, changed)
	}
	if len(changed) == 0 {
		return nil
	}
	size, counts := 0, map[string]int{}
	for name, d := range next.drafts {
		size, counts[name.Section] = size+len(d.Text), counts[name.Section]+1
	}
	if size > maxDraftBytes || slices.Max(append(slices.Collect(maps.Values(counts)), 0)) > maxItems {
		return Problems{{Severity: conf.Error, Code: conf.CodeLimit, File: "the drafts", Hint: "split the work among several nodes",
			Message: fmt.Sprintf("there would be more than %d in one section, or more than %d MiB in all", maxItems, maxDraftBytes>>20)}}
	}
	return s.save(next, changed)
}

// Commit makes a bundle the deployed revision, or changes nothing. It fills in
// the stamp's number, time and hash. One call runs at a time.
func (s *Store) Commit(b *Bundle, stamp Stamp) (*Revision, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(); err != nil {
		return nil, err
	}
	before := s.Current()
	stamp.Number, stamp.Time, stamp.Hash = before.Number+1, time.Now().UTC(), b.Hash()
	r := &Revision{stamp, b}
	// What could not be read back would be deployed only until the next start.
	if _, err := decodeRevision(r.encode(), b.kinds); err != nil {
		return nil, err
	}
	if inPlace, err := writeDeployedFile(s.dir, s.db.faults, r); err != nil {
		if inPlace {
			_, _ = writeDeployedFile(s.dir, s.db.faults, before) // failing that, a restart runs the new one, whole
		}
		return nil, fmt.Errorf("%w: %w", ErrNotStored, err)
	}
	s.current.Store(r)
	s.follow(before.Bundle, r)
	return r, nil
}

// History lists the revisions that are kept, oldest first.
func (s *Store) History() ([]Stamp, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(); err != nil {
		return nil, err
	}
	return slices.Clone(s.held.history), nil
}

// Revision gives one of the history, or revision 0.
func (s *Store) Revision(number uint64) (*Revision, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if current := s.Current(); number == current.Number {
		return current, nil
	} else if number == 0 {
		return &Revision{Bundle: &Bundle{kinds: s.db.kinds}}, nil
	}
	if text := s.unsaved[revisionKey(number)]; text != nil {
		return decodeRevision(text, s.db.kinds)
	}
	r, err := s.db.revision(min(number, newestRevision-1))
	if r == nil && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		return nil, fmt.Errorf("revision %d was %w; the history keeps the last %d", number, ErrNotFound, keptRevisions)
	}
	return r, err
}
