package steps

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/streams/event"
)

// place is where a table keeps an entry, counted from 1.
type place uint32

// queue names one of a table's two orders. Only window uses the second.
type queue uint8

const (
	active queue = iota
	quiet
)

// entry is a step's state for one key. It never moves, and it holds no pointer
// unless the state does, so the collector has nothing to follow.
type entry[T any] struct {
	// room holds the key, unless that is long.
	room             [sha256.Size]byte
	keyBytes         uint8
	queue            queue
	at, older, newer place
	// seen is when the entry was last put at the end of its queue.
	seen  event.Arrival
	state T
}

const (
	longKey      = sha256.Size + 1
	blockEntries = 128
)

// slot is one cell of a table's index. With the hash at hand, neither a search
// nor a removal has to fetch other entries from memory.
type slot struct {
	hash uint32
	at   place
}

// table holds entries in the order in which they were last seen. The zero table is empty.
//
// A Go map of pointers took most of such a step's time, in the collector and in cache misses.
type table[T any] struct {
	blocks [][]entry[T]
	// long has the keys that do not fit their entries, by place.
	long [][]byte
	// used is the highest place given out. Those given back are chained from free, by newer.
	used, free place
	// index is searched by linear probing. Its length is a power of two.
	index  []slot
	seed   maphash.Seed
	queues [2]struct {
		oldest, newest place
		entries        int
	}
}

// Keys is the number of entries.
func (t *table[T]) Keys() int { return t.count(active) + t.count(quiet) }

func (t *table[T]) count(q queue) int { return t.queues[q].entries }

func (t *table[T]) oldest(q queue) *entry[T] { return t.entry(t.queues[q].oldest) }

func (t *table[T]) entry(at place) *entry[T] {
	if at == 0 {
		return nil
	}
	return &t.blocks[(at-1)/blockEntries][(at-1)%blockEntries]
}

func (t *table[T]) keyOf(e *entry[T]) []byte {
	if e.keyBytes == longKey {
		return t.long[e.at]
	}
	return e.room[:e.keyBytes]
}

func (t *table[T]) hash(key []byte) uint32 { return uint32(maphash.Bytes(t.seed, key)) }

func (t *table[T]) find(key []byte) *entry[T] {
	if t.index == nil {
		return nil
	}
	hash, mask := t.hash(key), uint32(len(t.index)-1)
	for i := hash & mask; t.index[i].at != 0; i = (i + 1) & mask {
		if t.index[i].hash != hash {
			continue
		}
		if e := t.entry(t.index[i].at); bytes.Equal(t.keyOf(e), key) {
			return e
		}
	}
	return nil
}

// add puts a key that the table does not have at the end of the active queue.
func (t *table[T]) add(key []byte, now event.Arrival) *entry[T] {
	if 4*t.Keys() >= 3*len(t.index) {
		t.growIndex()
	}
	e := t.vacancy()
	if len(key) < longKey {
		e.keyBytes = uint8(copy(e.room[:], key))
	} else {
		t.long = append(t.long, make([][]byte, int(t.used)+1-len(t.long))...)
		e.keyBytes, t.long[e.at] = longKey, bytes.Clone(key)
	}
	t.insert(slot{t.hash(key), e.at})
	t.link(e, now)
	return e
}

func (t *table[T]) vacancy() *entry[T] {
	if e := t.entry(t.free); e != nil {
		t.free = e.newer
		return e
	}
	if t.used%blockEntries == 0 {
		t.blocks = append(t.blocks, make([]entry[T], blockEntries))
	}
	t.used++
	e := t.entry(t.used)
	e.at = t.used
	return e
}

func (t *table[T]) growIndex() {
	old := t.index
	if t.index = make([]slot, max(16, 2*len(old))); old == nil {
		t.seed = maphash.MakeSeed()
	}
	for _, s := range old {
		if s.at != 0 {
			t.insert(s)
		}
	}
}

func (t *table[T]) insert(s slot) {
	mask := uint32(len(t.index) - 1)
	i := s.hash & mask
	for t.index[i].at != 0 {
		i = (i + 1) & mask
	}
	t.index[i] = s
}

// addInPlaceOfOldest adds a new key, for a step that loses nothing by forgetting another.
func (t *table[T]) addInPlaceOfOldest(key []byte, now event.Arrival, limit int, out connectors.StepOutput) *entry[T] {
	if t.Keys() >= limit {
		t.remove(t.oldest(active))
		out.AtLimit()
	}
	return t.add(key, now)
}

// touch moves an entry to the end of its queue.
func (t *table[T]) touch(e *entry[T], now event.Arrival) {
	if e.seen = now; e.newer != 0 {
		t.move(e, e.queue, now)
	}
}

// move puts an entry at the end of a queue.
func (t *table[T]) move(e *entry[T], to queue, now event.Arrival) {
	t.unlink(e)
	e.queue = to
	t.link(e, now)
}

func (t *table[T]) remove(e *entry[T]) {
	mask := uint32(len(t.index) - 1)
	gap := t.hash(t.keyOf(e)) & mask
	for t.index[gap].at != e.at {
		gap = (gap + 1) & mask
	}
	// Each later slot whose search passes the gap moves into it, so that no search ends early.
	for i := (gap + 1) & mask; t.index[i].at != 0; i = (i + 1) & mask {
		if (i-t.index[i].hash)&mask >= (i-gap)&mask {
			t.index[gap], gap = t.index[i], i
		}
	}
	t.index[gap] = slot{}
	if t.unlink(e); e.keyBytes == longKey {
		t.long[e.at] = nil
	}
	*e, t.free = entry[T]{at: e.at, newer: t.free}, e.at
	if t.Keys() == 0 && len(t.blocks) > 1 { // a burst of keys is over
		*t = table[T]{}
	}
}

// expire removes a queue's entries that were last seen at or before a time.
func (t *table[T]) expire(q queue, upTo event.Arrival) {
	for e := t.oldest(q); e != nil && e.seen <= upTo; e = t.oldest(q) {
		t.remove(e)
	}
}

func (t *table[T]) link(e *entry[T], now event.Arrival) {
	q := &t.queues[e.queue]
	e.seen, e.older, e.newer = now, q.newest, 0
	if q.newest == 0 {
		q.oldest = e.at
	} else {
		t.entry(q.newest).newer = e.at
	}
	q.newest = e.at
	q.entries++
}

func (t *table[T]) unlink(e *entry[T]) {
	q := &t.queues[e.queue]
	if e.older == 0 {
		q.oldest = e.newer
	} else {
		t.entry(e.older).newer = e.newer
	}
	if e.newer == 0 {
		q.newest = e.older
	} else {
		t.entry(e.newer).older = e.older
	}
	q.entries--
}

// save writes a record for each entry: its key, when it was seen, and what store adds.
func (t *table[T]) save(write func([]byte), store func(dst []byte, state *T) []byte) {
	var stored []byte
	for _, q := range t.queues {
		for e := t.entry(q.oldest); e != nil; e = t.entry(e.newer) {
			stored = store(binary.AppendVarint(event.AppendField(stored[:0], t.keyOf(e)), int64(e.seen)), &e.state)
			write(stored)
		}
	}
}

// restore reads what save wrote, into the active queue.
func (t *table[T]) restore(stored []byte, load func(r *event.Reader, e *entry[T])) error {
	r := event.NewReader(stored)
	e := t.add(r.Field(), event.Arrival(r.Varint()))
	if load(&r, e); r.Err() != nil {
		t.remove(e)
	}
	return r.Err()
}
