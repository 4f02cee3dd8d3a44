package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors/conf"
)

// maxDraftBytes leaves room for what joins the drafts in a bundle, and for indenting it.
const maxDraftBytes = conf.MaxJSONBytes / 2

// Entry is a definition as the API shows it, with its literal credentials redacted.
type Entry struct {
	ID string `json:"id"`
	// Origin is file or registry. State is deployed, new or changed.
	Origin     string          `json:"origin"`
	State      string          `json:"state"`
	Created    time.Time       `json:"created,omitzero"`
	Updated    time.Time       `json:"updated,omitzero"`
	ETag       Tag             `json:"etag"`
	Definition json.RawMessage `json:"definition"`
}

// Tag names one state of a draft, or of all of them.
type Tag string

// Condition lists the tags of which one must be current for a write to happen.
// The empty one always holds.
type Condition []Tag

func (c Condition) check(current Tag) error {
	if len(c) > 0 && !slices.Contains(c, current) {
		return ErrStale
	}
	return nil
}

// Drafts is the registry as seen beside one definition of the node.
type Drafts struct {
	store *Store
	def   *Definition
}

// Drafts gives the drafts of a node that runs def.
func (s *Store) Drafts(def *Definition) Drafts { return Drafts{s, def} }

// locked runs a call on the store's contents.
func locked[T any](d Drafts, call func() (T, error)) (result T, err error) {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	if err := d.store.load(); err != nil {
		return result, err
	}
	return call()
}

func (d Drafts) entry(shapes *shapes, stored draft) Entry {
	p, state := stored.part(), "changed"
	if deployed := d.store.Current().Bundle.find(p.Part); deployed.text == nil {
		state = "new"
	} else if deployed.same(p) {
		state = "deployed"
	}
	return Entry{p.ID, "registry", state, stored.Created, stored.Updated, Tag(stored.Tag), shapes.redact(p)}
}

func fileEntry(shapes *shapes, p part) Entry {
	shown := shapes.redact(p)
	return Entry{ID: p.ID, Origin: "file", State: "deployed", ETag: Tag(digest(string(shown))), Definition: shown}
}

// List gives the definitions of a section: the file's, and then the drafts, each by id.
func (d Drafts) List(section string) ([]Entry, error) {
	return locked(d, func() ([]Entry, error) {
		entries, shapes := []Entry{}, newShapes(d.def.Kinds())
		for _, p := range d.def.ofFile().parts {
			if p.Section == section {
				entries = append(entries, fileEntry(shapes, p))
			}
		}
		first := len(entries)
		for name, stored := range d.store.held.drafts {
			if name.Section == section {
				entries = append(entries, d.entry(shapes, stored))
			}
		}
		slices.SortFunc(entries[first:], func(a, b Entry) int { return strings.Compare(a.ID, b.ID) })
		return entries, nil
	})
}

// Get gives one definition.
func (d Drafts) Get(section, id string) (Entry, error) {
	name, shapes := conf.Part{Section: section, ID: id}, newShapes(d.def.Kinds())
	return locked(d, func() (Entry, error) {
		if stored, exists := d.store.held.drafts[name]; exists {
			return d.entry(shapes, stored), nil
		} else if p := d.def.ofFile().find(name); p.text != nil {
			return fileEntry(shapes, p), nil
		}
		return Entry{}, fmt.Errorf("%s was %w", describePart(name), ErrNotFound)
	})
}

func describePart(name conf.Part) string {
	return fmt.Sprintf("the %s %.80q", strings.TrimSuffix(name.Section, "s"), name.ID)
}

// existing gives a draft that is to be changed.
func (d Drafts) existing(name conf.Part, c Condition) error {
	stored, exists := d.store.held.drafts[name]
	switch {
	case exists:
		return c.check(Tag(stored.Tag))
	case d.def.ofFile().find(name).text != nil:
		return fmt.Errorf("%s is defined in the node's file, and can be changed only there", describePart(name))
	case len(c) > 0:
		return ErrStale
	}
	return fmt.Errorf("%s was %w", describePart(name), ErrNotFound)
}

// Create adds a draft.
func (d Drafts) Create(section string, text []byte) (Entry, error) {
	return d.put(section, "", text, func(p part) error {
		taken := func(name conf.Part) bool { return name.Section == section && strings.EqualFold(name.ID, p.ID) }
		_, clash := find(d.def.ofFile().parts, func(other part) bool { return taken(other.Part) })
		for name := range d.store.held.drafts {
			clash = clash || taken(name)
		}
		if clash {
			return TakenError{Problems{problemAt(p.Part, "id", CodeDuplicateID, describePart(p.Part)+" exists already", "choose another id or name")}}
		}
		return nil
	})
}

// TakenError says that the id of a new draft is in use.
type TakenError struct{ Problems }

// Update replaces a draft.
func (d Drafts) Update(section, id string, text []byte, c Condition) (Entry, error) {
	return d.put(section, id, text, func(p part) error {
		if p.ID != id {
			return Problems{problemAt(conf.Part{Section: section, ID: id}, "id", CodeConflict, "an id cannot change", "create a definition with the new id, and delete this one")}
		}
		return d.existing(p.Part, c)
	})
}

