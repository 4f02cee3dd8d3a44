package conf

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Mode says what decoding makes of a secret or a local file that is not there.
type Mode uint8

// The modes of decoding.
const (
	// Strict makes it an error.
	Strict Mode = iota
	// Lenient makes it a warning, and skips the rules that need it.
	Lenient
	// Unused skips them in silence, for a part that will not run.
	Unused
)

// Decode fills the struct that config points to with its defaults, and then
// from the value at path.
func (d *Document) Decode(path string, config any, mode Mode) {
	k, v := d.declare(config), reflect.ValueOf(config).Elem()
	d.declared = append(d.declared, declaration{path, k})
	setDefaults(v)
	decoder{d, mode}.value(path, d.At(path), *k, v)
}

type decoder struct {
	*Document
	mode Mode
}

// missing reports something that another machine may have.
func (d decoder) missing(code Code, path, message, hint string) {
	switch d.mode {
	case Strict:
		d.Error(code, path, message, hint)
	case Lenient:
		d.Warn(CodeUnresolved, path, "not checked: "+message, hint)
	case Unused:
	}
}

func (d decoder) value(path string, n *Node, k Key, v reflect.Value) {
	if n.is(Empty) && k.IsCredential() {
		d.Reject(CodeInvalidValue, path, lastKey(path)+" has no value", "give one, in quotes if it starts with #, or remove the key")
		return
	}
	if !n.Given() && (k.Shape != Group || v.Kind() == reflect.Pointer) {
		return
	}
	s := setting{path: path, key: k}
	if v.Kind() == reflect.Pointer {
		if s.optional = v.IsNil(); s.optional {
			v.Set(withDefaults(k.Type).Addr())
		}
		v = v.Elem()
	}
	s.value, s.unset = v, k.spell(v)
	switch {
	case k.Shape == Deferred:
	case k.Shape == List:
		d.list(s, n)
	case n.is(Text) && (k.Shape == Scalar || k.ReadsText()):
		if d.scalar(s, n) && k.Shape == Group {
			d.validate(path, v)
		}
	case k.Shape == Group && (!n.Given() || n.Form == Mapping):
		d.group(s, n)
	case k.Shape == Table && n.Form == Mapping:
		d.table(s, n)
	default:
		d.wrongType(path, n, k)
	}
}

func (d decoder) wrongType(path string, n *Node, k Key) {
	found := map[Form]string{Text: "one value", Sequence: "a list", Mapping: "a mapping"}[n.Form]
	wanted, hint := "a mapping", "put each name: value on a line of its own beneath it, with a space after the colon"
	switch {
	case k.Shape == Scalar:
		wanted, hint = "one value", `give it on the same line, in quotes if it starts with [ or { or holds ": "`
	case k.Shape == Group && len(k.Keys) > 0:
		hint = fmt.Sprintf("write it as { %s: … }, with a space after the colon; the keys here are %s", k.Keys[0].Name, strings.Join(k.names(), ", "))
	}
	d.Reject(CodeWrongType, path, fmt.Sprintf("%s takes %s, not %s", describe(path), wanted, found), hint)
}

func (k Key) names() []string {
	names := make([]string, len(k.Keys))
	for i, inner := range k.Keys {
		names[i] = inner.Name
	}
	return names
}

func (d decoder) group(s setting, n *Node) {
	if s.optional {
		d.settings = append(d.settings, s)
	}
	failures, known := len(d.failed), s.key.names()
	var misspelt []string
	for _, e := range cmp.Or(n, &Node{}).Entries {
		if slices.Contains(known, e.Name) {
			continue
		}
		stray := &strayKey{parent: s.path, name: e.Name, known: known}
		d.record(finding{severity: Error, code: CodeUnknownKey, at: e.Position, stray: stray})
		misspelt = append(misspelt, Nearest(e.Name, known))
	}
	for _, k := range s.key.Keys {
		path, given := Join(s.path, k.Name), n.Get(k.Name)
		switch {
		case !given.Given() && slices.Contains(misspelt, k.Name):
			d.failed = append(d.failed, path)
		case !given.Given() && k.Required:
			d.Reject(CodeMissingKey, path, fmt.Sprintf("%s needs the key %q", describe(s.path), k.Name), "add it. "+k.Doc)
		default:
			d.value(path, given, k, s.value.FieldByIndex(k.index))
		}
	}
	if len(d.failed) == failures {
		d.validate(s.path, s.value)
	}
}

func (d decoder) list(s setting, n *Node) {
	items, first := n.List(), len(d.settings)
	if len(items) == 0 && s.key.Required {
		d.Reject(CodeInvalidValue, s.path, lastKey(s.path)+" is empty", "give at least one value")
		return
	}
	before := s.value.Interface()
	s.value.Set(reflect.MakeSlice(s.key.Type, len(items), len(items)))
	for i, item := range items {
		setDefaults(s.value.Index(i))
		d.item(Join(s.path, strconv.Itoa(i)), item, *s.key.Item, s.value.Index(i))
	}
	asTyped := !slices.ContainsFunc(d.settings[first:], func(s setting) bool { return s.verbatim })
	if asTyped && reflect.DeepEqual(before, s.value.Interface()) {
		d.settings = d.settings[:first]
	} else if len(items) == 0 {
		s.optional = true
		d.settings = append(d.settings, s)
	}
}

func (d decoder) table(s setting, n *Node) {
	s.value.Set(reflect.MakeMapWithSize(s.key.Type, len(n.Entries)))
	for _, e := range n.Entries {
		if e.Value.is(Empty) {
			d.failed = append(d.failed, s.path)
			d.ErrorAt(CodeInvalidValue, e.Position, fmt.Sprintf("%s in %s has no value", quoteKey(e.Name), lastKey(s.path)),
				`write name: value, with a space after the colon, and "" for an empty value`)
			continue
		}
		item := withDefaults(s.key.Type.Elem())
		d.item(Join(s.path, e.Name), e.Value, *s.key.Item, item)
		s.value.SetMapIndex(reflect.ValueOf(e.Name).Convert(s.key.Type.Key()), item)
	}
}

// item decodes a member of a list or a table, which has no default to fall back on.
func (d decoder) item(path string, n *Node, k Key, v reflect.Value) {
	if !n.Given() {
		d.Reject(CodeInvalidValue, path, "an item of "+lastKey(path)+" is empty", "remove it")
		return
	}
	first := len(d.settings)
	d.value(path, n, k, v)
	if k.Shape == Scalar && len(d.settings) > first {
		d.settings[first].optional = true
	}
}

// validate runs the rules of a struct, after those of the structs it embeds.
func (d decoder) validate(path string, v reflect.Value) {
	for field, inner := range v.Fields() {
		if lendsKeys(field) {
			d.validate(path, inner)
		}
	}
	if validator, ok := implements[Validator](v); ok {
		validator.Validate(report{d, path})
	}
}

// report is the Report of the struct at path.
type report struct {
	decoder
	path string
}

func (r report) Error(key, message, hint string) {
	path := Join(r.path, key)
	if r.mode != Strict && r.namesAbsentFile(r.path, message) {
		r.missing(CodeInvalidValue, path, message, hint)
		return
	}
	r.Document.Error(CodeInvalidValue, path, message, hint)
}

func (r report) Warn(key, message, hint string) {
	if r.mode != Unused {
		r.Document.Warn(CodeRisky, Join(r.path, key), message, hint)
	}
}
