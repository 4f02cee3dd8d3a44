//go:build interop

package console

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// start runs a node whose file has an http source, ingest, and these sinks.
func start(t *testing.T, sinks ...string) *rig.Node {
	t.Helper()
	return rig.NewNode(t).Configure(rig.Config{Sinks: sinks}).Start()
}

func newReceiver(t *testing.T) *rig.Receiver {
	t.Helper()
	return rig.NewReceiver(t, &rig.Ledger{Corpus: rig.Telemetry(1, 100)})
}

func token(t *testing.T, node *rig.Node) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(node.DataDir, "admin.token"))
	rig.Must(t, err)
	return strings.TrimSpace(string(content))
}

// api makes a call as another user would, which must succeed.
func (b *tab) api(method, path, body string) string {
	b.t.Helper()
	request, err := http.NewRequestWithContext(b.t.Context(), method, b.origin()+"/api/v1/"+path, strings.NewReader(body))
	rig.Must(b.t, err)
	request.Header.Set("Authorization", "Bearer "+token(b.t, b.node))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	rig.Must(b.t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	rig.Must(b.t, err)
	if response.StatusCode >= http.StatusMultipleChoices {
		b.t.Fatalf("%s %s: %s: %s", method, path, response.Status, reply)
	}
	return string(reply)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %s in %s", part, text)
		}
	}
}
