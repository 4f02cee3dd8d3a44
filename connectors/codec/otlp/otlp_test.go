package otlp

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	commonpb "go.opentelemetry.io/proto/slim/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/slim/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/slim/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/outfall/outfall/connectors/codec/metric"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/property"
)

// generated gives OpenTelemetry's own message for a request.
func generated(signal Signal) proto.Message {
	if signal == Logs {
		return new(logspb.LogsData)
	}
	return new(metricspb.MetricsData)
}

func decodeAll(request []byte, signal Signal) (events []event.Event, err error) {
	err = Decode(request, signal, 7, func(e *event.Event) error {
		c := *e
		c.Topic, c.Attrs, c.Payload = slices.Clone(e.Topic), slices.Clone(e.Attrs), slices.Clone(e.Payload)
		events = append(events, c)
		return nil
	})
	return events, err
}

func encodeAll(t rapid.TB, enc *Encoder, signal Signal, events ...event.Event) proto.Message {
	r := enc.Request(signal, 0)
	defer r.Release()
	for i := range events {
		if err := r.Add(&events[i]); err != nil {
			t.Fatalf("encoding %s: %v", events[i].Payload, err)
		}
	}
	out := generated(signal)
	if err := proto.Unmarshal(r.Bytes(), out); err != nil {
		t.Fatal(err)
	}
	return out
}

// fill draws every field that the generated message has, so that one which the
// schema lacks is missed. ids is off where protojson would write them in base64.
func fill(t *rapid.T, m protoreflect.Message, ids bool, depth int) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		name := string(f.Name())
		// Only records and points are events, so what holds them is never empty.
		needed := strings.HasPrefix(name, "resource") || strings.HasPrefix(name, "scope") ||
			slices.Contains([]string{"log_records", "metrics", "gauge", "data_points", "time_unix_nano"}, name) ||
			name == "value" && f.Message() != nil
		if strings.HasSuffix(name, "_strindex") || !ids && strings.HasSuffix(name, "_id") || !needed && (depth > 11 || !rapid.Bool().Draw(t, name)) {
			continue
		}
		if !f.IsList() {
			m.Set(f, draw(t, f, m.NewField(f), ids, depth))
			continue
		}
		list := m.Mutable(f).List()
		for range rapid.IntRange(1, 2).Draw(t, name) {
			list.Append(draw(t, f, list.NewElement(), ids, depth))
		}
	}
}

func draw(t *rapid.T, f protoreflect.FieldDescriptor, v protoreflect.Value, ids bool, depth int) protoreflect.Value {
	switch v.Interface().(type) {
	case bool:
		return protoreflect.ValueOf(rapid.Bool().Draw(t, ""))
	case int32:
		return protoreflect.ValueOf(rapid.Int32().Draw(t, ""))
	case uint32:
		return protoreflect.ValueOf(rapid.Uint32().Draw(t, ""))
	case int64:
		return protoreflect.ValueOf(rapid.Int64().Draw(t, ""))
	case uint64:
		if f.Name() == "time_unix_nano" {
			return protoreflect.ValueOf(rapid.Uint64Range(1, math.MaxInt64).Draw(t, ""))
		}
		return protoreflect.ValueOf(rapid.Uint64().Draw(t, ""))
	case float64:
		return protoreflect.ValueOf(rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{5, 1e20, 1e21, math.NaN(), math.Inf(-1)})).Draw(t, ""))
	case string:
		return protoreflect.ValueOf(rapid.StringN(0, 6, -1).Draw(t, ""))
	case []byte:
		return protoreflect.ValueOf(rapid.SliceOfN(rapid.Byte(), 1, 16).Draw(t, ""))
	case protoreflect.EnumNumber:
		return protoreflect.ValueOf(protoreflect.EnumNumber(rapid.IntRange(0, 2).Draw(t, "")))
	}
	fill(t, v.Message(), ids, depth+1)
	return v
}

// meaning lists each record or point with all that is around it, since requests
// can group the same ones differently.
func meaning(m protoreflect.Message, around string) (items []string) {
	var own []string
	var inner []protoreflect.Message
	m.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		name := string(f.Name())
		switch oneof := f.ContainingOneof(); {
		case strings.HasPrefix(name, "resource_") || strings.HasPrefix(name, "scope_") || name == "log_records" || name == "metrics" || name == "data_points":
			for i := range v.List().Len() {
				inner = append(inner, v.List().Get(i).Message())
			}
		case oneof != nil && oneof.Name() == "data":
			own, inner = append(own, name), append(inner, v.Message())
		case name == "resource":
			own = append(own, meaning(v.Message(), "")...)
		case name == "attributes" && m.Descriptor().Name() == "Resource": // whose order means nothing
			for i := range v.List().Len() {
				if pair, _ := v.List().Get(i).Message().Interface().(*commonpb.KeyValue); pair.GetKey() != "outfall.node" {
					own = append(own, fmt.Sprint(pair))
				}
			}
		case name == "body" && proto.Size(v.Message().Interface()) == 0:
		default:
			alone := m.New()
			alone.Set(f, v)
			own = append(own, fmt.Sprint(alone.Interface()))
		}
		return true
	})
	slices.Sort(own)
	around += strings.Join(own, " ") + "\n"
	for _, child := range inner {
		items = append(items, meaning(child, around)...)
	}
	if inner == nil {
		return []string{around}
	}
	return items
}

