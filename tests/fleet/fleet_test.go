// Package fleet_test runs fleets of real nodes against real NATS servers, all in
// this process; and, under the tag interop, the built binary.
package fleet_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/httppush"
	"github.com/outfall/outfall/connectors/httpsource"
	"github.com/outfall/outfall/core"
	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/rig"
)

var kinds = connectors.Kinds{Sources: []connectors.SourceKind{httpsource.SourceKind}, Sinks: []connectors.SinkKind{httppush.SinkKind}}

// world is a NATS server, nodes that each take numbered events, and the destination of all of those.
type world struct {
	t    testing.TB
	nats *brokers.NATS
	// keys is the inside of the key fleet, for nodes and operators alike.
	keys   string
	ledger *rig.Ledger
	cloud  *rig.Receiver
	nodes  []*node
}

func newWorld(t testing.TB) *world {
	server := brokers.NewNATS(t)
	w := &world{t: t, nats: server, keys: "url: " + server.URL, ledger: &rig.Ledger{Corpus: rig.Telemetry(1, 100)}}
	w.cloud = rig.NewReceiver(t, w.ledger).Up()
	return w
}

// runningWorld has nodes that run revision 1, which sends to the cloud.
func runningWorld(t *testing.T, nodes int) *world {
	t.Parallel()
	w := newWorld(t)
	w.nats.Start()
	for i := range nodes {
		w.add(fmt.Sprint("gw-", i)).start().awaitContact()
	}
	w.release(w.bundle(w.cloud.URL))
	return w
}

type node struct {
	*core.Node
	*world
	id, dir, ingest string
	// labels and fleetKeys are the insides of those keys; without the latter the file has no fleet.
	labels, fleetKeys string
	// nodeKeys goes into the key node.
	nodeKeys string
}

func (w *world) add(id string) *node {
	n := &node{world: w, id: id, dir: w.t.TempDir(), ingest: rig.Address(w.t), labels: "site: a", fleetKeys: w.keys}
	w.nodes = append(w.nodes, n)
	w.t.Cleanup(n.stop)
	return n
}

func (n *node) definition() *registry.Definition {
	n.t.Helper()
	text := fmt.Sprintf("node: {id: %q, labels: {%s}, min_free: 1MiB, %s}\nadmin: {listen: none, allow: {}}\nsources: [{%s}]\n", n.id, n.labels, n.nodeKeys, rig.HTTPSource("ingest", n.ingest))
	if n.fleetKeys != "" {
		text += "fleet: {" + n.fleetKeys + "}\n"
	}
	def, err := registry.Parse(filepath.Join(n.dir, "node.yaml"), []byte(text), registry.Options{Kinds: kinds})
	rig.Must(n.t, err)
	return def
}

func (n *node) start() *node {
	n.t.Helper()
	var err error
	n.Node, err = core.Start(n.definition(), core.Options{})
	rig.Must(n.t, err)
	return n
}

func (n *node) stop() {
	if n.Node != nil {
		rig.Must(n.t, n.Stop())
		n.Node = nil
	}
}

func (n *node) await(what string, holds func(*status.Fleet) bool) *node {
	n.t.Helper()
	waited := false
	defer func() {
		if !waited {
			n.t.Logf("%s: %+v", n.id, n.Stats().Fleet)
		}
	}()
	rig.Await(n.t, n.id+" "+what, func() bool { return holds(n.Stats().Fleet) })
	waited = true
	return n
}

func (n *node) awaitContact() *node {
	n.t.Helper()
	return n.await("is connected", func(f *status.Fleet) bool { return f.Connected })
}

func (n *node) awaitState(state fleet.State, revision uint64) *node {
	n.t.Helper()
	return n.await(fmt.Sprint("is ", state, " and runs revision ", revision), func(f *status.Fleet) bool {
		return f.State == string(state) && f.Revision == revision
	})
}

func (n *node) awaitError(part string) {
	n.t.Helper()
	n.await("says "+part, func(f *status.Fleet) bool { return f.LastError != nil && strings.Contains(f.LastError.Message, part) })
}

