package core

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/core/forecast"
	"github.com/outfall/outfall/core/status"
)

// sampler is the loop that feeds the node's trends. It takes the node's lock
// on each round, so it also finds a deadlock there.
type sampler struct {
	// began is when the round under way did, or nil between rounds.
	began         atomic.Pointer[time.Time]
	closing, done chan struct{}

	// restingSinks is nil unless the last description had no lag. The node is
	// at rest while they stay its sinks, and stored stays what its sources and tasks have.
	restingSinks []*sink
	stored       uint64
}

func (n *Node) startSampling() {
	s := &n.sampler
	n.sample()
	s.closing, s.done = make(chan struct{}), make(chan struct{})
	go func() {
		defer close(s.done)
		tick := time.NewTicker(forecast.SampleEvery)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				n.sample()
			case <-s.closing:
				return
			}
		}
	}()
}

// sample spares a node at rest the cost of describing each of its streams.
func (n *Node) sample() {
	s, now := &n.sampler, time.Now()
	s.began.Store(&now)
	defer s.began.Store(nil)
	n.wear.note(now, n.written)
	sources, sinks := n.connectors()
	var stored uint64
	for _, source := range sources {
		stored += source.counts.events.Load()
	}
	for _, sink := range sinks {
		if sink.task != nil {
			stored += sink.task.Shared.Out.Load()
		}
	}
	if s.restingSinks != nil && stored == s.stored && slices.Equal(sinks, s.restingSinks) {
		n.trends.Repeat(now)
		return
	}
	node := n.describe()
	n.trends.Sample(&node)
	s.restingSinks, s.stored = sinks, stored
	if slices.ContainsFunc(node.Sinks, func(s status.Sink) bool { return s.LagEvents > 0 && s.State != status.Removed }) {
		s.restingSinks = nil
	}
}

func (s *sampler) stop() {
	close(s.closing)
	<-s.done
}

// Stuck is how long the slowest of the node's own loops has been in one step.
// No destination and no full log adds to it.
func (n *Node) Stuck() time.Duration {
	stuck := n.store.Stuck()
	if began := n.sampler.began.Load(); began != nil {
		stuck = max(stuck, time.Since(*began))
	}
	return stuck
}
