package conf

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Shape is the form that a key's value takes.
type Shape uint8

// The shapes of a key.
const (
	// Scalar is one value.
	Scalar Shape = iota
	// Group is a mapping of declared keys.
	Group
	// List is any number of one thing.
	List
	// Table maps names that the user chooses to one thing.
	Table
	// Deferred is a field of interface type, such as a connector's config. The
	// caller decodes it once other keys have said what it is.
	Deferred
)

// Key is one declared key, as its struct field describes it.
type Key struct {
	Name, Doc string
	Required  bool
	// Optional is set for a key that, when absent, has no value at all.
	Optional bool
	Enum     []string
	Min, Max string
	Shape    Shape
	// Type is the field's type, without the pointer of an optional one.
	Type reflect.Type
	// Default is the value of an absent key as a user would type it, or empty.
	Default string
	// Keys are those of a Group, and Item is what a List or Table holds.
	Keys []Key
	Item *Key

	index    []int
	template bool
	// chosen is set where Name is the user's, in a Table, and so means nothing.
	chosen bool
}

var (
	secretType = reflect.TypeFor[Secret]()
	urlType    = reflect.TypeFor[URL]()
	pathType   = reflect.TypeFor[Path]()
)

// Declare describes the struct that config points to, as a Group.
func Declare(config any) Key {
	return declare(Key{}, withDefaults(reflect.TypeOf(config).Elem()))
}

func declare(k Key, v reflect.Value) Key {
	absent := v.Kind() == reflect.Pointer && v.IsNil()
	if absent {
		v = withDefaults(v.Type().Elem())
	}
	v = reflect.Indirect(v)
	k.Type, k.Optional = v.Type(), absent
	switch v.Kind() {
	case reflect.Interface:
		k.Shape = Deferred
	case reflect.Struct:
		if k.Keys = declareFields(v, nil); len(k.Keys) > 0 || !k.ReadsText() {
			k.Shape = Group
		}
	case reflect.Slice, reflect.Map:
		if k.ReadsText() {
			break
		}
		k.Shape = List
		if v.Kind() == reflect.Map {
			k.Shape = Table
		}
		item := declare(Key{Enum: k.Enum, Min: k.Min, Max: k.Max}, withDefaults(k.Type.Elem()))
		item.Default = ""
		k.Item = &item
	default:
	}
	if !absent && !k.Required && !k.IsCredential() && (!v.IsZero() || v.Kind() == reflect.Bool) {
		k.Default = k.spell(v)
	}
	return k
}

func declareFields(v reflect.Value, index []int) []Key {
	var keys []Key
	for i := range v.NumField() {
		field, at := v.Type().Field(i), append(slices.Clone(index), i)
		name, isKey := field.Tag.Lookup("key")
		switch {
		case isKey:
			k := Key{
				Name: name, Doc: field.Tag.Get("doc"), Required: field.Tag.Get("required") == "true",
				Min: field.Tag.Get("min"), Max: field.Tag.Get("max"), index: at, template: field.Tag.Get("template") == "true",
			}
			if enum := field.Tag.Get("enum"); enum != "" {
				k.Enum = strings.Split(enum, ",")
			}
			keys = append(keys, declare(k, v.Field(i)))
		case lendsKeys(field):
			keys = append(keys, declareFields(v.Field(i), at)...)
		}
	}
	return keys
}

func lendsKeys(field reflect.StructField) bool {
	return field.Anonymous && field.Type.Kind() == reflect.Struct && field.Tag.Get("key") == ""
}

// withDefaults makes an addressable value of type t with its defaults set.
func withDefaults(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	setDefaults(v)
	return v
}

func setDefaults(v reflect.Value) {
	if v.Kind() != reflect.Struct {
		return
	}
	for field, inner := range v.Fields() {
		if field.Tag.Get("key") != "" || lendsKeys(field) {
			setDefaults(inner)
		}
	}
	if d, ok := implements[Defaulter](v); ok {
		d.SetDefaults()
	}
}

// implements gives the addressable v as a T, if a pointer to it is one.
func implements[T any](v reflect.Value) (t T, ok bool) {
	if !v.CanInterface() {
		return t, false
	}
	return reflect.TypeAssert[T](v.Addr())
}

// ReadsText reports whether the key's type parses its own text. A Group that
// does so takes one value as well as a mapping.
func (k Key) ReadsText() bool {
	return reflect.PointerTo(k.Type).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// IsCredential reports whether the key's own value must never be shown.
func (k Key) IsCredential() bool { return k.Type == secretType || k.Type == urlType }

// HoldsCredential reports whether the key or one beneath it is a credential.
func (k Key) HoldsCredential() bool {
	return k.IsCredential() || k.Item != nil && k.Item.HoldsCredential() || slices.ContainsFunc(k.Keys, Key.HoldsCredential)
}

// Find gives the Group's key of this name.
func (k Key) Find(name string) (Key, bool) {
	i := slices.IndexFunc(k.Keys, func(inner Key) bool { return inner.Name == name })
	if i < 0 {
		return Key{}, false
	}
	return k.Keys[i], true
}

// AnyItem stands for an item of a List or a Table in the paths that Walk gives.
const AnyItem = "*"

// Walk visits every key beneath k, outer keys first, with its dotted path.
func (k Key) Walk(path string, visit func(path string, k Key)) {
	if k.Item != nil {
		k.Item.Walk(Join(path, AnyItem), visit)
	}
	for _, inner := range k.Keys {
		visit(Join(path, inner.Name), inner)
		inner.Walk(Join(path, inner.Name), visit)
	}
}

// spell gives the one spelling of the value v, or nothing for a mapping.
func (k Key) spell(v reflect.Value) string {
	switch k.Shape {
	case List:
		items := make([]string, v.Len())
		for i := range items {
			items[i] = k.Item.spell(reflect.Indirect(v.Index(i)))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case Scalar:
		if m, ok := implements[encoding.TextMarshaler](v); ok {
			if text, err := m.MarshalText(); err == nil {
				return string(text)
			}
		}
		if s, ok := implements[fmt.Stringer](v); ok {
			return s.String()
		}
		return fmt.Sprint(v)
	default:
		return ""
	}
}
