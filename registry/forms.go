package registry

import (
	"reflect"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// Forms declares every key that a definition may have, for a client that builds forms.
type Forms struct {
	Sections map[string]Field `json:"sections"`
	Kinds    []KindForm       `json:"kinds"`
}

// KindForm declares the keys of one kind.
type KindForm struct {
	Role    Role   `json:"role"`
	Name    string `json:"name"`
	Summary string `json:"summary"`
	Config  Field  `json:"config"`
}

// Field is a conf.Key in JSON.
type Field struct {
	Name      string   `json:"name"`
	Doc       string   `json:"doc,omitempty"`
	Required  bool     `json:"required,omitempty"`
	Optional  bool     `json:"optional,omitempty"`
	Shape     string   `json:"shape"`
	Type      string   `json:"type,omitempty"`
	ReadsText bool     `json:"reads_text,omitempty"`
	Enum      []string `json:"enum,omitempty"`
	Min       string   `json:"min,omitempty"`
	Max       string   `json:"max,omitempty"`
	Default   string   `json:"default,omitempty"`
	Keys      []Field  `json:"keys,omitempty"`
	Item      *Field   `json:"item,omitempty"`
}

// Forms describes the build's kinds, and one item of each section.
func (d Drafts) Forms() Forms {
	forms, top := Forms{Sections: map[string]Field{}}, FileKeys()
	for _, section := range Sections() {
		list, _ := top.Find(section)
		forms.Sections[section] = fieldOf(*list.Item)
	}
	for _, kind := range Catalogue(d.def.Kinds()) {
		forms.Kinds = append(forms.Kinds, KindForm{kind.Role, kind.Name, kind.Summary, fieldOf(kind.Config)})
	}
	return forms
}

func fieldOf(k conf.Key) Field {
	shapes := [...]string{conf.Scalar: "scalar", conf.Group: "group", conf.List: "list", conf.Table: "table", conf.Deferred: "deferred"}
	f := Field{
		Name: k.Name, Doc: k.Doc, Required: k.Required, Optional: k.Optional,
		Shape: shapes[k.Shape], ReadsText: k.ReadsText(), Enum: k.Enum, Min: k.Min, Max: k.Max, Default: k.Default,
	}
	switch k.Type {
	case reflect.TypeFor[conf.URL]():
		f.Type = "url"
	case reflect.TypeFor[conf.Secret](), reflect.TypeFor[conf.Path](), reflect.TypeFor[policy.Size](), reflect.TypeFor[policy.Duration]():
		f.Type = namedTypes[k.Type]
	default:
		if k.Shape == conf.Scalar {
			f.Type = jsonType(k)
		}
	}
	for _, inner := range k.Keys {
		f.Keys = append(f.Keys, fieldOf(inner))
	}
	if k.Item != nil {
		f.Item = new(fieldOf(*k.Item))
	}
	return f
}
