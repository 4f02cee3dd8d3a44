package registry_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/tests/rig"
	"github.com/outfall/outfall/wal"
)

// postConfig is a kind that knows nothing of the registry.
type postConfig struct {
	policy.Sending
	URL     conf.URL               `key:"url"`
	Mirror  conf.URL               `key:"mirror"`
	Via     string                 `key:"via"`
	Token   conf.Secret            `key:"token"`
	Headers map[string]conf.Secret `key:"headers"`
	TLS     *conf.TLS              `key:"tls"`
}

func (*postConfig) Traits() connectors.SinkTraits { return connectors.SinkTraits{} }
func (*postConfig) NewSink(connectors.Env) (connectors.Sink, error) {
	return nil, errors.ErrUnsupported
}

type tickConfig struct{}

func (*tickConfig) Traits() connectors.SourceTraits { return connectors.SourceTraits{} }
func (*tickConfig) NewSource(connectors.Env) (connectors.Source, error) {
	return nil, errors.ErrUnsupported
}

var bundleKinds = connectors.Kinds{
	Sources: []connectors.SourceKind{{Name: "tick", NewConfig: func() connectors.SourceConfig { return new(tickConfig) }}},
	Sinks:   []connectors.SinkKind{{Name: "post", NewConfig: func() connectors.SinkConfig { return new(postConfig) }}},
}

const managedFile = "admin: {allow: {}}\n"

// site is a registry in a data directory of its own.
type site struct {
	registry.Drafts
	*registry.Store
	t      testing.TB
	def    *registry.Definition
	faults wal.Faults
}

func newSite(t testing.TB, file string) *site {
	def, err := registry.Parse(filepath.Join(t.TempDir(), "node.yaml"), []byte(file), registry.Options{Kinds: bundleKinds})
	rig.Must(t, err)
	rig.Must(t, os.Mkdir(string(def.Node.DataDir), 0o700))
	return (&site{t: t, def: def}).restart()
}

func (s *site) restart() *site {
	s.t.Helper()
	var err error
	s.Store, err = registry.OpenStore(s.def, slog.New(slog.DiscardHandler), func(op, path string) error { return s.faults.Do(op, path, func() error { return nil }) })
	rig.Must(s.t, err)
	s.Drafts = s.Store.Drafts(s.def)
	return s
}

func (s *site) path(name string) string { return filepath.Join(string(s.def.Node.DataDir), name) }

func (s *site) add(section, text string) registry.Entry {
	s.t.Helper()
	e, err := s.Create(section, []byte(text))
	rig.Must(s.t, err)
	return e
}

func (s *site) drafted() *registry.Bundle {
	s.t.Helper()
	b, _, err := s.Bundle(nil)
	rig.Must(s.t, err)
	return b
}

func (s *site) deploy() {
	s.t.Helper()
	_, err := s.Commit(s.drafted(), registry.Stamp{Origin: "api"})
	rig.Must(s.t, err)
}

// sinks gives each one's id and state.
func (s *site) sinks() string {
	s.t.Helper()
	entries, err := s.List("sinks")
	rig.Must(s.t, err)
	var all []string
	for _, e := range entries {
		all = append(all, e.ID+" "+e.State)
	}
	return strings.Join(all, ", ")
}

func (s *site) want(sinks string) {
	s.t.Helper()
	if got := s.sinks(); got != sinks {
		s.t.Fatalf("the sinks are %q, want %q", got, sinks)
	}
}

func post(id, config string) string {
	return fmt.Sprintf(`{"id":%q,"kind":"post","config":{%s}}`, id, config)
}

// places gives the code and the place of each error.
func places(err error) string {
	problems, _ := errors.AsType[registry.Problems](err)
	var all []string
	for _, p := range problems {
		if p.Severity == conf.Error {
			all = append(all, strings.TrimPrefix(string(p.Code), "config.")+" "+p.Place())
		}
	}
	return strings.Join(all, ", ")
}

func parseBundle(t testing.TB, text string) *registry.Bundle {
	t.Helper()
	b, err := registry.ParseBundle("b", []byte(text), bundleKinds)
	rig.Must(t, err)
	return b
}

func TestReadingWritesNoFile(t *testing.T) {
	s := newSite(t, "sources: [{id: in, kind: tick}]\nsinks: [{id: out, kind: post}]")
	s.want("out deployed")
	_, err := s.Diff()
	rig.Must(t, err)
	if files := rig.Files(t, s.path("")); len(files) > 0 {
		t.Errorf("it wrote %v", files)
	}
}

