package metric

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/outfall/outfall/connectors/codec/protobuf"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

const (
	// One request holds about this much at most, whatever its events grow into.
	maxWritePoints = 1 << 18
	maxWriteBytes  = 8 << 20
	// keptTableBytes is how much may be known of series that came in earlier ranges.
	keptTableBytes = 2 << 20
	// entryBytes is about what an entry of a table costs beyond its text.
	entryBytes = 128
)

var (
	// ErrGrown has the engine send a range in halves.
	ErrGrown  = policy.Fail(policy.TooLarge, errors.New("the events grow too large for one send once encoded"))
	nameLabel = []byte("__name__")
)

// WriteContentType is the media type of a request.
const WriteContentType = "application/x-protobuf"

// WriteHeaders gives the headers that the protocol demands.
func WriteHeaders() http.Header {
	return http.Header{"Content-Type": {WriteContentType}, "Content-Encoding": {"snappy"}, "X-Prometheus-Remote-Write-Version": {"0.1.0"}}
}

// Write is events gathered for a request of Prometheus remote write 1.0: each
// series once, with its samples in time order. It is not safe for concurrent use.
//
// Prometheus checks a sample only against earlier requests. Within one it drops,
// and does not report, a sample that is out of order or repeats a time.
type Write struct {
	reader *Reader
	// sets finds an event's series by its labels as they came, which spares
	// sorting them.
	sets      map[string]*labelSet
	setsBytes int
	table     seriesTable

	active      []int32
	activeBytes int
	points      []point
	// conflicts holds a point of each event that sort omitted, in their order.
	conflicts []point
	key       []byte
	order     []int32
}

// labelSet holds the series of the last event with these labels, sample by sample.
type labelSet struct{ series []int32 }

type point struct {
	millis int64
	value  uint64
	// event is an index in the range, and next that of the series' next point, or end.
	event, next int32
}

const end = -1

// Write gives an empty request, which the caller releases.
func (v *View) Write() *Write {
	if w, ok := v.writes.Get().(*Write); ok {
		return w
	}
	return &Write{reader: v.Reader(), sets: map[string]*labelSet{}, table: newSeriesTable()}
}

// Release gives the request's memory back.
func (w *Write) Release() {
	for _, i := range w.active {
		w.table.series[i].active = false
	}
	w.active, w.points, w.conflicts, w.activeBytes = w.active[:0], w.points[:0], w.conflicts[:0], 0
	if w.setsBytes+w.table.size() > keptTableBytes {
		clear(w.sets)
		w.table.clear()
		w.setsBytes = 0
	}
	w.reader.view.writes.Put(w)
}

// Gather takes in a range. It calls omit with the index of each event that is
// not wholly in the request, and an error as for Reader.Read.
func (w *Write) Gather(r event.Range, omit func(i int, err error)) error {
	index := 0
	err := r.Each(func(s event.Slice) error {
		for e := range s.Events() {
			if len(w.points) > maxWritePoints || w.activeBytes > maxWriteBytes {
				return ErrGrown
			}
			if err := w.add(e, index); err != nil {
				omit(index, err)
			}
			index++
		}
		return nil
	})
	if err == nil {
		w.sort(omit)
	}
	return err
}

func (w *Write) add(e *event.Event, index int) error {
	r := w.reader
	if err := r.Read(e); err != nil {
		return err
	}
	set, millis := w.labelSet(), r.millis()
	var legal []Label
	for i := range r.Samples {
		sample := &r.Samples[i]
		if i == len(set.series) {
			set.series, w.setsBytes = append(set.series, end), w.setsBytes+4
		}
		found := set.series[i]
		if found == end || !w.table.named(found, sample.Name) {
			if legal == nil {
				legal = r.legalLabels()
			}
			// A series that first came under another name says nothing about this one.
			if found = w.seriesOf(sample.Name, legal); w.table.named(found, sample.Name) {
				set.series[i] = found
			}
		}
		s, at := &w.table.series[found], int32(len(w.points))
		if s.active {
			last := &w.points[s.last]
			last.next, s.unsorted = at, s.unsorted || last.millis >= millis
		} else {
			s.first, s.active, s.unsorted = at, true, false
			w.active, w.activeBytes = append(w.active, found), w.activeBytes+len(w.table.labels(s))+entryBytes
		}
		s.last, w.points = at, append(w.points, point{millis: millis, value: math.Float64bits(sample.Float), event: int32(index), next: end})
	}
	return nil
}

