package iceberg

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/outfall/outfall/connectors/internal/receipt"
)

func spell(columns []column) string {
	var words []string
	for _, c := range columns {
		word := fmt.Sprintf("%s:%d", c.Name, c.ID)
		if len(c.Type.fields) > 0 {
			word += "<" + spell(c.Type.fields) + ">"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestEvolution(t *testing.T) {
	field := func(id int32, name string, of receipt.Type, inner ...receipt.Column) receipt.Column {
		return receipt.Column{ID: id, Name: name, Type: of, Fields: inner}
	}
	have := columnsOf([]receipt.Column{
		field(5, "declared", receipt.Long), field(2000, "v", receipt.Long), field(2001, "v_double", receipt.String),
		field(2002, "pose", receipt.Struct, field(2003, "x", receipt.Long)), field(2004, "tags", receipt.List, field(2005, "element", receipt.Long)),
	})
	before := spell(have)
	for _, c := range []struct {
		file      receipt.Column
		unwritten bool
		want      string
	}{
		{field(2000, "renamed", receipt.Int), false, before},
		{field(3000, "V", receipt.Decimal), false, before + " V_decimal:3000"},
		{field(3000, "v", receipt.Double), true, before + " v_double_2:3000"},
		{field(2002, "pose", receipt.Struct, field(3000, "y", receipt.Long)), false, strings.Replace(before, "x:2003", "x:2003 y:3000", 1)},
		{field(3000, "declared", receipt.Long), true, strings.Replace(before, ":5", ":3000", 1)},
		{field(3000, "declared", receipt.Long), false, before + " declared_long:3000"},
		{field(3000, "declared", receipt.String), true, before + " declared_string:3000"},
		{field(2000, "v", receipt.String), false, "clash"},
		{field(2003, "x", receipt.Long), false, "clash"},
		{field(2004, "tags", receipt.List, field(3000, "element", receipt.String)), false, "clash"},
	} {
		e, got := evolution{columns: have, unwritten: c.unwritten}, "clash"
		if e.add([]receipt.Column{c.file}) == nil {
			got = spell(e.columns)
		}
		if got != c.want || e.changed != (got != before && got != "clash") || spell(have) != before {
			t.Errorf("%v gave %s, changed: %t", c.file, got, e.changed)
		}
	}
}

const othersColumns = `[{"id":5,"name":"m","required":false,"type":{"type":"map","key-id":6,"key":"string","value-id":7,"value":"uuid","value-required":true},"doc":"theirs"},` +
	`{"id":8,"name":"l","required":false,"type":{"type":"list","element-id":9,"element":{"type":"struct","fields":[]},"element-required":true}}]`

func TestOthersColumnsSurviveAChange(t *testing.T) {
	var columns []column
	err := json.Unmarshal([]byte(othersColumns), &columns)
	if again, _ := json.Marshal(columns); err != nil || string(again) != othersColumns {
		t.Errorf("they became %s: %v", again, err)
	}
}

func FuzzMetadata(f *testing.F) {
	f.Add(`{"format-version":2,"schemas":[{"fields":` + othersColumns + `}],"partition-specs":[{}],"refs":{"main":{}},"snapshots":[{}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var m metadata
		if json.Unmarshal([]byte(text), &m) != nil {
			return
		}
		if table, _ := inspect(&m); table != nil {
			if _, err := json.Marshal(table.changeSchema(table.schema.Fields)); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestADeclaredDecimalIsReplacedOnlyIfItReadsTheFiles(t *testing.T) {
	const replaced, kept = "v:3000", "v:5 v_decimal:3000"
	for declared, want := range map[string]string{
		"decimal(20,0)": replaced, "decimal(38, 0)": replaced, "decimal(19, 0)": kept, "decimal(38, 2)": kept, "long": kept,
	} {
		e := evolution{columns: []column{{ID: 5, Name: "v", Type: dataType{kind: declared}}}, unwritten: true}
		if err := e.add([]receipt.Column{{ID: 3000, Name: "v", Type: receipt.Decimal}}); err != nil || spell(e.columns) != want {
			t.Errorf("%s gave %s: %v", declared, spell(e.columns), err)
		}
	}
}
