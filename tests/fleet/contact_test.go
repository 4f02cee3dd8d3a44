package fleet_test

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

func TestANodeRunsWhatItHasWithoutNATS(t *testing.T) {
	w := runningWorld(t, 1)
	n := w.nodes[0].awaitState(fleet.Running, 1)
	n.stop()
	w.nats.Stop()
	n.start().awaitError("refused")
	w.send()
	w.cloud.AwaitAll(t)
	w.nats.Start()
	n.awaitContact()
	w.release(w.bundle(w.cloud.URL))
	n.awaitState(fleet.Running, 2)
}

func TestAFleetRefusesTwoNodesWithOneID(t *testing.T) {
	w := runningWorld(t, 1)
	first, second := w.nodes[0], w.add("gw-0")
	second.start().awaitError(`another has the id "gw-0"`)
	w.awaitMember("gw-0", "has a rival", func(m fleet.Member) bool { return m.Rival != "" && m.Revision == 1 })
	if second.Revision().Number != 0 {
		t.Errorf("the refused node has deployed %+v", second.Revision())
	}
	second.stop()

	first.stop()
	first.fleetKeys += ", heartbeat: 100ms"
	first.start().awaitContact().stop()
	second.start().awaitContact().awaitState(fleet.Running, 1)
}

func TestAReloadChangesTheFleet(t *testing.T) {
	w := runningWorld(t, 1)
	n := w.nodes[0].awaitState(fleet.Running, 1)
	w.keys += ", bucket: other"
	n.fleetKeys = w.keys
	rig.Must(t, n.Reload(n.definition()))
	w.awaitMember(n.id, "is in the other bucket", func(fleet.Member) bool { return true })

	// The numbers start again there.
	canary, _ := w.divert(w.operator(), rig.Patience)
	canary.fleetKeys = ""
	rig.Must(t, n.Reload(n.definition()))
	if f := n.Stats().Fleet; f != nil {
		t.Errorf("the node still shows %+v", f)
	}
	w.cloud.AwaitAll(t)
}

func TestAChangeThroughTheAPIShowsAndStays(t *testing.T) {
	w := runningWorld(t, 1)
	n := w.nodes[0].awaitState(fleet.Running, 1)
	_, err := n.DeployBundle([]byte(bundleText(w.cloud.URL+"/local")), "api", "")
	rig.Must(t, err)
	n.awaitState(fleet.Modified, 1)
	hash := n.Revision().Hash
	w.deploy(w.bundle(rig.NewReceiver(t, w.ledger).URL))
	if n.awaitState(fleet.Reverted, 1); n.Revision().Hash != hash {
		t.Errorf("the node has not gone back to its own change: %+v", n.Revision())
	}
}

func TestHeartbeatsAreSmallAndWriteNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.nats.Start()
	n := w.add("gw")
	n.fleetKeys += ", heartbeat: 100ms"
	n.start().awaitContact()
	beats := make(chan *nats.Msg, 1024)
	_, err := w.nats.Connect().Conn().ChanSubscribe("$KV.outfall.node.gw", beats)
	rig.Must(t, err)
	for range 3 {
		select {
		case beat := <-beats:
			if len(beat.Data) > 256 || !strings.HasPrefix(string(beat.Data), `{"v":1,`) {
				t.Errorf("a heartbeat of %d bytes: %s", len(beat.Data), beat.Data)
			}
		case <-time.After(rig.Patience):
			t.Fatal("no heartbeat")
		}
	}
	if _, err := os.Stat(n.dataFile("fleet.json")); !os.IsNotExist(err) {
		t.Errorf("the node has written its record: %v", err)
	}
}

func TestValuesOfANewerVersionAreNotActedOn(t *testing.T) {
	w := runningWorld(t, 1)
	n := w.nodes[0].awaitState(fleet.Running, 1)
	store, err := w.nats.Connect().KeyValue(t.Context(), "outfall")
	rig.Must(t, err)
	if err := store.Purge(t.Context(), "node.gone"); err == nil {
		t.Error("the bucket allows rollups")
	}
	_, err = store.PutString(t.Context(), "node.future", `{"v":2}`)
	rig.Must(t, err)
	w.awaitMember("future", "is unreadable", func(m fleet.Member) bool {
		return m.State == fleet.Unreadable && strings.Contains(m.Reason, "version 2")
	})
	w.release(w.bundle(w.cloud.URL))

	_, err = store.PutString(t.Context(), "plan", `{"v":2}`)
	rig.Must(t, err)
	_, err = w.operator().Deploy(t.Context(), w.bundle(w.cloud.URL))
	wantError(t, err, "it has version 2, and this build reads version 1")
	n.stop()
	n.start().awaitContact().awaitState(fleet.Running, 2)
}