func TestDraftsKeepTheirTextAndTimes(t *testing.T) {
	s := newSite(t, managedFile)
	made := s.add("sinks", `{"name": "Plant 7 / Cloud", "kind": "post", "enabled": true, "config": {"max_in_flight": 2, "timeout": "5s"}}`)
	if want := `{"id":"plant_7_cloud","name":"Plant 7 / Cloud","kind":"post","enabled":true,"config":{"max_in_flight":2,"timeout":"5s"}}`; string(made.Definition) != want {
		t.Errorf("it came back as %s", made.Definition)
	}
	if _, err := s.Create("sinks", []byte(post("PLANT_7_cloud", ""))); !errors.As(err, new(registry.TakenError)) {
		t.Errorf("an id that differs in case gave %v", err)
	}
	changed, err := s.Update("sinks", made.ID, []byte(`{"kind":"post"}`), registry.Condition{made.ETag})
	rig.Must(t, err)
	_, updateErr := s.Update("sinks", made.ID, made.Definition, registry.Condition{made.ETag})
	if deleteErr := s.Delete("sinks", []string{made.ID}, registry.Condition{made.ETag}); !errors.Is(updateErr, registry.ErrStale) || !errors.Is(deleteErr, registry.ErrStale) {
		t.Errorf("a second editor got %v and %v", updateErr, deleteErr)
	}
	read, err := s.restart().Get("sinks", made.ID)
	if err != nil || read.ETag != changed.ETag || !read.Created.Equal(made.Created) || !read.Updated.Equal(changed.Updated) {
		t.Errorf("after a restart it is %+v, %v; want %+v", read, err, changed)
	}
}

func TestBadDraftsNameTheirField(t *testing.T) {
	s := newSite(t, managedFile)
	for text, want := range map[string]string{
		post("a", `"url":"nowhere","retri":1`):  "unknown_key sinks/a config.retri, invalid_value sinks/a config.url",
		post("a", `"retry":{"max_attempts":0}`): "invalid_value sinks/a config.retry.max_attempts",
		post("a", `"token":"[redacted]"`):       "retype_secret sinks/a config.token",
		post("../a", ""):                        "invalid_id sinks/ id",
		`{"id":"a","kind":"psot"}`:              "unknown_kind sinks/a kind",
		`{"id":"a","kind":"post","max_lag":{}}`: "missing_key sinks/a max_lag",
		`{"id":"a","id":"b"}`:                   "duplicate_key the definition",
		`{"name":"…"}`:                          "missing_key sinks/ id",
		`{"id":["a"]}`:                          "missing_key sinks/ id",
		`[]`:                                    "wrong_type sinks/",
		``:                                      "wrong_type sinks/",
		strings.Repeat("[", 40) + strings.Repeat("]", 40):       "limit the definition",
		"[" + strings.Repeat("0,", conf.MaxJSONValues+9) + "0]": "limit the definition",
	} {
		if _, err := s.Create("sinks", []byte(text)); places(err) != want {
			t.Errorf("%.60s gave %q, want %q\n%v", text, places(err), want, err)
		}
	}
	if _, err := s.Create("pipelines", []byte(`{"id":"p","sources":["a"]}`)); places(err) != "missing_key pipelines/p sinks" {
		t.Errorf("a missing key gave %v", err)
	}
	s.want("")
}

