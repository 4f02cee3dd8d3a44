package codec_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/streams/event"
)

var allMetadata = []string{"attributes", "topic", "time", "id"}

func jsonLinesEncoder(metadata []string) codec.Encoder {
	return (&codec.EncoderConfig{Type: codec.EncodeJSONLines, Metadata: metadata}).New(sinktest.Env())
}

func TestJSONLinesEncoder(t *testing.T) {
	const meta = `"_time":"2023-11-14T22:13:20.000000001Z","_topic":"a/b"`
	for name, test := range map[string]struct {
		metadata       []string
		kind           event.Kind
		topic          string
		attrs          event.Attrs
		payload, wants string
	}{
		"an object stays as it is": {kind: event.JSON, payload: `{ "n": 18446744073709551615, "x":1.50 }`, wants: `{ "n": 18446744073709551615, "x":1.50 }`},
		"lines are compacted":      {kind: event.JSON, payload: "{\r\n \"a\\\\\": \"b \\\" c\"\n}", wants: `{"a\\":"b \" c"}`},
		"a topic brings its time":  {kind: event.JSON, topic: "a/b", payload: `{"n":1}`, wants: `{` + meta + `,"n":1}`},
		"an empty object":          {kind: event.JSON, topic: "a/b", payload: "{ \n }", wants: `{` + meta + `}`},
		"a number":                 {kind: event.JSON, topic: "a/b", payload: `-9223372036854775808`, wants: `{` + meta + `,"value":-9223372036854775808}`},
		"an array":                 {kind: event.JSON, payload: "[1,\n 2]", wants: `{"value":[1,2]}`},
		"text":                     {kind: event.Text, payload: "é <\"q\">\\\n\t\x01", wants: `{"message":"é <\"q\">\\\n\t\u0001"}`},
		"no text":                  {kind: event.Text, wants: `{"message":""}`},
		"binary":                   {payload: "\xff\x00\n", wants: `{"payload_base64":"/wAK"}`},
		"no metadata":              {metadata: []string{}, kind: event.JSON, topic: "a/b", payload: `{}`, wants: `{}`},
		"absent metadata":          {metadata: []string{"topic", "attributes"}, kind: event.JSON, payload: `{}`, wants: `{}`},
		"an uncertain time is marked": {
			kind: event.JSON, topic: "a/b", attrs: event.Attrs{}.With(event.AttrTimeUncertain, "true"), payload: `{"n":1}`,
			wants: `{` + meta + `,"_attributes":{"` + event.AttrTimeUncertain + `":"true"},"n":1}`,
		},
		"no time, so no mark":       {kind: event.JSON, attrs: event.Attrs{}.With(event.AttrTimeUncertain, "true"), payload: `{}`, wants: `{}`},
		"other attributes stay out": {kind: event.JSON, topic: "a/b", attrs: event.Attrs{}.With("k", "1"), payload: `{}`, wants: `{` + meta + `}`},
		"all metadata": {
			metadata: allMetadata, kind: event.Text, topic: "a/b", attrs: event.Attrs{}.With("k", "1").With("q\"", "\xff").With("k", "2"), payload: "hi",
			wants: `{"_id":"00000000000000e1-7",` + meta + `,"_attributes":{"k":"1","q\"":"` + "\uFFFD" + `"},"message":"hi"}`,
		},
		"the payload keeps its keys": {
			metadata: []string{"id", "topic"}, kind: event.JSON, topic: "a/b", payload: `{"\u005fid":1,"_topic":2,"__topic":3}`,
			wants: `{"__id":"00000000000000e1-7","___topic":"a/b","\u005fid":1,"_topic":2,"__topic":3}`,
		},
		"inner keys and values do not count": {
			kind: event.JSON, topic: "a/b", payload: `{"a":{"_time":1,"_topic":2},"b":["_time","_time"],"c":"_topic","__time":0}`,
			wants: `{` + meta + `,"a":{"_time":1,"_topic":2},"b":["_time","_time"],"c":"_topic","__time":0}`,
		},
	} {
		e := event.Event{
			ID: event.ID{Epoch: sinktest.Epoch, Offset: 7}, Time: 1_700_000_000_000_000_001,
			Kind: test.kind, Topic: []byte(test.topic), Attrs: test.attrs, Payload: []byte(test.payload),
		}
		encoder, dst := jsonLinesEncoder(test.metadata), append(make([]byte, 0, 512), '>')
		if got, err := encoder.Append(dst, &e); err != nil || string(got) != ">"+test.wants {
			t.Errorf("%s: got\n%s, not\n>%s", name, got, test.wants)
		}
		// Only bad UTF-8 in a name, or an escape in a key, takes memory.
		rare := test.attrs != nil || strings.Contains(test.payload, `\u`)
		if allocations := testing.AllocsPerRun(5, func() { _, _ = encoder.Append(dst, &e) }); allocations > 0 && !rare {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	}
}

func TestJSONLinesTimesKeepNineDigits(t *testing.T) {
	for nanos, want := range map[int64]string{
		0: "1970-01-01T00:00:00.000000000Z", -1: "1969-12-31T23:59:59.999999999Z", math.MaxInt64: "2262-04-11T23:47:16.854775807Z",
	} {
		e := event.Event{Time: nanos, Kind: event.JSON, Payload: []byte("{}")}
		if got, _ := jsonLinesEncoder([]string{"time"}).Append(nil, &e); string(got) != `{"_time":"`+want+`"}` {
			t.Errorf("%d gives %s", nanos, got)
		}
	}
}

func TestEachChunkGivesEveryLineAfterThoseSkipped(t *testing.T) {
	small, smallText := sinktest.Lines(0, 10)
	large, largeText := sinktest.Lines(10, 2510)
	var texts []event.Event
	for range 5000 {
		texts = append(texts, event.Event{Kind: event.Text, Payload: []byte("a line of text")})
	}
	r := append(append(small, large...), sinktest.NewRange(event.ID{Epoch: sinktest.Epoch, Offset: 2510}, 900, texts...)...)
	for encoding, text := range map[string]string{codec.EncodeJSONLines: `{"message":"a line of text"}`, codec.EncodeRaw: "a line of text"} {
		lines := strings.SplitAfter(smallText+largeText+strings.Repeat(text+"\n", 5000), "\n")
		for _, skip := range []int{0, 3, 10, 2600, r.Len(), r.Len() + 1} {
			var got []byte
			uncopied := false
			err := codec.EachChunk((&codec.EncoderConfig{Type: encoding}).New(sinktest.Env()), sinktest.Deliver(r), skip, func(chunk []byte, events int) error {
				if bytes.Count(chunk, []byte("\n")) != events || chunk[len(chunk)-1] != '\n' {
					t.Errorf("a chunk is not %d whole lines", events)
				}
				got, uncopied = append(got, chunk...), uncopied || &chunk[0] == &large[0].Lines()[0]
				return nil
			})
			if err != nil || string(got) != strings.Join(lines[min(skip, r.Len()):], "") || uncopied != (skip <= 10) {
				t.Errorf("%s, skipping %d: %d bytes, uncopied %v, error %v", encoding, skip, len(got), uncopied, err)
			}
		}
	}
	stop, calls := errors.New("stop"), 0
	if err := codec.EachChunk(jsonLinesEncoder(nil), sinktest.Deliver(r), 0, func([]byte, int) error { calls++; return stop }); !errors.Is(err, stop) || calls != 1 {
		t.Errorf("%d calls, and the error %v", calls, err)
	}
}

// jsonMembers reads an object's members with encoding/json, and counts them with repeats.
func jsonMembers(t *testing.T, object []byte) (values map[string]string, count int) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	values = make(map[string]string)
	if _, err := decoder.Token(); err != nil {
		t.Fatal(err)
	}
	for ; decoder.More(); count++ {
		key, _ := decoder.Token()
		var raw json.RawMessage
		var value bytes.Buffer
		if err := errors.Join(decoder.Decode(&raw), json.Compact(&value, raw)); err != nil {
			t.Fatalf("%s: %v", object, err)
		}
		values[key.(string)] = value.String()
	}
	return values, count
}

