package conf

import (
	"encoding/json"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on JSON, which is far cheaper to read than YAML.
const (
	MaxJSONBytes  = 4 << 20
	MaxJSONValues = 100_000
)

// ReadTree reads JSON or YAML that is not the node's file. It gives nil, and
// says why, if that is not well-formed.
func ReadTree(name string, data []byte) (*Node, []Problem) {
	d := NewDocument(name, "")
	text, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	switch {
	case len(data) > MaxJSONBytes:
		d.ErrorAt(CodeLimit, Position{}, fmt.Sprintf("it is larger than %d MiB", MaxJSONBytes>>20), "split the work among several nodes")
	case err == nil && utf8.Valid(text) && json.Valid(text):
		d.Root = (&jsonReader{d: d}).read(gjson.ParseBytes(text), 0)
	default:
		d.parse(data)
	}
	if problems, failed := d.Problems(); failed {
		return nil, problems
	}
	return d.Root, nil
}

// FromJSON reads what AppendJSON wrote.
func FromJSON(text []byte) *Node {
	return (&jsonReader{d: NewDocument("", "")}).read(gjson.ParseBytes(text), 0)
}

type jsonReader struct {
	d      *Document
	values int
}

func (r *jsonReader) read(value gjson.Result, depth int) *Node {
	n := &Node{}
	switch r.values++; {
	case depth > MaxDepth:
		r.d.tooDeep(Position{})
	case r.values > MaxJSONValues:
		r.d.ErrorAt(CodeLimit, Position{}, fmt.Sprintf("it has more than %d values", MaxJSONValues), "split the work among several nodes")
	case value.IsArray():
		n.Form = Sequence
		value.ForEach(func(_, item gjson.Result) bool {
			n.Items = append(n.Items, r.read(item, depth+1))
			return r.values <= MaxJSONValues+1
		})
	case value.IsObject():
		n.Form = Mapping
		seen := map[string]bool{}
		value.ForEach(func(key, member gjson.Result) bool {
			if seen[key.Str] {
				r.d.ErrorAt(CodeDuplicateKey, Position{}, fmt.Sprintf("the key %s is given twice in one object", quoteKey(key.Str)), "remove one")
			}
			seen[key.Str] = true
			n.Entries = append(n.Entries, Entry{Name: key.Str, Value: r.read(member, depth+1)})
			return r.values <= MaxJSONValues+1
		})
	case value.Type == gjson.String:
		n.Form, n.Text = Text, value.Str
	case value.Type != gjson.Null:
		n.Form, n.Text, n.Bare = Text, value.Raw, true
	}
	return n
}

// AppendJSON writes the value as it was given: keys in their order, and numbers
// and booleans without quotes.
func (n *Node) AppendJSON(to []byte) []byte {
	switch {
	case n.is(Text) && n.Bare && json.Valid([]byte(n.Text)):
		return append(to, n.Text...)
	case n.is(Text):
		return gjson.AppendJSONString(to, n.Text)
	case n.is(Sequence):
		to = append(to, '[')
		for i, item := range n.Items {
			to = item.AppendJSON(comma(to, i))
		}
		return append(to, ']')
	case n.is(Mapping):
		to = append(to, '{')
		for i, e := range n.Entries {
			to = e.Value.AppendJSON(append(gjson.AppendJSONString(comma(to, i), e.Name), ':'))
		}
		return append(to, '}')
	}
	return append(to, "null"...)
}

func comma(to []byte, i int) []byte {
	if i > 0 {
		return append(to, ',')
	}
	return to
}

// Part names a definition that came through the API or from a fleet. Its values
// may use only what the document's Allowance lists.
type Part struct{ Section, ID string }

func (p Part) String() string { return p.Section + "/" + p.ID }

// Read gives the part's values, each with its place in the part.
func (p Part) Read(text []byte) *Node {
	n := FromJSON(text)
	n.place(Position{Part: &p})
	return n
}

func (n *Node) place(at Position) {
	n.Position = at
	for i, item := range n.Items {
		item.place(at.beneath(strconv.Itoa(i)))
	}
	for i := range n.Entries {
		e := &n.Entries[i]
		e.Position = at.beneath(e.Name)
		e.Value.place(e.Position)
	}
}

// beneath gives the place of a key under this one. In a file that is the same
// place, since an absent key has no line.
func (p Position) beneath(path string) Position {
	if p.Part != nil {
		p.Path = Join(p.Path, path)
	}
	return p
}
