package registry

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
)

// Sections lists those that hold definitions, in the order of a bundle.
func Sections() []string { return []string{streams, sources, tasks, pipelines, sinks} }

// Bundle is a set of definitions that did not come from the node's file. It is never changed.
type Bundle struct {
	kinds connectors.Kinds
	// parts go by section, and then by id.
	parts []part
}

// part is one definition as it was given, in JSON, literal credentials included.
type part struct {
	conf.Part
	text []byte
}

func (p part) node() *conf.Node { return p.Read(p.text) }

// same holds whatever the order of keys, and whether numbers have quotes.
func (p part) same(other part) bool {
	if bytes.Equal(p.text, other.text) || p.text == nil || other.text == nil {
		return bytes.Equal(p.text, other.text)
	}
	a, _ := conf.FromJSON(p.text).MarshalJSON() // nodes always marshal
	b, _ := conf.FromJSON(other.text).MarshalJSON()
	return bytes.Equal(a, b)
}

func compareParts(a, b conf.Part) int {
	return cmp.Or(slices.Index(Sections(), a.Section)-slices.Index(Sections(), b.Section), cmp.Compare(a.ID, b.ID))
}

func newBundle(kinds connectors.Kinds, parts []part) *Bundle {
	slices.SortFunc(parts, func(a, b part) int { return compareParts(a.Part, b.Part) })
	return &Bundle{kinds, parts}
}

// find gives a part with no text if there is none.
func (b *Bundle) find(name conf.Part) part {
	if i, found := slices.BinarySearchFunc(b.parts, name, func(p part, name conf.Part) int { return compareParts(p.Part, name) }); found {
		return b.parts[i]
	}
	return part{Part: name}
}

// ParseBundle reads a bundle in JSON or YAML. It checks only the outline and the
// ids; Check does the rest. The error is of type Problems.
func ParseBundle(name string, data []byte, kinds connectors.Kinds) (*Bundle, error) {
	root, malformed := conf.ReadTree(name, data)
	if root == nil {
		return nil, Problems(malformed)
	}
	doc, known := conf.NewDocument(name, ""), append([]string{"version"}, Sections()...)
	if doc.Root = root; root.Form != conf.Mapping {
		doc.Error(conf.CodeWrongType, "", "a bundle is a mapping of "+strings.Join(known, ", "), "outfall registry export writes one")
	}
	var parts []part
	for _, e := range root.Entries {
		switch {
		case !slices.Contains(known, e.Name):
			doc.Error(conf.CodeUnknownKey, e.Name, fmt.Sprintf("no key %.64q in a bundle%s", e.Name, conf.DidYouMean(e.Name, known)),
				"the keys here are "+strings.Join(known, ", ")+"; node, admin and fleet stay in the node's file")
		case e.Name != "version":
			parts = append(parts, readSection(doc, e.Name)...)
		case e.Value.TextOrEmpty() != strconv.Itoa(formatVersion):
			doc.Error(CodeVersion, e.Name, fmt.Sprintf("this build reads only version %d of a bundle", formatVersion), "upgrade Outfall, or write version: 1")
		}
	}
	if problems, failed := doc.Problems(); failed {
		return nil, Problems(problems)
	}
	return newBundle(kinds, parts), nil
}

func readSection(doc *conf.Document, section string) (parts []part) {
	items, seen := doc.At(section).List(), map[string]bool{}
	if len(items) > maxItems {
		doc.Error(conf.CodeLimit, section, fmt.Sprintf("the bundle has more than %d %s", maxItems, section), "split the work among several nodes")
		return nil
	}
	for i, node := range items {
		p, ok := readPart(doc, section, fmt.Sprintf("#%d", i+1), node)
		if folded := strings.ToLower(p.ID); ok && seen[folded] {
			doc.ErrorAt(CodeDuplicateID, conf.Position{Part: &p.Part, Path: "id"}, fmt.Sprintf("two %s have the id %q, or differ only in case", section, p.ID), "rename one")
		} else {
			seen[folded] = true
		}
		parts = append(parts, p)
	}
	return parts
}

var notInID = regexp.MustCompile(`[^a-z0-9_-]+`)

// readPart derives a missing id from the name. label stands for one that is not valid.
func readPart(doc *conf.Document, section, label string, node *conf.Node) (p part, ok bool) {
	at := conf.Position{Part: &conf.Part{Section: section, ID: label}}
	if node.Form != conf.Mapping {
		doc.ErrorAt(conf.CodeWrongType, at, "a definition is a mapping of its keys", `write it as {"id": …}`)
		return p, false
	}
	id := node.Get("id").TextOrEmpty()
	if given := node.Get("id"); id == "" && (!given.Given() || given.Form == conf.Text) {
		id = strings.Trim(notInID.ReplaceAllString(strings.ToLower(node.Get("name").TextOrEmpty()), "_"), "_-")
		id, node = id[:min(len(id), maxIDBytes)], new(*node.With("id", nil))
		node.Entries = slices.Insert(node.Entries, 0, conf.Entry{Name: "id", Value: &conf.Node{Form: conf.Text, Text: id}})
	}
	if at.Path = "id"; id == "" {
		doc.ErrorAt(conf.CodeMissingKey, at, `a definition needs the key "id"`, "add it, or a name with letters or digits from which it can derive")
	} else if ok = validID.MatchString(id); !ok {
		doc.ErrorAt(CodeInvalidID, at, fmt.Sprintf("%.80q cannot be an id", id), idHint)
	}
	return part{conf.Part{Section: section, ID: id}, node.AppendJSON(nil)}, ok
}

// MarshalJSON gives the bundle with its literal credentials redacted.
func (b *Bundle) MarshalJSON() ([]byte, error) {
	return b.write(newShapes(b.kinds).redact), nil
}

// whole gives the bundle with its literal credentials, for storing.
func (b *Bundle) whole() []byte { return b.write(func(p part) []byte { return p.text }) }

func (b *Bundle) write(text func(part) []byte) []byte {
	out := fmt.Appendf(nil, `{"version":%d`, formatVersion)
	for _, section := range Sections() {
		out = append(out, `,"`+section+`":[`...)
		for _, p := range b.parts {
			if p.Section == section {
				out = append(append(out, text(p)...), ',')
			}
		}
		out = append(bytes.TrimSuffix(out, []byte(",")), ']')
	}
	return append(out, '}')
}

// Hash identifies the bundle. No literal credential can be guessed from it.
func (b *Bundle) Hash() string {
	sum := sha256.Sum256(b.write(newShapes(b.kinds).redact))
	return hex.EncodeToString(sum[:hashBytes])
}

// Check checks each definition by itself, as for a node that allows everything.
// How they are wired is left to the node, whose file may hold other parts.
func (b *Bundle) Check() Problems {
	problems, _ := checkAlone(b, &Definition{Admin: Admin{Allow: &conf.Allowance{Unknown: true}}}, "/")
	return problems
}
