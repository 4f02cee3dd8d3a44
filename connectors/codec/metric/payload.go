package metric

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/streams/event"
)

// shape is how a payload holds its samples.
type shape uint8

const (
	shapeObject shape = iota // each number is a sample, and each string a label
	shapeSample              // {name, value, labels, timestamp}
	shapePoint               // {measurement, tags, fields, timestamp}, as in line protocol
)

type member struct {
	name  []byte
	value field.Value
}

var valueName = []byte("value")

func (r *Reader) readPayload(e *event.Event) {
	payload := field.Of(e.Payload)
	if e.Payload[0] != '{' {
		r.path = append(r.path[:0], valueName...)
		r.walk(e, payload)
		return
	}
	var name, value, measurement, fields field.Value
	var timed member
	r.members = r.members[:0]
	for key, v := range payload.Members() {
		switch string(key) {
		case "name":
			name = v
		case "value":
			value = v
		case "measurement":
			measurement = v
		case "fields":
			fields = v
		case "_id": // which json_lines may have added, and no two events share
			continue
		}
		if t := v.Type(); t == field.Object || t == field.Array || !namesTime(key) || r.isReading(e, v) {
			r.members = append(r.members, member{key, v})
		} else if timed.name == nil && t != field.Null && string(v.Raw()) != `""` || timed.name != nil && timed.name[0] == '_' {
			timed = member{key, v}
		}
	}
	switch {
	case measurement.Type() == field.String && fields.Type() == field.Object && !r.hasNumbersOutside(pointMembers):
		r.readPoint(e, measurement, fields)
	case name.Type() == field.String && isNumeric(value) && !r.hasNumbersOutside(sampleMembers):
		r.readSample(e, name, value)
	default:
		for _, m := range r.members {
			r.readMember(e, m)
		}
	}
	if len(r.dotted) > 0 {
		r.tellDotsApart()
	}
	if timed.name != nil && len(r.Samples)+len(r.texts) > 0 {
		r.readTime(e, timed)
	}
}

// namesTime takes time, timestamp and ts in any case, and after _ or @.
func namesTime(key []byte) bool {
	if len(key) > 0 && (key[0] == '_' || key[0] == '@') {
		key = key[1:]
	}
	if len(key) < 2 || key[0]|' ' != 't' {
		return false
	}
	return string(key) == "time" || bytes.EqualFold(key, []byte("timestamp")) || bytes.EqualFold(key, []byte("time")) || bytes.EqualFold(key, []byte("ts"))
}

// isReading reports whether a field that is named like a time is a number of
// its own, such as a counter, beside a time that came from elsewhere.
func (r *Reader) isReading(e *event.Event, v field.Value) bool {
	if !e.DeviceTime || v.Type() != field.Number {
		return false
	}
	_, err := v.Time(r.times)
	return err != nil
}

// readTime gives way to the time that a decoder took from the same field, since
// the decoder was told the format and the zone.
func (r *Reader) readTime(e *event.Event, m member) {
	at, err := m.value.Time(r.times)
	switch {
	case err == nil && (!e.DeviceTime || !differByZone(at, e.Time) || !lacksZone(m.value)):
		r.Time = at
	case !e.DeviceTime:
		r.fail(fmt.Errorf("the time %.64s in %q %w; say how to read it in the source's decoder.time, or rename the field", m.value.Raw(), m.name, err))
	}
}

func differByZone(a, b int64) bool {
	apart := time.Duration(a - b).Abs()
	return apart <= 14*time.Hour && apart%(15*time.Minute) == 0
}

func lacksZone(v field.Value) bool {
	raw := v.Raw()
	return v.Type() == field.String && !bytes.ContainsAny(raw[min(len(raw), len(`"2006-01-02T`)):], "Zz+-")
}

func isNumeric(v field.Value) bool {
	switch t := v.Type(); t {
	case field.String:
		raw := v.Raw()
		return string(raw) == `"NaN"` || string(raw) == `"Infinity"` || string(raw) == `"-Infinity"`
	default:
		return t == field.Number || t == field.Bool
	}
}

// These members may hold numbers that are no samples. Those after labels are
// what Sparkplug says about a metric.
var (
	sampleMembers = []string{"value", "labels", "alias", "seq", "historical", "transient", "properties", "metadata"}
	pointMembers  = []string{"fields", "tags"}
)

