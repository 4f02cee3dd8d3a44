package admin

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/tests/rig"
)

// ask makes a request in memory, as if from this host. headers holds names and values in turn.
func ask(handler http.Handler, method, path, body string, headers ...string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(method, apiRoot+strings.NewReplacer("{id}", "a", "{number}", "1").Replace(path), strings.NewReader(body)), httptest.NewRecorder()
	request.RemoteAddr = "127.0.0.1:1"
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	handler.ServeHTTP(reply, request)
	return reply
}

// With no node behind it, a call that got through would panic.
func TestEveryRouteNeedsTheTokenAndItsOwnOrigin(t *testing.T) {
	token := newToken(t.TempDir(), quiet)
	guarded := guard(token, func() {}, api(nil))
	for _, r := range routes(nil) {
		for _, method := range []string{r.method, http.MethodOptions} {
			reply := ask(guarded, method, r.path, "", "Origin", "https://other.test", "Cookie", "token="+token.value)
			if reply.Code != http.StatusUnauthorized || reply.Header().Get("Access-Control-Allow-Origin") != "" {
				t.Errorf("%s %s with no token got %d %v", method, r.path, reply.Code, reply.Header())
			}
		}
		if r.method == http.MethodGet {
			continue
		}
		if reply := ask(guarded, r.method, r.path, "", "Sec-Fetch-Site", "cross-site", "Authorization", "Bearer "+token.value); reply.Code != http.StatusForbidden {
			t.Errorf("%s %s from another origin got %d", r.method, r.path, reply.Code)
		}
	}
}

func TestBadBodiesChangeNothing(t *testing.T) {
	for _, c := range []struct {
		path, body string
		code       int
	}{
		{"/deploy?dry_run=true", "", http.StatusBadRequest},
		{"/reload?dry_run=true", "", http.StatusBadRequest},
		{"/sinks/{id}/dead/replay?dry_run=true", "", http.StatusBadRequest},
		{"/deploy", `{"dry_run":true}`, http.StatusBadRequest},
		{"/deploy", `{"note":"\u001b[2J"}`, http.StatusBadRequest},
		{"/rollback", `{"to":-1}`, http.StatusBadRequest},
		{"/rollback", `{}{"to":1}`, http.StatusBadRequest},
		{"/sinks/delete", `["a"]`, http.StatusBadRequest},
		{"/sinks", strings.Repeat(" ", conf.MaxJSONBytes+1), http.StatusRequestEntityTooLarge},
	} {
		if reply := ask(api(nil), http.MethodPost, c.path, c.body); reply.Code != c.code {
			t.Errorf("%s %.40q got %d %s", c.path, c.body, reply.Code, reply.Body)
		}
	}
}

func TestOpenAPITellsATailsLinesApart(t *testing.T) {
	doc, err := jsonschema.UnmarshalJSON(ask(api(nil), http.MethodGet, "/openapi.json", "").Body)
	rig.Must(t, err)
	compiler := jsonschema.NewCompiler()
	rig.Must(t, compiler.AddResource("api.json", doc))
	schema, err := compiler.Compile("api.json#/paths/~1api~1v1~1streams~1%7Bid%7D~1events/get/responses/200/content/application~1x-ndjson/schema")
	rig.Must(t, err)
	written, err := json.Marshal(Event{})
	rig.Must(t, err)
	for line, valid := range map[string]bool{string(written): true, skippedPrefix + "3}": true, `{"topic":"t"}`: false} {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(line))
		rig.Must(t, err)
		if err := schema.Validate(value); (err == nil) != valid {
			t.Errorf("%s gave %v", line, err)
		}
	}
}

func TestOpenAPIDescribesEveryRoute(t *testing.T) {
	text := ask(api(nil), http.MethodGet, "/openapi.json", "").Body.Bytes()
	var doc struct {
		Paths      map[string]map[string]struct{ Summary string }
		Components struct {
			Schemas map[string]struct{ Properties map[string]json.RawMessage }
		}
	}
	rig.Must(t, json.Unmarshal(text, &doc))
	for _, r := range routes(nil) {
		if doc.Paths[apiRoot+r.path][strings.ToLower(r.method)].Summary == "" {
			t.Errorf("%s %s is missing", r.method, r.path)
		}
	}
	for _, ref := range regexp.MustCompile(`"#/components/schemas/([^"]*)"`).FindAllSubmatch(text, -1) {
		if name := string(ref[1]); name != "admin.nothing" && len(doc.Components.Schemas[name].Properties) == 0 {
			t.Errorf("the schema %s is empty", name)
		}
	}
}
