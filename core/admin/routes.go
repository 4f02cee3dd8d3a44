package admin

import (
	"errors"
	"net/http"
	"reflect"
)

const apiRoot = "/api/v1"

// route is one call of the API. The server and the OpenAPI document both come
// from the list that routes gives.
type route struct {
	method, path, summary string
	// query describes each argument, by its name.
	query map[string]string
	// request and reply are the types of the bodies, or nil.
	request, reply reflect.Type
	// lines is set if the reply is any number of its type, one to a line.
	lines bool
	// conditional is set if the call heeds If-Match.
	conditional bool
	code        int
	handler     http.Handler
}

func routes(node Node) []route {
	all := append(operatingRoutes(node), registryRoutes(node)...)
	return append(all, document(http.MethodGet, "/openapi.json", "Give this document.", func(*http.Request) (openAPI, error) { return describeAPI(routes(node)), nil }))
}

// ServeHTTP refuses a query on a change that takes none, since a dry_run would go unheeded.
func (r route) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if r.method != http.MethodGet && r.query == nil && request.URL.RawQuery != "" {
		replyError(w, http.StatusBadRequest, errors.New("this call takes no arguments in the query"))
		return
	}
	r.handler.ServeHTTP(w, request)
}

// tagged is a reply with an ETag.
type tagged interface{ tag() string }

// nothing is the reply that has nothing to say: an empty object.
type nothing struct{}

// document makes a call that gives one JSON document.
func document[T any](method, path, summary string, call func(*http.Request) (T, error)) route {
	return withCode(http.StatusOK, method, path, summary, call)
}

func withCode[T any](code int, method, path, summary string, call func(*http.Request) (T, error)) route {
	return route{method: method, path: path, summary: summary, code: code, reply: reflect.TypeFor[T](), handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result, err := call(r)
		if err != nil {
			replyError(w, statusOf(err), err)
			return
		}
		if t, ok := any(result).(tagged); ok {
			w.Header().Set("ETag", `"`+t.tag()+`"`)
		}
		reply(w, code, result)
	})}
}

func (r route) withQuery(query map[string]string) route {
	r.query = query
	return r
}

func (r route) ifMatch() route {
	r.conditional = true
	return r
}

func takes[T any](r route) route {
	r.request = reflect.TypeFor[T]()
	return r
}