func (r *Reader) hasNumbersOutside(members []string) bool {
	return slices.ContainsFunc(r.members, func(m member) bool { return holdsNumber(m.value) && !slices.Contains(members, asString(m.name)) })
}

func holdsNumber(v field.Value) bool {
	for _, inner := range v.Members() {
		if holdsNumber(inner) {
			return true
		}
	}
	for inner := range v.Elements() {
		if holdsNumber(inner) {
			return true
		}
	}
	return isNumeric(v)
}

var types = map[string]string{"counter": "counter", "gauge": "gauge", "histogram": "histogram", "summary": "summary"}

// readSample keeps the strings beside name and value as labels.
func (r *Reader) readSample(e *event.Event, name, value field.Value) {
	r.shape = shapeSample
	for _, m := range r.members {
		switch key := string(m.name); {
		case key == "labels" && m.value.Type() == field.Object:
			r.readLabels(m.value)
		case key == "type" && types[string(r.text(m.value))] != "":
			r.Type = types[string(r.text(m.value))]
		case key != "name" && key != "value":
			r.readMember(e, m)
		}
	}
	r.Samples, r.dotted = r.Samples[:0], r.dotted[:0]
	if text := r.text(name); r.view.selects(text) {
		r.addSample(text, value)
	}
}

// readPoint names each sample as Telegraf does: cpu and idle give cpu_idle.
func (r *Reader) readPoint(e *event.Event, measurement, fields field.Value) {
	r.shape, r.measurement, r.unsigned = shapePoint, r.text(measurement), field.Value{}
	for _, m := range r.members {
		switch string(m.name) {
		case "tags":
			r.readLabels(m.value)
		case "unsigned":
			r.unsigned = m.value
		case "measurement", "fields":
		default:
			r.readMember(e, m)
		}
	}
	for key, v := range fields.Members() {
		switch t := v.Type(); {
		case t == field.Null, !r.view.selects(key), r.view.replaces(key):
		case t == field.Number, t == field.Bool:
			start := len(r.arena)
			if r.size < maxSeriesBytes {
				r.arena = append(append(append(r.arena, r.measurement...), '_'), key...)
			}
			r.addSample(r.arena[start:], v)
		case t == field.String:
			r.texts = append(r.texts, member{key, v})
		default:
			r.path = append(append(append(r.path[:0], r.measurement...), '_'), key...)
			r.walk(e, v)
		}
	}
	r.dotted = r.dotted[:0]
}

func (r *Reader) readLabels(labels field.Value) {
	for name, v := range labels.Members() {
		if !v.Absent() && !r.view.replaces(name) {
			r.addLabel(name, v)
		}
	}
}

// readMember copies no name unless the member has others inside it.
func (r *Reader) readMember(e *event.Event, m member) {
	r.dots = 0
	if t := m.value.Type(); t == field.Object || t == field.Array {
		r.path = r.path[:0]
		r.descend(e, m.name, m.value)
		return
	}
	samples := len(r.Samples)
	if r.readLeaf(e, m.name, m.value); len(r.Samples) > samples && bytes.IndexByte(m.name, '.') >= 0 {
		r.dotted = append(r.dotted, samples)
	}
}

// descend adds a key to the path for as long as its value is walked.
func (r *Reader) descend(e *event.Event, key []byte, v field.Value) {
	length, dots := len(r.path), r.dots
	r.path, r.dots = append(r.path, key...), dots+bytes.Count(key, []byte{'.'})
	r.walk(e, v)
	r.path, r.dots = r.path[:length], dots
}

// walk reads the value at r.path. Decoders have bounded the depth.
func (r *Reader) walk(e *event.Event, v field.Value) {
	if r.fault != nil || len(r.arena) > maxSeriesBytes {
		r.fail(errTooWide)
		return
	}
	switch v.Type() {
	case field.Object:
		r.path = append(r.path, '.')
		for key, inner := range v.Members() {
			if inner.Type() != field.String || !namesTime(key) {
				r.descend(e, key, inner)
			}
		}
	case field.Array:
		r.walkArray(e, v)
	default:
		start, samples := len(r.arena), len(r.Samples)
		r.arena = append(r.arena, r.path...)
		if r.readLeaf(e, r.arena[start:], v); len(r.Samples) > samples && r.dots > 0 {
			r.dotted = append(r.dotted, samples)
		}
	}
}

