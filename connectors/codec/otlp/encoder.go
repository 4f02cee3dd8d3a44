package otlp

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/connectors/codec/logview"
	"github.com/outfall/outfall/connectors/codec/metric"
	"github.com/outfall/outfall/connectors/codec/protobuf"
	"github.com/outfall/outfall/streams/event"
)

// Encoder makes requests for one sink. It is safe for concurrent use.
type Encoder struct {
	view *metric.View
	// labels are added to each resource that came as OTLP, unless it has that
	// key. ownResource is the resource of all other events.
	labels      map[string]string
	labelKeys   []string
	ownResource []byte
}

// NewEncoder puts the node and its labels into resources, and not on each point.
func NewEncoder(o metric.Options) *Encoder {
	enc := &Encoder{labels: map[string]string{"outfall.node": o.Node}}
	maps.Copy(enc.labels, o.NodeLabels)
	// Prometheus makes its labels job and instance of these two.
	own := map[string]string{"service.name": "outfall", "service.instance.id": o.Node}
	maps.Copy(own, enc.labels)
	for _, labels := range []map[string]string{enc.labels, own} {
		maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	}
	enc.labelKeys = slices.Sorted(maps.Keys(enc.labels))
	var attributes []byte
	for _, key := range slices.Sorted(maps.Keys(own)) {
		attributes = appendTextAttribute(attributes, fieldList, []byte(key), []byte(own[key]))
	}
	enc.ownResource = protobuf.AppendBytes(nil, fieldOwner, attributes)
	o.Node, o.NodeLabels = "", nil
	enc.view = metric.NewView(o)
	return enc
}

// appendText adds the fields of an AnyValue. Protobuf's strings must be UTF-8.
func appendText(dst, text []byte) []byte {
	if utf8.Valid(text) {
		return protobuf.AppendBytes(dst, valueString, text)
	}
	return protobuf.AppendBytes(dst, valueBytes, text)
}

func appendTextAttribute(dst []byte, number int, key, text []byte) []byte {
	if !utf8.Valid(key) {
		key = bytes.ToValidUTF8(key, []byte(string(utf8.RuneError)))
	}
	dst, pair := protobuf.Begin(dst, number)
	dst, value := protobuf.Begin(protobuf.AppendBytes(dst, fieldKey, key), fieldValue)
	return protobuf.End(protobuf.End(appendText(dst, text), value), pair)
}

// Request gathers events of one signal. Neighbours that share a resource, a
// scope or a metric share its message. It is not safe for concurrent use.
type Request struct {
	Signal Signal
	enc    *Encoder
	nest   nest
	origin origin
	// item is the record or the point that is being made, and metric and data
	// what it belongs to.
	item, metric, data []byte
	logs               logview.Reader
	samples            *metric.Reader
}

// Request gives an empty request with room for so many bytes. The caller releases it.
func (enc *Encoder) Request(signal Signal, sizeHint int) *Request {
	r := &Request{Signal: signal, enc: enc, nest: nest{body: event.NewBuffer(sizeHint)}}
	r.origin.read(nil, enc)
	return r
}

// Len is about the size of the request so far.
func (r *Request) Len() int { return len(r.nest.body.B) }

// Bytes ends the request. It lasts until Release.
func (r *Request) Bytes() []byte {
	r.nest.leave(0)
	return r.nest.body.B
}

// Release gives the request's memory back.
func (r *Request) Release() {
	if r.nest.body.Release(); r.samples != nil {
		r.samples.Release()
	}
}

var errBefore1970 = errors.New("OTLP has no times before 1970")

// Add takes an event, or none of it. The error is metric.ErrNoValue for one that
// holds nothing of the request's signal.
//
// An event that came as OTLP but has lost that shape, as by a task, keeps its
// resource and scope, and is read like any other.
func (r *Request) Add(e *event.Event) error {
	if !bytes.Equal(e.Attrs, r.origin.attrs) {
		r.origin.read(e.Attrs, r.enc)
	}
	kept := r.origin.signal != "" && e.Kind == event.JSON && e.Time >= 0
	switch {
	case r.origin.signal != "" && r.origin.signal != r.Signal:
		return metric.ErrNoValue
	case r.Signal == Logs && kept && r.restoreRecord(e), r.Signal == Metrics && kept && r.restorePoint(e):
		return nil
	case r.Signal == Logs:
		return r.addRecord(e)
	}
	return r.addSamples(e)
}

func (r *Request) enterScope() {
	r.nest.enter(levelResource, fieldResources, r.origin.resource)
	r.nest.enter(levelScope, fieldItems, r.origin.scope)
}

func (r *Request) putRecord() {
	r.enterScope()
	r.nest.put(fieldItems, r.item)
}

