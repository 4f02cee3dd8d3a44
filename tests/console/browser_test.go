//go:build interop

package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/outfall/outfall/tests/rig"
)

func TestMain(m *testing.M) {
	// The rig builds the module that it finds itself in.
	if err := os.Chdir("../.."); err != nil {
		panic(err)
	}
	m.Run()
}

// tab is a browser with one page. Its methods act as a user does, with mouse
// and keys, and each first waits for what it acts on.
type tab struct {
	t    *testing.T
	ctx  context.Context
	node *rig.Node

	mu     sync.Mutex
	errors []string
}

// open starts Chromium on a node's console, and fails the test at its end if
// the console's pages reported any error.
func open(t *testing.T, node *rig.Node) *tab {
	t.Helper()
	ctx, closeAll := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(1360, 900),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
	)...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &tab{t: t, ctx: ctx, node: node}
	messages := chromedp.Console(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			// The browser logs each refusal of the API, which the console shows and tests provoke.
			if refusal := m.Source == "network" && strings.Contains(m.URL, "/api/v1/"); !refusal && (m.IsException() || m.Type == "error") {
				b.mu.Lock()
				b.errors = append(b.errors, fmt.Sprintf("%s:%d: %s", m.URL, m.Line+1, m.Text))
				b.mu.Unlock()
			}
		}
	})
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // closeAll ends a browser that does not close
		closeTab()
		closeAll()
		watching.Wait()
		for _, message := range b.errors {
			t.Errorf("the page reported: %s", message)
		}
	})
	b.do(chromedp.Navigate(b.origin()))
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

func (b *tab) origin() string { return "http://" + b.node.Admin }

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

func (b *tab) await(condition string) {
	b.t.Helper()
	defer func() {
		if b.t.Failed() {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`))
			b.t.Logf("the page says:\n%s", text)
		}
	}()
	rig.Await(b.t, condition, func() bool { return eval[bool](b, "Boolean("+condition+")") })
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

func (b *tab) click(element string) {
	b.t.Helper()
	var at []float64
	b.await(element)
	rig.Await(b.t, "a place for "+element, func() bool {
		// A live screen may move the element between two calls; two frames let scrolling settle.
		at = eval[[]float64](b, `(async e => {
			if (!e) return null;
			e.scrollIntoView({block: 'center'});
			await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
			const r = e.getBoundingClientRect(), at = [r.x + r.width / 2, r.y + r.height / 2];
			return e.contains(document.elementFromPoint(...at)) ? at : null;
		})(`+element+`)`)
		return at != nil
	})
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// enter types over what a field holds.
func (b *tab) enter(selector, text string) {
	b.t.Helper()
	field := script(usable+`true)`, selector)
	b.await(field)
	eval[chromedp.Void](b, `(e => (e.focus(), e.select()))(`+field+`)`)
	b.do(chromedp.KeyEvent(kb.Backspace + text))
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
	b.enter("#token", token(b.t, b.node)+kb.Enter)
	b.see("h1", "Overview")
	return b
}

func named(path string) string { return fmt.Sprintf("[name=%q]", path) }
