package fleet_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

func TestARolloutGoesInWavesToTheNodesThatMatch(t *testing.T) {
	w := runningWorld(t, 3)
	other := w.add("elsewhere.example") // its id is no token of a key
	other.labels = "site: b"
	other.start().awaitState(fleet.Running, 1)

	second := rig.NewReceiver(t, w.ledger).Up()
	d := w.bundle(w.cloud.URL, rig.PushSink("second", second.URL, rig.Eager))
	var waves []int
	d.Selector, d.Say = fleet.Selector{"site=a"}, func(line string) {
		if strings.HasPrefix(line, "wave") {
			waves = append(waves, strings.Count(line, "gw-"))
		}
	}
	if outcome := w.release(d); len(outcome.Passed) != 3 || !slices.Equal(waves, []int{1, 2}) {
		t.Fatalf("%+v, in waves of %v", outcome, waves)
	}
	for _, n := range w.nodes[:3] {
		n.awaitState(fleet.Running, 2)
	}
	if other.Revision().Number != 1 {
		t.Errorf("a node that does not match has deployed %+v", other.Revision())
	}
	other.labels = "site: a"
	rig.Must(t, other.Reload(other.definition()))
	other.awaitState(fleet.Running, 2)
	w.send()
	w.cloud.AwaitAll(t)
	second.AwaitAll(t)
}

func TestABadBundleStopsAtTheFirstNodeAndLosesNothing(t *testing.T) {
	answering := func(code int) func(*world) fleet.Deployment {
		return func(w *world) fleet.Deployment {
			return w.bundle(rig.NewReceiver(w.t, w.ledger).Serve(rig.Always(code)).URL)
		}
	}
	closed := func(w *world) fleet.Deployment { return w.bundle(rig.NewReceiver(w.t, w.ledger).URL) }
	w := runningWorld(t, 3)
	for _, c := range []struct {
		name    string
		bundle  func(*world) fleet.Deployment
		backlog bool
		state   fleet.State
		reason  string
	}{
		{"does not validate", func(w *world) fleet.Deployment {
			return w.bundle(w.cloud.URL, "stream: nowhere, "+rig.PushSink("second", w.cloud.URL))
		}, true, fleet.Refused, "nowhere"},
		{"uses a secret that is not allowed", func(w *world) fleet.Deployment {
			return w.bundle(w.cloud.URL, rig.PushSink("second", w.cloud.URL, `headers: {Authorization: "${env:HOME}"}`))
		}, false, fleet.Refused, "not_allowed"},
		{"nothing listens, and no events flow", closed, false, fleet.Reverted, "fails its check (refused)"},
		{"404, and no events flow", answering(http.StatusNotFound), false, fleet.Reverted, "fails its check (missing)"},
		{"nothing listens", closed, true, fleet.Reverted, "refused"},
		{"400", answering(http.StatusBadRequest), true, fleet.Reverted, "failed on"},
	} {
		if c.backlog {
			w.cloud.Down()
			w.send()
		}
		var before []uint64
		for _, n := range w.nodes {
			before = append(before, n.Revision().Number)
		}
		outcome := w.deploy(c.bundle(w))
		if outcome.Halted == "" || len(outcome.Failed) != 1 || len(outcome.Passed) > 0 {
			t.Fatalf("%s: %+v", c.name, outcome)
		}
		w.cloud.Up()
		for i, n := range w.nodes {
			if reason, failed := outcome.Failed[n.id]; failed {
				if n.awaitState(c.state, 1); !strings.Contains(reason, c.reason) {
					t.Errorf("%s: the reason is %q", c.name, reason)
				}
			} else if n.Revision().Number != before[i] {
				t.Errorf("%s: it came to %s too", c.name, n.id)
			}
		}
		w.send()
		w.cloud.AwaitAll(t)
		for _, n := range w.nodes {
			rig.Await(t, "the sink has caught up", func() bool { return n.sink("cloud").LagEvents == 0 })
			if letters := n.sink("cloud").Letters; letters.Pending > 0 {
				t.Errorf("%s: %s is left with %+v", c.name, n.id, letters)
			}
		}
	}
}