func (r *Request) putPoint(dataNumber int) {
	r.enterScope()
	if !r.nest.within(levelData, dataNumber, r.data) { // a metric has one kind of data
		r.nest.leave(levelMetric)
	}
	r.nest.enter(levelMetric, fieldItems, r.metric)
	r.nest.enter(levelData, dataNumber, r.data)
	r.nest.put(fieldList, r.item)
}

func (r *Request) restoreRecord(e *event.Event) bool {
	var err error
	if r.item, err = asEvent.appendFields(protobuf.AppendFixed64(r.item[:0], logTime, uint64(e.Time)), field.Of(e.Payload), logRecord); err == nil {
		r.putRecord()
	}
	return err == nil
}

func (r *Request) restorePoint(e *event.Event) bool {
	o := &r.origin
	t, ok := dataOf(o.dataNumber)
	if !ok {
		return false
	}
	item, name := append(protobuf.AppendFixed64(r.item[:0], pointTime, uint64(e.Time)), o.point...), field.Value{}
	var err error
	for key, v := range field.Of(e.Payload).Members() {
		switch string(key) {
		case "name", "measurement":
			name = v
		case "fields":
			item, err = asEvent.appendFields(item, v, t)
		default:
			item, err = asEvent.appendMember(item, t, key, v)
		}
		if err != nil {
			return false
		}
	}
	if name.Type() != field.String {
		return false
	}
	r.item, r.data = item, append(r.data[:0], o.data...)
	r.metric = append(protobuf.AppendBytes(r.metric[:0], metricName, name.Text(nil)), o.metric...)
	r.putPoint(o.dataNumber)
	return true
}

// addRecord gives an event that has no message as its whole payload, and no fields besides.
func (r *Request) addRecord(e *event.Event) error {
	record := r.logs.Read(e)
	if record.Time < 0 {
		return errBefore1970
	}
	item := protobuf.AppendFixed64(r.item[:0], logTime, uint64(record.Time))
	if record.Severity != logview.Unknown {
		item = protobuf.AppendBytes(protobuf.AppendVarint(item, logSeverity, uint64(record.Severity)), logSeverityText, record.SeverityText)
	}
	item, body := protobuf.Begin(item, logBody)
	item = protobuf.End(appendText(item, record.Message), body)
	fields := record.Fields
	if record.Whole {
		fields = nil
	}
	for _, f := range fields {
		item = appendAttribute(item, logAttributes, f.Name, f.Value, 0)
	}
	// Keys must not repeat, so ours give way to the payload's.
	own := func(key, value []byte) {
		if slices.ContainsFunc(fields, func(f logview.Field) bool { return bytes.Equal(f.Name, key) }) {
			key = append([]byte("outfall."), key...)
		}
		item = appendTextAttribute(item, logAttributes, key, value)
	}
	r.data = e.ID.Append(r.data[:0])
	if own([]byte("log.record.uid"), r.data); len(e.Topic) > 0 {
		own([]byte("topic"), e.Topic)
	}
	if r.origin.signal == "" {
		for key, value := range e.Attrs.All() {
			own(key, value)
		}
	}
	r.item = item
	r.putRecord()
	return nil
}

// addSamples makes a gauge of each sample, or a sum if the event says that it is a counter.
func (r *Request) addSamples(e *event.Event) error {
	if r.samples == nil {
		r.samples = r.enc.view.Reader()
	}
	if err := r.samples.Read(e); err != nil {
		return err
	}
	if r.samples.Time < 0 {
		return errBefore1970
	}
	r.item, r.data = protobuf.AppendFixed64(r.item[:0], pointTime, uint64(r.samples.Time)), r.data[:0]
	for _, l := range r.samples.Labels() {
		r.item = appendTextAttribute(r.item, pointLabels, l.Name, l.Value)
	}
	shared, dataNumber := len(r.item), metricGauge
	if r.samples.Type == "counter" {
		const cumulative = 2
		dataNumber, r.data = metricSum, protobuf.AppendVarint(protobuf.AppendVarint(r.data, sumTemporality, cumulative), sumMonotonic, 1)
	}
	for _, s := range r.samples.Samples {
		// A series whose readings are 20 and 20.5 should not change its type, so
		// only what a double would round is an integer.
		r.item = protobuf.AppendFixed64(r.item[:shared], pointDouble, math.Float64bits(s.Float))
		if math.Abs(s.Float) >= 1<<53 && s.Value.Integer() {
			if n, err := s.Value.Int64(); err == nil {
				r.item = protobuf.AppendFixed64(r.item[:shared], pointInt, uint64(n))
			}
		}
		r.metric = protobuf.AppendBytes(r.metric[:0], metricName, s.Name)
		r.putPoint(dataNumber)
	}
	return nil
}
