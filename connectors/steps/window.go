package steps

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/connectors/internal/exact"
	"github.com/outfall/outfall/connectors/internal/record"
	"github.com/outfall/outfall/streams/event"
)

const (
	// maxKeyBytes bounds a window's key, which is kept whole for its output.
	maxKeyBytes = 1024
	// maxAhead bounds one key's windows that lie past its watermark.
	maxAhead = 16
	// quietFor is how long a key with no window is known, so that a straggler is late.
	quietFor = event.Arrival(24 * time.Hour)
	// never is a time before all others.
	never = math.MinInt64
)

// series is one key's windows. Each goes by its number since 1970.
type series struct {
	// watermark is the event time that the key has reached. It follows a jump
	// only once the next event agrees, so one wild time closes nothing.
	watermark, lastTime int64
	// closed is the last window that takes no more events.
	closed int64
	// lateSince is when the late events began that a quiet key has had, or zero.
	lateSince event.Arrival
	// topic is that of the open windows' events, unless they have several.
	topic string
	// open is in order of time. summaries has each one's fields in turn, and so
	// has details if an aggregate needs them.
	open      []pane
	summaries []summary
	details   []detail
	// The first two lie here while they fit, which spares each event cache misses.
	fewOpen      [2]pane
	fewSummaries [2]summary
}

func (s *series) empty() { s.open, s.summaries, s.details = s.fewOpen[:0], s.fewSummaries[:0], nil }

type pane struct {
	number int64
	seen   event.Arrival
	// uncertain is set if an event's time came from a clock that was plainly wrong.
	uncertain bool
}

type window struct {
	*windowKeys
	out  connectors.StepOutput
	keys keyReader
	// A key is active while it has an open window, and then quiet.
	table[series]

	size, grace int64
	idle        event.Arrival
	detailed    bool
	keyNames    []string
	names       []string
	// values is the event's, with present set for each that it has.
	values     []exact.Number
	present    []bool
	result     event.Event
	topic, key []byte
}

func (c *windowConfig) NewStep(out connectors.StepOutput) connectors.Step {
	k := &c.Window
	width := max(1, len(k.Fields))
	return &window{
		windowKeys: k, out: out, keys: newKeyReader(k.paths(), k.Fields), keyNames: texts(k.paths()), names: k.results(),
		size: int64(k.Size), grace: int64(k.Grace), idle: event.Arrival(k.idle()), detailed: slices.ContainsFunc(k.Aggregates, needsDetail),
		values: make([]exact.Number, width), present: slices.Repeat([]bool{true}, width),
	}
}

func (w *window) Apply(e *event.Event, now event.Arrival) error {
	key, found := w.keys.read(e)
	if err := w.readValues(found); err != nil {
		return err
	}
	if !slices.Contains(w.present, true) {
		w.out.Filter()
		return nil
	}
	// So far from the ends of time, no sum of a time and a length overflows.
	if margin := 2 * (w.size + w.grace); e.Time < never+margin || e.Time > math.MaxInt64-margin {
		return fmt.Errorf("its time %w", field.ErrTimeRange)
	}
	number := intervalOf(e.Time, w.size)
	known := w.find(key)
	if known == nil || known.queue == quiet || number <= known.state.closed {
		var err error
		if known, err = w.activate(known, key, number, e, now); err != nil {
			return err
		}
	}
	s := &known.state
	at, err := w.pane(s, number, now, e.TimeUncertain())
	if err != nil {
		return err
	}
	for i, n := range w.values {
		if !w.present[i] {
			continue
		}
		if s.summaries[at+i].add(n); w.detailed {
			s.details[at+i].add(n, e.Time, s.summaries[at+i].count)
		}
	}
	w.touch(known, now)
	if s.topic != string(e.Topic) {
		s.topic = ""
	}
	if e.Time <= s.watermark+w.size {
		s.watermark = max(s.watermark, e.Time)
	} else {
		s.watermark = max(s.watermark, min(e.Time, s.lastTime))
	}
	if s.lastTime = e.Time; s.watermark != never {
		s.closed = max(s.closed, intervalOf(s.watermark-w.grace, w.size)-1)
	}
	// A wild time's window is never reached, and must not stay for as long as the key is busy.
	w.close(known, func(p pane) bool { return p.number <= s.closed || w.ahead(s, p) && now-p.seen >= w.idle })
	return nil
}

