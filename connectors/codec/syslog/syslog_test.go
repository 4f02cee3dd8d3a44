package syslog

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/outfall/outfall/streams/event"
)

var arrival = time.Date(2026, time.January, 2, 12, 0, 0, 0, time.UTC).UnixNano()

func decode(line string) (event.Event, error) {
	parser, e := Parser{Zone: Zone{time.FixedZone("", 3600)}}, event.Event{Time: arrival}
	err := parser.Parse([]byte(line), &e)
	if err != nil {
		e.Attrs = e.Attrs.With("decode_error", err.Error())
	}
	return e, err
}

func writer(format string) *Writer {
	keys := Keys{Format: format, Facility: "local3", AppName: "my app", Timezone: Zone{time.FixedZone("", 3600)}}
	return NewWriter(&keys, "gw-1", map[string]string{"site": `a"b]`})
}

var wellFormed = []struct{ format, line, payload string }{
	{"rfc5424", `<165>1 2003-10-11T22:14:15.003-07:00 host app 77 ID47 [a@1 k="q\"\\\]" r="1" r="2"][b] text`,
		`{"facility":"local4","severity":"notice","timestamp":"2003-10-11T22:14:15.003-07:00","hostname":"host","app_name":"app","proc_id":"77","msg_id":"ID47",` +
			`"structured_data":{"a@1":{"k":"q\"\\]","r":["1","2"]},"b":{}},"message":"text"}`},
	{"rfc5424", "<0>1 2003-10-11T22:14:15Z - - - - - \uFEFFé\nb", `{"facility":"kern","severity":"emerg","timestamp":"2003-10-11T22:14:15Z","message":"é\nb"}`},
	{"rfc5424", "<191>1 2003-10-11T22:14:15Z h - - - -", `{"facility":"local7","severity":"debug","timestamp":"2003-10-11T22:14:15Z","hostname":"h","message":""}`},
	{"rfc3164", "<13>Dec 31 23:59:59 host su[12]: a: b",
		`{"facility":"user","severity":"notice","timestamp":"2025-12-31T23:59:59+01:00","hostname":"host","app_name":"su","proc_id":"12","message":"a: b"}`},
	{"rfc3164", "<13>Jan  3 00:00:00 ::1 no tag: here",
		`{"facility":"user","severity":"notice","timestamp":"2026-01-03T00:00:00+01:00","hostname":"::1","message":"no tag: here"}`},
	{"rfc3164", "<13>Feb 29 00:00:00 h a[]: b", `{"facility":"user","severity":"notice","timestamp":"2024-02-29T00:00:00+01:00","hostname":"h","message":"a[]: b"}`},
}

var broken = []string{
	"<189>521: router1: *Nov 14 08:30:56.699: %LINK-5-CHANGED: down",
	"<27>Jan 25 01:58:06 filterlog: 82,,,",
	"<27>Feb 30 01:58:06 host a: b",
	"<165>1 2007-02-15T09:17:15.719Z mib2d[1484]: SNMP_TRAP_LINK_UP: ifIndex 584, ifAdminStatus up(1)",
	"<1>1 9999-01-01T00:00:00Z - - - - -",
	`<1>1 - - - - - [a][a] twice`,
	`<1>1 - - - - - [a k="open\"]`,
	"<1>1 - - - - - - \xff",
	"<1>",
}

func TestWellFormedMessagesGoOutAsTheyCame(t *testing.T) {
	for _, c := range wellFormed {
		e, err := decode(c.line)
		if err != nil || string(e.Payload) != c.payload || !e.DeviceTime {
			t.Errorf("%s gave %v and\n%s; want\n%s", c.line, err, e.Payload, c.payload)
		}
		if got := writer(c.format).Append(nil, &e); string(got) != c.line {
			t.Errorf("%q went out as %q", c.line, got)
		}
	}
}