// divert begins a rollout to a wrong URL that takes everything, and lets it take some.
func (w *world) divert(operator *fleet.Operator, lease time.Duration) (canary *node, interrupt func() *fleet.Outcome) {
	wrong := rig.NewReceiver(w.t, w.ledger).Up()
	d := w.bundle(wrong.URL)
	d.Lease = lease
	canary, interrupt = w.begin(operator, d)
	rig.Await(w.t, "the wrong URL has taken events", func() bool {
		w.send()
		return wrong.Counts().Distinct > 0
	})
	return canary, interrupt
}

func TestAHaltTakesBackWhatAWrongURLHasTaken(t *testing.T) {
	w := runningWorld(t, 2)
	canary, interrupt := w.divert(w.operator(), rig.Patience)

	_, err := w.operator().Deploy(t.Context(), w.bundle(w.cloud.URL))
	wantError(t, err, "a test is rolling out revision 2")

	_, err = w.operator().Halt(t.Context(), "it looks wrong")
	rig.Must(t, err)
	canary.awaitState(fleet.Running, 1)
	if outcome := interrupt(); outcome.Halted != "it looks wrong" {
		t.Errorf("the command says %+v", outcome)
	}
	w.cloud.AwaitEachOnce(t)
	_, err = w.operator().Halt(t.Context(), "again")
	wantError(t, err, "no rollout is under way")
}

func TestASinkThatAHaltedRevisionReplacedMissesNothing(t *testing.T) {
	w := runningWorld(t, 1)
	latest := func(id, url string) fleet.Deployment {
		return w.deployment("sinks: [{start_from: latest, " + rig.PushSink(id, url, rig.Eager) + "}]")
	}
	w.release(latest("cloud", w.cloud.URL))
	w.nodes[0].awaitState(fleet.Running, 2)
	wrong := rig.NewReceiver(t, w.ledger).Up()
	canary, interrupt := w.begin(w.operator(), latest("renamed", wrong.URL))
	w.send()
	wrong.AwaitAll(t)
	interrupt()
	canary.awaitState(fleet.Running, 2)
	w.cloud.AwaitEachOnce(t)
}

// shortenLease has the plan of a rollout that began with a lease of rig.Patience say another, and wakes a node.
func (w *world) shortenLease(n *node, lease time.Duration) {
	js := w.nats.Connect()
	store, err := js.KeyValue(context.Background(), "outfall")
	rig.Must(w.t, err)
	plan, err := store.Get(context.Background(), "plan")
	rig.Must(w.t, err)
	key := func(d time.Duration) string { return fmt.Sprint(`"lease_ns":`, d.Nanoseconds()) }
	_, err = store.PutString(context.Background(), "plan", strings.Replace(string(plan.Value()), key(rig.Patience), key(lease), 1))
	rig.Must(w.t, err)
	rig.Must(w.t, js.Conn().Publish("_OUTFALL.outfall."+n.id, nil))
}

func TestARolloutEndsForGoodWhenItsOperatorFallsSilent(t *testing.T) {
	w := runningWorld(t, 1)
	asleep, sleep := context.WithCancel(t.Context())
	defer sleep()
	slept, awake := make(chan struct{}), make(chan struct{})
	wake := sync.OnceFunc(func() { close(awake) })
	defer wake()
	var once sync.Once
	operator := w.connect(func(ctx context.Context, network, address string) (net.Conn, error) {
		if asleep.Err() != nil {
			once.Do(func() { close(slept) })
			<-awake
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(asleep, func() { conn.Close() })
		}
		return conn, err
	})
	canary, interrupt := w.divert(operator, rig.Patience)
	sleep()
	<-slept
	w.shortenLease(canary, 500*time.Millisecond)
	canary.awaitState(fleet.Running, 1)
	w.cloud.AwaitAll(t)
	wake()
	if outcome := interrupt(); outcome == nil || !strings.Contains(outcome.Halted, "stopped answering") {
		t.Errorf("the command says %+v", outcome)
	}
}

func TestANodeThatRestartsInATrialGoesBackWithoutNATS(t *testing.T) {
	w := runningWorld(t, 1)
	canary, interrupt := w.divert(w.operator(), rig.Patience)
	canary.stop()
	canary.fleetKeys = "url: nats://" + rig.Address(t)
	canary.start().awaitState(fleet.Running, 1)
	w.cloud.AwaitAll(t)

	// It may have been the power, so the revision has one more chance.
	canary.fleetKeys = w.keys
	rig.Must(t, canary.Reload(canary.definition()))
	canary.awaitState(fleet.Trying, 2)
	w.send()
	canary.stop()
	canary.start().awaitState(fleet.Reverted, 1)
	w.cloud.AwaitAll(t)
	if outcome := interrupt(); outcome.Halted == "" {
		t.Errorf("the command says %+v", outcome)
	}
}

