package codec

import (
	"bytes"
	"encoding/base64"
	"slices"
	"unicode/utf8"

	"github.com/tidwall/pretty"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/streams/event"
)

// The kinds of metadata, in the order in which they are written.
const (
	metaID = iota
	metaTime
	metaTopic
	metaAttributes
)

var metaNames = [...]string{"id", "time", "topic", "attributes"}

// metaSet has one bit for each kind of metadata.
type metaSet uint8

type jsonEncoder struct {
	// What an event gains if it has a topic, and if it has none.
	withTopic, withoutTopic metaSet
	// marksTime adds the attributes wherever a time that may be wrong is written.
	marksTime bool
}

func newJSONEncoder(metadata []string) *jsonEncoder {
	if metadata == nil {
		return &jsonEncoder{withTopic: 1<<metaTime | 1<<metaTopic, marksTime: true}
	}
	var chosen metaSet
	for i, name := range metaNames {
		if slices.Contains(metadata, name) {
			chosen |= 1 << i
		}
	}
	return &jsonEncoder{withTopic: chosen, withoutTopic: chosen &^ (1 << metaTopic)}
}

func (*jsonEncoder) ContentType() string { return "application/x-ndjson" }

func (j *jsonEncoder) Verbatim(s event.Slice) bool { return j.withoutTopic == 0 && s.Plain() }

func (j *jsonEncoder) Append(dst []byte, e *event.Event) ([]byte, error) {
	return j.appendObject(dst, e), nil
}

func (j *jsonEncoder) appendObject(dst []byte, e *event.Event) []byte {
	meta := j.withoutTopic
	if len(e.Topic) > 0 {
		meta = j.withTopic
	}
	if len(e.Attrs) == 0 {
		meta &^= 1 << metaAttributes
	} else if j.marksTime && meta&(1<<metaTime) != 0 && e.TimeUncertain() {
		meta |= 1 << metaAttributes
	}
	isObject := e.Kind == event.JSON && e.Payload[0] == '{'
	if isObject && meta == 0 {
		return appendOnOneLine(dst, e.Payload)
	}
	dst = append(dst, '{')
	if meta != 0 {
		var extra [len(metaNames)]int
		if isObject {
			extra = extraUnderscores(e.Payload)
		}
		dst = appendMetadata(dst, e, meta, extra)
	}
	switch {
	case isObject:
		members := bytes.TrimLeft(e.Payload[1:], " \t\r\n")
		if members[0] == '}' {
			dst = dst[:len(dst)-1]
		}
		return appendOnOneLine(dst, members)
	case e.Kind == event.JSON:
		dst = appendOnOneLine(append(dst, `"value":`...), e.Payload)
	case e.Kind == event.Text:
		dst = field.AppendString(append(dst, `"message":`...), e.Payload)
	default:
		dst = append(base64.StdEncoding.AppendEncode(append(dst, `"payload_base64":"`...), e.Payload), '"')
	}
	return append(dst, '}')
}

// appendMetadata adds members, each with a comma after it.
func appendMetadata(dst []byte, e *event.Event, meta metaSet, extra [len(metaNames)]int) []byte {
	for i, name := range metaNames {
		if meta&(1<<i) == 0 {
			continue
		}
		dst = append(dst, '"', '_')
		for range extra[i] {
			dst = append(dst, '_')
		}
		dst = append(append(dst, name...), '"', ':')
		switch i {
		case metaID:
			dst = append(e.ID.Append(append(dst, '"')), '"')
		case metaTime:
			dst = field.AppendTime(dst, e.Time)
		case metaTopic:
			dst = field.AppendString(dst, asUTF8(e.Topic))
		case metaAttributes:
			dst = AppendAttributes(dst, e.Attrs)
		}
		dst = append(dst, ',')
	}
	return dst
}

// AppendAttributes adds an object. Of two attributes with one key it takes the
// first, as Attrs.Get does.
func AppendAttributes(dst []byte, attrs event.Attrs) []byte {
	dst = append(dst, '{')
	for r := event.NewReader(attrs); r.Len() > 0; {
		earlier := attrs[:len(attrs)-r.Len()]
		key, value := asUTF8(r.Field()), asUTF8(r.Field())
		if hasAttribute(earlier, key) {
			continue
		}
		if len(earlier) > 0 {
			dst = append(dst, ',')
		}
		dst = field.AppendString(append(field.AppendString(dst, key), ':'), value)
	}
	return append(dst, '}')
}

func hasAttribute(attrs event.Attrs, key []byte) bool {
	for k := range attrs.All() {
		if bytes.Equal(asUTF8(k), key) {
			return true
		}
	}
	return false
}

func asUTF8(name []byte) []byte {
	if utf8.Valid(name) {
		return name
	}
	return bytes.ToValidUTF8(name, []byte("\uFFFD"))
}

// appendOnOneLine adds JSON, compacted if it spans lines.
func appendOnOneLine(dst, json []byte) []byte {
	start := len(dst)
	dst = append(dst, json...)
	if bytes.IndexByte(json, '\n') < 0 {
		return dst
	}
	return dst[:start+len(pretty.UglyInPlace(dst[start:]))]
}
