package metric_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/influxdata/line-protocol/v2/lineprotocol"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/outfall/outfall/connectors/codec/metric"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/rig"
)

const arrival = 1_700_000_000_123_456_789

func jsonEvent(payload string) *event.Event {
	return &event.Event{Time: arrival, Kind: event.JSON, Payload: []byte(payload)}
}

func TestEventsAsText(t *testing.T) {
	const ms, ns = " 1700000000123", " 1700000000123456789"
	view := metric.NewView(metric.Options{Node: "gw", Measurement: "m"})
	for _, test := range []struct{ payload, prometheus, influx string }{
		{`{"name":"up","value":1,"labels":{"job":"a","port":80,"none":""},"timestamp":1600000000}`,
			`up{job="a",node="gw",port="80"} 1 1600000000000`, `up,job=a,node=gw,port=80 value=1 1600000000000000000`},
		{`{"name":"rpm","value":2.5,"unit":"1/min"}`, `rpm{node="gw",unit="1/min"} 2.5` + ms, `rpm,node=gw,unit=1/min value=2.5` + ns},
		{`{"name":"pump","value":1,"rpm":3}`, `value{name="pump",node="gw"} 1` + ms + "\n" + `rpm{name="pump",node="gw"} 3` + ms, `m,name=pump,node=gw value=1,rpm=3` + ns},
		{`{"name":"p","value":1,"on":[true]}`, `value{name="p",node="gw"} 1` + ms + "\n" + `on_0{name="p",node="gw",original_name="on.0"} 1` + ms, `m,name=p,node=gw value=1,on.0=true` + ns},
		{`{"name":"p","value":1,"seq":4,"historical":true}`, `p{node="gw"} 1` + ms, `p,node=gw value=1` + ns},
		{`{"measurement":"h","fields":{"b":[4]}}`, `h_b_0{node="gw",original_name="h_b.0"} 4` + ms, `h,node=gw b.0=4i` + ns},
		{`{"Timestamp":"2020-01-01 00:00:00","_id":"x","on":true,"no":null}`, `on{node="gw"} 1 1577836800000`, `m,node=gw on=true 1577836800000000000`},
		{`{"a":{"b":[7],"ts":"x"}}`, `a_b_0{node="gw",original_name="a.b.0"} 7` + ms, `m,node=gw a.b.0=7` + ns},
		{`21.5`, `value{node="gw"} 21.5` + ms, `m,node=gw value=21.5` + ns},
		{`{"node":"0","v":1}`, `v{node="0",outfall_node="gw"} 1` + ms, `m,node=0,outfall_node=gw v=1` + ns},
		{`{"t":"a\n\"b\" c\\","v":1}`, `v{node="gw",t="a\n\"b\" c\\"} 1` + ms, `m,node=gw,t=a%0A"b"\ c%5C v=1` + ns},
		{`{"__name__":"x","1":2}`, `x1{node="gw",original_labels="__name__",original_name="1",x__name__="x"} 2` + ms, `m,__name__=x,node=gw 1=2` + ns},
		{`{"a":9007199254740993,"b":18446744073709551615,"c":"NaN"}`,
			`a{node="gw"} 9007199254740993` + ms + "\n" + `b{node="gw"} 18446744073709551615` + ms + "\n" + `c{node="gw"} NaN` + ms,
			`m,node=gw a=9007199254740993i,b=18446744073709551615u` + ns},
		{`{"measurement":"cpu","tags":{"c":"0"},"fields":{"i":1,"u":2,"s":"x\ny"},"unsigned":["u"]}`,
			`cpu_i{c="0",node="gw"} 1` + ms + "\n" + `cpu_u{c="0",node="gw"} 2` + ms, `cpu,c=0,node=gw i=1i,u=2u,s="x\ny"` + ns},
	} {
		e, dst := jsonEvent(test.payload), make([]byte, 0, 512)
		if got, err := view.AppendPrometheus(dst, e); err != nil || string(got) != test.prometheus {
			t.Errorf("%s gives (%v)\n%s, not\n%s", test.payload, err, got, test.prometheus)
		}
		if got, err := view.AppendInflux(dst, e); err != nil || string(got) != test.influx {
			t.Errorf("%s gives (%v)\n%s, not\n%s", test.payload, err, got, test.influx)
		}
	}
}