// labelSet goes by the first sample's name too, since events that are one
// sample each tend to share their labels.
func (w *Write) labelSet() *labelSet {
	r := w.reader
	key := event.AppendField(append(w.key[:0], byte(len(r.ours))), r.Samples[0].Name)
	for _, labels := range [...][]Label{r.own, r.ours} {
		for i := range labels {
			// No UTF-8 holds this byte.
			key = append(append(append(append(key, labels[i].Name...), 0xFF), labels[i].Value...), 0xFF)
		}
	}
	w.key = key
	set := w.sets[string(key)]
	if set == nil {
		set = new(labelSet)
		w.sets[string(key)], w.setsBytes = set, w.setsBytes+len(key)+entryBytes
	}
	return set
}

// The tags of the fields of WriteRequest, TimeSeries, Label and Sample.
const (
	seriesField    = 1
	tagSeries      = seriesField<<3 | byte(protowire.BytesType)
	tagLabel       = 1<<3 | byte(protowire.BytesType)
	tagSample      = 2<<3 | byte(protowire.BytesType)
	tagLabelName   = 1<<3 | byte(protowire.BytesType)
	tagLabelValue  = 2<<3 | byte(protowire.BytesType)
	tagSampleValue = 1<<3 | byte(protowire.Fixed64Type)
	tagSampleTime  = 2<<3 | byte(protowire.VarintType)
)

func (w *Write) seriesOf(sample []byte, legal []Label) int32 {
	name, labels := w.reader.series(sample, legal)
	at, _ := search(labels, nameLabel)
	w.key = appendLabels(appendLabels(appendLabels(w.key[:0], labels[:at]...), Label{nameLabel, name}), labels[at:]...)
	return w.table.find(w.key, sample)
}

func appendLabels(dst []byte, labels ...Label) []byte {
	for _, l := range labels {
		dst = binary.AppendUvarint(append(dst, tagLabel), uint64(2+protowire.SizeBytes(len(l.Name))+protowire.SizeBytes(len(l.Value))))
		dst = protowire.AppendBytes(append(protowire.AppendBytes(append(dst, tagLabelName), l.Name), tagLabelValue), l.Value)
	}
	return dst
}

// sort puts each series in time order. Of samples with one time the first stays,
// and the events of those with another value are omitted.
func (w *Write) sort(omit func(i int, err error)) {
	for _, i := range w.active {
		s := &w.table.series[i]
		if !s.unsorted {
			continue
		}
		w.order = append(w.order[:0], s.first)
		for at := w.points[s.first].next; at != end; at = w.points[at].next {
			w.order = append(w.order, at)
		}
		slices.SortFunc(w.order, func(a, b int32) int {
			return cmp.Or(cmp.Compare(w.points[a].millis, w.points[b].millis), cmp.Compare(a, b))
		})
		s.first = w.order[0]
		kept := &w.points[s.first]
		for _, at := range w.order[1:] {
			if p := &w.points[at]; p.millis != kept.millis {
				kept.next, kept = at, p
			} else if p.value != kept.value {
				w.conflicts = append(w.conflicts, *p)
			}
		}
		kept.next = end
	}
	slices.SortFunc(w.conflicts, func(a, b point) int { return cmp.Compare(a.event, b.event) })
	w.conflicts = slices.CompactFunc(w.conflicts, func(a, b point) bool { return a.event == b.event })
	for _, p := range w.conflicts {
		omit(int(p.event), fmt.Errorf("its series already has another value for %s, and Prometheus keeps one a millisecond",
			time.UnixMilli(p.millis).UTC().Format(time.RFC3339Nano)))
	}
}

func (w *Write) omitted(index int32) bool {
	_, found := slices.BinarySearchFunc(w.conflicts, index, func(p point, index int32) int { return cmp.Compare(p.event, index) })
	return found
}

// Times gives the samples' times in milliseconds, each once, oldest first.
func (w *Write) Times() []int64 {
	times := make([]int64, len(w.points))
	for i := range w.points {
		times[i] = w.points[i].millis
	}
	slices.Sort(times)
	return slices.Compact(times)
}

// Part chooses the samples from a time in milliseconds on, of the events from
// index First up to End.
type Part struct {
	From       int64
	First, End int
}

