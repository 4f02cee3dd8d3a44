package core

import (
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

// reprieve keeps a revision that is on trial from dropping events that the one
// before it would keep. It holds that one's limits; the zero value holds none.
type reprieve struct {
	streams   map[streams.Name]policy.Stream
	consumers map[cursorName]policy.Consumer
	// used is set once it has put something off.
	used bool
}

func reprieveOf(earlier *registry.Definition) reprieve {
	r := reprieve{streams: map[streams.Name]policy.Stream{}, consumers: map[cursorName]policy.Consumer{}}
	for _, s := range earlier.Streams {
		r.streams[streams.Name{ID: s.ID}] = s.Stream
	}
	for _, s := range consumers(earlier) {
		r.streams[streams.Name{ID: s.ID, Dead: true}] = s.DeadLetters.Stream()
		r.consumers[cursorName{s.Stream, s.ID}] = s.Consumer
	}
	return r
}

// stream gives the settings to apply in the place of those wanted.
func (r *reprieve) stream(name streams.Name, wanted policy.Stream) policy.Stream {
	old, known := r.streams[name]
	if !known {
		return wanted
	}
	s := wanted
	s.WAL.MaxBytes, s.WAL.Retain = max(s.WAL.MaxBytes, old.WAL.MaxBytes), max(s.WAL.Retain, old.WAL.Retain)
	if old.WAL.OnFull == policy.FullBlock {
		s.WAL.OnFull = policy.FullBlock
	}
	if !s.WAL.Enabled && !old.WAL.Enabled { // the ring has the only copy
		s.Buffer = old.Buffer
	}
	r.used = r.used || s != wanted
	return s
}

// consumer gives the claim on its stream that a sink has for now.
func (r *reprieve) consumer(s *registry.Sink) policy.Consumer {
	c := s.Consumer
	if old := r.consumers[cursorName{s.Stream, s.ID}]; old.Required && (!c.Required || c.MaxLag != nil) {
		c.Required, c.MaxLag, r.used = true, old.MaxLag, true
	}
	return c
}

// addReaders adds to each stream's readers those that it had. With the log off,
// one that reads nothing would soon hold up the publishers, so it is left out.
func (r *reprieve) addReaders(readers map[string][]string) {
	defined := map[cursorName]bool{}
	for stream, ids := range readers {
		for _, id := range ids {
			defined[cursorName{stream, id}] = true
		}
	}
	for name := range r.consumers {
		if !defined[name] && r.streams[streams.Name{ID: name.stream}].WAL.Enabled {
			readers[name.stream], r.used = append(readers[name.stream], name.sink), true
		}
	}
}

// endReprieve applies what was put off. changing is held.
func (n *Node) endReprieve() {
	used := n.member.reprieve.used
	if n.member.reprieve = (reprieve{}); used && !n.stopping.Load() {
		n.apply(n.def, n.flushCursors)
	}
}