// walkArray has a short way for numbers that no option concerns, of which a
// waveform has thousands.
func (r *Reader) walkArray(e *event.Event, v field.Value) {
	plain := len(r.view.chosen)+len(r.view.options.Fields)+r.dots == 0
	r.path = append(r.path, '.', '0')
	for inner := range v.Elements() {
		length := len(r.path)
		if start := len(r.arena); plain && inner.Type() == field.Number && start <= maxSeriesBytes {
			r.arena = append(r.arena, r.path...)
			r.addSample(r.arena[start:], inner)
		} else {
			r.walk(e, inner)
		}
		r.path = nextIndex(r.path[:length])
	}
}

// nextIndex adds one to the number after a path's last dot.
func nextIndex(path []byte) []byte {
	i := len(path) - 1
	for ; path[i] == '9'; i-- {
		path[i] = '0'
	}
	if path[i] == '.' {
		path[i+1] = '1'
		return append(path, '0')
	}
	path[i]++
	return path
}

func (r *Reader) readLeaf(e *event.Event, path []byte, v field.Value) {
	if r.view.replaces(path) {
		return
	}
	selected := r.shape == shapePoint || r.view.selects(path) // which has chosen among its fields
	if selected && len(r.view.options.Fields) > 0 && r.shape == shapeObject {
		v = v.Unquoted()
	}
	switch {
	case isNumeric(v):
		if selected {
			r.addSample(path, v)
		}
	case v.Type() == field.String && (!e.DeviceTime || !r.spellsTime(v, e.Time)):
		r.addLabel(path, v)
	}
}

// spellsTime finds the field that decoder.time names, whatever it is called.
func (r *Reader) spellsTime(v field.Value, nanos int64) bool {
	if raw := v.Raw(); len(raw) < len(`"2006-01-02"`) || raw[1] != '1' && raw[1] != '2' {
		return false
	}
	at, err := v.Time(r.times)
	return err == nil && differByZone(at, nanos)
}

func (v *View) selects(path []byte) bool {
	for _, f := range v.options.Fields {
		if len(path) >= len(f) && string(path[:len(f)]) == f && (len(path) == len(f) || path[len(f)] == '.') {
			return true
		}
	}
	return len(v.options.Fields) == 0
}

func (r *Reader) addSample(name []byte, v field.Value) {
	var f float64
	var err error
	if v.Type() != field.Bool {
		f, err = v.Float64()
	} else if v.Raw()[0] == 't' {
		f = 1
	}
	switch r.size += len(name); {
	case err != nil && !errors.Is(err, field.ErrInexact):
		r.fail(fmt.Errorf("the number in %.64q %w", name, err))
	case len(r.Samples) == maxSamples:
		r.fail(errTooWide)
	default:
		r.Samples = append(r.Samples, Sample{name, v, f})
	}
}

func (r *Reader) addLabel(name []byte, v field.Value) {
	if len(r.own) == maxLabels {
		r.size = maxSeriesBytes + 1 // which is no fault in an event with no number
	} else if text := r.text(v); len(text) > 0 {
		r.own = append(r.own, Label{name, text})
	}
}

func (r *Reader) text(v field.Value) []byte {
	if raw := v.Raw(); raw[0] == '"' && bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1]
	}
	start := len(r.arena)
	r.arena = v.AppendText(r.arena)
	return r.arena[start:]
}

// tellDotsApart renames the key "a.b" to a\.b in an event that has the path a.b too.
func (r *Reader) tellDotsApart() {
	if len(r.arena) == 0 {
		return // nothing is nested
	}
	count := make(map[string]int, len(r.Samples))
	for _, s := range r.Samples {
		count[string(s.Name)]++
	}
	for _, i := range r.dotted {
		if s := &r.Samples[i]; count[string(s.Name)] > 1 {
			count[string(s.Name)]--
			s.Name = bytes.Replace(s.Name, []byte{'.'}, []byte(`\.`), max(1, count[string(s.Name)]))
		}
	}
}

func (r *Reader) fail(err error) {
	if r.fault == nil {
		r.fault = err
	}
}
