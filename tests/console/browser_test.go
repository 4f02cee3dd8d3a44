//go:build interop

package console

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/outfall/outfall/tests/rig"
)

// tab is a page in its own profile. Its methods act as a user does, with mouse
// and keys, and each first waits for what it acts on.
type tab struct {
	t    *testing.T
	ctx  context.Context
	node *rig.Node
	// origin is where the console is.
	origin string

	mu     sync.Mutex
	errors []string
}

// open shows a node's console, and fails the test at its end if the console's
// pages reported any error.
func open(t *testing.T, node *rig.Node) *tab {
	t.Helper()
	b := newTab(t, node, "http://"+node.Admin)
	b.do(chromedp.Navigate(b.origin))
	return b
}

func newTab(t *testing.T, node *rig.Node, origin string) *tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(chromium, chromedp.WithNewBrowserContext())
	b := &tab{t: t, ctx: ctx, node: node, origin: origin}
	messages := chromedp.Console(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			// Tests provoke refusals, and stop servers whose icon the browser fetches when it likes.
			provoked := m.Source == "network" && (strings.Contains(m.URL, "/api/v1/") || strings.Contains(m.Text, "net::ERR_"))
			if !provoked && (m.IsException() || m.Type == "error") {
				b.mu.Lock()
				b.errors = append(b.errors, fmt.Sprintf("%s:%d: %s", m.URL, m.Line+1, m.Text))
				b.mu.Unlock()
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		watching.Wait()
		for _, message := range b.errors {
			t.Errorf("the page reported: %s", message)
		}
	})
	// Else only one of the windows has the focus.
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	rig.Must(t, err)
	return b
}

// claim waits for an error that holds text, and takes it off the list.
func (b *tab) claim(text string) {
	b.t.Helper()
	rig.Await(b.t, "the browser's report of "+text, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		for i, message := range b.errors {
			if strings.Contains(message, text) {
				b.errors = append(b.errors[:i], b.errors[i+1:]...)
				return true
			}
		}
		return false
	})
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	rig.Must(b.t, err)
	return result
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(steps...))
}

// script fills in a format with its arguments as JavaScript strings.
func script(format string, texts ...string) string {
	quoted := make([]any, len(texts))
	for i, text := range texts {
		quoted[i], _ = json.Marshal(text) // a string always encodes
	}
	return fmt.Sprintf(format, quoted...)
}

func eval[T any](b *tab, expression string) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](expression, func(p *runtime.EvaluateParams) { chromedp.EvalAwaitPromise(p) }))
}

// await waits in the page, where asking costs little, until a condition holds.
func (b *tab) await(condition string) {
	b.t.Helper()
	b.until(condition, func() bool {
		return eval[bool](b, `(async () => {
			for (let i = 0; i < 20; i++) {
				if (`+condition+`) return true;
				await new Promise(done => setTimeout(done, 25));
			}
			return false;
		})()`)
	})
}

// until is rig.Await, and logs what the page says if that fails.
func (b *tab) until(what string, done func() bool) {
	b.t.Helper()
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the page says:\n%s", eval[string](b, `document.body.innerText`))
		}
	}()
	rig.Await(b.t, what, done)
}

// see waits until an element that matches selector shows text.
func (b *tab) see(selector, text string) {
	b.t.Helper()
	b.await(script(`[...document.querySelectorAll(%s)].some(e => e.checkVisibility() && e.innerText.includes(%s))`, selector, text))
}

func (b *tab) seeCount(selector string, count int) {
	b.t.Helper()
	b.await(script(`document.querySelectorAll(%s).length === `, selector) + fmt.Sprint(count))
}

// usable finds an element that a user could use now: in the dialog, if one is open.
const usable = `[...(document.querySelector('dialog') ?? document).querySelectorAll(%s)].find(e =>
	e.checkVisibility() && !e.closest('[inert]') && !e.disabled && !e.ariaBusy && `

// press clicks the button, link or box of this name.
func (b *tab) press(name string) {
	b.t.Helper()
	b.click(script(usable+`(e.ariaLabel ?? e.innerText.split('\n')[0]) === %s)`, "button, a, input", name))
}

func (b *tab) clickOn(selector string) {
	b.t.Helper()
	b.click(script(usable+`true)`, selector))
}

// click aims until it hits. A live screen may move the element while the mouse is
// on its way, so the page swallows a click that lands on anything else.
func (b *tab) click(element string) {
	b.t.Helper()
	b.until("a click on "+element, func() bool {
		b.await(element)
		at := eval[[]float64](b, `(e => {
			if (!e) return null;
			e.scrollIntoView({block: 'center'});
			window.aim = new AbortController();
			addEventListener('click', event => {
				aim.hit = event.composedPath().includes(e);
				if (!aim.hit) event.preventDefault(), event.stopPropagation();
			}, {capture: true, once: true, signal: aim.signal});
			const r = e.getClientRects()[0];
			return [r.x + r.width / 2, r.y + r.height / 2];
		})(`+element+`)`)
		if at == nil {
			return false
		}
		b.do(chromedp.MouseClickXY(at[0], at[1]))
		return eval[bool](b, `aim.abort(), aim.hit === true`)
	})
}

// enter types over what a field holds.
func (b *tab) enter(selector, text string) {
	b.t.Helper()
	field := script(usable+`true)`, selector)
	b.await(field)
	eval[chromedp.Void](b, `(e => (e.focus(), e.select()))(`+field+`)`)
	b.write(text)
}

// write puts text in at a stroke, as a paste does, and presses the Enter that may end it.
func (b *tab) write(text string) {
	b.t.Helper()
	text, submit := strings.CutSuffix(text, kb.Enter)
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text})
	rig.Must(b.t, err)
	if submit {
		b.do(chromedp.KeyEvent(kb.Enter))
	}
}

func (b *tab) choose(selector, value string) {
	b.t.Helper()
	field := script(usable+`true)`, selector)
	b.await(field)
	eval[chromedp.Void](b, script(`(e => (e.value = %s, ['input', 'change'].forEach(name => e.dispatchEvent(new Event(name)))))`, value)+"("+field+")")
}

// visit goes to a screen by its address, and waits until it has replaced the last.
func (b *tab) visit(address string) {
	b.t.Helper()
	b.await(`document.querySelector('main:not([inert]) h1')`)
	eval[chromedp.Void](b, script(`window.left = document.querySelector('h1');
		location.hash === %[1]s ? dispatchEvent(new Event('hashchange')) : location.hash = %[1]s`, "#/"+address))
	b.await(`!left.isConnected`)
}

func (b *tab) signIn() *tab {
	b.t.Helper()
	b.enter("#token", b.token()+kb.Enter)
	b.see("h1", "Overview")
	return b
}

func named(path string) string { return fmt.Sprintf("[name=%q]", path) }
