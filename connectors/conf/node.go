package conf

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Position is where a key or value was given.
type Position struct {
	Line, Column int
	// Flag is set instead for what came from the command line. Such a value is
	// not expanded, and a relative path in it starts at the working directory.
	Flag string
	// Part and Path, which is dotted from there, are set instead for what came
	// through the API or from a fleet.
	Part *Part
	Path string
}

// Form is what a Node is.
type Form uint8

// The forms of a Node.
const (
	Empty Form = iota
	Text
	Sequence
	Mapping
)

// Node is a value as the user gave it, with aliases and merges resolved. Nodes
// are shared, and so never changed. Its methods take nil for an absent value.
type Node struct {
	Form Form
	// Bare is set for a number or a boolean that had no quotes.
	Bare bool
	Position
	// Text is the value as typed, whatever type YAML would see in it.
	Text    string
	Items   []*Node
	Entries []Entry
}

// Entry is one key of a mapping.
type Entry struct {
	Name string
	Position
	Value *Node
}

// FromFlag makes the value that a command-line flag gave.
func FromFlag(flag, text string) *Node {
	return &Node{Form: Text, Position: Position{Flag: flag}, Text: text}
}

// Join makes a dotted path. An item of a list goes by its index, as in
// sinks.0.config.url, and the empty path is the whole document.
func Join(path, key string) string {
	if path == "" || key == "" {
		return path + key
	}
	return path + "." + key
}

// itemOf gives the start of a path that names a section's item, such as sinks.0.
func itemOf(path string) string {
	section, rest, _ := strings.Cut(path, ".")
	if index, _, deeper := strings.Cut(rest, "."); deeper {
		return path[:len(section)+1+len(index)]
	}
	return path
}

// within reports whether path is outer or lies beneath it.
func within(path, outer string) bool {
	rest, ok := strings.CutPrefix(path, outer)
	return ok && (outer == "" || rest == "" || rest[0] == '.')
}

func (n *Node) is(form Form) bool { return n != nil && n.Form == form }

// Given reports whether there is a value.
func (n *Node) Given() bool { return n != nil && n.Form != Empty }

// TextOrEmpty gives the text of a single value, and nothing for any other.
func (n *Node) TextOrEmpty() string {
	if !n.is(Text) {
		return ""
	}
	return n.Text
}

// List gives the items of a sequence, or a lone value as one item.
func (n *Node) List() []*Node {
	switch {
	case !n.Given():
		return nil
	case n.Form == Sequence:
		return n.Items
	}
	return []*Node{n}
}

func (n *Node) index(name string) int {
	if n == nil {
		return -1
	}
	return slices.IndexFunc(n.Entries, func(e Entry) bool { return e.Name == name })
}

// Get gives the value of a mapping's key.
func (n *Node) Get(name string) *Node {
	if i := n.index(name); i >= 0 {
		return n.Entries[i].Value
	}
	return nil
}

// With gives a copy of the mapping in which name has this value, or, for a nil
// value, is absent. What is not a mapping stays, for decoding to report.
func (n *Node) With(name string, value *Node) *Node {
	changed := Node{Form: Mapping}
	switch {
	case n.is(Mapping):
		changed = *n
	case n.Given() || value == nil:
		return n
	default:
		changed.Position = value.Position
	}
	changed.Entries = slices.DeleteFunc(slices.Clone(changed.Entries), func(e Entry) bool { return e.Name == name })
	if value != nil {
		changed.Entries = append(changed.Entries, Entry{Name: name, Position: value.Position, Value: value})
	}
	return &changed
}

// MarshalJSON gives text that parses to the same value, with every single one as a string.
func (n *Node) MarshalJSON() ([]byte, error) {
	switch n.Form {
	case Text:
		return json.Marshal(n.Text)
	case Sequence:
		return json.Marshal(append([]*Node{}, n.Items...))
	case Mapping:
		members := make(map[string]*Node, len(n.Entries))
		for _, e := range n.Entries {
			members[e.Name] = e.Value
		}
		return json.Marshal(members)
	default:
		return []byte("null"), nil
	}
}

// locate finds the value at path, or nil, and the best place to point at: a
// single value itself, else its key, else the nearest key above it.
func (n *Node) locate(path string, at Position) (*Node, Position) {
	if path == "" {
		if n.is(Text) {
			at = n.Position
		}
		return n, at
	}
	first, rest, _ := strings.Cut(path, ".")
	if i := n.index(first); i >= 0 {
		return n.Entries[i].Value.locate(rest, n.Entries[i].Position)
	}
	if n.is(Mapping) {
		// A name in a Table may hold dots.
		for _, e := range n.Entries {
			if e.Name != "" && within(path, e.Name) {
				return e.Value.locate(strings.TrimPrefix(path[len(e.Name):], "."), e.Position)
			}
		}
	}
	if i, err := strconv.Atoi(first); err == nil && i >= 0 && i < len(n.List()) {
		return n.List()[i].locate(rest, n.List()[i].Position)
	}
	return nil, at.beneath(path)
}