func FuzzJSONLinesEncoder(f *testing.F) {
	for _, payload := range []string{`{"_id":1,"__id":{"_time":2}}`, "{\n\"\\u005F\\u0074ime\" : \"\\\\\"}", "[\n]", "eight by\"tes\x1f at a ti\\me\x7f¢", "\xff"} {
		f.Add([]byte(payload), "a/\"\xff")
	}
	f.Fuzz(func(t *testing.T, payload []byte, name string) {
		e := event.Event{Topic: []byte("t" + name), Attrs: event.Attrs{}.With(name, name).With("\xfe", ""), Payload: payload}
		switch {
		case utf8.Valid(payload) && json.Valid(payload):
			e.Kind, e.Payload = event.JSON, bytes.TrimSpace(payload)
		case utf8.Valid(payload):
			e.Kind = event.Text
		}
		line, _ := jsonLinesEncoder(allMetadata).Append(nil, &e)
		if !json.Valid(line) || !utf8.Valid(line) || bytes.Contains(line, []byte("\n")) {
			t.Fatalf("%q is not one line of JSON", line)
		}
		got, _ := jsonMembers(t, line)
		switch {
		case e.Kind == event.Text:
			var message string
			if err := json.Unmarshal([]byte(got["message"]), &message); err != nil || message != string(payload) {
				t.Fatalf("%q reads back as %q", payload, message)
			}
		case e.Kind == event.JSON && e.Payload[0] == '{':
			own, _ := jsonMembers(t, e.Payload)
			if len(got) != len(own)+len(allMetadata) {
				t.Fatalf("%s repeats or lacks a key", line)
			}
			for key, value := range own {
				if got[key] != value {
					t.Fatalf("%s has changed %s", line, key)
				}
			}
			return
		}
		if attributes, count := jsonMembers(t, []byte(got["_attributes"])); len(attributes) != count {
			t.Fatalf("%s repeats an attribute", line)
		}
	})
}

func BenchmarkJSONLinesEncoder(b *testing.B) {
	for name, e := range map[string]event.Event{
		"text":  {Kind: event.Text, Payload: []byte(`10.0.0.7 - - [01/Mar/2026:12:00:00 +0000] "GET /api/v1/status HTTP/1.1" 200 512 took 3 ms on worker 12 of the pool`)},
		"topic": {Kind: event.JSON, Topic: []byte("plant/7/press"), Payload: []byte(`{"device":"press-7","temperature_c":71.25,"pressure_kpa":512,"quality":"good","sequence":123456}`)},
	} {
		b.Run(name, func(b *testing.B) {
			encoder, dst := jsonLinesEncoder(nil), make([]byte, 0, 512)
			b.SetBytes(int64(len(e.Payload)))
			for b.Loop() {
				_, _ = encoder.Append(dst, &e)
			}
		})
	}
}
