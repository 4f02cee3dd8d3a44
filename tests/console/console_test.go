//go:build interop

package console

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/outfall/outfall/tests/rig"
)

func TestFromLoginToRollback(t *testing.T) {
	t.Parallel()
	receiver := newReceiver(t).Up()
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl")))
	b.enter("#token", "wrong"+kb.Enter)
	b.see("[role=alert]", "not this node’s token")
	b.signIn()

	address := rig.Address(t)
	b.press("Sources")
	b.see("tbody tr", "read-only")
	b.seeCount(`[aria-label="Edit ingest"], [aria-label="Delete ingest"]`, 0)
	b.press("Create source")
	b.enter(named("name"), "Line 4 Sensors")
	b.choose(named("kind"), "http")
	b.clickOn(named("auto_create_stream"))
	b.enter(named("config.listen"), address+kb.Enter)
	b.see("tbody tr", "line_4_sensors")

	b.press("Sinks")
	b.press("Create sink")
	b.enter(named("name"), "Cloud")
	b.choose(named("kind"), "http_push")
	b.seeCount(`datalist option[value=line_4_sensors]`, 1)
	b.enter(named("stream"), "line_4_sensors")
	b.enter(named("config.url"), receiver.URL)
	b.choose(named("config.delivery.mode"), "at_least_once")
	b.press("Create sink")
	b.see("tbody tr", "cloud")

	b.press("Deploy")
	b.see(".change ins", receiver.URL)
	b.enter(named("note"), "First")
	b.press("Deploy 2 changes")
	b.see(".card", "cloud")

	ingest := "http://" + address + "/ingest"
	b.node.AwaitStatus(ingest, http.StatusMethodNotAllowed)
	receiver.Ledger.Send(t, rig.Load{URL: ingest, Events: 40})
	receiver.AwaitAll(t)
	b.see(`[data-key="source/line_4_sensors"]`, "40 taken")
	b.seeCount(".lines path", 4)
	b.clickOn(`[data-key="stream/line_4_sensors"]`)
	b.clickOn(`main a[href="#/tail/line_4_sensors"]`)
	b.seeCount(".event", 40)

	b.press("Sinks")
	for _, id := range []string{"cloud_copy", "cloud_copy_2"} {
		b.press("Clone cloud")
		b.see("h1", "Clone cloud")
		b.press("Create sink")
		b.see("tbody a", id)
	}
	bundle := b.download()

	b.press("Select cloud_copy")
	b.press("Select cloud_copy_2")
	b.press("Delete 2 selected")
	b.press("Delete")
	b.seeCount("tbody tr", 2)

	b.press("Tasks")
	b.see("h1", "Tasks")
	b.upload(bundle)
	b.see("#toasts", "Uploaded")
	b.press("Deploy")
	b.press("Deploy 2 changes")
	b.see(".card", "cloud_copy_2")

	b.press("History")
	b.clickOn(`a[href="#/history/1"]`)
	b.see(".change", "removed")
	b.press("Roll back to this")
	b.press("Roll back")
	b.see("#toasts", "Revision 3 runs")
	b.seeCount(`.card[data-key^="sink/"]:has(.dot)`, 2)
	receiver.Ledger.Send(t, rig.Load{URL: ingest, Events: 10})
	receiver.AwaitAll(t)

	b.press("Sign out")
	b.see("h1", "Sign in")
	b.await(`sessionStorage.length + localStorage.length + document.cookie.length === 0`)
}

// download gives the path of the bundle that the list's button saves.
func (b *tab) download() string {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), "rig-bundle.json")
	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: filepath.Dir(path), BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	})
	rig.Must(b.t, err)
	b.press("Download")
	rig.Await(b.t, "the download", func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0
	})
	return path
}

func (b *tab) upload(path string) {
	b.t.Helper()
	b.press("Upload")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("dialog input"), []string{path}))
	b.press("Replace the drafts")
}

func TestEditingKeepsWhatWasNotTouched(t *testing.T) {
	t.Parallel()
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl"))).signIn()
	b.api("POST", "tasks", `{"id": "thin", "enabled": "false", "sink_streams": ["out"], "steps": [
		{"sample": {"every": 9007199254740993}}, {"dedupe": {}}, {"deadband": {"fields": ["v"], "absolute": 1.50}},
		{"set": {"2": "1", "1": "2", "__proto__": "3", "a.b": "1 +\n2"}}]}`)
	stored := func() string {
		_, definition, _ := strings.Cut(b.api("GET", "tasks/thin", ""), `"definition"`)
		return definition
	}
	before := stored()
	contains(t, before, "9007199254740993")

	b.visit("tasks/edit/thin")
	b.enter(named("description"), "Thinner")
	b.press("JSON")
	b.press("JSON")
	b.press("Save draft")
	b.see("h1", "Tasks")
	if after := stored(); strings.Replace(after, `,"description":"Thinner"`, "", 1) != before || after == before {
		t.Errorf("an edit of the description made\n%s of\n%s", after, before)
	}

	b.press("Edit thin")
	b.enter(named("steps.0.sample.every"), "9007199254740995")
	b.press("Move step 2 up")
	b.choose(`[aria-label="Kind of step"]`, "filter")
	b.press("Add step")
	b.write("v == 1")
	b.api("PUT", "tasks/thin", `{"id": "thin", "name": "Theirs", "sink_streams": ["out"]}`)
	b.press("Save draft")
	b.see(".notice", "Someone else changed this task")
	b.see(".notice ins", "Theirs")
	contains(t, stored(), "Theirs")
	b.look("conflict")

	b.press("Cancel")
	b.see("dialog", "Discard your changes?")
	b.press("Cancel")
	b.press("Save mine over it")
	b.see("h1", "Tasks")
	contains(t, stored(), `[{"dedupe":{}},{"sample":{"every":9007199254740995}}`, `{"filter":"v == 1"}]`)
}

