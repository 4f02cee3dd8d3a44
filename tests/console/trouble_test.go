//go:build interop

package console

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/tests/rig"
)

func TestAHeldRevisionAndAFleetOutOfReach(t *testing.T) {
	t.Parallel()
	secret := filepath.Join(t.TempDir(), "key")
	rig.Must(t, os.WriteFile(secret, []byte("s3cret"), 0o600))
	node := amend(newNode(t, rig.FileSink("copy", "copy.jsonl")), "admin: {", fmt.Sprintf(`allow: {secrets: {"file:%s": [127.0.0.1]}}, `, secret))
	node.Write(rig.NodeFile, fmt.Appendf(node.Read(rig.NodeFile), "fleet: {url: %q}\n", "nats://"+rig.Address(t)))
	b := open(t, node.Start()).signIn()
	b.api("POST", "sinks", fmt.Sprintf(`{"id": "cloud", "kind": "http_push", "config": {"url": "https://%s", "headers": {"X-Key": "${file:%s}"}}}`, rig.Address(t), secret))
	b.api("POST", "deploy", "{}")
	node.Stop()
	b.see(".lost", "The node does not answer")

	rig.Must(t, os.Rename(secret, secret+".away"))
	node.Start()
	b.see(".notice", "Parts of revision 1 do not run")
	b.see(".notice", "The fleet cannot be reached")
	b.seeCount(".lost .notice", 0)
	b.look("held")
	b.press("Deploy")
	b.see(".problems", "sinks / cloud")
	b.see(".notice", "belongs to a fleet")
	b.look("deploy-held")

	rig.Must(t, os.Rename(secret+".away", secret))
	b.press("Check again")
	b.press("Deploy again")
	b.seeCount(`[data-key="sink/cloud"] .dot`, 1)
	b.seeCount(".notice.bad", 0)
}

// The page is told these, since a test can neither set the clock nor afford a rollout.
func TestAWrongClockAndARevertedRollout(t *testing.T) {
	t.Parallel()
	b := open(t, start(t, rig.FileSink("copy", "copy.jsonl")))
	b.see("h1", "Sign in")
	told, err := json.Marshal(status.Node{
		Time:  time.Unix(90, 0),
		Clock: streams.ClockStats{State: streams.ClockWrong, WaitSeconds: 510, Steps: 1, StepSeconds: -1.8e9},
		Fleet: &status.Fleet{
			Bucket: "outfall", Connected: true, LastContact: time.Unix(80, 0), Revision: 4, State: "reverted", About: 5,
			Reason: "sink cloud fails its check (missing): https://collect.example.com answered an empty request with 404",
		},
	})
	rig.Must(t, err)
	eval[chromedp.Void](b, `{
		const [fetchNow, {time, clock, fleet}] = [fetch, `+string(told)+`];
		window.fetch = async (url, options) => {
			const reply = await fetchNow(url, options);
			return url.endsWith('status') ? Response.json({...await reply.json(), time, clock, fleet}) : reply;
		};
	}`)
	b.signIn()
	b.see(".notice", "The node’s clock is wrong")
	b.see(".notice", "9 min more")
	b.see(".notice", "answered an empty request with 404")
	b.see(".panel", "reverted")
	b.look("clock-and-fleet")
}