func (w *window) readValues(found []field.Value) error {
	for i, v := range found {
		var isNumber bool
		if w.values[i], isNumber = exact.Of(v); isNumber || v.Absent() {
			w.present[i] = isNumber
			continue
		}
		set, err := v.Bool()
		if err != nil {
			return fmt.Errorf("%s is %s, not a number", w.Fields[i], record.Describe(v))
		}
		if w.values[i], w.present[i] = exact.Int(0), true; set {
			w.values[i] = exact.Int(1)
		}
	}
	return nil
}

// activate gives the entry of a key that has no open window, or says why the event has none.
func (w *window) activate(known *entry[series], key []byte, number int64, e *event.Event, now event.Arrival) (*entry[series], error) {
	fresh := series{watermark: never, lastTime: never, closed: never}
	switch {
	case known != nil && known.queue == active:
		return nil, w.late(number)
	case known == nil && len(key) > maxKeyBytes:
		return nil, fmt.Errorf("its key is longer than %d bytes", maxKeyBytes)
	case known == nil && w.count(active) >= w.MaxKeys:
		w.out.AtLimit()
		return nil, fmt.Errorf("max_keys (%d) other keys have open windows", w.MaxKeys)
	case known == nil:
		if w.expire(quiet, now-quietFor); w.Keys() >= w.MaxKeys {
			w.remove(w.oldest(quiet))
		}
		known = w.add(key, now)
		known.state = fresh
	case number > known.state.closed:
	case known.state.lateSince == 0:
		known.state.lateSince = now
		fallthrough
	case now-known.state.lateSince < w.idle:
		return nil, w.late(number)
	default: // all that the key sends is late, so its clock has gone back
		known.state = fresh
	}
	known.state.lateSince, known.state.topic = 0, string(e.Topic)
	known.state.empty()
	w.move(known, active, now)
	return known, nil
}

func (w *window) late(number int64) error {
	return fmt.Errorf("too late: its key's window from %s has closed", time.Unix(0, number*w.size).UTC().Format(time.RFC3339Nano))
}

func (w *window) ahead(s *series, p pane) bool { return p.number*w.size > max(s.watermark, s.lastTime) }

// pane gives the index of a window's first summary, which it opens if need be.
func (w *window) pane(s *series, number int64, now event.Arrival, uncertain bool) (int, error) {
	width, at := len(w.values), len(s.open)
	for at > 0 && s.open[at-1].number >= number {
		at--
	}
	if at == len(s.open) || s.open[at].number != number {
		if len(s.open) >= maxAhead && number*w.size > s.watermark && s.open[len(s.open)-maxAhead].number*w.size > s.watermark {
			return 0, fmt.Errorf("its key has %d windows open that lie ahead of its other events", maxAhead)
		}
		s.open = slices.Insert(s.open, at, pane{number: number})
		if s.summaries = insertZeros(s.summaries, at*width, width); w.detailed {
			s.details = insertZeros(s.details, at*width, width)
		}
	}
	s.open[at].seen, s.open[at].uncertain = now, s.open[at].uncertain || uncertain
	return at * width, nil
}

func insertZeros[T any](s []T, at, count int) []T {
	s = slices.Grow(s, count)[:len(s)+count]
	copy(s[at+count:], s[at:])
	clear(s[at : at+count])
	return s
}

// close gives the output of a key's windows that are over, in order of time.
func (w *window) close(known *entry[series], over func(pane) bool) {
	s, width := &known.state, len(w.values)
	for i := 0; i < len(s.open); {
		if !over(s.open[i]) {
			i++
			continue
		}
		w.emit(known, s.open[i], i*width)
		s.open, s.summaries = slices.Delete(s.open, i, i+1), slices.Delete(s.summaries, i*width, (i+1)*width)
		if w.detailed {
			s.details = slices.Delete(s.details, i*width, (i+1)*width)
		}
	}
}

