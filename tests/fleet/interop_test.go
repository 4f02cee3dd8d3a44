//go:build interop

package fleet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/rig"
)

func TestTheCommandsWithEventsFlowing(t *testing.T) {
	w := newWorld(t)
	w.nats.Start()
	command := func(args ...string) *rig.Process {
		return rig.Launch{}.Start(t, append([]string{rig.Binary(t), "fleet", "--url", w.nats.URL}, args...)...)
	}
	deploy := func(bundle, observe string) *rig.Process {
		path := filepath.Join(t.TempDir(), "bundle.yaml")
		rig.Must(t, os.WriteFile(path, []byte(bundle), 0o600))
		return command("deploy", "--selector", "site=a", "--observe", observe, path)
	}
	wantSaid := func(said string, parts ...string) {
		t.Helper()
		t.Log(said)
		for _, part := range parts {
			if !regexp.MustCompile(part).MatchString(strings.Join(strings.Fields(said), " ")) {
				t.Fatalf("the command does not say %q", part)
			}
		}
	}
	awaitFleet := func(what string, count int, holds func(fleet.Member) bool) (found []fleet.Member) {
		t.Helper()
		rig.Await(t, what, func() bool {
			var view fleet.Overview
			rig.Must(t, json.Unmarshal([]byte(command("status", "--json").Expect(0).Stdout()), &view))
			found = slices.DeleteFunc(view.Nodes, func(m fleet.Member) bool { return !holds(m) })
			return len(found) == count
		})
		return found
	}
	onFirst := func(m fleet.Member) bool { return m.Revision == 1 && m.State != fleet.Trying }

	nodes := map[string]*rig.Node{}
	var loads []*rig.Senders
	for i := range 3 {
		id := fmt.Sprint("gw-", i)
		n := gateway(rig.NewNode(t), id, w.keys).Start()
		nodes[id] = n
		loads = append(loads, w.ledger.Start(t, rig.Load{URL: n.URL(), PerRequest: 5, Pause: 20 * time.Millisecond, Broken: rig.Resend}))
	}
	awaitFleet("the nodes have reported", 3, func(fleet.Member) bool { return true })
	fromWindows := "\ufeff" + strings.ReplaceAll("version: 1\n"+bundleText(w.cloud.URL), "\n", "\r\n")
	wantSaid(deploy(fromWindows, "200ms").Expect(0).Stdout(), "revision 1 is released: 3 nodes passed")

	wantSaid(deploy("sinks: [{id: cloud, kind: http_psuh}]", "200ms").Expect(2).Stderr(), "config.unknown_kind")
	wantSaid(deploy(bundleText("http://user:hunter2@127.0.0.1:1/"), "200ms").Expect(2).Stderr(), "may hold none")
	wantSaid(deploy(bundleText(w.cloud.URL, "stream: nowhere, "+rig.PushSink("second", w.cloud.URL)), "200ms").Expect(1).Stderr(),
		"refused it", "revision 2 is halted")
	missing := rig.NewReceiver(t, w.ledger).Serve(rig.Always(http.StatusNotFound))
	wantSaid(deploy(bundleText(missing.URL), "2s").Expect(1).Stderr(), "went back: sink cloud .*404", "revision 3 is halted")
	awaitFleet("all run the first revision", 3, onFirst)
	wantSaid(command("status").Expect(0).Stdout(), "revision 1 for site=a is released", `gw-\d 1 1 reverted 3 `, `gw-\d 1 1 running .*ago`)

	// A wrong URL that takes everything, a canary that is killed meanwhile, and Ctrl-C.
	wrong := rig.NewReceiver(t, w.ledger).Up()
	rollout := deploy(bundleText(wrong.URL), "1h")
	trying := func(m fleet.Member) bool { return m.Revision == 4 }
	canary := nodes[awaitFleet("a canary runs it", 1, trying)[0].ID]
	rig.Await(t, "the wrong URL has taken events", func() bool { return wrong.Counts().Distinct > 0 })
	wantSaid(deploy(bundleText(w.cloud.URL), "200ms").Expect(1).Stderr(), "is rolling out revision 4")
	canary.Kill()
	canary.Start()
	rig.Await(t, "the canary tries again", func() bool { return strings.Contains(canary.Stderr(), "trying a revision") })
	rollout.Signal(syscall.SIGINT)
	wantSaid(rollout.Expect(1).Stderr(), "revision 4 is halted")
	awaitFleet("all run the first revision", 3, onFirst)

	for _, load := range loads {
		load.AwaitAccepted(1)
		load.Stop()
	}
	t.Log(w.cloud.AwaitAll(t))
}

func TestARolloutOutlivesTheLeaderOfACluster(t *testing.T) {
	w := newWorld(t)
	servers, urls := brokers.StartNATSCluster(t)
	w.keys = "url: " + urls
	for i := range 3 {
		w.add(fmt.Sprint("gw-", i)).start()
	}
	for _, n := range w.nodes {
		n.awaitContact()
	}
	var operator *fleet.Operator
	keys, err := registry.ParseFleet("", []byte("fleet: {"+w.keys+"}"))
	rig.Must(t, err)
	rig.Await(t, "the bucket answers", func() bool {
		operator, err = fleet.Connect(context.Background(), keys, new(net.Dialer).DialContext)
		return err == nil
	})
	defer operator.Close()
	d := w.bundle(w.cloud.URL)
	d.Timeout = 3 * rig.Patience // each request that the lost leader takes with it costs a time-out
	d.Lease, d.Say = rig.Patience, func(line string) {
		leader := slices.IndexFunc(servers, func(s *brokers.NATS) bool { return s.Server != nil && s.JetStreamIsStreamLeader("$G", "KV_outfall") })
		if strings.HasPrefix(line, "wave 2") && leader >= 0 {
			servers[leader].Stop()
		}
	}
	if outcome, err := operator.Deploy(t.Context(), d); err != nil || outcome.Halted != "" {
		t.Fatalf("%+v, %v", outcome, err)
	}
	for _, n := range w.nodes {
		n.awaitState(fleet.Running, 1)
	}
}