// Whole chooses every sample.
var Whole = Part{From: math.MinInt64, End: math.MaxInt}

func (part Part) has(p *point) bool {
	return p.millis >= part.From && int(p.event) >= part.First && int(p.event) < part.End
}

// EachOutside visits, from index i up to j, each run of events that Gather did not
// omit and that a part leaves out.
func (w *Write) EachOutside(part Part, visit func(i, j int)) {
	i, j := 0, 0
	for _, p := range w.points {
		index := int(p.event)
		if part.has(&p) || index < j || w.omitted(p.event) {
			continue
		}
		if index > j {
			if i < j {
				visit(i, j)
			}
			i = index
		}
		j = index + 1
	}
	if i < j {
		visit(i, j)
	}
}

// Encode writes the compressed request for a part and then any probes, or
// nothing if that is no sample.
func (w *Write) Encode(body io.Writer, part Part, probes ...Probe) error {
	const usualSampleBytes = 2 + 9 + 1 + 6
	plain := event.NewBuffer(w.activeBytes + usualSampleBytes*len(w.points))
	defer plain.Release()
	dst := plain.B
	for _, i := range w.active {
		s := &w.table.series[i]
		series, mark := protobuf.Begin(dst, seriesField)
		series = append(series, w.table.labels(s)...)
		bare := len(series)
		for at := s.first; at != end; at = w.points[at].next {
			if p := &w.points[at]; part.has(p) {
				series = appendSample(series, p)
			}
		}
		if len(series) > bare {
			dst = protobuf.End(series, mark)
		}
	}
	for _, p := range probes {
		dst = p.append(dst, w.reader.view.options.Node)
	}
	return compress(body, dst)
}

func appendSample(dst []byte, p *point) []byte {
	// Every time from 1971 to 2109 takes six bytes.
	if t := uint64(p.millis); t>>35 != 0 && t>>42 == 0 {
		const size, more, low = 9 + 1 + 6, 0x80_80_80_80_80, 0x7f
		varint := t&low | t<<1&(low<<8) | t<<2&(low<<16) | t<<3&(low<<24) | t<<4&(low<<32) | t<<5&(low<<40) | more
		dst = binary.LittleEndian.AppendUint64(append(dst, tagSample, size, tagSampleValue), p.value)
		dst = binary.LittleEndian.AppendUint64(dst, varint<<8|uint64(tagSampleTime))
		return dst[:len(dst)-1]
	}
	dst = append(dst, tagSample, byte(9+1+protowire.SizeVarint(uint64(p.millis))), tagSampleValue)
	return protowire.AppendVarint(append(binary.LittleEndian.AppendUint64(dst, p.value), tagSampleTime), uint64(p.millis))
}

func compress(body io.Writer, plain []byte) error {
	if len(plain) == 0 {
		return nil
	}
	block := event.NewBuffer(s2.MaxEncodedLen(len(plain)))
	defer block.Release()
	_, err := body.Write(s2.EncodeSnappy(block.B[:cap(block.B)], plain))
	return err
}

// staleNaN marks a series as ended. No query gives it as a value.
const staleNaN = 0x7ff0000000000002

// Probe asks whether a server takes a time. It is a sample in one of a few
// series of Outfall's own, with a value that no query shows.
type Probe struct {
	Millis int64
	Series int
}

func (p Probe) append(dst []byte, node string) []byte {
	series := appendLabels(nil, Label{nameLabel, []byte("outfall_probe")}, Label{[]byte("node"), orQuotes([]byte(node))})
	if p.Series > 0 {
		series = appendLabels(series, Label{[]byte("step"), []byte(strconv.Itoa(p.Series))})
	}
	return protowire.AppendBytes(append(dst, tagSeries), appendSample(series, &point{millis: p.Millis, value: staleNaN}))
}

// AppendWrite adds a compressed request that holds one event. The error is as for Reader.Read.
func (v *View) AppendWrite(dst []byte, e *event.Event) ([]byte, error) {
	w := v.Write()
	defer w.Release()
	err := w.add(e, 0)
	w.sort(func(_ int, conflict error) { err = conflict })
	if err != nil {
		return dst, err
	}
	body := bytes.NewBuffer(dst)
	err = w.Encode(body, Whole)
	return body.Bytes(), err
}