func TestEventsThatGiveNoRecord(t *testing.T) {
	view := metric.NewView(metric.Options{Measurement: "m"})
	var labels []string
	for i := range 300 {
		labels = append(labels, fmt.Sprintf(`"l%d":"x"`, i))
	}
	many := strings.Join(labels, ",")
	for payload, want := range map[string]string{
		`{"message":"door open","time":"yesterday"}`: metric.ErrNoValue.Error(),
		`{"name":"mode","value":"auto"}`:             metric.ErrNoValue.Error(),
		`"text"`:                                     metric.ErrNoValue.Error(),
		`{` + many + `}`:                             metric.ErrNoValue.Error(),
		`{` + many + `,"v":1}`:                       "at most 256 labels",
		`{"v":1,"ts":12345}`:                         `the time 12345 in "ts" does not show its unit`,
		`{"v":1e999}`:                                `the number in "v" is out of`,
		`{"l":"` + strings.Repeat("x", 1<<16) + `","v":[` + strings.Repeat("1,", 200) + `1]}`: "8 MiB",
	} {
		for _, format := range []func([]byte, *event.Event) ([]byte, error){view.AppendPrometheus, view.AppendInflux, view.AppendWrite} {
			if got, err := format([]byte(">"), jsonEvent(payload)); string(got) != ">" || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.60s gives %.60q and %v; want %s", payload, got, err, want)
			}
		}
	}
	if _, err := view.AppendInflux(nil, jsonEvent(`{"v":"Infinity"}`)); err == nil || errors.Is(err, metric.ErrNoValue) {
		t.Errorf("an infinity in line protocol gives %v", err)
	}
}

func TestOptionsAndOrigin(t *testing.T) {
	e := jsonEvent(`{"id":7,"quality":"good","t":"21.5","hidden":1,"at":"2023-11-14 23:13:20","time":"14/11/2023"}`)
	e.Time, e.DeviceTime, e.Topic = 1_700_000_000e9, true, []byte("a/\xff")
	e.Attrs = event.Attrs{}.With("offset", "5").With("origin_node", "gw-2")
	view := metric.NewView(metric.Options{
		Node: "hub", NodeLabels: map[string]string{"site": "s"}, Fields: []string{"t", "id"}, Precision: time.Second, Measurement: "m",
		Labels: map[string]func([]byte, *event.Event) []byte{
			"quality": nil, "node": nil, "id": func(dst []byte, _ *event.Event) []byte { return append(dst, '7') },
		},
	})
	const want = `m,id=7,origin_node=gw-2,site=s,topic="a/\xff" t=21.5 1700000000`
	if got, err := view.AppendInflux(nil, e); err != nil || string(got) != want {
		t.Errorf("got (%v)\n%s, not\n%s", err, got, want)
	}
}

func TestATimeWithNoZoneGivesWayToTheDecoder(t *testing.T) {
	r := metric.NewView(metric.Options{}).Reader()
	for written, want := range map[string]int64{"2023-11-14 23:13:20": 1_700_000_000e9, "2023-11-14T23:13:20Z": 1_700_003_600e9, "2023-11-14 22:13:21": 1_700_000_001e9} {
		e := jsonEvent(`{"v":1,"time":"` + written + `"}`)
		e.Time, e.DeviceTime = 1_700_000_000e9, true
		if err := r.Read(e); err != nil || r.Time != want {
			t.Errorf("%s is %d (%v), not %d", written, r.Time, err, want)
		}
	}
}

func TestACounterNamedLikeATimeIsASampleBesideTheDevicesTime(t *testing.T) {
	e := jsonEvent(`{"Timestamp":12345}`)
	e.Time, e.DeviceTime = 1_700_000_000e9, true
	r := metric.NewView(metric.Options{}).Reader()
	if err := r.Read(e); err != nil || r.Time != e.Time || len(r.Samples) != 1 {
		t.Errorf("the event gives %d samples at %d: %v", len(r.Samples), r.Time, err)
	}
}

