package admin

import (
	"encoding"
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outfall/outfall/registry"
)

// The parts of OpenAPI 3.1 that the document uses.
type (
	openAPI struct {
		Version    string                          `json:"openapi"`
		Info       map[string]string               `json:"info"`
		Security   []map[string][]string           `json:"security"`
		Paths      map[string]map[string]operation `json:"paths"`
		Components struct {
			Schemas schemas                      `json:"schemas"`
			Schemes map[string]map[string]string `json:"securitySchemes"`
		} `json:"components"`
	}
	operation struct {
		Summary    string          `json:"summary"`
		Parameters []parameter     `json:"parameters,omitempty"`
		Request    *body           `json:"requestBody,omitempty"`
		Responses  map[string]body `json:"responses"`
	}
	parameter struct {
		Name        string           `json:"name"`
		In          string           `json:"in"`
		Description string           `json:"description,omitempty"`
		Required    bool             `json:"required,omitempty"`
		Schema      *registry.Schema `json:"schema"`
	}
	body struct {
		Description string                                 `json:"description"`
		Content     map[string]map[string]*registry.Schema `json:"content,omitempty"`
		// Required is for a request, and Headers for a reply.
		Required bool                                   `json:"required,omitempty"`
		Headers  map[string]map[string]*registry.Schema `json:"headers,omitempty"`
	}
	schemas map[string]*registry.Schema
)

// eventOrGap stands for a line of a tail.
type eventOrGap struct{}

func describeAPI(routes []route) openAPI {
	doc := openAPI{
		Version: "3.1.0", Info: map[string]string{"title": "The admin API of an Outfall node", "version": "1"},
		Security: []map[string][]string{{"token": {}}}, Paths: map[string]map[string]operation{},
	}
	known := schemas{}
	doc.Components.Schemas, doc.Components.Schemes = known, map[string]map[string]string{"token": {"type": "http", "scheme": "bearer"}}
	for _, r := range routes {
		if doc.Paths[apiRoot+r.path] == nil {
			doc.Paths[apiRoot+r.path] = map[string]operation{}
		}
		doc.Paths[apiRoot+r.path][strings.ToLower(r.method)] = known.operation(r)
	}
	return doc
}

func (s schemas) operation(r route) operation {
	content := func(description, mediaType string, t reflect.Type) body {
		return body{Description: description, Content: map[string]map[string]*registry.Schema{mediaType: {"schema": s.of(t)}}}
	}
	success := content("It is done.", jsonType, r.reply)
	if r.lines {
		success = content("One of these on each line.", linesType, r.reply)
	}
	text := ofType("string")
	if r.reply.Implements(reflect.TypeFor[tagged]()) {
		success.Headers = map[string]map[string]*registry.Schema{"ETag": {"schema": text}}
	}
	op := operation{Summary: r.summary, Responses: map[string]body{
		strconv.Itoa(r.code): success,
		"default":            content("A refusal: 400, 401, 403, 404, 409, 412, 413, 429 or 507.", jsonType, reflect.TypeFor[errorReply]()),
	}}
	if r.request != nil {
		op.Request = new(content("", jsonType, r.request))
		op.Request.Required = r.request != reflect.TypeFor[deployment]() && r.request != reflect.TypeFor[rollback]()
	}
	for _, name := range regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(r.path, -1) {
		op.Parameters = append(op.Parameters, parameter{Name: name[1], In: "path", Required: true, Schema: text})
	}
	for _, name := range slices.Sorted(maps.Keys(r.query)) {
		op.Parameters = append(op.Parameters, parameter{Name: name, In: "query", Description: r.query[name], Schema: text})
	}
	if r.conditional {
		op.Parameters = append(op.Parameters, parameter{Name: "If-Match", In: "header", Description: "The ETag that was read. If it is no longer current, the answer is 412.", Schema: text})
	}
	return op
}

func ofType(names ...string) *registry.Schema { return &registry.Schema{Type: names} }

// of describes what encoding/json makes of a type.
func (s schemas) of(t reflect.Type) *registry.Schema {
	zero := reflect.Zero(t)
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		return &registry.Schema{}
	case t == reflect.TypeFor[eventOrGap]():
		gap := &registry.Schema{Type: []string{"object"}, Required: []string{"skipped"}, Properties: schemas{"skipped": ofType("integer")}}
		return &registry.Schema{AnyOf: []*registry.Schema{s.of(reflect.TypeFor[Event]()), gap}}
	case t == reflect.TypeFor[openAPI]():
		return ofType("object")
	case t == reflect.TypeFor[bundle]():
		all := &registry.Schema{Type: []string{"object"}, Properties: schemas{"version": ofType("integer")}}
		for _, section := range registry.Sections() {
			all.Properties[section] = s.of(reflect.TypeFor[[]definition]())
		}
		return all
	case t == reflect.TypeFor[definition]():
		return &registry.Schema{Type: []string{"object"}, Description: "A definition in the shape of the node's file. GET /api/v1/kinds declares its keys."}
	case t.Kind() == reflect.Pointer:
		return &registry.Schema{AnyOf: []*registry.Schema{s.of(t.Elem()), ofType("null")}}
	case t.Kind() == reflect.String, t == reflect.TypeFor[time.Time](), t == reflect.TypeFor[[]byte](), t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return ofType("string")
	case t.Kind() == reflect.Bool:
		return ofType("boolean")
	case zero.CanInt(), zero.CanUint():
		return ofType("integer")
	case zero.CanFloat():
		return ofType("number")
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return &registry.Schema{Type: []string{"array", "null"}, Items: s.of(t.Elem())}
	case t.Kind() == reflect.Map:
		return &registry.Schema{Type: []string{"object", "null"}, Others: s.of(t.Elem())}
	}
	name := path.Base(t.PkgPath()) + "." + t.Name()
	if s[name] == nil {
		s[name] = &registry.Schema{Type: []string{"object"}, Properties: schemas{}}
		for _, field := range reflect.VisibleFields(t) {
			key, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if key == "" || key == "-" {
				continue
			}
			if s[name].Properties[key] = s.of(field.Type); !strings.Contains(options, "omit") {
				s[name].Required = append(s[name].Required, key)
			}
		}
	}
	return &registry.Schema{Ref: "#/components/schemas/" + name}
}
