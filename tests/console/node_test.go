//go:build interop

package console

import (
	"bytes"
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
	return newNode(t, sinks...).Start()
}

func newNode(t *testing.T, sinks ...string) *rig.Node {
	t.Helper()
	node := rig.NewNode(t).Configure(rig.Config{Sinks: sinks})
	node.Binary = os.Getenv(daemonVariable)
	return node
}

// amend adds text to the node's file, behind the first occurrence of after.
func amend(node *rig.Node, after, text string) *rig.Node {
	node.Write(rig.NodeFile, bytes.Replace(node.Read(rig.NodeFile), []byte(after), []byte(after+text), 1))
	return node
}

func newReceiver(t *testing.T) *rig.Receiver {
	t.Helper()
	return rig.NewReceiver(t, &rig.Ledger{Corpus: rig.Telemetry(1, 100)})
}

func (b *tab) token() string {
	b.t.Helper()
	content, err := os.ReadFile(filepath.Join(b.node.DataDir, "admin.token"))
	rig.Must(b.t, err)
	return strings.TrimSpace(string(content))
}

// api makes a call as another user would, which must succeed.
func (b *tab) api(method, path, body string) string {
	b.t.Helper()
	reply := b.node.Call(method, path, body, "Content-Type", "application/json")
	if reply.Status >= http.StatusMultipleChoices {
		b.t.Fatalf("%s %s: %d: %s", method, path, reply.Status, reply.Body)
	}
	return reply.Body
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %s in %s", part, text)
		}
	}
}