// seriesOf gives the series of an event in each format, as other parsers read them.
func seriesOf(t *testing.T, view *metric.View, e *event.Event) (prometheus, write, influx []string) {
	t.Helper()
	text, err := view.AppendPrometheus(nil, e)
	if err != nil {
		return nil, nil, nil
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(append(text, '\n')))
	if err != nil {
		t.Fatalf("%s gives %s: %v", e.Payload, text, err)
	}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			labels := model.LabelSet{"__name__": model.LabelValue(name)}
			for _, l := range m.GetLabel() {
				labels[model.LabelName(l.GetName())] = model.LabelValue(l.GetValue())
			}
			prometheus = append(prometheus, labels.String())
		}
	}
	body, _ := view.AppendWrite(nil, e)
	_ = rig.EachSeries(body, func(s *rig.Series) {
		labels := model.LabelSet{}
		for i := 0; i < len(s.Labels); i += 2 {
			if labels[model.LabelName(s.Labels[i])] = model.LabelValue(s.Labels[i+1]); i > 0 && s.Labels[i-2] >= s.Labels[i] || s.Labels[i+1] == "" {
				t.Fatalf("%s gives the labels %q", e.Payload, s.Labels)
			}
		}
		write = append(write, labels.String())
	})
	if text, err = view.AppendInflux(nil, e); err == nil {
		p, err := readPoint(text)
		if err != nil || bytes.Contains(text, []byte("\n")) {
			t.Fatalf("%s gives %s: %v", e.Payload, text, err)
		}
		for key := range p.Fields {
			influx = append(influx, fmt.Sprintf("%q %q %q", p.Measurement, p.Tags, key))
		}
	}
	slices.Sort(prometheus)
	slices.Sort(write)
	return prometheus, write, influx
}

func TestIllegalNamesStayApart(t *testing.T) {
	view := metric.NewView(metric.Options{Node: "gw", Measurement: "m"})
	names := []string{`a_b`, `a.b`, `a-b`, `a b`, `a\nb`, `a%0Ab`, `aéb`, `aüb`, `a_b\\`, `1`, `x1`, ``, `_`, `x`, `%`, `#`, `__name__`, `x__name__`, `a_b_2`, `a,b`, `a=b`}
	var payloads, numbers, texts []string
	for _, name := range names {
		payloads = append(payloads, `{"`+name+`":1}`, `{"`+name+`":"l","v":1}`, `{"l":"-`+name+`","v":1}`, `{"name":"n`+name+`","value":1}`)
		numbers, texts = append(numbers, `"`+name+`":1`), append(texts, `"`+name+`":"l"`)
	}
	payloads = append(payloads, `{"all":"1","a":{"b":2},`+strings.Join(numbers, ",")+`}`, `{"v":1,`+strings.Join(texts, ",")+`}`)
	seen, want := map[string]bool{}, 2*(len(payloads)+len(names))
	for _, payload := range payloads {
		prometheus, write, influx := seriesOf(t, view, jsonEvent(payload))
		if !slices.Equal(prometheus, write) {
			t.Errorf("%s is %q as text and %q in a request", payload, prometheus, write)
		}
		for _, series := range append(prometheus, influx...) {
			if seen[series] {
				t.Errorf("%s falls into %s", payload, series)
			}
			seen[series] = true
		}
	}
	if len(seen) != want {
		t.Errorf("%d series, want %d", len(seen), want)
	}
}

func FuzzFormatsAreLegal(f *testing.F) {
	for _, payload := range []string{`{"a.b":1,"a":{"b":[2,"x"]},"":"\\"}`, `{"name":"","value":"NaN","labels":{"a":{}}}`, `{"measurement":"#","fields":{"a b":[1],"c":-0}}`} {
		f.Add([]byte(payload), []byte("a/\xff"))
	}
	view := metric.NewView(metric.Options{Node: "gw", Measurement: "m"})
	f.Fuzz(func(t *testing.T, payload, topic []byte) {
		if utf8.Valid(payload) && json.Valid(payload) {
			e := jsonEvent(string(bytes.TrimSpace(payload)))
			e.Topic = topic
			seriesOf(t, view, e)
		}
	})
}

