package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

const (
	// Origin is that of a revision made through the API.
	Origin = "api"
	// Previous stands for the revision before the deployed one.
	Previous = math.MaxUint64

	maxNoteBytes = 500
)

// The bodies of the registry's calls.
type (
	// definition is one in the shape of the node's file.
	definition map[string]json.RawMessage
	entry      registry.Entry
	diff       registry.Diff
	entries    struct {
		Items []registry.Entry `json:"items"`
	}
	deletion struct {
		IDs []string `json:"ids"`
	}
	deployment struct {
		Note string `json:"note,omitempty"`
	}
	rollback struct {
		To   *uint64 `json:"to,omitempty"`
		Note string  `json:"note,omitempty"`
	}
	// History lists the revisions that a node keeps, newest first.
	History struct {
		Items []status.Revision `json:"items"`
	}
	revisionDetail struct {
		status.Revision
		Bundle  bundle            `json:"bundle"`
		Changes []registry.Change `json:"changes"`
	}
	bundle struct {
		*registry.Bundle
		etag registry.Tag
	}
)

func (e entry) tag() string  { return string(e.ETag) }
func (d diff) tag() string   { return string(d.ETag) }
func (b bundle) tag() string { return string(b.etag) }

// DescribeRevision gives a revision as the API shows it.
func DescribeRevision(s registry.Stamp, current bool) status.Revision {
	return status.Revision{Number: s.Number, Time: s.Time, Origin: s.Origin, Note: s.Note, Hash: s.Hash, Restores: s.Restores, Current: current}
}

// registryAPI serves the drafts and the revisions.
type registryAPI struct{ Node }

func (a registryAPI) drafts() registry.Drafts {
	drafts, _ := a.Registry()
	return drafts
}

func registryRoutes(node Node) (all []route) {
	a := registryAPI{node}
	for _, section := range registry.Sections() {
		all = append(all, a.sectionRoutes(section)...)
	}
	return append(all,
		document(http.MethodGet, "/bundle", "Give all the drafts.", func(*http.Request) (b bundle, err error) {
			b.Bundle, b.etag, err = a.drafts().Bundle(nil)
			return b, err
		}),
		takes[bundle](document(http.MethodPut, "/bundle", "Replace all the drafts, or none.", func(r *http.Request) (b bundle, err error) {
			text, err := readBody(r)
			if err == nil {
				b.Bundle, b.etag, err = a.drafts().Import(text, condition(r))
			}
			return b, err
		})).ifMatch(),
		document(http.MethodGet, "/diff", "Compare the drafts with the deployed revision, and validate them with the file.", func(*http.Request) (diff, error) {
			d, err := a.drafts().Diff()
			return diff(d), err
		}),
		takes[deployment](document(http.MethodPost, "/deploy", "Run the drafts as the next revision.", a.deploy)).ifMatch(),
		takes[rollback](document(http.MethodPost, "/rollback", "Run an earlier revision, by default the one before, as the next.", a.rollback)),
		document(http.MethodGet, "/revisions", "List the revisions that are kept, newest first.", a.history),
		document(http.MethodGet, "/revisions/{number}", "Give a revision, and what going back to it would change.", a.revision),
		document(http.MethodGet, "/kinds", "Declare every key that a definition may have.", func(*http.Request) (registry.Forms, error) {
			return a.drafts().Forms(), nil
		}),
	)
}

