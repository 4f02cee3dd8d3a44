//go:build interop

package console

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/outfall/outfall/tests/rig"
)

// beside waits for a problem at a field.
func (b *tab) beside(path, code string) {
	b.t.Helper()
	b.see(fmt.Sprintf("[data-path=%q] > .problem", path), code)
}

func TestAPipelineThroughTheForms(t *testing.T) {
	t.Parallel()
	address, out := rig.Address(t), filepath.Join(t.TempDir(), "out.jsonl")
	b := open(t, amend(newNode(t, rig.FileSink("copy", "copy.jsonl")), "admin: {", fmt.Sprintf("allow: {paths: [%q]}, ", filepath.Dir(out))).Start()).signIn()
	b.api("POST", "sources", fmt.Sprintf(`{"id": "oven", "kind": "http", "config": {"listen": %q}}`, address))

	b.press("Sinks")
	b.press("Create sink")
	b.enter(named("name"), "Export")
	b.choose(named("kind"), "file")
	b.enter(named("config.path"), filepath.Join(t.TempDir(), "elsewhere.jsonl")+kb.Enter)
	b.beside("config.path", "config.not_allowed")
	b.look("not-allowed")
	b.enter(named("config.path"), out+kb.Enter)
	b.see("tbody a", "export")

	b.press("Tasks")
	b.press("Create task")
	b.enter(named("name"), "Hot only")
	addStep := func(kind string) {
		t.Helper()
		b.choose(`[aria-label="Kind of step"]`, kind)
		b.press("Add step")
	}
	addStep("filter")
	b.write("f >")
	addStep("set")
	b.do(chromedp.KeyEvent("c\t"))
	b.write("(f - 32) / 1.8")
	addStep("drop")
	b.write("f")
	addStep("window")
	b.press("Create task")
	b.beside("steps.3.window.size", "This is required. config.missing_key")
	b.see(`[data-path="steps.3.window.aggregates"]`, "Aggregates")
	b.see(`[data-path="steps.1.set"] > small`, `: "north"`) // without the quotes that YAML needs
	b.look("steps")
	b.press("Remove step 4")
	b.press("Create task")
	b.beside("steps.0.filter", "config.")
	b.enter(named("steps.0.filter"), "f > 100"+kb.Enter)
	b.see("tbody", "filter, set, drop")

	b.press("Pipelines")
	b.press("Create pipeline")
	b.enter(named("name"), "Plant")
	for _, part := range [][2]string{{"Sources", "oven"}, {"Tasks", "hot_only"}, {"Sinks", "export"}} {
		b.press("Add to " + part[0])
		b.write(part[1])
	}
	b.seeCount("option[value=ingest], option[value=copy]", 0) // only the file can name its own
	b.look("pipeline")
	b.press("Create pipeline")
	b.see("tbody a", "plant")

	b.press("Deploy")
	b.press("Deploy 4 changes")
	b.see(`[data-key="task/plant"]`, "plant")
	b.node.AwaitStatus("http://"+address+"/ingest", http.StatusMethodNotAllowed)
	rig.Post(t, "http://"+address+"/ingest", []byte(`{"f":50}`+"\n"+`{"f":212}`+"\n"))
	var written []byte
	rig.Await(t, "the sink's file", func() bool {
		written, _ = os.ReadFile(out) // it is not there at first
		return strings.HasSuffix(string(written), "\n")
	})
	if want := `{"c":100}` + "\n"; string(written) != want {
		t.Errorf("the pipeline wrote %s, want %s", written, want)
	}

	b.press("Tasks")
	b.see("tbody", "pipeline plant")
	b.press("Delete hot_only")
	b.press("Delete")
	b.see("dialog", "plant")
	b.look("in-use")
}

func TestOverTLS(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(nil) // of its certificate, and a client that trusts it
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	rig.Must(t, err)
	node := amend(newNode(t, rig.FileSink("copy", "copy.jsonl")), "admin: {", "tls: {cert: cert.pem, key: key.pem}, ")
	node.Write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))
	node.Write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	node.Boot()
	b := newTab(t, node, "https://"+node.Admin)
	rig.Await(t, "the node", func() bool {
		reply, err := lender.Client().Get(b.origin + "/readyz")
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
	_, err = chromedp.Call(b.ctx, security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true})
	rig.Must(t, err)
	b.do(chromedp.Navigate(b.origin))
	b.signIn()

	rig.Post(t, node.URL(), []byte(`{"over":"tls"}`+"\n"))
	b.press("Live tail")
	b.see(".event", "tls")
	b.visit("live/sink/copy")
	b.press("Pause")
	b.see("h1", "paused")
}
