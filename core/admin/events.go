package admin

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/core/deliver"
	"github.com/outfall/outfall/streams/event"
)

// Event is an event as the API and the commands show it, one to a line.
// Exactly one of the three payload fields is set.
type Event struct {
	ID         event.ID          `json:"id"`
	Time       time.Time         `json:"time"`
	Topic      string            `json:"topic,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`

	Class    string    `json:"class,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	SetAside time.Time `json:"set_aside,omitzero"`

	JSON   json.RawMessage `json:"payload,omitempty"`
	Text   *string         `json:"text,omitempty"`
	Binary []byte          `json:"payload_base64,omitzero"`
}

// EventWriter writes events as JSON lines, each as encoding/json would write
// its Event. That package is ten times slower, since it checks every payload again.
type EventWriter struct {
	out            io.Writer
	line           []byte
	attributes     []attribute
	time, setAside timeText
}

type attribute struct{ key, value []byte }

// NewEventWriter writes to w.
func NewEventWriter(w io.Writer) *EventWriter { return &EventWriter{out: w} }

// Write writes one event.
func (w *EventWriter) Write(e *event.Event) error { return w.finish(w.begin(e), e) }

// WriteLetter writes one dead letter.
func (w *EventWriter) WriteLetter(l *deliver.Letter) error {
	line := appendUnlessEmpty(w.begin(&l.Event), `,"class":`, []byte(l.Class))
	line = appendUnlessEmpty(line, `,"reason":`, []byte(l.Reason))
	return w.finish(w.setAside.append(append(line, `,"set_aside":`...), l.SetAside.UnixNano()), &l.Event)
}

func (w *EventWriter) begin(e *event.Event) []byte {
	line := e.ID.Append(append(w.line[:0], `{"id":"`...))
	line = appendUnlessEmpty(w.time.append(append(line, `","time":`...), e.Time), `,"topic":`, e.Topic)
	all := w.attributes[:0]
	for key, value := range e.Attrs.All() {
		all = append(all, attribute{key, value})
	}
	if w.attributes = all; len(all) == 0 {
		return line
	}
	slices.SortStableFunc(all, func(a, b attribute) int { return bytes.Compare(a.key, b.key) })
	line = append(line, `,"attributes":{`...)
	for i, a := range all {
		if i+1 == len(all) || !bytes.Equal(a.key, all[i+1].key) { // the last of a name counts
			line = append(appendString(append(appendString(line, a.key), ':'), a.value), ',')
		}
	}
	return append(line[:len(line)-1], '}')
}

func (w *EventWriter) finish(line []byte, e *event.Event) error {
	switch e.Kind {
	case event.JSON:
		line = field.Of(e.Payload).AppendCompact(append(line, `,"payload":`...))
	case event.Text:
		line = appendString(append(line, `,"text":`...), e.Payload)
	case event.Binary:
		line = append(base64.StdEncoding.AppendEncode(append(line, `,"payload_base64":"`...), e.Payload), '"')
	}
	line = append(line, "}\n"...)
	_, err := w.out.Write(line)
	w.line = line
	return err
}

// timeText spells times, which neighbouring events mostly share.
type timeText struct {
	nanos int64
	text  []byte
}

func (t *timeText) append(dst []byte, nanos int64) []byte {
	if t.text == nil || nanos != t.nanos {
		t.nanos, t.text = nanos, time.Unix(0, nanos).UTC().AppendFormat(t.text[:0], time.RFC3339Nano)
	}
	return append(append(append(dst, '"'), t.text...), '"')
}

func appendUnlessEmpty(dst []byte, name string, text []byte) []byte {
	if len(text) == 0 {
		return dst
	}
	return appendString(append(dst, name...), text)
}

// appendString leaves to encoding/json the rare text that it escapes in its own way.
func appendString(dst, text []byte) []byte {
	if bytes.IndexByte(text, '\b') < 0 && bytes.IndexByte(text, '\f') < 0 && utf8.Valid(text) &&
		!bytes.Contains(text, []byte("\u2028")) && !bytes.Contains(text, []byte("\u2029")) {
		return field.AppendString(dst, text)
	}
	out := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(text)) // neither a string nor a buffer can fail
	return out.Bytes()[:out.Len()-len("\n")]
}
