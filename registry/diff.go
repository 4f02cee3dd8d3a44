package registry

import (
	"encoding/json"
	"errors"
	"slices"
)

// Change is how one definition differs between two bundles.
type Change struct {
	Section string `json:"section"`
	ID      string `json:"id"`
	// Change is added, changed or removed.
	Change string          `json:"change"`
	Before json.RawMessage `json:"before,omitempty"`
	After  json.RawMessage `json:"after,omitempty"`
}

// Changes lists what would change if next took the place of b.
func (b *Bundle) Changes(next *Bundle) []Change {
	changes, shapes := []Change{}, newShapes(b.kinds)
	for _, p := range slices.CompactFunc(newBundle(b.kinds, slices.Concat(b.parts, next.parts)).parts, func(p, q part) bool { return p.Part == q.Part }) {
		before, after, what := b.find(p.Part), next.find(p.Part), "changed"
		switch {
		case before.same(after):
			continue
		case before.text == nil:
			what = "added"
		case after.text == nil:
			what = "removed"
		}
		changes = append(changes, Change{p.Section, p.ID, what, shapes.redact(before), shapes.redact(after)})
	}
	return changes
}

// Diff is what a deploy of the drafts would do.
type Diff struct {
	ETag Tag `json:"etag"`
	// Revision is the deployed one.
	Revision uint64    `json:"revision"`
	Changes  []Change  `json:"changes"`
	Problems []Problem `json:"problems"`
}

// Diff compares the drafts with the deployed revision, and validates them together with the file.
func (d Drafts) Diff() (Diff, error) {
	b, tag, err := d.Bundle(nil)
	if err != nil {
		return Diff{}, err
	}
	current := d.store.Current()
	def, err := d.def.With(b)
	problems, _ := errors.AsType[Problems](err)
	if err == nil {
		problems = def.Warnings
	}
	return Diff{tag, current.Number, current.Bundle.Changes(b), append([]Problem{}, problems...)}, nil
}