// emit passes on the window whose first summary has the index at.
func (w *window) emit(known *entry[series], p pane, at int) {
	e, start := &w.result, p.number*w.size
	w.topic = append(w.topic[:0], known.state.topic...)
	*e = event.Event{Time: start, DeviceTime: true, Kind: event.JSON, Topic: w.topic, Attrs: e.Attrs[:0], Payload: append(e.Payload[:0], '{')}
	if p.uncertain {
		e.Attrs = e.Attrs.With(event.AttrTimeUncertain, "true")
	}
	w.key = append(w.key[:0], w.keyOf(known)...)
	key := event.NewReader(w.key)
	for _, name := range w.keyNames {
		value := field.Of(key.Field())
		if attribute, is := record.Attribute(name); is && !value.Absent() {
			e.Attrs = event.AppendField(event.AppendField(e.Attrs, attribute), value.Text(nil))
		} else if !record.Outside(name) {
			e.Payload = append(record.AppendName(e.Payload, name), value.Raw()...)
		}
	}
	e.Payload = field.AppendTime(record.AppendName(e.Payload, "time"), start)
	for i, name := range w.names {
		which, aggregate := at+i/len(w.Aggregates), w.Aggregates[i%len(w.Aggregates)]
		s, d := &known.state.summaries[which], (*detail)(nil)
		if w.detailed {
			d = &known.state.details[which]
		}
		if len(w.Fields) == 0 {
			aggregate = "count"
		}
		if e.Payload = record.AppendName(e.Payload, name); s.count > 0 || aggregate == "count" {
			e.Payload = s.append(e.Payload, aggregate, d)
		} else {
			e.Payload = append(e.Payload, null...)
		}
	}
	e.Payload = append(e.Payload, '}')
	w.out.Pass(e)
}

func (w *window) Due() (event.Arrival, bool) {
	if oldest := w.oldest(active); oldest != nil {
		return oldest.seen + w.idle, true
	}
	return 0, false
}

func (w *window) Advance(now event.Arrival) { w.closeIdle(now-w.idle, now, true) }

// Flush cuts windows short. They are not over, so what a later run brings for them is not late.
func (w *window) Flush(now event.Arrival) { w.closeIdle(math.MaxInt64, now, false) }

// closeIdle closes all windows of the keys that were last seen at or before a time.
func (w *window) closeIdle(upTo, now event.Arrival, over bool) {
	for known := w.oldest(active); known != nil && known.seen <= upTo; known = w.oldest(active) {
		s := &known.state
		w.close(known, func(p pane) bool {
			if over && !w.ahead(s, p) {
				s.closed = max(s.closed, p.number)
			}
			return true
		})
		s.topic = ""
		s.empty()
		w.move(known, quiet, now)
	}
}

func (w *window) Save(write func([]byte)) {
	w.save(write, func(dst []byte, s *series) []byte {
		for _, n := range [...]int64{s.watermark, s.lastTime, s.closed, int64(s.lateSince)} {
			dst = binary.AppendVarint(dst, n)
		}
		dst = binary.AppendUvarint(event.AppendField(dst, s.topic), uint64(len(s.open)))
		for _, p := range s.open {
			dst = binary.AppendVarint(binary.AppendVarint(dst, p.number), int64(p.seen))
		}
		for i := range s.summaries {
			dst = s.summaries[i].store(dst)
		}
		for i := range s.details {
			dst = s.details[i].store(dst)
		}
		for i, p := range s.open {
			if p.uncertain {
				dst = binary.AppendUvarint(dst, uint64(i))
			}
		}
		return dst
	})
}

func (w *window) Restore(stored []byte) error {
	return w.restore(stored, func(r *event.Reader, known *entry[series]) {
		s := &known.state
		*s = series{watermark: r.Varint(), lastTime: r.Varint(), closed: r.Varint(), lateSince: event.Arrival(r.Varint()), topic: string(r.Field())}
		s.empty()
		s.open = insertZeros(s.open, 0, r.Int(r.Len()))
		for i := range s.open {
			s.open[i] = pane{number: r.Varint(), seen: event.Arrival(r.Varint())}
		}
		s.summaries = insertZeros(s.summaries, 0, len(s.open)*len(w.values))
		for i := range s.summaries {
			s.summaries[i].load(r)
		}
		if w.detailed {
			s.details = make([]detail, len(s.summaries))
		}
		for i := range s.details {
			s.details[i].load(r)
		}
		for r.Len() > 0 && len(s.open) > 0 {
			s.open[r.Int(len(s.open)-1)].uncertain = true
		}
		if len(s.open) == 0 {
			w.move(known, quiet, known.seen)
		}
	})
}
