package admin

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

const (
	jsonType  = "application/json"
	linesType = "application/x-ndjson"
	// bodyPatience is how long a request's body may take to arrive.
	bodyPatience = 2 * time.Minute
)

// errorReply is the body of every reply that is not a success.
type errorReply struct {
	Error    string             `json:"error"`
	Problems []registry.Problem `json:"problems,omitempty"`
}

func api(node Node) http.Handler {
	// A node that nobody calls keeps no table of routes.
	mux := sync.OnceValue(func() *http.ServeMux {
		mux := http.NewServeMux()
		for _, r := range routes(node) {
			mux.Handle(r.method+" "+apiRoot+r.path, r)
		}
		return mux
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyPatience)) // the server's own writers take one
		}
		mux().ServeHTTP(w, r)
	})
}

// operatingRoutes are the calls that show and steer what runs.
func operatingRoutes(node Node) []route {
	const place = "earliest, latest, an offset, an event's id, a time, or how long ago"
	hold := func(verb, summary string, paused bool) route {
		return document(http.MethodPost, "/sinks/{id}/"+verb, summary, func(r *http.Request) (status.Held, error) {
			return node.SetPaused(r.PathValue("id"), paused)
		})
	}
	events := func(path, summary string, line reflect.Type, handler http.Handler) route {
		return route{method: http.MethodGet, path: path, summary: summary, reply: line, lines: true, code: http.StatusOK, handler: handler}
	}
	return []route{
		document(http.MethodGet, "/status", "Describe the node.", func(*http.Request) (status.Node, error) { return node.Stats(), nil }),
		document(http.MethodPost, "/reload", "Read the node's file again, and apply it.", func(*http.Request) (status.Reloaded, error) { return node.ReloadFile() }),
		events("/streams/{id}/events", "Give a stream's events.", reflect.TypeFor[eventOrGap](), tailHandler(node)).withQuery(map[string]string{
			"from": "Where to start: " + place + ".", "last": "Start so many events before the end.",
			"count": "Stop after so many events.", "follow": "Whether to wait for new events: true or false.",
		}),
		events("/sinks/{id}/dead", "Give the dead letters of a sink or a task.", reflect.TypeFor[Event](), deadHandler(node)),
		document(http.MethodPost, "/sinks/{id}/dead/replay", "Send the dead letters again, and wait for the outcome.", func(r *http.Request) (status.Replayed, error) {
			return node.Replay(r.Context(), r.PathValue("id"))
		}),
		document(http.MethodDelete, "/sinks/{id}/dead", "Delete the dead letters.", func(r *http.Request) (result status.Purged, err error) {
			letters, err := node.DeadLetters(r.PathValue("id"))
			if err == nil {
				result.Purged, err = letters.Purge()
			}
			return result, err
		}),
		hold("pause", "Hold a sink or a task, across restarts.", true),
		hold("resume", "Let a paused sink or task go on.", false),
		document(http.MethodPost, "/sinks/{id}/rewind", "Move a sink's cursor.", func(r *http.Request) (status.Rewound, error) {
			var to Place
			var dryRun bool
			if err := readQuery(r, arguments{"to": to.Set, "dry_run": flag(&dryRun)}); err != nil {
				return status.Rewound{}, err
			}
			if to == (Place{}) {
				return status.Rewound{}, ArgumentError("the argument to is missing")
			}
			return node.Rewind(r.PathValue("id"), to, dryRun)
		}).withQuery(map[string]string{"to": "Where to: " + place + ".", "dry_run": "With true, only say what would happen."}),
	}
}

func deadHandler(node Node) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		letters, err := node.DeadLetters(r.PathValue("id"))
		if err != nil {
			replyError(w, statusOf(err), err)
			return
		}
		w.Header().Set("Content-Type", linesType)
		buffered := bufio.NewWriterSize(w, tailBufferBytes)
		lines := NewEventWriter(buffered)
		if letters.Each(lines.WriteLetter) != nil || buffered.Flush() != nil {
			panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
		}
	}
}

// arguments gives the reader of each argument that a call takes.
type arguments map[string]func(text string) error

// readQuery refuses an argument that it does not know, since a misspelt
// dry_run would move a cursor.
func readQuery(r *http.Request, known arguments) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return ArgumentError("the query is malformed: " + err.Error())
	}
	for name := range query {
		read := known[name]
		if read == nil {
			return ArgumentError(fmt.Sprintf("no argument %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
		}
		if err := read(query.Get(name)); err != nil {
			return ArgumentError(name + ": " + err.Error())
		}
	}
	return nil
}

func flag(set *bool) func(string) error {
	return func(text string) (err error) {
		if *set, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		return nil
	}
}

func count(n *uint64) func(string) error {
	return func(text string) (err error) {
		if *n, err = strconv.ParseUint(text, 10, 64); err != nil {
			return fmt.Errorf("%q is not a count", text)
		}
		return nil
	}
}

func statusOf(err error) int {
	_, notFound := errors.AsType[NotFoundError](err)
	_, badArgument := errors.AsType[ArgumentError](err)
	_, invalid := errors.AsType[registry.Problems](err)
	switch {
	case notFound, errors.Is(err, registry.ErrNotFound):
		return http.StatusNotFound
	case badArgument, invalid:
		return http.StatusBadRequest
	case errors.Is(err, registry.ErrStale):
		return http.StatusPreconditionFailed
	case errors.Is(err, errTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, registry.ErrNotStored):
		return http.StatusInsufficientStorage
	}
	return http.StatusConflict
}

func reply[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

func replyError(w http.ResponseWriter, code int, err error) {
	problems, _ := errors.AsType[registry.Problems](err)
	if taken, ok := errors.AsType[registry.TakenError](err); ok {
		problems = taken.Problems
	}
	reply(w, code, errorReply{err.Error(), problems})
}
