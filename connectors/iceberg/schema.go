package iceberg

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/outfall/outfall/connectors/internal/receipt"
)

const (
	structKind = string(receipt.Struct)
	listKind   = string(receipt.List)
	// firstPayloadID is the least id of a payload's field. Lower ones are a
	// file's own columns, or were given out by the catalog.
	firstPayloadID = 1024
)

type schema struct {
	Type        string   `json:"type"`
	ID          int      `json:"schema-id"`
	Fields      []column `json:"fields"`
	Identifiers []int32  `json:"identifier-field-ids,omitempty"`
}

type column struct {
	ID       int32    `json:"id"`
	Name     string   `json:"name"`
	Required bool     `json:"required"`
	Type     dataType `json:"type"`
	Doc      string   `json:"doc,omitempty"`
}

// dataType is a primitive type, a struct or a list. A map is only carried along.
type dataType struct {
	kind string
	// fields holds a struct's members, or a list's one element.
	fields []column
	asRead json.RawMessage
}

// nestedType is the JSON of a struct or a list.
type nestedType struct {
	Type            string    `json:"type"`
	Fields          []column  `json:"fields,omitzero"`
	ElementID       int32     `json:"element-id,omitempty"`
	Element         *dataType `json:"element,omitempty"`
	ElementRequired *bool     `json:"element-required,omitempty"`
}

func (t *dataType) UnmarshalJSON(text []byte) error {
	if text[0] != '{' {
		return json.Unmarshal(text, &t.kind)
	}
	var nested nestedType
	err := json.Unmarshal(text, &nested)
	switch t.kind = nested.Type; {
	case t.kind == structKind:
		t.fields = nested.Fields
	case t.kind == listKind && nested.Element != nil && nested.ElementRequired != nil:
		t.fields = []column{{ID: nested.ElementID, Name: "element", Required: *nested.ElementRequired, Type: *nested.Element}}
	default:
		t.asRead = slices.Clone(text)
	}
	return err
}

func (t dataType) MarshalJSON() ([]byte, error) {
	switch {
	case t.asRead != nil:
		return t.asRead, nil
	case t.kind == structKind:
		return json.Marshal(nestedType{Type: t.kind, Fields: append([]column{}, t.fields...)})
	case t.kind == listKind && len(t.fields) == 1:
		element := &t.fields[0]
		return json.Marshal(nestedType{Type: t.kind, ElementID: element.ID, Element: &element.Type, ElementRequired: &element.Required})
	}
	return json.Marshal(t.kind)
}

// reads reports whether a column of this type can read a file's values of another.
// A table's owner may have widened it.
func (t dataType) reads(stored dataType) bool {
	if t.kind == stored.kind || t.kind == string(receipt.Long) && stored.kind == string(receipt.Int) {
		return true
	}
	precision, scale := t.decimal()
	storedPrecision, storedScale := stored.decimal()
	return storedPrecision > 0 && precision >= storedPrecision && scale == storedScale
}

// decimal gives zeros for any other type.
func (t dataType) decimal() (precision, scale int) {
	_, _ = fmt.Sscanf(strings.ReplaceAll(t.kind, " ", ""), "decimal(%d,%d)", &precision, &scale)
	return precision, scale
}

func columnsOf(file []receipt.Column) []column {
	columns := make([]column, len(file))
	for i, c := range file {
		columns[i] = column{ID: c.ID, Name: c.Name, Type: dataType{kind: string(c.Type), fields: columnsOf(c.Fields)}}
	}
	return columns
}

// typesByID lists the columns at every depth.
func typesByID(columns []column) map[int32]dataType {
	types := make(map[int32]dataType)
	var add func([]column)
	add = func(columns []column) {
		for _, c := range columns {
			types[c.ID] = c.Type
			add(c.Type.fields)
		}
	}
	add(columns)
	return types
}

// fitsFiles says why readers would misread the files under this schema, if they would.
func (s *schema) fitsFiles() error {
	for _, own := range columnsOf(receipt.Own()) {
		c := find(s.Fields, func(c column) bool { return c.ID == own.ID })
		if c == nil || c.Name != own.Name || c.Type.kind != own.Type.kind {
			return fmt.Errorf("the table's column with the id %d must be %s %s; drop the table, and set create_table", own.ID, own.Name, own.Type.kind)
		}
	}
	if c := find(s.Fields, func(c column) bool { return c.Required && c.ID > receipt.TimeID }); c != nil {
		return fmt.Errorf("the table's column %q is required, but an event may lack it; make it optional", c.Name)
	}
	return nil
}

// evolution adds the columns of files to those of a table.
type evolution struct {
	columns []column
	// unwritten says that only Outfall has written to the table, so that the
	// columns which the catalog numbered hold nothing.
	unwritten bool
	changed   bool
}

// add takes in all of a file's columns, or none.
func (e *evolution) add(file []receipt.Column) error {
	m := merger{taken: typesByID(e.columns), unwritten: e.unwritten}
	columns, err := m.merge(e.columns, columnsOf(file), structKind)
	if err == nil {
		e.columns, e.changed = columns, e.changed || m.changed
	}
	return err
}

type merger struct {
	taken              map[int32]dataType
	unwritten, changed bool
}

// merge gives the members of a struct or a list with those that a file adds.
func (m *merger) merge(have, file []column, parent string) ([]column, error) {
	have = slices.Clone(have)
	at := make(map[int32]int, len(have))
	for i, c := range have {
		at[c.ID] = i
	}
	for _, c := range file {
		i, known := at[c.ID]
		if _, elsewhere := m.taken[c.ID]; known && !have[i].Type.reads(c.Type) || !known && (elsewhere || parent == listKind && len(have) > 0) {
			return nil, fmt.Errorf("its column %q (%s, id %d) clashes with another in the table", c.Name, c.Type.kind, c.ID)
		}
		if !known {
			have, i = m.place(have, c)
			m.changed = true
		}
		if len(c.Type.fields) == 0 {
			continue
		}
		var err error
		if have[i].Type.fields, err = m.merge(have[i].Type.fields, c.Type.fields, c.Type.kind); err != nil {
			return nil, err
		}
	}
	return have, nil
}

// place adds a column, as yet without members, under a name that no neighbour
// has in any letter case.
func (m *merger) place(have []column, c column) ([]column, int) {
	named := func(name string) int {
		return slices.IndexFunc(have, func(other column) bool { return strings.EqualFold(other.Name, name) })
	}
	c.Type.fields = nil
	rival := named(c.Name)
	if rival < 0 {
		return append(have, c), len(have)
	}
	// Whoever declared this column meant this field, but readers go by its id.
	if old := have[rival]; m.unwritten && old.ID < firstPayloadID && int(old.ID) > len(receipt.Own()) && old.Type.reads(c.Type) {
		c.Name, c.Doc = old.Name, old.Doc
		have[rival] = c
		return have, rival
	}
	kind, _, _ := strings.Cut(c.Type.kind, "(")
	stem := c.Name + "_" + kind
	c.Name = stem
	for n := 2; named(c.Name) >= 0; n++ {
		c.Name = fmt.Sprint(stem, "_", n)
	}
	return append(have, c), len(have)
}
