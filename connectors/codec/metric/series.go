package metric

import (
	"bytes"
	"hash/maphash"
	"slices"
)

// seriesTable finds a series by its encoded labels. One event can bring tens of
// thousands, so a series takes no allocation and holds no pointer.
type seriesTable struct {
	series []series
	text   []byte
	seed   maphash.Seed
	// byHash holds a series whose hash is taken under the next free number.
	byHash map[uint64]int32
}

type series struct {
	// Its labels are text[start:name], and the sample that first gave it was named text[name:end].
	start, name, end int32
	// first and last index a request's points, if the series is active.
	first, last      int32
	active, unsorted bool
}

func newSeriesTable() seriesTable {
	return seriesTable{seed: maphash.MakeSeed(), byHash: map[uint64]int32{}}
}

// find gives the index of a series, which it adds if need be.
func (t *seriesTable) find(labels, sample []byte) int32 {
	hash := maphash.Bytes(t.seed, labels)
	for i, taken := t.byHash[hash]; taken; i, taken = t.byHash[hash] {
		if bytes.Equal(t.labels(&t.series[i]), labels) {
			return i
		}
		hash++
	}
	index, start := int32(len(t.series)), len(t.text)
	if more := len(labels) + len(sample); start+more > cap(t.text) {
		t.text = slices.Grow(t.text, start+more) // append grows a large slice by only a quarter
	}
	t.text = append(append(t.text, labels...), sample...)
	t.series, t.byHash[hash] = append(t.series, series{start: int32(start), name: int32(start + len(labels)), end: int32(len(t.text))}), index
	return index
}

func (t *seriesTable) labels(s *series) []byte { return t.text[s.start:s.name] }

func (t *seriesTable) named(index int32, sample []byte) bool {
	s := &t.series[index]
	return bytes.Equal(t.text[s.name:s.end], sample)
}

// size is about the memory that the series take.
func (t *seriesTable) size() int { return len(t.text) + len(t.series)*entryBytes/2 }

func (t *seriesTable) clear() {
	t.series, t.text = t.series[:0], t.text[:0]
	clear(t.byHash)
}