func TestWhatIsUsedCannotBeDeleted(t *testing.T) {
	s := newSite(t, managedFile+"sinks: [{id: own, kind: post}]")
	s.add("streams", `{"id":"raw"}`)
	s.add("sinks", `{"id":"a","kind":"post","stream":"raw"}`)
	s.add("sinks", post("b", ""))
	s.add("pipelines", `{"id":"p","sources":"in","sinks":["b"]}`)
	for want, err := range map[string]error{
		`the stream "raw" is used by the sink "a"`: s.Delete("streams", []string{"raw"}, nil),
		`the sink "b" is used by the pipeline "p"`: s.Delete("sinks", []string{"a", "b"}, nil),
		`"own" is defined in the node's file`:      s.Delete("sinks", []string{"a", "own"}, nil),
		`"c" was not found`:                        s.Delete("sinks", []string{"a", "c"}, nil),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	s.want("own deployed, a new, b new")
	rig.Must(t, errors.Join(s.Delete("pipelines", []string{"p"}, nil), s.Delete("sinks", []string{"a", "b"}, nil)))
	s.restart().want("own deployed")
}

func TestABadBundleChangesNothing(t *testing.T) {
	s := newSite(t, managedFile+"sinks: [{id: own, kind: post}]")
	s.add("sinks", post("a", ""))
	for text, want := range map[string]string{
		`{"sinks":[` + post("b", "") + "," + post("c", `"url":"x"`) + `]}`: "invalid_value sinks/c config.url",
		`{"sinks":[` + post("b", "") + "," + post("B", "") + `]}`:          "duplicate_id sinks/B id",
		`{"sinks":[` + post("own", "") + `]}`:                              "duplicate_id sinks/own id",
		`{"admin":{"allow":{"paths":["/"]}}}`:                              "unknown_key b",
		`{"version":2}`:                                                    "version b",
		`{"sinks":[{"id":"b"`:                                              "syntax b",
		"":                                                                 "wrong_type b",
	} {
		if _, _, err := s.Import([]byte(text), nil); !strings.HasPrefix(strings.ReplaceAll(places(err), "the bundle", "b"), want) {
			t.Errorf("%s gave %q, want %q", text, places(err), want)
		}
	}
	s.restart().want("own deployed, a new")
}

func TestBundlesAsUsersSaveThem(t *testing.T) {
	const clean = "{\n\t\"sinks\": [{\"id\": \"a\", \"kind\": \"post\", \"name\": \"Süd\", \"enabled\": true}]\n}\n"
	utf16 := []byte{0xff, 0xfe}
	for _, r := range clean {
		utf16 = append(utf16, byte(r), byte(r>>8))
	}
	for _, text := range []string{"\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), string(utf16), "sinks:\r\n- id: a\r\n  kind: post\r\n  name: Süd\r\n  enabled: true\r\n"} {
		if got := parseBundle(t, text); got.Hash() != parseBundle(t, clean).Hash() {
			t.Errorf("%q is read as another bundle", text)
		}
	}
}

func TestLiteralSecretsAreKeptAndNeverShown(t *testing.T) {
	const config = `"url":"https://me:hunter2@a.test/in?key=hunter3","token":"hunter4","headers":{"X-Key":"Bearer hunter5"}`
	s := newSite(t, managedFile+`sinks: [{id: own, kind: post, config: {url: "${env:UNSET:-https://me:hunter6@a.test}", token: "${env:UNSET:-hunter7}", headers: {A: hunter8}}}]`)
	made := s.add("sinks", post("a", config))
	export, _ := s.drafted().MarshalJSON()
	entries, _ := s.List("sinks")
	diff, _ := s.Diff()
	if shown := fmt.Sprintf("%s %s %s %+v", export, entries, diff.Changes, diff.Problems); strings.Contains(shown, "hunter") || !strings.Contains(shown, "https://me:[redacted]@a.test/in?[redacted]") {
		t.Fatalf("shown: %s", shown)
	}
	if other := parseBundle(t, `{"sinks":[`+post("a", strings.ReplaceAll(config, "hunter", "guess"))+`]}`); other.Hash() != s.drafted().Hash() || len(other.LiteralSecrets()) != 3 {
		t.Errorf("the hash depends on a secret, or the literal ones are %v", other.LiteralSecrets())
	}
	wantKept := func() {
		t.Helper()
		def, err := s.def.With(s.drafted())
		rig.Must(t, err)
		if c, _ := def.Sinks[1].Config.(*postConfig); c.Token.Reveal()+c.Headers["X-Key"].Reveal()+c.URL.Reveal().String() != "hunter4Bearer hunter5https://me:hunter2@a.test/in?key=hunter3" {
			t.Fatal("a secret was wiped")
		}
	}
	_, _, err := s.Import(export, nil)
	rig.Must(t, err)
	wantKept()
	for from, to := range map[string]string{
		"a.test": "b.test", "https": "http", "/in": "/other", `"token"`: `"mirror":"https://b.test","token"`,
		`"headers":{`: `"headers":{"host":"b.test",`, `"url"`: `"tls":{"insecure_skip_verify":true},"url"`,
	} {
		_, err := s.Update("sinks", "a", []byte(strings.Replace(string(made.Definition), from, to, 1)), nil)
		if !strings.Contains(places(err), "retype_secret sinks/a config.token") || strings.Contains(err.Error(), "hunter") {
			t.Errorf("with %s for %s: %v", to, from, err)
		}
	}
	_, err = s.Update("sinks", "a", []byte(strings.Replace(string(made.Definition), `"url"`, `"timeout":"9s","url"`, 1)), nil)
	rig.Must(t, err)
	wantKept()
	_, err = s.Update("sinks", "a", []byte(strings.Replace(string(made.Definition), `"headers":{`, `"headers":{"region":"eu","server":"edge",`, 1)), nil)
	rig.Must(t, err)
	wantKept()
	// A deleted draft gets its secrets back from the deployed revision.
	s.deploy()
	rig.Must(t, s.Delete("sinks", []string{"a"}, nil))
	_, _, err = s.Import(export, nil)
	rig.Must(t, err)
	wantKept()
	if parseBundle(t, string(export)).Complete() == nil {
		t.Error("an export could be deployed as it is")
	}
}

func TestASourcesIgnoredDeliveryIsNoSecret(t *testing.T) {
	const source = `{"id":"a","kind":"tick","delivery":{"mode":"at_least_once"},"config":{"delivery":{"mode":"best_effort"}}}`
	if shown := newSite(t, managedFile).add("sources", source).Definition; string(shown) != source {
		t.Errorf("it is shown as %s", shown)
	}
}

func TestReferencesAreNoLiteralSecrets(t *testing.T) {
	for config, literal := range map[string]bool{
		`"token":"${env:A}"`: false, `"token":"Bearer ${file:/a/b}"`: false, `"url":"https://me:${file:/a/b}@a.test/x@y?k=${env:A}&l=${cred:b}"`: false,
		`"token":"${env:A:-b}"`: true, `"token":"$${env:A}"`: true, `"token":"s3cr3t${env:A}"`: true, `"token":"\u0000"`: true,
		`"url":"https://token@a.test"`: true, `"url":"https://token:@a.test:1/@"`: true, `"url":"https://${env:A}:@a.test"`: false,
		`"url":"https://me:p@ss@a.test"`: true, `"url":"https://me:${env:A:-b/c}@a.test"`: true, `"url":"https://a.test?k=${env:A}&l=m"`: true,
	} {
		if got := parseBundle(t, `{"sinks":[`+post("a", config)+`]}`).LiteralSecrets(); (len(got) > 0) != literal {
			t.Errorf("%s gave %v", config, got)
		}
	}
}

func TestHistoryIsBoundedAndDraftsFollow(t *testing.T) {
	s := newSite(t, managedFile)
	s.add("sinks", post("edited", ""))
	for i := range 22 {
		_, err := s.Commit(parseBundle(t, `{"sinks":[`+post(fmt.Sprint("s", i+1), "")+`]}`), registry.Stamp{})
		rig.Must(t, err)
	}
	s.restart().want("edited new, s22 deployed")
	history, err := s.History()
	rig.Must(t, err)
	_, gone := s.Revision(2)
	kept, err := s.Revision(3)
	if len(history) != 20 || !errors.Is(gone, registry.ErrNotFound) || err != nil || kept.Bundle.Hash() != history[0].Hash {
		t.Errorf("%d are kept; the second gave %v, the third %v", len(history), gone, err)
	}
}

func TestEitherFileMayBeLostOrDamaged(t *testing.T) {
	for _, name := range []string{"registry.db", "deployed.json"} {
		s := newSite(t, managedFile)
		s.add("sinks", post("a", `"token":"hunter2"`))
		s.deploy()
		good := map[string][]byte{}
		for file, info := range rig.Files(t, s.path("")) {
			if good[filepath.Base(file)], _ = os.ReadFile(s.path(filepath.Base(file))); info.Mode() != 0o600 {
				t.Errorf("%s has the mode %v", file, info.Mode())
			}
		}
		whole := good[name]
		damaged := [][]byte{nil, {}, whole[:len(whole)/2], make([]byte, len(whole))}
		for at := range whole {
			if at%4096 == 8 || at%4096 == 10 || at%4096 == 20 || string(whole[at:min(at+7, len(whole))]) == "hunter2" {
				damaged = append(damaged, slices.Concat(whole[:at], []byte{whole[at] ^ 1}, whole[at+1:]))
			}
		}
		for i, content := range damaged {
			for file, text := range good {
				rig.Must(t, os.WriteFile(s.path(file), text, 0o600))
			}
			if rig.Must(t, os.Remove(s.path(name))); content != nil {
				rig.Must(t, os.WriteFile(s.path(name), content, 0o600))
			}
			if r := s.restart().Current(); r.Number != 1 {
				t.Fatalf("%s, damage %d: revision %d", name, i, r.Number)
			}
			s.add("sinks", post("b", ""))
			s.restart().want("a deployed, b new")
		}
	}
}

func TestTheDatabaseMayVanishWhileTheNodeRuns(t *testing.T) {
	s := newSite(t, managedFile)
	s.add("sinks", post("a", ""))
	s.deploy()
	s.add("sinks", post("b", ""))
	rig.Must(t, os.Remove(s.path("registry.db")))
	s.add("sinks", post("c", ""))
	s.restart().want("a deployed, b new, c new")
}

func TestADeployThatTheDiskRefusesIsWholeOrUndone(t *testing.T) {
	for failing, more := 0, true; more; failing++ {
		s := newSite(t, managedFile)
		s.add("sinks", post("a", ""))
		s.deploy()
		operations := 0
		s.faults = func(string, string) error {
			if operations++; operations == failing+1 {
				return syscall.ENOSPC
			}
			return nil
		}
		_, err := s.Commit(parseBundle(t, `{"sinks":[`+post("b", "")+`]}`), registry.Stamp{})
		more, s.faults = operations > failing, nil
		number, sinks := uint64(2), "b deployed"
		if err != nil {
			number, sinks = 1, "a deployed"
		}
		for range 2 {
			s.want(sinks)
			if history, _ := s.History(); s.Current().Number != number || len(history) != int(number) || err != nil && !errors.Is(err, registry.ErrNotStored) {
				t.Fatalf("operation %d failed with %v, and left revision %d of %d", failing, err, s.Current().Number, len(history))
			}
			s.restart()
		}
	}
}

func thousand(b *testing.B) *site {
	s, sinks := newSite(b, managedFile), make([]string, 999)
	for i := range sinks {
		sinks[i] = post(fmt.Sprint("s", i), `"url":"https://a.test/in","headers":{"Authorization":"Bearer abc"},"batch_size":"1MiB","retry":{"max_backoff":"1m"}`)
	}
	_, _, err := s.Import([]byte(`{"sources":[{"id":"in","kind":"tick"}],"sinks":[`+strings.Join(sinks, ",")+`]}`), nil)
	rig.Must(b, err)
	s.deploy()
	return s
}

func BenchmarkThousandDefinitions(b *testing.B) {
	s, written := thousand(b), 0
	for _, c := range []struct {
		name string
		call func() error
	}{
		{"list", func() error { _, err := s.List("sinks"); return err }},
		{"first list", func() error { _, err := s.restart().List("sinks"); return err }},
		{"write", func() error {
			written++
			_, err := s.Update("sinks", "s5", []byte(post("s5", fmt.Sprintf(`"via":"%d"`, written))), nil)
			return err
		}},
		{"validate", func() error { _, err := s.def.With(s.drafted()); return err }},
		{"commit", func() error { _, err := s.Commit(s.drafted(), registry.Stamp{}); return err }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				rig.Must(b, c.call())
			}
		})
	}
}

func FuzzBundle(f *testing.F) {
	f.Add(`{"version":1,"sources":[{"name":"In","kind":"tick"}],"sinks":[` + post("a", `"url":"https://a:b@c.test?d=${env:E}"`) + `]}`)
	f.Add("tasks: {id: t, steps: [{a: b}, 3], sink_streams: x}\npipelines: [{id: p, sources: a, sinks: [[]]}]")
	def := newSite(f, managedFile).def
	f.Fuzz(func(t *testing.T, text string) {
		b, err := registry.ParseBundle("b", []byte(text), bundleKinds)
		if err != nil {
			return
		}
		export, _ := b.MarshalJSON()
		if again := parseBundle(t, string(export)); len(again.Changes(again)) > 0 {
			t.Errorf("%s differs from itself", export)
		}
		if _, err := def.With(b); (err != nil) != (len(def.Salvage(b).Held) > 0) {
			t.Errorf("it gave %v, and salvaging disagrees", err)
		}
	})
}