func (a registryAPI) sectionRoutes(section string) []route {
	all, one, noun := "/"+section, "/"+section+"/{id}", strings.TrimSuffix(section, "s")
	return []route{
		document(http.MethodGet, all, "List the file's "+section+" and the drafts.", func(*http.Request) (list entries, err error) {
			list.Items, err = a.drafts().List(section)
			return list, err
		}),
		takes[definition](withCode(http.StatusCreated, http.MethodPost, all, "Add the draft of a "+noun+". A missing id derives from the name.", func(r *http.Request) (entry, error) {
			text, err := readBody(r)
			if err != nil {
				return entry{}, err
			}
			e, err := a.drafts().Create(section, text)
			return entry(e), err
		})),
		document(http.MethodGet, one, "Give one "+noun+".", func(r *http.Request) (entry, error) {
			e, err := a.drafts().Get(section, r.PathValue("id"))
			return entry(e), err
		}),
		takes[definition](document(http.MethodPut, one, "Replace the draft of a "+noun+".", func(r *http.Request) (entry, error) {
			text, err := readBody(r)
			if err != nil {
				return entry{}, err
			}
			e, err := a.drafts().Update(section, r.PathValue("id"), text, condition(r))
			return entry(e), err
		})).ifMatch(),
		document(http.MethodDelete, one, "Delete the draft of a "+noun+" that no other uses.", func(r *http.Request) (nothing, error) {
			return nothing{}, a.drafts().Delete(section, []string{r.PathValue("id")}, condition(r))
		}).ifMatch(),
		takes[deletion](document(http.MethodPost, all+"/delete", "Delete several drafts, all or none.", func(r *http.Request) (nothing, error) {
			request, err := readJSON[deletion](r)
			if err != nil {
				return nothing{}, err
			}
			return nothing{}, a.drafts().Delete(section, request.IDs, nil)
		})),
	}
}

func (a registryAPI) deploy(r *http.Request) (status.Deployed, error) {
	request, err := readJSON[deployment](r)
	if err = errors.Join(err, checkNote(request.Note)); err != nil {
		return status.Deployed{}, err
	}
	return a.Deploy(condition(r), request.Note)
}

func (a registryAPI) rollback(r *http.Request) (status.Deployed, error) {
	request, err := readJSON[rollback](r)
	if err = errors.Join(err, checkNote(request.Note)); err != nil {
		return status.Deployed{}, err
	}
	if request.To == nil {
		return a.Rollback(Previous, Origin, request.Note)
	}
	return a.Rollback(min(*request.To, Previous-1), Origin, request.Note)
}

func checkNote(note string) error {
	if len(note) > maxNoteBytes || strings.ContainsFunc(note, unicode.IsControl) {
		return ArgumentError(fmt.Sprintf("a note is one line of at most %d bytes", maxNoteBytes))
	}
	return nil
}

func (a registryAPI) history(*http.Request) (History, error) {
	_, store := a.Registry()
	stamps, err := store.History()
	h := History{[]status.Revision{}}
	for i, stamp := range slices.Backward(stamps) {
		h.Items = append(h.Items, DescribeRevision(stamp, i == len(stamps)-1))
	}
	return h, err
}

func (a registryAPI) revision(r *http.Request) (revisionDetail, error) {
	number, err := strconv.ParseUint(r.PathValue("number"), 10, 64)
	if err != nil {
		return revisionDetail{}, ArgumentError("a revision goes by its number")
	}
	_, store := a.Registry()
	found, err := store.Revision(number)
	if err != nil {
		return revisionDetail{}, err
	}
	current := store.Current()
	return revisionDetail{DescribeRevision(found.Stamp, number == current.Number), bundle{Bundle: found.Bundle}, current.Bundle.Changes(found.Bundle)}, nil
}

// condition takes a tag with or without its quotes.
func condition(r *http.Request) (c registry.Condition) {
	for _, header := range r.Header.Values("If-Match") {
		for tag := range strings.SplitSeq(header, ",") {
			if tag = strings.TrimSpace(tag); tag != "*" {
				c = append(c, registry.Tag(strings.Trim(strings.TrimPrefix(tag, "W/"), `"`)))
			}
		}
	}
	return c
}

var errTooLarge = fmt.Errorf("the body is larger than %d MiB", conf.MaxJSONBytes>>20)

func readBody(r *http.Request) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r.Body, conf.MaxJSONBytes+1))
	if err != nil {
		return nil, ArgumentError("the body cannot be read: " + err.Error())
	} else if len(text) > conf.MaxJSONBytes {
		return nil, errTooLarge
	}
	return text, nil
}

// readJSON takes no body for an empty object.
func readJSON[T any](r *http.Request) (request T, err error) {
	text, err := readBody(r)
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return request, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, ArgumentError("the body is not what this call takes: " + err.Error())
	} else if !json.Valid(text) {
		return request, ArgumentError("the body holds more than one JSON value")
	}
	return request, nil
}