func TestAClockThatIsNotSetGivesNoYear(t *testing.T) {
	e := event.Event{Time: int64(time.Minute)}
	err := new(Parser).Parse([]byte("<13>May  6 12:00:00 h a: b"), &e)
	const want = `{"facility":"user","severity":"notice","written_time":"May  6 12:00:00","hostname":"h","app_name":"a","message":"b"}`
	if err != nil || string(e.Payload) != want || e.DeviceTime || e.Time != int64(time.Minute) {
		t.Errorf("gave %v and %s at %d", err, e.Payload, e.Time)
	}
}

func TestBrokenMessagesAreKeptAndRelayed(t *testing.T) {
	for _, line := range broken {
		e, err := decode(line)
		if got := writer("rfc5424").Append(nil, &e); err == nil || string(e.Payload) != line || e.Time != arrival || string(got) != line {
			t.Errorf("%q gave %q, %v, and went out as %q", line, e.Payload, err, got)
		}
	}
	for _, line := range []string{"<192>1 - - - - - -", "<01>1 - - - - - -", "hello"} {
		e, err := decode(line)
		if got := writer("rfc3164").Append(nil, &e); err == nil || string(got) != "<158>Jan  2 13:00:00 gw-1 my_app: "+line {
			t.Errorf("%q gave %v, and went out as %q", line, err, got)
		}
	}
}

func TestOtherEventsLoseNothing(t *testing.T) {
	const head = `1 2026-01-02T12:00:00.000000Z gw-1 my_app - - [outfall@32473 id="0000000000000000-0" topic="t"][labels@32473 site="a\"b\]"]`
	for payload, want := range map[string]string{
		`{"v":1}`: "<158>" + head + ` {"v":1}`,
		`{"msg":"a\r\n<0>b","level":"error","v":[1,"x"]}`:   "<155>" + head + `[fields@32473 v="[1,\"x\"\]"] a#015#012<0>b`,
		`{"msg":"a","no room":1}`:                           "<158>" + head + ` {"msg":"a","no room":1}`,
		`{"msg":"a","hostname":"two words"}`:                "<158>" + head + `[fields@32473 hostname="two words"] a`,
		`{"msg":"a","ts":"2026-01-02T12:00:00.000000001Z"}`: "<158>" + head + ` a`,
	} {
		e := event.Event{Kind: event.JSON, Time: arrival, Topic: []byte("t"), Payload: []byte(payload)}
		if got := OnOneLine(writer("rfc5424").Append([]byte("\n"), &e), 1); string(got[1:]) != want {
			t.Errorf("%s went out as\n%s; want\n%s", payload, got[1:], want)
		}
	}
	forged := event.Event{Kind: event.Text, Payload: []byte("<0>Jan  1 00:00:00 root halt: now")}
	if got := string(writer("rfc5424").Append(nil, &forged)); !strings.HasPrefix(got, "<158>1 ") {
		t.Errorf("text that looks like a message went out as %q", got)
	}
}

func FuzzRoundTrip(f *testing.F) {
	for _, c := range wellFormed {
		f.Add(c.line)
	}
	for _, line := range broken {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		e, err := decode(line)
		if err != nil {
			return
		}
		if !json.Valid(e.Payload) {
			t.Fatalf("%q gave %s", line, e.Payload)
		}
		written := writer("rfc5424").Append(nil, &e)
		again, err := decode(string(written))
		if err != nil || again.Time/1000 != e.Time/1000 && e.Time > 0 {
			t.Fatalf("%q went out as %q, which gives %s, %v", line, written, again.Payload, err)
		}
	})
}

func BenchmarkRelay(b *testing.B) {
	var lines [2][]byte
	for i := range lines {
		lines[i] = []byte(`<134>1 2026-03-02T06:00:00.00000` + "12"[i:i+1] + `Z plc7 collector 1187 - - ` +
			`{"seq":1000000042,"time":"2026-03-02T06:00:00.250Z","site":"plant-7","device":"press-07","metric":"pressure","value":4.217,"unit":"bar","quality":"good"}`)
	}
	var parser Parser
	var out []byte
	w := writer("rfc5424")
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		e := event.Event{Time: arrival}
		if err := parser.Parse(lines[i%2], &e); err != nil {
			b.Fatal(err)
		}
		out = OnOneLine(w.Append(out[:0], &e), 0)
	}
}
