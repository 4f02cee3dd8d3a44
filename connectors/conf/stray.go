package conf

import (
	"fmt"
	"regexp"
	"strings"
)

// strayKey is a key that its mapping does not declare.
type strayKey struct {
	// parent is the mapping's path, and known the names that it declares.
	parent, name string
	known        []string
}

var listIndex = regexp.MustCompile(`\.(?:\d+|\*)(\.|$)`)

// describe names the place at path as a user would: sinks[].config, say.
func describe(path string) string {
	if path == "" {
		return "the top level"
	}
	return listIndex.ReplaceAllString(path, "[]$1")
}

// lastKey gives the name that a message calls the value at path by.
func lastKey(path string) string {
	described := describe(path)
	return strings.TrimSuffix(described[strings.LastIndex(described, ".")+1:], "[]")
}

func (d *Document) explain(s *strayKey) (message, hint string) {
	message = fmt.Sprintf("no key %s in %s", quoteKey(s.name), describe(s.parent))
	hint = "the keys here are " + strings.Join(s.known, ", ")
	if len(s.known) == 0 {
		hint = "there are no keys here; remove it"
	}
	home, near := d.home(s)
	suggestion := DidYouMean(s.name, s.known)
	if home == nil || suggestion != "" && !near {
		return message + suggestion, hint
	}
	where := "under " + describe(*home)
	if *home == "" {
		where = "at the top level"
	}
	return message, fmt.Sprintf("%s belongs %s; move it there, or check its indentation", s.name, where)
}

// home finds the closest mapping that declares the stray key's name. It is near
// if it lies directly above or beneath the mapping where the key was found.
func (d *Document) home(s *strayKey) (path *string, near bool) {
	here, least := segments(s.parent), 0
	for _, candidate := range d.homes(s) {
		there, shared := segments(candidate), 0
		for shared < min(len(here), len(there)) && (here[shared] == there[shared] || there[shared] == AnyItem) {
			shared++
		}
		// Another item of the same list may be of another kind.
		if shared < min(len(here), len(there)) && isIndex(there[shared]) {
			continue
		}
		up, down := len(here)-shared, len(there)-shared
		if distance := 2*up + down; path == nil || distance < least {
			path, least, near = &candidate, distance, up == 0 || down == 0
		}
	}
	return path, near
}

// homes lists the paths at which the stray key would be known. What another item
// of a section declares says nothing of this one.
func (d *Document) homes(s *strayKey) (paths []string) {
	for _, declared := range d.declared {
		if item := itemOf(declared.path); within(s.parent, strings.TrimRight(item, ".0123456789")) && strings.Contains(s.parent, ".") && !within(s.parent, item) {
			continue
		}
		declared.key.Walk(declared.path, func(at string, k Key) {
			if k.Name == s.name {
				paths = append(paths, strings.TrimSuffix(strings.TrimSuffix(at, k.Name), "."))
			}
		})
	}
	return paths
}

func segments(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '.' })
}

func isIndex(segment string) bool { return strings.Trim(segment, "0123456789") == "" }