func (d Drafts) put(section, id string, text []byte, admit func(part) error) (Entry, error) {
	node, malformed := conf.ReadTree("the definition", text)
	if node == nil {
		return Entry{}, Problems(malformed)
	}
	if id != "" && !node.Get("id").Given() && node.Given() {
		node = node.With("id", &conf.Node{Form: conf.Text, Text: id})
	}
	doc := conf.NewDocument("the definition", "")
	p, _ := readPart(doc, section, id, node)
	if problems, failed := doc.Problems(); failed {
		return Entry{}, Problems(problems)
	}
	return locked(d, func() (Entry, error) {
		if err := admit(p); err != nil {
			return Entry{}, err
		}
		parts, err := d.vet([]part{p})
		if err == nil {
			err = d.store.write(parts)
		}
		if err != nil {
			return Entry{}, err
		}
		return d.entry(newShapes(d.def.Kinds()), d.store.held.drafts[p.Part]), nil
	})
}

// vet gives parts their redacted credentials back, and checks each by itself.
func (d Drafts) vet(given []part) ([]part, error) {
	var problems Problems
	parts, shapes := slices.Clone(given), newShapes(d.def.Kinds())
	for i, p := range parts {
		var missing Problems
		parts[i], missing = shapes.restore(p, d.store.held.drafts[p.Part].part(), d.store.Current().Bundle.find(p.Part))
		problems = append(problems, missing...)
	}
	found, failed := checkAlone(&Bundle{d.def.Kinds(), parts}, d.def, d.def.read().dir)
	if !failed && len(problems) == 0 {
		return parts, nil
	}
	// What a redacted value was refused for is only noise.
	return nil, append(problems, slices.DeleteFunc(found, func(p Problem) bool {
		return slices.ContainsFunc(problems, func(q Problem) bool { return p.Place() == q.Place() })
	})...)
}

// Delete removes drafts, all or none. The condition is for each.
func (d Drafts) Delete(section string, ids []string, c Condition) error {
	_, err := locked(d, func() (none struct{}, err error) {
		gone, parts := map[conf.Part]bool{}, []part{}
		for _, id := range ids {
			name := conf.Part{Section: section, ID: id}
			if err := d.existing(name, c); err != nil {
				return none, err
			}
			gone[name], parts = true, append(parts, part{Part: name})
		}
		var needed []error
		for _, p := range d.bundle().parts {
			for _, name := range needs(p) {
				if gone[name] && !gone[p.Part] {
					needed = append(needed, fmt.Errorf("%s is used by %s", describePart(name), describePart(p.Part)))
				}
			}
		}
		if len(needed) > 0 {
			return none, errors.Join(needed...)
		}
		return none, d.store.write(parts)
	})
	return err
}

func (d Drafts) bundle() *Bundle {
	parts := make([]part, 0, len(d.store.held.drafts))
	for _, stored := range d.store.held.drafts {
		parts = append(parts, stored.part())
	}
	return newBundle(d.def.Kinds(), parts)
}

// Bundle gives all the drafts, and their tag.
func (d Drafts) Bundle(c Condition) (b *Bundle, tag Tag, err error) {
	b, err = locked(d, func() (*Bundle, error) {
		tag = Tag(d.store.held.tag())
		return d.bundle(), c.check(tag)
	})
	return b, tag, err
}

// Import replaces all the drafts, or none, and gives what Bundle then would.
func (d Drafts) Import(text []byte, c Condition) (b *Bundle, tag Tag, err error) {
	given, err := ParseBundle("the bundle", text, d.def.Kinds())
	if err != nil {
		return nil, "", err
	}
	b, err = locked(d, func() (*Bundle, error) {
		if err := c.check(Tag(d.store.held.tag())); err != nil {
			return nil, err
		}
		var clashes Problems
		for _, p := range d.def.ofFile().parts {
			if given.find(p.Part).text != nil {
				clashes = append(clashes, problemAt(p.Part, "id", CodeDuplicateID, describePart(p.Part)+" is defined in the node's file", "rename it, or leave it out"))
			}
		}
		if len(clashes) > 0 {
			return nil, clashes
		}
		parts, err := d.vet(given.parts)
		if err != nil {
			return nil, err
		}
		for name := range d.store.held.drafts {
			if given.find(name).text == nil {
				parts = append(parts, part{Part: name})
			}
		}
		err = d.store.write(parts)
		tag = Tag(d.store.held.tag())
		return d.bundle(), err
	})
	return b, tag, err
}

// Complete refuses a bundle that has redacted credentials, which only drafts can get back.
func (b *Bundle) Complete() error {
	var problems Problems
	shapes := newShapes(b.kinds)
	for _, p := range b.parts {
		_, missing := shapes.restore(p)
		problems = append(problems, missing...)
	}
	if len(problems) > 0 {
		return problems
	}
	return nil
}

// fileParts gives the definitions of a file that has been loaded.
func (r reading) fileParts() *Bundle {
	var parts []part
	root, _ := conf.ReadTree(r.name, r.data)
	for _, section := range Sections() {
		for _, node := range root.Get(section).List() {
			parts = append(parts, part{conf.Part{Section: section, ID: node.Get("id").TextOrEmpty()}, node.AppendJSON(nil)})
		}
	}
	return newBundle(r.options.Kinds, parts)
}