func TestOnlyWhatTheRevisionChangedCountsAgainstIt(t *testing.T) {
	w := runningWorld(t, 1)
	n := w.nodes[0]
	w.cloud.Down()
	w.send()
	rig.Await(t, "the sink fails", func() bool { return n.sink("cloud").State.Failing() })
	w.release(w.bundle(w.cloud.URL, rig.PushSink("wifi", w.cloud.URL, "interface: nosuch0")))
	if n.awaitState(fleet.Running, 2); n.sink("wifi").State != status.Waiting {
		t.Errorf("the new sink is %+v", n.sink("wifi"))
	}
	w.awaitMember(n.id, "has a backlog", func(m fleet.Member) bool { return m.Revision == 2 && m.BacklogEvents == 16 && m.Failing == 1 })
}

func TestSomeFailuresMayBeTolerated(t *testing.T) {
	w := runningWorld(t, 3)
	refusing := rig.NewReceiver(t, w.ledger)
	var first sync.Once
	d := w.bundle(refusing.URL)
	d.MaxFailures, d.Say = 1, func(line string) {
		if strings.Contains(line, "went back") {
			first.Do(func() { refusing.Up() })
		}
	}
	if outcome := w.release(d); len(outcome.Passed) != 2 || len(outcome.Failed) != 1 {
		t.Errorf("%+v", outcome)
	}
}

func TestANodeThatWasAwayCatchesUpButNotWithAHaltedRevision(t *testing.T) {
	w := runningWorld(t, 2)
	away := w.nodes[1]
	away.awaitState(fleet.Running, 1).stop()
	away.fleetKeys += ", heartbeat: 100ms"
	away.start().awaitContact().stop()
	w.awaitMember(away.id, "is offline", func(m fleet.Member) bool { return m.State == fleet.Offline && m.Revision == 1 })
	if outcome := w.release(w.bundle(w.cloud.URL + "/new")); !slices.Equal(outcome.Absent, []string{away.id}) {
		t.Errorf("%+v", outcome)
	}
	bad := w.bundle(rig.NewReceiver(t, w.ledger).URL)
	if outcome := w.deploy(bad); outcome.Halted == "" {
		t.Fatalf("%+v", outcome)
	}
	away.start().awaitState(fleet.Running, 2)
	w.add("late").start().awaitState(fleet.Running, 2)
	if deployed := away.Revision().Number; deployed != 2 {
		t.Errorf("it has deployed %d revisions, want 2", deployed)
	}
}

func TestABundleIsRefusedBeforeItIsStored(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.nats.Options.MaxPayload, w.nats.Options.JetStreamDomain = 8<<10, "hub"
	w.keys += ", domain: hub"
	w.nats.Start()
	operator := w.operator()
	deploy := func(d fleet.Deployment) error {
		_, err := operator.Deploy(t.Context(), d)
		return err
	}
	sized := func(bytes int) fleet.Deployment {
		return w.bundle(w.cloud.URL, "description: "+strings.Repeat("x", bytes)+", "+rig.PushSink("second", w.cloud.URL))
	}
	wantError(t, deploy(w.bundle(w.cloud.URL)), "no node is there")
	for _, d := range []fleet.Deployment{
		w.bundle("http://user:hunter2@127.0.0.1:1/"),
		w.bundle(w.cloud.URL, rig.PushSink("second", w.cloud.URL, "headers: {Authorization: hunter2}")),
	} {
		err := deploy(d)
		if wantError(t, err, "literal"); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error shows the secret: %v", err)
		}
	}
	wantError(t, deploy(sized(7<<10)), "leaves room for 7168")
	if stored := w.nats.Stored("KV_outfall"); stored > 0 {
		t.Errorf("the bucket holds %d values", stored)
	}
	w.add("gw").start().awaitContact()
	w.release(sized(6700))
	mistyped := w.bundle(w.cloud.URL)
	mistyped.Selector = fleet.Selector{"Site!=a"}
	wantError(t, deploy(mistyped), `has the label "Site"`)
}