// documentedUsers are those of the very text that the manual shows.
func documentedUsers(t *testing.T) []*server.User {
	text := regexp.MustCompile("(?s)```conf\n(.*?)```").FindStringSubmatch(readFile(t, "../../docs/fleet.md"))[1]
	documented := new(server.Options)
	rig.Must(t, documented.ProcessConfigString("OPERATOR_PASSWORD: first\nGW_17_PASSWORD: second\n"+text))
	return documented.Users
}

func TestTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.nats.Options.Users = documentedUsers(t)
	w.nats.Start()
	w.keys += ", username: operator, password: first"

	n := w.add("gw-17")
	n.fleetKeys = "url: " + w.nats.URL + ", username: gw-17, password: second"
	n.start().awaitError("this user could not make it")
	w.operator()
	n.awaitContact()
	w.release(w.bundle(w.cloud.URL))
	w.release(w.bundle(w.cloud.URL + "/again"))
	n.awaitState(fleet.Running, 2)
	w.awaitMember(n.id, "has kept it", func(m fleet.Member) bool { return m.State == fleet.Running && m.Revision == 2 })

	// A node that was given another's credentials by mistake.
	mistaken := w.add("gw-18")
	mistaken.fleetKeys = n.fleetKeys
	mistaken.start().await("is not permitted", func(f *status.Fleet) bool {
		return f.LastError != nil && strings.Contains(strings.ToLower(f.LastError.Message), "permissions violation")
	})
	twin := w.add("gw-17")
	twin.fleetKeys = n.fleetKeys
	twin.start()
	w.awaitMember(n.id, "has a rival", func(m fleet.Member) bool { return m.Rival != "" })

	operator := w.operator()
	before, err := operator.Overview(t.Context(), nil)
	rig.Must(t, err)
	denials := make(chan error, 1)
	conn, err := nats.Connect(w.nats.URL, nats.UserInfo("gw-17", "second"), nats.Timeout(rig.Patience),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denials <- err }))
	rig.Must(t, err)
	defer conn.Close()
	for _, subject := range []string{
		"$KV.outfall.plan", "$KV.outfall.bundle." + before.Released[0].ID, "$KV.outfall.node.gw-18", "$KV.outfall.rival.gw-18",
		"$JS.API.STREAM.PURGE.KV_outfall", "$JS.API.STREAM.DELETE.KV_outfall", "$JS.API.CONSUMER.CREATE.KV_outfall", "_OUTFALL.outfall.gw-18",
	} {
		rig.Must(t, conn.Publish(subject, nil))
		select {
		case err := <-denials:
			wantError(t, err, `Publish to "`+subject+`"`)
		case <-time.After(rig.Patience):
			t.Fatalf("a node may publish to %s", subject)
		}
	}
	after, err := operator.Overview(t.Context(), nil)
	rig.Must(t, err)
	if !reflect.DeepEqual(before.Released, after.Released) || len(after.Nodes) != 1 {
		t.Errorf("the fleet was %+v, and is %+v", before, after)
	}

	// The limit that the manual states: the server's answer goes where the asker says.
	twin.stop()
	mistaken.stop()
	w.nodes = w.nodes[:1]
	_, interrupt := w.divert(operator, 2*rig.Patience)
	rig.Must(t, conn.PublishRequest("$JS.API.STREAM.INFO.KV_outfall", "$KV.outfall.plan", nil))
	watcher := w.operator()
	rig.Await(t, "the plan is spoilt", func() bool {
		_, err = watcher.Overview(t.Context(), nil)
		return err != nil
	})
	wantError(t, err, "the fleet's plan cannot be read")
	interrupt()
	n.fleetKeys += ", heartbeat: 1h" // to read the plan now
	rig.Must(t, n.Reload(n.definition()))
	n.awaitState(fleet.Running, 2)
	w.cloud.AwaitAll(t)
}

func TestTheFleetSpendsTheBudgetAndIsNotHeldBackByIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.nats.Start()
	n := w.add("gw")
	n.nodeKeys, n.fleetKeys = "uplink: {bytes_per_day: 1KiB}", n.fleetKeys+", heartbeat: 100ms"
	n.start()
	rig.Await(t, "heartbeats have spent the budget many times", func() bool { return n.Stats().Uplink.Budget.SpentBytes > 5<<10 })
}
