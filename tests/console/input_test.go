//go:build interop

package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/outfall/outfall/tests/rig"
)

func TestMarkupStaysText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)><marquee>`
	refuser := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, markup, map[string]int{"/refuse": http.StatusBadRequest, "/fail": http.StatusInternalServerError}[r.URL.Path])
	}))
	t.Cleanup(refuser.Close)
	b := open(t, start(t, rig.PushSink("picky", refuser.URL+"/refuse", rig.Eager), rig.PushSink("down", refuser.URL+"/fail"))).signIn()
	asText := func(selector string) {
		t.Helper()
		b.see(selector, markup)
		b.seeCount("main img, marquee", 0)
	}
	rig.Post(t, b.node.URL(), []byte(`{"note":"`+markup+`","n":18446744073709551615}`+"\n"))
	asText(".troubles")
	b.visit("tail/default")
	asText(".event")
	b.see(".event", "18446744073709551615")
	b.visit("live/sink/picky")
	b.see(".tile", "1 dead letter")
	b.visit("dead/sink/picky")
	asText(".event .reason")
	b.press("Purge")
	b.press("Purge")
	b.see("#toasts", "Purged 1 letter")

	b.api("POST", "sinks", `{"id": "marked", "kind": "stdout", "name": "`+markup+`"}`)
	b.visit("sinks")
	asText("tbody")
	b.visit("deploy")
	asText(".change")
	b.visit("sinks/view/" + markup)
	asText(".notice")
}

func TestTheTailGetsPastAwkwardEvents(t *testing.T) {
	t.Parallel()
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl"))).signIn()
	b.visit("tail/default")
	for i, payload := range []string{strings.Repeat("[", 500) + strings.Repeat("]", 500), `"` + strings.Repeat(`\"`, 150_000) + `"`, "1e400"} {
		// After a large event the tail looks back less far, so one may come between two requests.
		rig.Await(t, "the event in the tail", func() bool {
			rig.Post(t, b.node.URL(), fmt.Appendf(nil, `{"case":%d,"v":%s}`+"\n", i, payload))
			return eval[bool](b, fmt.Sprintf(`new Promise(done => setTimeout(done, 300)).then(() => document.querySelector('.events').innerText.includes('"case": %d'))`, i))
		})
	}
	b.see(".event", "1e400")
}

func TestProblemsAndSecrets(t *testing.T) {
	t.Parallel()
	const secret = "correct-horse"
	receiver := newReceiver(t)
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl"))).signIn()
	b.visit("sinks/create")
	b.enter(named("name"), "Cloud")
	b.choose(named("kind"), "http_push")
	b.clickOn("[data-path=config] .fields > .fold:last-child > summary")
	b.enter(named("config.timeout"), "soon")
	b.clickOn("[data-path=config] .fields > .fold:last-child > summary")
	b.press("Create sink")
	b.beside("config.url", "config.missing_key")
	b.beside("config.timeout", "config.invalid_value")
	b.await(`document.activeElement.name === 'config.url'`)
	b.look("problems")

	b.enter(named("config.url"), receiver.URL+"?key="+secret)
	b.enter(named("config.timeout"), "5s")
	b.press("Add to Headers")
	b.do(chromedp.KeyEvent("X-Key\t" + secret))
	b.press("Create sink")
	b.see("tbody", "cloud")

	hidden := func(address string) {
		t.Helper()
		b.visit(address)
		if strings.Contains(eval[string](b, `document.body.outerHTML + [...document.querySelectorAll('input, textarea')].map(e => e.value)`), secret) {
			t.Errorf("the secret is on the screen %s", address)
		}
	}
	hidden("deploy")
	b.press("Deploy 1 change")
	b.see("dialog", "credentials go out in clear")
	b.press("Close")
	b.see("h1", "Overview")
	for _, address := range []string{"live/sink/cloud", "history/1", "sinks/view/cloud", "sinks/clone/cloud", "sinks/edit/cloud"} {
		hidden(address)
	}
	b.enter(named("config.url"), "http://"+rig.Address(t))
	b.press("Save draft")
	b.beside("config.headers.X-Key", "config.retype_secret")
	b.look("retype")
	b.enter(`[aria-label=Value]`, "${env:CLOUD_TOKEN}"+kb.Enter)
	b.beside("config.headers.X-Key", "config.not_allowed")
	b.look("reference")
	b.press("Cancel")
	b.press("Discard")

	bundle := b.download()
	content, err := os.ReadFile(bundle)
	rig.Must(t, err)
	if strings.Contains(string(content), secret) {
		t.Errorf("the secret is in the bundle: %s", content)
	}
	bad := filepath.Join(t.TempDir(), "bad.json")
	rig.Must(t, os.WriteFile(bad, []byte(`{"version": 1, "sinks": [{"id": "x", "kind": "kafak"}]}`), 0o600))
	b.upload(bad)
	b.see("dialog", "config.unknown_kind")
	b.look("bad-bundle")
	b.press("Close")
	b.upload(bundle)
	b.see("#toasts", "Uploaded")
	b.visit("deploy")
	b.see("main", "Nothing to deploy")
}

func TestAnotherOriginCanDoNothing(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "<!doctype html><title>Another origin</title>")
	}))
	t.Cleanup(other.Close)
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl"))).signIn()
	b.do(chromedp.Navigate(other.URL))

	// Not even the token helps, since the browser asks first and the node does not agree.
	outcomes := eval[string](b, script(`Promise.allSettled([
		fetch(%[1]s + 'status', {credentials: 'include'}),
		fetch(%[1]s + 'sinks/copy/pause', {method: 'POST', headers: {Authorization: 'Bearer ' + %[2]s}}),
		fetch(%[1]s + 'sinks/copy/pause', {method: 'POST', mode: 'no-cors', credentials: 'include'}),
	]).then(all => [sessionStorage.length, ...all.map(one => one.value?.type ?? one.status)].join())`, b.origin+"/api/v1/", b.token()))
	if want := "0,rejected,rejected,opaque"; outcomes != want {
		t.Errorf("the other origin got %s, want %s", outcomes, want)
	}
	b.claim("CORS policy")
	b.claim("CORS policy")
	if status := b.api("GET", "status", ""); strings.Contains(status, `"paused"`) {
		t.Errorf("the other origin paused the sink: %s", status)
	}
	eval[chromedp.Void](b, script(`void document.body.append(Object.assign(document.createElement('iframe'), {src: %s}))`, b.origin))
	b.claim("frame-ancestors")
}

// The page's timers and its fetch are replaced, so that the test depends on no clock.
func TestAHiddenTabAsksNothing(t *testing.T) {
	t.Parallel()
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl"))).signIn()
	eval[chromedp.Void](b, `{
		const [fetchNow, later] = [fetch, setTimeout];
		window.calls = [];
		window.fetch = (url, options) => (calls.push({url, signal: options.signal}), fetchNow(url, options));
		window.setTimeout = work => later(work, 25);
		window.hide = value => (Object.defineProperty(document, 'hidden', {value, configurable: true}), document.dispatchEvent(new Event('visibilitychange')));
	}`)
	b.visit("tail/default")
	const both = `['status', 'events'].every(part => calls.some(call => call.url.includes(part)))`
	b.await(both)
	contains(t, eval[string](b, `(async () => {
		hide(true);
		const open = calls.filter(call => call.signal && !call.signal.aborted).length;
		calls = [];
		for (let i = 0; i < 10; i++) await new Promise(setTimeout);
		return open + ' open, ' + calls.length + ' new';
	})()`), "0 open, 0 new")
	eval[chromedp.Void](b, `hide(false)`)
	b.await(both)
}
