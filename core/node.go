// Package core runs a node, and reconciles it with a definition.
//
// Invariants:
//   - A definition that cannot be applied changes nothing.
//   - Only what changed restarts, and a listening socket outlives its source.
//   - Cursors exist on disk before the sources that feed them start.
//   - Reload and Stop finish in bounded time, whatever the destinations do.
package core

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/admin"
	"github.com/outfall/outfall/core/forecast"
	"github.com/outfall/outfall/core/logs"
	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/wal"
)

// lookEvery paces the waits for states that nothing signals.
const lookEvery = 20 * time.Millisecond

// Options is what a node takes from its process.
type Options struct {
	Log     *slog.Logger
	Stdin   io.Reader
	Stdout  io.Writer
	Version string
	// File is the path of the node's file, and Load reads it again, for ReloadFile.
	File string
	Load func() (*registry.Definition, error)
	// Reloading, if set, is called as a reload begins, and what it gives as that ends.
	Reloading func() (ended func())
	// Faults is nil outside tests.
	Faults wal.Faults
	// Built is the build's date, and Clock the machine's; see streams.Options.
	Built time.Time
	Clock streams.Machine
}

// Node is a running node.
type Node struct {
	options   Options
	log       *slog.Logger
	started   time.Time
	defaultID string
	store     *streams.Store
	registry  *registry.Store
	listeners sockets.Listeners
	budget    *connectors.Budget
	admin     *admin.Server
	link      uplink.Link
	member    member
	wear      wear

	totalsAtStart map[cursorName]streams.Totals
	trends        forecast.Trends
	sampler       sampler

	// changing is held for all of a reload, a stop, or an operator's change to a sink.
	changing sync.Mutex
	stopped  bool
	stopping atomic.Bool

	// mu guards the rest, for readers. Writers hold changing too.
	mu      sync.Mutex
	def     *registry.Definition
	sources []*source
	sinks   []*sink
	reloads status.Reloads
}

// Start opens the data directory and runs a file's definition, together with
// the deployed revision. It waits for no destination,
// and a source that cannot start keeps trying.
func Start(def *registry.Definition, o Options) (*Node, error) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	n := &Node{
		options: o, log: slog.New(logs.Bounded(o.Log.Handler())), started: time.Now(),
		budget: connectors.NewBudget(policy.BudgetBytes), def: &registry.Definition{},
	}
	var err error
	if n.store, err = streams.Open(string(def.Node.DataDir), streams.Options{Log: n.log, Faults: o.Faults, Built: o.Built, Clock: o.Clock}); err != nil {
		return nil, err
	}
	if n.registry, err = registry.OpenStore(def, n.log, o.Faults); err == nil {
		def, err = n.withDeployed(def, true)
	}
	if err != nil {
		return nil, errors.Join(err, n.store.Close())
	}
	n.defaultID = defaultID(n.store)
	n.changing.Lock()
	defer n.changing.Unlock()
	def = n.undoTrial(def)
	if err := n.openStreams(def); err != nil {
		return nil, errors.Join(err, n.store.Close())
	}
	n.apply(def, func() {
		n.totalsAtStart = n.totals()
		n.store.Start()
	})
	n.startSampling()
	if def.Admin.Listen != "" {
		n.admin = admin.Serve(admin.Options{Address: def.Admin.Listen, TLS: def.Admin.TLS, DataDir: string(def.Node.DataDir), File: o.File, Log: n.log}, n)
	}
	return n, nil
}

// ID is node.id, or the default that stands for it.
func (n *Node) ID() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.id(n.def)
}

func (n *Node) id(def *registry.Definition) string {
	if def.Node.ID != "" {
		return def.Node.ID
	}
	return n.defaultID
}

func (n *Node) connectors() ([]*source, []*sink) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sources, n.sinks
}

// AwaitSources returns when each source is up, has failed to come up or is
// waiting for its broker, or ctx ends.
func (n *Node) AwaitSources(ctx context.Context) {
	until(ctx, func() bool {
		sources, _ := n.connectors()
		return !slices.ContainsFunc(sources, (*source).opening)
	})
}

// until returns when the condition holds or ctx ends.
func until(ctx context.Context, holds func() bool) {
	tick := time.NewTicker(lookEvery)
	defer tick.Stop()
	for !holds() {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}