func TestRequestsKeepTheirMeaning(t *testing.T) {
	enc := NewEncoder(metric.Options{Node: "gw"})
	property.Check(t, 300, func(t *rapid.T) {
		signal, asJSON := rapid.SampledFrom([]Signal{Logs, Metrics}).Draw(t, "signal"), rapid.Bool().Draw(t, "JSON")
		in := generated(signal)
		fill(t, in.ProtoReflect(), !asJSON, 0)
		request, err := proto.Marshal(in)
		if asJSON {
			text, _ := protojson.MarshalOptions{UseEnumNumbers: true, Multiline: true}.Marshal(in)
			request, err = FromJSON(nil, text, signal)
		}
		if err != nil {
			t.Fatal(err)
		}
		events, err := decodeAll(request, signal)
		if err != nil {
			t.Fatal(err)
		}
		got, want := meaning(encodeAll(t, enc, signal, events...).ProtoReflect(), ""), meaning(in.ProtoReflect(), "")
		if !slices.Equal(got, want) {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func fromJSON(t *testing.T, signal Signal, request string) []event.Event {
	t.Helper()
	converted, err := FromJSON(nil, []byte(request), signal)
	if err != nil {
		t.Fatal(err)
	}
	events, err := decodeAll(converted, signal)
	if err != nil {
		t.Fatal(err)
	}
	return events
}

const (
	pump      = `"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"pump"}},{"key":"rack","value":{"intValue":"%d"}}]}`
	oneRecord = `{"resourceLogs":[{` + pump + `,"scopeLogs":[{"scope":{"name":"ctl"},"logRecords":[{"timeUnixNano":"5","future":1,"severityNumber":13,
		"severityText":"WARN","body":{"stringValue":"hot"},"attributes":[{"key":"c","value":{"doubleValue":90}}],"traceId":"0AFF"}]}]}]}`
	twoPoints = `{"resourceMetrics":[{` + pump + `,"scopeMetrics":[{"metrics":[
		{"name":"flow","unit":"l","gauge":{"dataPoints":[{"startTimeUnixNano":1,"asInt":"3","attributes":[{"key":"line","value":{"intValue":2}}]}]}},
		{"name":"wait","histogram":{"dataPoints":[{"count":"2","sum":1.5,"bucketCounts":[1,1],"explicitBounds":[1]}]}}]}]}]}`
)

func TestEventsHaveTheShapesThatViewsRead(t *testing.T) {
	e := fromJSON(t, Logs, fmt.Sprintf(oneRecord, 1))[0]
	service, _ := e.Attrs.Get("service.name")
	if want := `{"severity_number":13,"severity":"WARN","message":"hot","attributes":{"c":90.0},"trace_id":"0aff"}`; string(e.Payload) != want ||
		e.Time != 5 || !e.DeviceTime || string(e.Topic) != "pump" || string(service) != "pump" {
		t.Errorf("the record is %s at %d under %s, with %q", e.Payload, e.Time, e.Topic, e.Attrs)
	}
	points, view := fromJSON(t, Metrics, fmt.Sprintf(twoPoints, 1)), metric.NewView(metric.Options{})
	for i, want := range []string{`flow{line="2",topic="pump/`, `wait_count{topic="pump/`} {
		if text, err := view.AppendPrometheus(nil, &points[i]); err != nil || !strings.HasPrefix(string(text), want) || points[i].Time != 7 {
			t.Errorf("%s gives %s, %v", points[i].Payload, text, err)
		}
	}
	if other := fromJSON(t, Metrics, fmt.Sprintf(twoPoints, 2))[0]; string(other.Topic) == string(points[0].Topic) {
		t.Errorf("two resources share the topic %s", other.Topic)
	}
}

func TestOtherEvents(t *testing.T) {
	enc := NewEncoder(metric.Options{Node: "gw", NodeLabels: map[string]string{"site": "7"}})
	plain := func(kind event.Kind, payload string) event.Event {
		return event.Event{ID: event.ID{Epoch: 1, Offset: 2}, Time: 9, Kind: kind, Payload: []byte(payload), Topic: []byte("a/b")}
	}
	changed := fromJSON(t, Logs, fmt.Sprintf(oneRecord, 1))[0]
	changed.Payload = []byte(`{"message":"hot","added":true}`)
	for _, c := range []struct {
		signal Signal
		e      event.Event
		want   []string
	}{
		{Logs, plain(event.JSON, `{"msg":"hi","level":"error","big":18446744073709551615,"topic":1}`), []string{
			`"body":{"stringValue":"hi"}`, `"severityNumber":17`, `"big","value":{"stringValue":"18446744073709551615"}`,
			`"outfall.topic","value":{"stringValue":"a/b"}`, `"log.record.uid","value":{"stringValue":"0000000000000001-2"}`,
			`"service.instance.id","value":{"stringValue":"gw"}`, `"site","value":{"stringValue":"7"}`,
		}},
		{Logs, plain(event.Binary, "\xff"), []string{`"body":{"bytesValue":"/w=="}`}},
		{Logs, changed, []string{`"added","value":{"boolValue":true}`, `"scope":{"name":"ctl"}`, `"rack","value":{"intValue":"1"}`, `"site"`}},
		{Metrics, plain(event.JSON, `{"t":20,"n":9007199254740993,"unit":"C"}`), []string{
			`"name":"t","gauge"`, `"asDouble":20`, `"asInt":"9007199254740993"`, `"unit","value":{"stringValue":"C"}`, `"timeUnixNano":"9"`,
		}},
		{Metrics, plain(event.JSON, `{"name":"x_total","value":1,"type":"counter"}`), []string{`"aggregationTemporality":2,"isMonotonic":true`}},
	} {
		text, _ := protojson.MarshalOptions{UseEnumNumbers: true}.Marshal(encodeAll(t, enc, c.signal, c.e))
		for _, want := range c.want {
			if !strings.Contains(strings.ReplaceAll(string(text), " ", ""), want) {
				t.Errorf("%s gives %s, without %s", c.e.Payload, text, want)
			}
		}
	}
	r := enc.Request(Metrics, 0)
	defer r.Release()
	for _, e := range []event.Event{plain(event.Text, "words"), changed} {
		if err := r.Add(&e); !errors.Is(err, metric.ErrNoValue) || r.Len() > 0 {
			t.Errorf("as metrics %s gives %v", e.Payload, err)
		}
	}
}

func TestErrorsNameThePlace(t *testing.T) {
	for request, want := range map[string]string{
		`{"resourceSpans":[]}`: `it holds "resourceSpans", but this path takes logs`,
		`[]`:                   "it is not an object",
		strings.Replace(fmt.Sprintf(oneRecord, 1), "0AFF", "xy", 1):  "logRecords: item 1: traceId: it is not hexadecimal",
		strings.Replace(fmt.Sprintf(oneRecord, 1), `"5"`, `"-5"`, 1): "timeUnixNano: -5 is out of the type's range",
	} {
		if _, err := FromJSON(nil, []byte(request), Logs); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v; want %s", request, err, want)
		}
	}
	deep := strings.Repeat(`{"arrayValue":{"values":[`, maxDepth+1) + strings.Repeat(`]}}`, maxDepth+1)
	request, _ := FromJSON(nil, []byte(strings.Replace(fmt.Sprintf(oneRecord, 1), `{"stringValue":"hot"}`, deep, 1)), Logs)
	if _, err := decodeAll(request, Logs); !errors.Is(err, errDeep) || !strings.HasPrefix(err.Error(), "resource 1: scope 1: log record 1: body") {
		t.Errorf("a deep body gives %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for signal, text := range map[Signal]string{Logs: oneRecord, Metrics: twoPoints} {
		text = fmt.Sprintf(text, 1)
		request, _ := FromJSON(nil, []byte(text), signal)
		f.Add(request)
		f.Add([]byte(text))
	}
	enc := NewEncoder(metric.Options{Node: "gw"})
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, signal := range []Signal{Logs, Metrics} {
			request := input
			if json.Valid(input) {
				request, _ = FromJSON(nil, input, signal)
			}
			events, _ := decodeAll(request, signal)
			r := enc.Request(signal, 0)
			for _, e := range events {
				if !json.Valid(e.Payload) {
					t.Fatalf("%s is not JSON", e.Payload)
				}
				_ = r.Add(&e) // which may find no number
			}
			if err := proto.Unmarshal(r.Bytes(), generated(signal)); err != nil {
				t.Fatalf("%v, for %v", err, events)
			}
			r.Release()
		}
	})
}

func TestAnEmptyLabelIsLeftOut(t *testing.T) {
	r := NewEncoder(metric.Options{Node: "gw", NodeLabels: map[string]string{"service.name": "", "site": "north"}}).Request(Logs, 0)
	defer r.Release()
	if err := r.Add(&event.Event{Kind: event.Text, Payload: []byte("hi")}); err != nil {
		t.Fatal(err)
	}
	if request := string(r.Bytes()); strings.Contains(request, "service.name") || !strings.Contains(request, "north") {
		t.Errorf("the request is %q", request)
	}
}