type point struct {
	Measurement string
	Tags        map[string]string
	Fields      map[string]any
	Time        time.Time
}

// readPoint reads one point with InfluxData's parser.
func readPoint(text []byte) (p point, err error) {
	d := lineprotocol.NewDecoderWithBytes(text)
	if !d.Next() {
		return p, errors.New("no point")
	}
	measurement, err := d.Measurement()
	p = point{Measurement: string(measurement), Tags: map[string]string{}, Fields: map[string]any{}}
	for err == nil {
		var key, value []byte
		if key, value, err = d.NextTag(); key == nil {
			break
		}
		p.Tags[string(key)] = string(value)
	}
	for err == nil {
		key, value, fieldErr := d.NextField()
		if err = fieldErr; key == nil {
			break
		}
		p.Fields[string(key)] = value.Interface()
	}
	if err == nil {
		p.Time, err = d.Time(lineprotocol.Nanosecond, time.Unix(0, arrival))
	}
	return p, err
}

// FuzzInfluxParser holds that what both parsers take means the same to both.
func FuzzInfluxParser(f *testing.F) {
	for _, line := range []string{
		`we\ ath\,er,l\=oc=a\ b\c t=82,i=-1i,u=18446744073709551615u,b=T,s="a \"b\"\\ \n \x,=" -1`, "m s=\"two\nlines\",e=1E-3", `m f=1.`, `m,t f=1`,
	} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		parsed, _, err := new(metric.InfluxParser).Parse(line)
		if err == nil && !json.Valid(parsed.JSON) {
			t.Fatalf("%q gives %s", line, parsed.JSON)
		}
		want, theirErr := readPoint(line)
		if err != nil || theirErr != nil || !utf8.Valid(line) || bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) {
			return
		}
		var got struct {
			Measurement string
			Tags        map[string]string
			Fields      map[string]json.RawMessage
		}
		rig.Must(t, json.Unmarshal(parsed.JSON, &got))
		if got.Measurement != want.Measurement || fmt.Sprint(got.Tags) != fmt.Sprint(want.Tags) || len(got.Fields) != len(want.Fields) ||
			parsed.Timed && parsed.Time != want.Time.UnixNano() {
			t.Fatalf("%q gives %s, not %v", line, parsed.JSON, want)
		}
		for key, value := range want.Fields {
			var ours, theirs any
			written, _ := json.Marshal(value)
			if errors.Join(json.Unmarshal(got.Fields[key], &ours), json.Unmarshal(written, &theirs)) != nil || ours != theirs {
				t.Fatalf("%q gives %s for %s, not %s", line, got.Fields[key], key, written)
			}
		}
	})
}

func FuzzPrometheusParser(f *testing.F) {
	f.Add([]byte("# HELP a b\\n\n# TYPE a histogram\na_bucket{le=\"+Inf\", x = \"\\\\\\\"\",} 1e3 -5\na_sum NaN\nb 007\nc{"))
	f.Fuzz(func(t *testing.T, text []byte) {
		var p metric.PrometheusParser
		for line := range bytes.SplitSeq(text, []byte("\n")) {
			if parsed, at, err := p.Parse(line); at > len(line) || err == nil && parsed.JSON != nil && !json.Valid(parsed.JSON) {
				t.Fatalf("%q gives %s, or a fault at %d", line, parsed.JSON, at)
			}
		}
	})
}