func (n *node) sink(id string) status.Sink {
	n.t.Helper()
	sinks := n.Stats().Sinks
	i := slices.IndexFunc(sinks, func(s status.Sink) bool { return s.ID == id })
	if i < 0 {
		n.t.Fatalf("%s has no sink %s", n.id, id)
	}
	return sinks[i]
}

func (n *node) dataFile(name string) string { return filepath.Join(n.dir, "outfall-data", name) }

// send has every running node take some events.
func (w *world) send() {
	w.t.Helper()
	for _, n := range w.nodes {
		if n.Node != nil {
			rig.Await(w.t, n.id+" is ready", func() bool { return n.Ready() == nil })
			w.ledger.Send(w.t, rig.Load{URL: "http://" + n.ingest + "/ingest", Events: 8, PerRequest: 8})
		}
	}
}

func bundleText(url string, more ...string) string {
	return "sinks: [{" + strings.Join(append([]string{rig.PushSink("cloud", url, rig.Eager)}, more...), "}, {") + "}]\n"
}

func (w *world) parse(text string) *registry.Bundle {
	w.t.Helper()
	bundle, err := registry.ParseBundle("bundle.yaml", []byte(text), kinds)
	rig.Must(w.t, err)
	return bundle
}

// bundle has the sink cloud, and more.
func (w *world) bundle(url string, more ...string) fleet.Deployment {
	return fleet.Deployment{
		Bundle: w.parse(bundleText(url, more...)), By: "a test", Canaries: 1,
		Observe: 50 * time.Millisecond, Timeout: rig.Patience, Lease: 2 * rig.Patience, Say: func(string) {},
	}
}

func (w *world) connect(dial registry.Dial) *fleet.Operator {
	w.t.Helper()
	keys, err := registry.ParseFleet("operator.yaml", []byte("fleet: {"+w.keys+"}"))
	rig.Must(w.t, err)
	operator, err := fleet.Connect(context.Background(), keys, dial)
	rig.Must(w.t, err)
	w.t.Cleanup(operator.Close)
	return operator
}

func (w *world) operator() *fleet.Operator { return w.connect(new(net.Dialer).DialContext) }

func (w *world) deploy(d fleet.Deployment) *fleet.Outcome {
	w.t.Helper()
	outcome, err := w.operator().Deploy(context.Background(), d)
	rig.Must(w.t, err)
	return outcome
}

func (w *world) release(d fleet.Deployment) *fleet.Outcome {
	w.t.Helper()
	outcome := w.deploy(d)
	if outcome.Halted != "" || len(outcome.Failed) > d.MaxFailures {
		w.t.Fatalf("the revision was not released: %+v", outcome)
	}
	return outcome
}

// begin starts a rollout whose first wave never ends, and returns once its canary runs
// it. interrupt is Ctrl-C, and gives the outcome, which is nil if it could not be stored.
func (w *world) begin(operator *fleet.Operator, d fleet.Deployment) (canary *node, interrupt func() *fleet.Outcome) {
	w.t.Helper()
	d.Observe = time.Hour
	ctx, cancel := context.WithCancel(context.Background())
	var outcome *fleet.Outcome
	done := make(chan struct{})
	go func() {
		defer close(done)
		outcome, _ = operator.Deploy(ctx, d)
	}()
	interrupt = func() *fleet.Outcome {
		cancel()
		<-done
		return outcome
	}
	w.t.Cleanup(func() { interrupt() })
	rig.Await(w.t, "a canary runs the revision", func() bool {
		for _, n := range w.nodes {
			if f := n.Stats().Fleet; f.State == string(fleet.Trying) && f.Revision == f.About {
				canary = n
			}
		}
		return canary != nil
	})
	return canary, interrupt
}

// awaitMember waits until an operator sees a node so.
func (w *world) awaitMember(id, what string, holds func(fleet.Member) bool) {
	w.t.Helper()
	operator := w.operator()
	rig.Await(w.t, "an operator sees that "+id+" "+what, func() bool {
		view, err := operator.Overview(context.Background(), nil)
		rig.Must(w.t, err)
		return slices.ContainsFunc(view.Nodes, func(m fleet.Member) bool { return m.ID == id && holds(m) })
	})
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got the error %v, want one with %q", err, part)
	}
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(data)
}
