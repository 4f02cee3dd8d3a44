package conf

import (
	"encoding"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// setting is one value that the user gave, as hashes see it.
type setting struct {
	path  string
	key   Key
	value reflect.Value
	// unset is how the value was spelt before decoding. An optional value had
	// none, so that giving any counts.
	unset    string
	optional bool
	// typed stands for the value if verbatim is set: it is then what the user
	// typed, less any literal credential.
	typed    string
	verbatim bool
	// resolved is the text after expansion, credentials included.
	resolved string
}

var urlCredentials = regexp.MustCompile(`(//)[^/]*@|\?.*`)

// describe chooses what stands for a value that its field cannot spell, or
// whose spelling depends on the machine.
func (s *setting) describe(text string, e expansion) {
	_, marshals := implements[encoding.TextMarshaler](s.value)
	_, prints := implements[fmt.Stringer](s.value)
	s.typed, s.verbatim = text, true
	switch {
	case s.key.Type == secretType:
		s.typed = e.references()
	case s.key.Type == urlType:
		s.typed = urlCredentials.ReplaceAllString(text, "$1") + e.references()
	case e.hasReferences():
	case s.key.Type == pathType:
		s.typed = filepath.Clean(text)
	case s.key.Shape == Scalar && (marshals || prints || !s.key.ReadsText()):
		s.verbatim = false
	default:
		s.verbatim = s.key.Shape != Scalar || s.value.Kind() != reflect.String
	}
}

// Typed lists the settings beneath path in one spelling and order, before
// expansion, without literal credentials and without those at their defaults.
// It reads the decoded structs, so it sees what a caller has changed since.
func (d *Document) Typed(path string) []string {
	return d.spell(path, func(s setting) string { return s.typed })
}

// Resolved is like Typed, but after expansion and with credentials. It is for
// comparing, never for showing.
func (d *Document) Resolved(path string) []string {
	return d.spell(path, func(s setting) string {
		if s.key.Type == pathType {
			return s.value.String()
		}
		return s.resolved
	})
}

func (d *Document) spell(path string, verbatim func(setting) string) []string {
	var lines []string
	for s := range d.settingsAt(path) {
		text := verbatim(s)
		if !s.verbatim {
			if text = s.key.spell(s.value); text == s.unset && !s.optional {
				continue
			}
		}
		lines = append(lines, fmt.Sprintf("%q=%q", s.path[len(path):], text))
	}
	slices.Sort(lines)
	return lines
}

// settingsAt gives those at and beneath path, without a look at other items'.
func (d *Document) settingsAt(path string) iter.Seq[setting] {
	for ; d.indexed < len(d.settings); d.indexed++ {
		at := d.settings[d.indexed].path
		section, _, _ := strings.Cut(at, ".")
		for _, group := range slices.Compact([]string{section, itemOf(at)}) {
			d.byItem[group] = append(d.byItem[group], d.indexed)
		}
	}
	return func(yield func(setting) bool) {
		if path == "" {
			slices.Values(d.settings)(yield)
			return
		}
		for _, i := range d.byItem[itemOf(path)] {
			if within(d.settings[i].path, path) && !yield(d.settings[i]) {
				return
			}
		}
	}
}

// namesAbsentFile reports whether a message is about a file beneath path that
// cannot be read on this machine.
func (d *Document) namesAbsentFile(path, message string) bool {
	return slices.ContainsFunc(d.settings, func(s setting) bool {
		if s.key.Type != pathType || !within(s.path, path) || s.value.IsZero() || !strings.Contains(message, s.value.String()) {
			return false
		}
		f, err := os.Open(s.value.String())
		return err != nil || f.Close() != nil
	})
}