func TestAWriteHoldsEachSeriesOnceInTimeOrder(t *testing.T) {
	var events []event.Event
	for _, payload := range []string{
		`{"d":"a","e":"x","v":3,"ts":1700000003}`, `{"e":"x","d":"a","v":1,"ts":1700000001}`, `{"d":"b","v":9,"ts":1700000001}`, `{"d":"a"}`,
		`{"d":"a","e":"x","v":4,"ts":1700000003}`, `{"d":"a","e":"x","v":1,"ts":1700000001}`,
	} {
		events = append(events, *jsonEvent(payload))
	}
	view := metric.NewView(metric.Options{})
	for range 2 { // The second finds the first's series.
		w := view.Write()
		var got []string
		rig.Must(t, w.Gather(sinktest.NewRange(event.ID{}, 4, events...), func(i int, err error) { got = append(got, fmt.Sprint(i, errors.Is(err, metric.ErrNoValue))) }))
		w.EachOutside(metric.Part{}, func(i, j int) { got = append(got, fmt.Sprint(i, "to", j)) })
		for _, from := range []int64{math.MinInt64, 1700000002000} {
			var body bytes.Buffer
			rig.Must(t, w.Encode(&body, metric.Part{From: from, End: math.MaxInt}))
			rig.Must(t, rig.EachSeries(body.Bytes(), func(s *rig.Series) { got = append(got, fmt.Sprint(*s)) }))
		}
		w.Release()
		want := []string{"3 true", "4 false", "0to3", "5to6",
			"{[__name__ v d a e x] [{1700000001000 1} {1700000003000 3}]}", "{[__name__ v d b] [{1700000001000 9}]}", "{[__name__ v d a e x] [{1700000003000 3}]}"}
		if !slices.Equal(got, want) {
			t.Errorf("got\n%q, not\n%q", got, want)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	for name, corpus := range map[string]*rig.Corpus{"small": rig.Telemetry(1, 6000), "large": rig.Waveforms(1, 250)} {
		var events []event.Event
		for line := range bytes.Lines(corpus.Append(nil, 0, corpus.Len())) {
			events = append(events, *jsonEvent(string(bytes.TrimSpace(line))))
		}
		r, view := sinktest.NewRange(event.ID{}, 1500, events...), metric.NewView(metric.Options{Node: "gw"})
		b.Run(name, func(b *testing.B) {
			var body bytes.Buffer
			for b.Loop() {
				w := view.Write()
				body.Reset()
				rig.Must(b, errors.Join(w.Gather(r, func(_ int, err error) { b.Fatal(err) }), w.Encode(&body, metric.Whole)))
				w.Release()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(events)), "ns/event")
		})
	}
}

func TestAWriteKeepsEveryIndexAndTime(t *testing.T) {
	const count = 1002
	e := jsonEvent(`{"a":[` + strings.Repeat("1,", count-3) + `true,[1],{"b":1}]}`)
	for _, millis := range []int64{-1, 0, 1<<35 - 1, 1 << 35, 1_700_000_000_123, 1<<42 - 1, 1 << 42} {
		e.Time = millis * 1e6
		body, err := metric.NewView(metric.Options{}).AppendWrite(nil, e)
		rig.Must(t, err)
		index := 0
		rig.Must(t, rig.EachSeries(body, func(s *rig.Series) {
			want := fmt.Sprint("a_", index, map[int]string{count - 2: "_0", count - 1: "_b"}[index])
			if index++; s.Name() != want || !slices.Equal(s.Samples, []rig.Sample{{Millis: millis, Value: 1}}) {
				t.Fatalf("%s at %d came as %v", want, millis, *s)
			}
		}))
		if index != count {
			t.Fatalf("%d series, not %d", index, count)
		}
	}
}

func TestAWriteKeepsApartNamesThatOnceSharedASeries(t *testing.T) {
	w := metric.NewView(metric.Options{}).Write()
	defer w.Release()
	events := []event.Event{
		*jsonEvent(`{"k":1,"a_b":1,"original_name":"a.b","ts":1700000001}`), *jsonEvent(`{"k":2,"a.b":2,"ts":1700000002}`), *jsonEvent(`{"k":3,"a_b":3,"ts":1700000003}`),
	}
	rig.Must(t, w.Gather(sinktest.NewRange(event.ID{}, 4, events...), func(_ int, err error) { t.Error(err) }))
	var body bytes.Buffer
	var got []string
	rig.Must(t, w.Encode(&body, metric.Whole))
	rig.Must(t, rig.EachSeries(body.Bytes(), func(s *rig.Series) {
		if s.Name() == "a_b" {
			got = append(got, fmt.Sprint(s.Labels, len(s.Samples)))
		}
	}))
	if want := []string{"[__name__ a_b original_name a.b] 2", "[__name__ a_b] 1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, not %q", got, want)
	}
}
