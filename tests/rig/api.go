package rig

import (
	"os"
	"path/filepath"
	"strings"
)

// Call makes a call of the node's API, with its token. path follows /api/v1/,
// and headers holds names and values in turn.
func (n *Node) Call(method, path, body string, headers ...string) Reply {
	n.t.Helper()
	reply, err := n.TryCall(method, path, body, headers...)
	Must(n.t, err)
	return reply
}

// TryCall is Call for a goroutine that may not end the test.
func (n *Node) TryCall(method, path, body string, headers ...string) (Reply, error) {
	token, err := os.ReadFile(filepath.Join(n.DataDir, "admin.token"))
	if err != nil {
		return Reply{}, err
	}
	return exchange(method, "http://"+n.Admin+"/api/v1/"+path, []byte(body), append(headers, "Authorization", "Bearer "+strings.TrimSpace(string(token))))
}
