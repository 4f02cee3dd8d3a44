package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

// managed is a node whose file has no connector.
type managed struct {
	*rig.Pipeline
	t *testing.T
}

func newManaged(t *testing.T, admin string) managed {
	m := managed{rig.NewPipeline(t), t}
	m.file(admin)
	return m
}

func (m managed) file(admin string) {
	m.Write(rig.NodeFile, fmt.Appendf(nil, "node: {data_dir: %q}\nadmin: {listen: %q, %s}\n", m.DataDir, m.Admin, admin))
}

// outfall runs a command, and gives all that it printed.
func (m managed) outfall(code int, args ...string) string {
	m.t.Helper()
	p := m.Command(args...).Expect(code)
	return p.Stdout() + p.Stderr()
}

func (m managed) load(sinks ...string) {
	m.t.Helper()
	m.Write("bundle.yaml", fmt.Appendf(nil, "sources: [{%s}]\nsinks: [{%s}]", rig.HTTPSource("ingest", m.Ingest), strings.Join(sinks, "}, {")))
	m.outfall(0, "registry", "import", filepath.Join(m.Dir, "bundle.yaml"))
}

func (m managed) holds(text string, wanted ...string) {
	m.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			m.t.Fatalf("want %q, and no secret, in:\n%s", want, text)
		}
	}
}

func (m managed) call(code int, method, path, body string, headers ...string) rig.Reply {
	m.t.Helper()
	reply := m.Call(method, path, body, headers...)
	if reply.Status != code || strings.Contains(reply.Body, "hunter2") {
		m.t.Fatalf("%s %s got %d, want %d and no secret: %s", method, path, reply.Status, code, reply.Body)
	}
	return reply
}

func TestRegistryFromFirstDeployToTheLossOfItsDatabase(t *testing.T) {
	t.Parallel()
	m := newManaged(t, "allow: {}")
	m.Start()
	m.Cloud.Serve(func(r *http.Request, _ []byte) int {
		if r.Header.Get("X-Key") != "hunter2" {
			return http.StatusUnauthorized
		}
		return http.StatusOK
	})
	m.load(m.CloudSink("headers: {X-Key: hunter2}"), rig.PushSink("spare", m.Cloud.URL+"/a", rig.Eager))
	m.holds(m.outfall(0, "registry", "deploy", "--note", "first"), "revision 1", "started sink cloud", "started source ingest")
	m.AwaitAdmin("/readyz", http.StatusOK) // a deploy does not wait for its sources to listen
	m.Send(100)

	// An export that is edited and imported keeps the secret, and restarts one sink.
	m.Write("export.json", []byte(strings.Replace(m.Command("registry", "export").Expect(0).Stdout(), m.Cloud.URL+"/a", m.Cloud.URL+"/b", 1)))
	m.holds(string(m.Read("export.json")), "[redacted]")
	m.holds(m.outfall(0, "registry", "import", filepath.Join(m.Dir, "export.json")), "changed sink spare")
	if got := m.outfall(0, "registry", "deploy"); got != "deployed revision 2\n  restarted sink spare\n" {
		t.Errorf("the deploy said %q", got)
	}
	m.holds(m.outfall(0, "registry", "rollback"), "revision 3 (restores 1)")
	m.holds(m.outfall(0, "registry", "history"), "3 (deployed)", "first")
	m.holds(m.outfall(2, "registry", "rollback", "9"), "not found")
	m.holds(m.outfall(0, "reload"), "reloaded")
	m.Send(100)
	m.AwaitDrained("cloud")
	m.Stop()

	rig.Must(t, os.Remove(filepath.Join(m.DataDir, "registry.db")))
	m.holds(m.outfall(0, "validate"), "dead letters of cloud")
	m.Start()
	m.Send(100)
	m.Cloud.AwaitEachOnce(t)
	m.holds(m.outfall(0, "registry", "deploy", "--dry-run"), "the same as revision 3")
}