func TestByKeyboardAlone(t *testing.T) {
	t.Parallel()
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl"))).signIn()
	// reach presses Tab until the focus is on the control of this name.
	reach := func(name, keys string) {
		t.Helper()
		rig.Await(t, "the focus on "+name, func() bool {
			b.do(chromedp.KeyEvent(kb.Tab))
			return eval[bool](b, script(`(e => [e.name, e.ariaLabel, e.firstChild?.textContent, e.innerText].includes(%s))(document.activeElement)`, name))
		})
		b.do(chromedp.KeyEvent(keys))
	}
	arrive := func(title string) {
		t.Helper()
		b.await(script(`document.activeElement.matches('h1') && document.activeElement.innerText === %s`, title))
	}
	b.visit("sinks")
	arrive("Sinks")
	reach("Create sink", kb.Enter)
	arrive("Create sink")
	reach("name", "Zürich / Süd")
	reach("kind", "h")
	reach("config.url", "https://"+rig.Address(t))
	reach("More settings", kb.Enter)
	reach("config.tls", " "+kb.Enter)
	arrive("Sinks")
	contains(t, b.api("GET", "sinks/zurich_sud", ""), `"tls":{}`)

	reach("Delete zurich_sud", kb.Enter)
	b.see("dialog", "Delete zurich_sud?")
	reach("Delete", kb.Enter)
	b.seeCount("tbody tr", 1)
}

func TestAWaitingSinkAndTheBudget(t *testing.T) {
	t.Parallel()
	node := amend(newNode(t, rig.PushSink("cloud", newReceiver(t).URL, "interface: absent0")), "node: {", "uplink: {bytes_per_day: 50MiB}, ")
	b := open(t, node.Start()).signIn()
	b.see(".card", "absent0")
	b.see(".panel", "of 50 MiB")
	b.look("waiting")
}

func TestHundredsOfDefinitions(t *testing.T) {
	t.Parallel()
	var sinks []string
	for i := range 300 {
		sinks = append(sinks, fmt.Sprintf(`{"id": "sink-%d", "kind": "stdout", "enabled": %t}`, i, i%3 == 0))
	}
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl"))).signIn()
	b.api("PUT", "bundle", `{"version": 1, "sinks": [`+strings.Join(sinks, ",")+`]}`)
	b.press("Sinks")
	b.see("footer", "1–25 of 301 sinks")
	b.press("Next page")
	b.see("tbody tr:first-child", "sink-24")
	b.press("ID")
	b.see("tbody tr:first-child", "sink-299")
	b.choose(`[aria-label="Filter by Enabled"]`, "no")
	b.see("footer", "of 200 sinks, 301 in all")
	b.press("Select this page")
	b.enter(".search", "SINK-29")
	b.see("footer", "1–8 of 8 sinks")
	b.press("Delete 7 selected") // and not the 18 that are now hidden
	b.press("Delete")
	b.see("footer", "of 1 sink, 294 in all")

	b.api("POST", "deploy", "{}")
	b.press("Overview")
	b.see(".column", "288 more")
	b.look("hundreds")
	b.enter(".search", "sink-150")
	b.seeCount(".card", 3)
}

func TestPauseAndDeadLetters(t *testing.T) {
	t.Parallel()
	receiver := newReceiver(t).Serve(rig.Always(http.StatusBadRequest))
	b := open(t, start(t, rig.PushSink("cloud", receiver.URL, rig.Eager))).signIn()
	b.visit("live/sink/cloud")
	b.press("Pause")
	b.see("h1", "paused")
	receiver.Ledger.Send(t, rig.Load{URL: b.node.URL(), Events: 2})
	b.see(".tile", "Backlog\n2\n")
	b.press("Resume")
	b.see(".tile", "2 dead letters")
	b.press("Dead letters")
	b.clickOn(".line-item")
	b.seeCount(".event", 2)
	receiver.Up()
	b.press("Replay")
	b.see("#toasts", "2 delivered")
	receiver.AwaitAll(t)
}
