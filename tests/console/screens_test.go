//go:build interop

package console

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/outfall/outfall/tests/rig"
)

// TestEveryScreen saves pictures of them too, if OUTFALL_SCREENSHOTS names a folder.
func TestEveryScreen(t *testing.T) {
	t.Parallel()
	cloud, picky := newReceiver(t).Up(), newReceiver(t).Serve(rig.Always(http.StatusBadRequest))
	b := open(t, start(t, rig.FileSink("archive", "archive.jsonl")))
	b.see("h1", "Sign in")
	b.look("login")
	b.api("PUT", "bundle", fmt.Sprintf(`{"version": 1,
		"streams": [{"id": "minutes", "wal": {"max_bytes": "64MiB", "on_full": "drop_oldest"}}],
		"sources": [{"id": "packing", "name": "Packing line", "kind": "http", "config": {"listen": %q, "token": "s3cret"}}],
		"tasks": [{"id": "tidy", "name": "Tidy readings", "sink_streams": ["minutes"], "steps": [
			{"drop": ["quality"]}, {"set": {"site": "'plant-7'"}}, {"sample": {"every": 10}}]}],
		"sinks": [
			{"id": "cloud", "name": "Cloud", "kind": "http_push", "stream": "minutes", "config": {"url": %q, "headers": {"X-Key": "s3cret"}}},
			{"id": "historian", "name": "Plant historian", "kind": "http_push", "stream": "minutes", "config": {"url": "http://%s/write"}},
			{"id": "audit", "name": "Audit trail", "kind": "http_push", "stream": "minutes", "config": {"url": %q}}]}`,
		rig.Address(t), cloud.URL, rig.Address(t), picky.URL))
	b.api("POST", "deploy", `{"note": "Connect the packing line"}`)
	b.signIn()
	cloud.Ledger.Send(t, rig.Load{URL: b.node.URL(), Events: 30, PerRequest: 30})
	b.see("nav .count", "3")
	b.api("PUT", "sinks/audit", `{"id": "audit", "name": "Audit trail", "kind": "http_push", "stream": "minutes", "config": {"url": "`+cloud.URL+`"}}`)
	b.api("POST", "deploy", `{"note": "Move the audit trail"}`)
	b.api("PUT", "streams/minutes", `{"id": "minutes", "wal": {"max_bytes": "256MiB", "retain": "7d"}}`)
	b.api("POST", "sinks", `{"name": "Debug output", "kind": "stdout", "enabled": false}`)
	defer cloud.Ledger.Start(t, rig.Load{URL: b.node.URL(), PerRequest: 200, Pause: 100 * time.Millisecond}).Stop()
	b.see(".troubles", "historian")

	for _, address := range []string{
		"sources", "sources/view/ingest", "sources/edit/packing", "sinks", "sinks/create", "sinks/edit/cloud", "streams", "streams/edit/minutes",
		"tasks", "tasks/edit/tidy", "pipelines", "pipelines/create", "deploy", "history", "history/1", "dead", "dead/sink/audit",
		"tail/default", "live/source/ingest", "live/stream/minutes", "live/task/tidy", "live/sink/historian", "overview",
	} {
		b.visit(address)
		if strings.HasPrefix(address, "tail") {
			b.see(".gap", "not shown")
		}
		b.look(strings.ReplaceAll(address, "/", "-"))
	}

	b.do(chromedp.EmulateViewport(375, 740))
	b.press("Menu")
	b.look("menu")

	for _, section := range []string{"sources", "sinks"} {
		b.visit(section + "/create")
		if faults := eval[string](b, `[...document.querySelector('[name=kind]').options].flatMap(({value, parentElement: kind}) => {
			kind.value = value;
			kind.dispatchEvent(new Event('input'));
			return value && !document.querySelector('[name^="config."]') ? value : [];
		}).join()`); faults != "" {
			t.Errorf("these %s have no form: %s", section, faults)
		}
		b.choose(named("kind"), "kafka")
		b.look(section + "-kafka")
		b.choose(named("kind"), "")
	}
}

// look checks that the screen fits a desktop and a phone, and that every control has a name.
func (b *tab) look(name string) {
	b.t.Helper()
	for _, device := range []struct {
		name          string
		width, height int64
	}{{"phone", 375, 740}, {"desktop", 1360, 800}} {
		b.do(chromedp.EmulateViewport(device.width, device.height))
		if faults := eval[string](b, `[
			document.documentElement.scrollWidth > innerWidth && 'it scrolls sideways',
			document.querySelector('main').innerText.match(/.*(undefined|NaN|\[object|cannot be shown).*/)?.[0],
			...[...document.querySelectorAll('input, select, textarea, button, a')].map(e => !(e.ariaLabel || e.labels?.length || e.textContent) && e.outerHTML),
		].filter(Boolean).join('; ')`); faults != "" {
			b.t.Errorf("%s on a %s: %s", name, device.name, faults)
		}
		if folder := os.Getenv("OUTFALL_SCREENSHOTS"); folder != "" {
			for _, scheme := range []string{"dark", "light"} {
				_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
					emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
				rig.Must(b.t, err)
				rig.Must(b.t, os.WriteFile(filepath.Join(folder, name+"."+device.name+"."+scheme+".png"), run(b, chromedp.FullScreenshot(100)), 0o600))
			}
		}
	}
}