func TestRegistryRefusals(t *testing.T) {
	t.Parallel()
	m := newManaged(t, "allow: {}")
	m.Start()
	sink := fmt.Sprintf(`{"name":"<b>Cloud</b>","kind":"http_push","stream":"raw","config":{"url":%q,"auth":{"token":"hunter2"}}}`, m.Cloud.URL)
	m.call(http.StatusCreated, "POST", "streams", `{"id":"raw"}`)
	made := m.call(http.StatusCreated, "POST", "sinks", sink)
	if strings.Contains(made.Body, "<b>") || made.Header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("markup could be taken for a page: %v %s", made.Header, made.Body)
	}
	const path = "sinks/b_cloud_b"
	m.call(http.StatusConflict, "POST", "sinks", sink)
	m.holds(m.call(http.StatusConflict, "DELETE", "streams/raw", "").Body, "b_cloud_b")
	m.holds(m.call(http.StatusBadRequest, "PUT", path, `{"kind":"http_push"}`).Body, `"code":"config.missing_key"`, `"path":"config.url"`)
	m.holds(m.call(http.StatusBadRequest, "PUT", path, strings.NewReplacer("hunter2", "[redacted]", m.Cloud.URL, m.Cloud.URL+"/other").Replace(sink)).Body, "config.retype_secret")
	before := m.call(http.StatusOK, "GET", "bundle", "").Header.Get("ETag")
	m.call(http.StatusOK, "PUT", path, strings.Replace(sink, "hunter2", "other", 1), "If-Match", made.Header.Get("ETag"))
	m.call(http.StatusPreconditionFailed, "PUT", path, sink, "If-Match", made.Header.Get("ETag"))
	m.call(http.StatusPreconditionFailed, "PUT", "bundle", "{}", "If-Match", before)
	m.call(http.StatusPreconditionFailed, "POST", "deploy", "", "If-Match", before)

	m.call(http.StatusCreated, "POST", "sinks", `{"id":"lost","stream":"rwa"}`)
	m.holds(m.call(http.StatusOK, "GET", "diff", "").Body, "config.unknown_stream")
	m.holds(m.outfall(2, "registry", "deploy"), "nothing was changed", `sinks/lost stream`, `did you mean "raw"`)
	m.holds(m.call(http.StatusOK, "GET", "revisions", "").Body, `{"items":[]}`)
	m.call(http.StatusOK, "POST", "sinks/delete", `{"ids":["lost","b_cloud_b"]}`)
	m.call(http.StatusNotFound, "GET", path, "")
}

func TestARevisionWhoseSecretIsGoneKeepsItsBacklog(t *testing.T) {
	t.Parallel()
	m := newManaged(t, `allow: {secrets: {"file:key": [127.0.0.1]}}`)
	m.Write("key", []byte("hunter2"))
	m.Start()
	m.load(m.CloudSink(`headers: {X-Key: "${file:key}"}`))
	m.outfall(0, "registry", "deploy")
	m.AwaitAdmin("/readyz", http.StatusOK)
	m.Send(100)
	m.file("allow: {}")
	m.holds(m.outfall(2, "reload"), "config.not_allowed")
	m.file(`allow: {secrets: {"file:key": [127.0.0.1]}}`)
	m.Stop()

	rig.Must(t, os.Remove(filepath.Join(m.Dir, "key")))
	m.holds(m.outfall(2, "validate"), "sinks/cloud config.headers.X-Key")
	m.Start()
	m.Send(100)
	var node status.Node
	rig.Must(t, json.Unmarshal([]byte(m.call(http.StatusOK, "GET", "status", "").Body), &node))
	if len(node.Revision.Held) != 1 || len(node.Sinks) != 1 || node.Sinks[0].State != status.Disabled || node.Sinks[0].LagEvents != 200 {
		t.Fatalf("the node is at %+v, with the sinks %+v", node.Revision, node.Sinks)
	}
	m.Write("key", []byte("hunter2"))
	m.Cloud.Up()
	m.holds(m.outfall(0, "reload"), "started sink cloud")
	m.Cloud.AwaitEachOnce(t)
}

func TestAdminTLSLeavesTheCommandsAWayIn(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	rig.Must(t, err)
	m := newManaged(t, "allow: {}, tls: {cert: both.pem, key: both.pem}")
	m.Write("both.pem", append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...))
	m.Boot()
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	rig.Await(t, "the API asks for the token over TLS", func() bool {
		reply, err := client.Get("https://" + m.Admin + "/api/v1/sinks")
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusUnauthorized
	})
	m.holds(m.outfall(0, "registry", "export"), `"version": 1`)
}
