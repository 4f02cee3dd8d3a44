package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/tests/rig"
)

// These tests only validate, on files of their own: no connector runs.

// allowing gives a node that lends one folder and two secrets.
func allowing(t *testing.T) *registry.Definition {
	dir := t.TempDir()
	t.Setenv("LENT", "hunter2")
	t.Setenv("KEPT", "hunter3")
	for _, folder := range []string{"open/plain", "open/linked", "open/relayed", "closed"} {
		rig.Must(t, os.MkdirAll(filepath.Join(dir, folder), 0o700))
	}
	for _, name := range []string{"closed/kept.csv", "closed/lent.creds", "open/plain/a.log"} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("hunter4"), 0o600))
	}
	for link, target := range map[string]string{"open/linked/out": "../../closed", "open/linked/b.log": "../../closed/kept.csv", "open/dangling": "../closed/new", "open/plain/in.log": "a.log",
		"open/plain/self": ".", "open/relayed/on": "../linked"} {
		rig.Must(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	def, err := registry.Parse(filepath.Join(dir, "node.yaml"), []byte(`
admin: {allow: {paths: [open], secrets: {"env:LENT": [good.test], "env:LENT_BUT_UNSET": [good.test, lit.test], "file:closed/lent.creds": [good.test]}}}
streams: [{id: default}]
sinks: [{id: own, kind: object_store, config: {bucket: lake, endpoint: "https://good.test"}}]`), registry.Options{Kinds: kinds.All()})
	rig.Must(t, err)
	return def
}

// refusedAt gives the paths at which a bundle uses what it may not.
func refusedAt(t *testing.T, def *registry.Definition, bundle string) (paths []string, err error) {
	t.Helper()
	b, err := registry.ParseBundle("bundle", []byte(bundle), kinds.All())
	rig.Must(t, err)
	_, err = def.With(b)
	problems, _ := errors.AsType[registry.Problems](err)
	if strings.Contains(problems.Error(), "hunter") {
		t.Errorf("%s leaks: %v", bundle, err)
	}
	for _, p := range problems {
		if p.Code == conf.CodeNotAllowed {
			paths = append(paths, p.ID+" "+p.Path)
		}
	}
	return paths, err
}

func TestAllow(t *testing.T) {
	const (
		lent  = `headers: {A: "Bearer ${env:LENT}"}`
		store = `kind: object_store, config: {bucket: lake, endpoint: "https://good.test", access_key_id: id, secret_access_key: "${env:LENT}"}`
		// signing follows the sink y, and gives it its files.
		signing = `{id: p, kind: parquet, config: {dir: open/plain}}, {id: x, kind: iceberg, config: {from: y, table: a.b, catalog: {url: "https://good.test", sigv4: {service: glue}}}}`
	)
	sink := func(kind, config string) string {
		return fmt.Sprintf("sinks: [{id: x, kind: %s, config: {%s}}]", kind, config)
	}
	source := func(kind, config string) string { return "sources" + strings.TrimPrefix(sink(kind, config), "sinks") }
	def := allowing(t)
	for _, c := range [][2]string{
		{sink("http_push", `url: "https://good.test/in", `+lent), ""},
		{sink("http_push", `url: "https://me:${env:LENT}@good.test/?k=${env:LENT}"`), ""},
		{source("http", `token: "${env:LENT}"`), ""},
		{sink("loki", `url: "https://good.test", labels: {server: edge, address: hall}, `+lent), ""},
		{`sinks: [{id: x, enabled: false, kind: http_push, config: {url: "https://lİt.test", headers: {A: "${env:LENT_BUT_UNSET}"}}}]`, "config.url"},
		{sink("http_push", `url: "https://good.test", headers: {host: bad.test, A: "${env:LENT}"}`), "config.headers.host"},
		{sink("http_push", `url: "https://bad.test", `+lent), "config.url"},
		{sink("http_push", `url: "https://good.test@bad.test", `+lent), "config.url"},
		{sink("http_push", `url: "https://good.test/${env:LENT}"`), "config.url"},
		{sink("http_push", `url: "https://${env:LENT}:x@good.test"`), "config.url"},
		{sink("http_push", `url: "https://good.test", tls: {server_name: bad.test}, `+lent), "config.tls.server_name"},
		{sink("http_push", `url: "https://good.test", tls: {insecure_skip_verify: true}, `+lent), "config.tls.insecure_skip_verify"},
		{sink("http_push", `url: "https://good.test", headers: {A: "${env:KEPT}"}`), "config.headers.A"},
		{sink("http_push", `url: "https://good.test", headers: {A: "${file:open/plain/a.log}"}`), "config.headers.A"},
		{sink("http_push", `url: "https://good.test", headers: {A: "${cred:any}"}`), "config.headers.A"},
		{sink("http_push", `url: "https://good.test", content_type: "${env:LENT}"`), "config.content_type"},
		{source("http", `poll: {urls: ["https://good.test", "https://bad.test"], `+lent+`}`), "config.poll.urls.1"},
		{sink("kafka", `topic: t, brokers: ["good.test:9092", "bad.test:9092"], tls: {}, sasl: {mechanism: PLAIN, username: u, password: "${env:LENT}"}`), "config.brokers.1"},
		{sink("nats", `subject: s, url: "tls://bad.test", credentials: closed/kept.csv`), "config.credentials"},
		{sink("http_push", `url: "https://bad.test", tls: {enabled: false, key: closed/lent.creds}`), "config.url"},
		{source("file", `paths: [closed/lent.creds]`), "config.paths.0"},
		{`sinks: [{id: x, name: "${env:LENT}"}]`, "name"},
		{`sinks: [{id: x, enabled: false, kind: http_push, config: {url: "https://bad.test", ` + lent + `}}]`, "config.url"},

		{source("file", `paths: ["open/plain/*.log", "open/plain/**", "open/not/yet"]`), ""},
		{sink("file", `path: "open/plain/{date}/{topic}.jsonl"`), ""},
		{source("file", `paths: [open/../closed/kept.csv]`), "config.paths.0"},
		{source("file", `paths: [opened]`), "config.paths.0"},
		{source("file", `paths: ["*/kept.csv"]`), "config.paths.0"},
		{source("file", `paths: ["open/{.,a}{.,a}/closed/*"]`), "config.paths.0"},
		{source("file", `paths: [open/linked/out/kept.csv]`), "config.paths.0"},
		{source("file", `paths: ["open/linked/*.log"]`), "config.paths.0"},
		{source("file", `paths: ["open/*/*/later.csv"]`), "config.paths.0"},
		{source("file", `paths: ["open/relayed/*/*.log"]`), "config.paths.0"},
		{source("mcap", `paths: [open/relayed]`), "config.paths.0"},
		{sink("file", `path: open/dangling`), "config.path"},
		{sink("file", `path: "open/linked/{topic}/a"`), "config.path"},
		{sink("parquet", `dir: open/linked`), "config.dir"},
		{source("journald", ``), "config"},
		{source("stdin", ``), "config"},
		{`tasks: [{id: x, sink_streams: [y], steps: [{lookup: {file: closed/kept.csv, key: [a]}}]}]`, "steps.0.lookup.file"},

		{`sinks: [{id: x, ` + store + `}]`, ""},
		{sink("object_store", `bucket: lake, endpoint: "https://bad.test"`), "config"},
		{`sinks: [{id: x, ` + strings.Replace(store, "bucket", "profile: p, bucket", 1) + `}]`, "config"},
		{`sinks: [{id: x, ` + strings.Replace(store, `endpoint: "https://good.test", `, "", 1) + `}]`, "config"},
		{sink("iceberg", `from: own, table: a.b, catalog: "https://good.test"`), "config.from"},
		{`sinks: [{id: y, ` + store + `}, {id: x, kind: iceberg, config: {from: y, table: a.b, catalog: "https://bad.test"}}]`, "config.catalog"},
		{`sinks: [{id: y, ` + store + `}, {id: x, kind: iceberg, config: {from: y, table: a.b, catalog: {url: "https://good.test",
            oauth2: {client_id: i, client_secret: "${env:LENT}", token_url: "https://bad.test"}}}}]`, "config.catalog.oauth2.token_url"},
		{`sinks: [{id: y, kind: object_store, config: {from: p, bucket: lake, access_key_id: hunter5, secret_access_key: hunter6}}, ` + signing + `]`, "config.from"},
		{`sinks: [{id: y, ` + strings.Replace(store, "access_key_id: id", `from: p, access_key_id: "${env:LENT}", session_token: hunter5`, 1) + `}, ` + signing + `]`, "config.from"},
		{`sinks: [{id: y, ` + strings.Replace(store, "access_key_id: id", `from: p, access_key_id: "${env:LENT}"`, 1) + `}, ` + signing + `]`, ""},
		// A disabled sink need not resolve, and still lends its credentials.
		{`sinks: [{id: x, enabled: false, kind: object_store, config: {bucket: lake, endpoint: "https://good.test?${env:LENT_BUT_UNSET}"}},
            {id: z, kind: iceberg, config: {from: x, table: a.b, catalog: {url: "https://good.test", sigv4: {service: glue}}}}]`, "config, x config"},
	} {
		paths, err := refusedAt(t, def, c[0])
		if got := strings.Join(paths, ", "); c[1] == "" && err != nil || c[1] != "" && got != "x "+c[1] {
			t.Errorf("%s\nis refused at %q, want %q: %v", c[0], got, c[1], err)
		}
	}
}

// Whatever keys a kind comes to have, none takes a reference or a path that is not listed.
func TestNoKeyOfAnyKindReachesTheMachine(t *testing.T) {
	def := allowing(t)
	var fill func(k conf.Key, path string, want map[string]bool) string
	fill = func(k conf.Key, path string, want map[string]bool) string {
		switch k.Shape {
		case conf.List:
			return "[" + fill(*k.Item, path+".0", want) + "]"
		case conf.Table:
			return `{"a":` + fill(*k.Item, path+".a", want) + "}"
		case conf.Group:
			var members []string
			for _, inner := range k.Keys {
				members = append(members, fmt.Sprintf("%q:%s", inner.Name, fill(inner, path+"."+inner.Name, want)))
			}
			return "{" + strings.Join(members, ",") + "}"
		default:
		}
		if want["x "+path] = true; k.Type == reflect.TypeFor[conf.Path]() {
			return `"closed/kept.csv"`
		}
		return `"${env:KEPT}"`
	}
	for _, kind := range registry.Catalogue(kinds.All()) {
		want := map[string]bool{}
		var bundle string
		if kind.Role == registry.StepRole {
			bundle = `{"tasks":[{"id":"x","steps":[` + fill(kind.Config, "steps.0", want) + `]}]}`
		} else {
			bundle = fmt.Sprintf(`{%q:[{"id":"x","kind":%q,"config":%s}]}`, kind.Role.Section(), kind.Name, fill(kind.Config, "config", want))
		}
		paths, _ := refusedAt(t, def, bundle)
		for _, path := range paths {
			delete(want, path)
		}
		if len(want) > 0 {
			t.Errorf("the %s %s takes %v", kind.Role, kind.Name, want)
		}
	}
}

func TestASinkIsHeldWithThoseThatFollowIt(t *testing.T) {
	b, err := registry.ParseBundle("bundle", []byte(`sinks:
- {id: a, kind: parquet, config: {dir: closed}}
- {id: b, kind: object_store, config: {from: a, bucket: lake, access_key_id: i, secret_access_key: s}}
- {id: c, kind: iceberg, config: {from: b, table: a.b, catalog: "https://good.test"}}`), kinds.All())
	rig.Must(t, err)
	def := allowing(t).Salvage(b)
	var got []string
	for _, s := range def.Sinks {
		exists := slices.ContainsFunc(def.Streams, func(stream registry.Stream) bool { return stream.ID == s.Stream })
		got = append(got, fmt.Sprint(s.ID, " ", s.Enabled, " ", s.Stream, " ", exists))
	}
	if want := "own true default true, a false default true, b false receipts:a true, c false receipts:b true"; strings.Join(got, ", ") != want {
		t.Errorf("the sinks are %q", got)
	}
}

func TestAllowedPathsCannotHoldWhatTheyGuard(t *testing.T) {
	dir := t.TempDir()
	for allow, want := range map[string]string{
		`paths: [.]`: "the data directory", `paths: [outfall-data/streams]`: "the data directory", `paths: [node.yaml]`: "the node's file",
		`paths: [keys], secrets: {"file:keys/a": []}`: "the secret", `secrets: {TOKEN: []}`: "does not name a secret", `secrets: {"env:A": ["https://a.test"]}`: "is not a host",
	} {
		_, err := registry.Parse(filepath.Join(dir, "node.yaml"), []byte("admin: {allow: {"+allow+"}}"), registry.Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", allow, err)
		}
	}
}
