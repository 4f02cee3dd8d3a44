package registry_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/tests/rig"
)

const tick = `"sources":[{"id":"in","kind":"tick"}]`

func TestABundleIsWiredWithTheFile(t *testing.T) {
	const whole = "sources: [{id: own, kind: tick}]\nsinks: [{id: own, kind: post}]\n"
	for _, c := range []struct{ file, bundle, want string }{
		{managedFile, `{}`, ""},
		{managedFile, `{` + tick + `}`, "unread_stream sources/in stream"},
		{managedFile, `{"sinks":[` + post("a", "") + `]}`, "unknown_stream sinks/a stream"},
		{managedFile + "sources: [{id: own, kind: tick}]", `{"sinks":[` + post("a", "") + `]}`, ""},
		{managedFile + "sinks: [{id: own, kind: post}]", `{` + tick + `}`, ""},
		{whole, `{"sinks":[` + post("a", "") + `]}`, ""},
		{whole, `{"sinks":[` + post("own", "") + `]}`, "duplicate_id sinks/own id"},
		{whole, `{"sinks":[` + post("a", "") + `],"pipelines":[{"id":"default","sources":["own"],"sinks":["a"]}]}`, "not_allowed pipelines/default sources"},
	} {
		if _, err := newSite(t, c.file).def.With(parseBundle(t, c.bundle)); places(err) != c.want {
			t.Errorf("%s with %s gave %v, want %q", c.file, c.bundle, err, c.want)
		}
	}
}

func TestSalvageHoldsOnlyWhatIsAtFault(t *testing.T) {
	file := "admin:\n allow:\n  secrets:\n   env:GONE: [a.test]\nsinks: [{id: own, kind: post}]"
	def := newSite(t, file).def.Salvage(parseBundle(t, `{"sources":[{"id":"in","kind":"tick"},{"id":"old","kind":"dropped","stream":"x"}],
		"tasks":[{"id":"t","sink_streams":["y"],"steps":[{"dropped":1}]}],
		"sinks":[`+post("fine", "")+","+post("own", "")+","+post("secret", `"url":"https://a.test","token":"${env:GONE}"`)+`,{"id":"y","kind":"post","stream":"y"}]}`))
	var got []string
	for _, s := range def.Sources {
		got = append(got, fmt.Sprint(s.ID, " ", s.Enabled))
	}
	for _, s := range def.Sinks {
		got = append(got, fmt.Sprint(s.ID, " ", s.Enabled, " ", s.Stream, " ", s.Required))
	}
	const want = "in true, old false, own true default true, fine true default true, secret false default true, y true y true"
	if strings.Join(got, ", ") != want || len(def.Tasks) != 1 || def.Tasks[0].Enabled || !strings.Contains(registry.Problems(def.Held).Error(), "GONE is not set") {
		t.Errorf("got %q, with\n%v", got, registry.Problems(def.Held))
	}
}

// via is a key that validation cannot know for a host. No connection is made.
func TestASecretsConnectorDialsOnlyItsHosts(t *testing.T) {
	t.Setenv("TOKEN", "t")
	s := newSite(t, "admin: {allow: {secrets: {'env:TOKEN': ['a.test:443', '*.b.test']}}}")
	if _, err := s.Create("sinks", []byte(post("a", `"via":"c.test","token":"${env:TOKEN}"`))); places(err) != "not_allowed sinks/a config.token" {
		t.Errorf("with no host that is known: %v", err)
	}
	def, err := s.def.With(parseBundle(t, `{`+tick+`,"sinks":[`+post("a", `"url":"https://a.test","via":"c.test","token":"${env:TOKEN}"`)+`]}`))
	rig.Must(t, err)
	reached := errors.New("reached")
	dial := def.Sinks[0].Confine(func(context.Context, string, string) (net.Conn, error) { return nil, reached })
	for address, want := range map[string]bool{"A.test:443": true, "x.y.b.test:1": true, "a.test:80": false, "c.test:443": false, "b.test:1": false, "xb.test:1": false, "a.test.c.test:443": false} {
		if _, err := dial(t.Context(), "tcp", address); errors.Is(err, reached) != want {
			t.Errorf("%s gave %v", address, err)
		}
	}
}
