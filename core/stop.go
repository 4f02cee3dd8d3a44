package core

import (
	"context"
	"sync"
	"time"
)

// drainAtStop is how long a stopping node goes on delivering its backlog.
const drainAtStop = 2 * time.Second

// stopSources also ends reloading.
func (n *Node) stopSources() {
	n.stopping.Store(true)
	n.changing.Lock()
	defer n.changing.Unlock()
	n.listeners.KeepOnly(nil)
	for _, s := range n.store.Streams() {
		s.Hurry()
	}
	each(n.sources, (*source).stop)
}

// Stop stops the sources, gives the sinks a moment to catch up, and writes the
// cursors. It is called once.
func (n *Node) Stop() error {
	n.stopping.Store(true)
	n.leaveFleet()
	n.stopSources()
	n.changing.Lock()
	n.stopped = true
	ctx, cancel := context.WithTimeout(context.Background(), drainAtStop)
	defer cancel()
	downstream(n.sinks, func(s *sink) { s.drainWhileWorking(ctx) })
	each(n.sinks, (*sink).stop)
	n.changing.Unlock()
	n.sampler.stop()
	if n.admin != nil {
		n.admin.Close()
	}
	n.link.Close()
	return n.store.Close()
}

// downstream runs do on each consumer once it has run on those that feed its stream.
func downstream(all []*sink, do func(*sink)) {
	feeders := map[string]*sync.WaitGroup{}
	for _, s := range all {
		for _, stream := range s.feeds() {
			if feeders[stream] == nil {
				feeders[stream] = new(sync.WaitGroup)
			}
			feeders[stream].Add(1)
		}
	}
	each(all, func(s *sink) {
		if before := feeders[s.def.Stream]; before != nil {
			before.Wait()
		}
		do(s)
		for _, stream := range s.feeds() {
			feeders[stream].Done()
		}
	})
}

// each runs do on all items at once, so that the slowest bounds the time.
func each[T any](items []T, do func(T)) {
	var group sync.WaitGroup
	for _, item := range items {
		group.Go(func() { do(item) })
	}
	group.Wait()
}
