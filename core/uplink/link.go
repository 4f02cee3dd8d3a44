// Package uplink shares one link among the sinks: their rate limits, priorities
// and interfaces, and the day's budget. What to do is decided in policy; this
// package has the sockets, the clocks and the file.
//
// Invariants:
//   - It delays sends and cuts them short, and never settles an event.
//   - The stored spending is never behind the real one, but for replies.
//   - No sink writes past its allowance.
//   - A sink that no rule applies to pays one atomic load for each read and
//     write, and a node without a budget or an interface runs no goroutine here.
package uplink

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
)

// watchEvery is how often interfaces and the budget's day are looked at.
const watchEvery = time.Second

// Options is what a link takes from its node.
type Options struct {
	// Dir is the data directory, which holds the budget's file.
	Dir string
	Now func() policy.Moment
	Log *slog.Logger
}

// Sink is what the link must know of a sink.
type Sink struct {
	ID string
	policy.LinkUse
	// Local is set if it uses no network, and Yields if it is to keep the link's queue short at any priority.
	Local, Yields bool
}

// Link is a node's uplink. The zero Link has no rules.
type Link struct {
	// own is the port of the node's own traffic.
	own     Port
	counted sockets.Dialer

	mu       sync.Mutex
	settings policy.Uplink
	ports    map[string]*Port
	// budget stays once it has been opened, since sends may still hold it.
	budget       *budget
	stopWatching func()
}

// Configure applies a definition, also to the connections that are open. It is
// not called at the same time as itself or Close.
func (l *Link) Configure(o Options, settings policy.Uplink, sinks []Sink) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endWatch()
	var spending *budget
	if settings.BytesPerDay > 0 {
		if l.budget == nil {
			l.budget = openBudget(o)
		}
		spending = l.budget
		spending.setLease(settings.Lease())
	}
	before := l.ports
	l.settings, l.ports = settings, make(map[string]*Port, len(sinks))
	for _, s := range sinks {
		if l.ports[s.ID] = before[s.ID]; before[s.ID] == nil {
			l.ports[s.ID] = new(Port)
		}
	}
	var bound []*Port
	for _, s := range sinks {
		r := l.rulesFor(s, sinks, spending)
		if l.ports[s.ID].rules.Store(r); r != nil && r.device != nil {
			bound = append(bound, l.ports[s.ID])
		}
	}
	l.own.rules.Store(&rules{LinkUse: policy.LinkUse{Thrifty: settings.Metered}, budget: spending, allowance: unlimited})
	if spending != nil || len(bound) > 0 {
		l.watch(spending, bound)
	}
}

// rules is how one sink uses the link. It does not change once a port has it.
type rules struct {
	policy.LinkUse
	// device is nil unless the sink is bound to one.
	device *device
	// budget is nil unless the sink spends one, up to allowance.
	budget    *budget
	allowance int64
	// yields is set if it keeps the link's queue short, for the sinks above or for its own new events.
	yields bool
	above  []*Port
	// watched is set if others ask whether it is sending.
	watched bool
}

// rulesFor gives nil if there are none.
func (l *Link) rulesFor(s Sink, all []Sink, spending *budget) *rules {
	r := &rules{LinkUse: s.LinkUse}
	if !s.Local {
		top := true
		for _, other := range all {
			if !other.Local && other.Priority > s.Priority {
				r.above, top = append(r.above, l.ports[other.ID]), top && !other.Metered
			}
		}
		r.yields = s.Yields || len(r.above) > 0
		r.watched = slices.ContainsFunc(all, func(other Sink) bool { return !other.Local && other.Priority < s.Priority })
		if s.Metered && spending != nil {
			r.budget, r.allowance = spending, l.settings.Allowance(top)
		}
		if s.Interface != "" {
			r.device = &device{name: s.Interface}
		}
	}
	if r.RateLimit == (policy.RateLimit{}) && !r.Thrifty && !r.yields && !r.watched && r.budget == nil && r.device == nil {
		return nil
	}
	return r
}

func (l *Link) watch(spending *budget, bound []*Port) {
	stop, stopped := make(chan struct{}), make(chan struct{})
	l.stopWatching = func() {
		close(stop)
		<-stopped
	}
	go func() {
		defer close(stopped)
		tick := time.NewTicker(watchEvery)
		defer tick.Stop()
		for {
			select {
			case <-stop:
				return
			case <-tick.C:
			}
			for _, p := range bound {
				p.dropStranded()
			}
			if spending != nil {
				spending.advance()
			}
		}
	}()
}

func (l *Link) endWatch() {
	if l.stopWatching != nil {
		l.stopWatching()
		l.stopWatching = nil
	}
}

// Port gives a sink's way onto the link, or nil for one that Configure did not list.
func (l *Link) Port(id string) *Port {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ports[id]
}

// Dial opens a connection of the node's own. It spends the budget, and is never held back.
func (l *Link) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return l.own.Dialer(&l.counted)(ctx, network, address)
}

// Stats describes the link.
func (l *Link) Stats() status.Uplink {
	l.mu.Lock()
	settings, spending := l.settings, l.budget
	l.mu.Unlock()
	stats := status.Uplink{Metered: settings.Metered}
	if settings.BytesPerDay > 0 {
		day := spending.today()
		stats.Budget = &status.Budget{
			BytesPerDay: int64(settings.BytesPerDay), ReserveBytes: int64(settings.Reserve),
			SpentBytes: day.Spent, RenewsSeconds: day.Left.Seconds(),
		}
	}
	return stats
}

// Close stores exactly what has been spent.
func (l *Link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.endWatch(); l.budget != nil {
		l.budget.close()
	}
}
