package metric

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/streams/event"
)

// A name that Prometheus would refuse gets an underscore for each illegal
// character. These labels hold what it was, so that a-b and a.b stay two series.
var (
	originalName   = []byte("original_name")
	originalLabels = []byte("original_labels")
)

func isNameByte(c byte, colons bool) bool {
	return c|' ' >= 'a' && c|' ' <= 'z' || c == '_' || c >= '0' && c <= '9' || c == ':' && colons
}

// isLegal judges a metric's name, or else a label's.
func isLegal(name []byte, metric bool) bool {
	for _, c := range name {
		if !isNameByte(c, metric) {
			return false
		}
	}
	return len(name) > 0 && (name[0] < '0' || name[0] > '9') && (metric || !bytes.HasPrefix(name, []byte("__")))
}

func (r *Reader) makeLegal(name []byte, metric bool) []byte {
	start := len(r.arena)
	r.arena = append(r.arena, 'x')
	for _, c := range name {
		if isNameByte(c, metric) {
			r.arena = append(r.arena, c)
		} else if utf8.RuneStart(c) {
			r.arena = append(r.arena, '_')
		}
	}
	if isLegal(r.arena[start+1:], metric) {
		start++
	}
	return r.arena[start:]
}

// legalLabels is Labels with the names that Prometheus takes.
func (r *Reader) legalLabels() []Label {
	labels := r.Labels()
	r.legal, r.encoded = r.legal[:0], r.encoded[:0]
	for _, l := range labels {
		if isLegal(l.Name, false) {
			r.legal = append(r.legal, l)
		}
	}
	if len(r.legal) == len(labels) {
		return r.legal
	}
	for _, l := range labels {
		if isLegal(l.Name, false) {
			continue
		}
		r.encoded = append(append(r.encoded, ','), l.Name...)
		l.Name = r.makeLegal(l.Name, false)
		for n, stem := int64(2), l.Name; ; n++ {
			if _, taken := search(r.legal, l.Name); !taken {
				break
			}
			l.Name = strconv.AppendInt(append(bytes.Clone(stem), '_'), n, 10)
		}
		r.legal = r.insert(r.legal, l)
	}
	start := len(r.arena)
	r.arena = append(r.arena, r.encoded[1:]...)
	r.legal = r.insert(r.legal, Label{originalLabels, orQuotes(r.arena[start:])})
	return r.legal
}

// orQuotes gives an empty name a spelling, since an empty label is no label.
func orQuotes(name []byte) []byte {
	if len(name) == 0 {
		return []byte(`""`)
	}
	return name
}

// series gives a sample's legal name and all its labels, from those of legalLabels.
func (r *Reader) series(name []byte, legal []Label) ([]byte, []Label) {
	r.labels = append(r.labels[:0], legal...)
	if !isLegal(name, true) {
		r.labels = r.insert(r.labels, Label{originalName, orQuotes(name)})
		name = r.makeLegal(name, true)
	}
	return name, r.labels
}

func (r *Reader) millis() int64 { return floorDiv(r.Time, int64(time.Millisecond)) }

// AppendPrometheus adds an event's samples in Prometheus's text format, a line
// each, with no newline after the last. The error is as for Reader.Read.
func (v *View) AppendPrometheus(dst []byte, e *event.Event) ([]byte, error) {
	r := v.Reader()
	defer r.Release()
	if err := r.Read(e); err != nil {
		return dst, err
	}
	legal := r.legalLabels()
	// What the lines share is written once. original_name belongs between before and after.
	at, taken := search(legal, originalName)
	r.encoded = appendLabelText(r.encoded[:0], legal[:at]...)
	split := len(r.encoded)
	r.encoded = appendLabelText(r.encoded, legal[at:]...)
	before, after := r.encoded[:split], r.encoded[split:]
	var room [24]byte
	ending := append(strconv.AppendInt(append(room[:0], ' '), r.millis(), 10), '\n')
	// Thousands of lines would else be copied several times over.
	const usualValueAndName = len(`{original_name=""} -0.12345`)
	dst = slices.Grow(dst, 2*r.size+len(r.Samples)*(len(r.encoded)+len(ending)+usualValueAndName))
	help, first := e.Attrs.Get(AttrHelp)
	for i := range r.Samples {
		s := &r.Samples[i]
		name, renamed := s.Name, !isLegal(s.Name, true)
		if renamed {
			name = r.makeLegal(name, true)
		}
		if first && r.shape == shapeSample {
			dst = r.appendFamily(dst, name, help)
		}
		dst = append(dst, name...)
		start := len(dst)
		switch {
		case !renamed:
			dst = append(dst, r.encoded...)
		case taken:
			_, labels := r.series(s.Name, legal)
			dst = appendLabelText(dst, labels...)
		default:
			dst = append(appendLabelText(append(dst, before...), Label{originalName, orQuotes(s.Name)}), after...)
		}
		if len(dst) > start {
			dst[start] = '{'
			dst = append(dst, '}')
		}
		if dst = append(dst, ' '); s.Value.Type() == field.Number && !math.IsInf(s.Float, 0) {
			dst = append(dst, s.Value.Raw()...)
		} else {
			dst = strconv.AppendFloat(dst, s.Float, 'g', -1, 64)
		}
		dst = append(dst, ending...)
	}
	return dst[:len(dst)-1], nil
}

// appendLabelText puts a comma before each label.
func appendLabelText(dst []byte, labels ...Label) []byte {
	for _, l := range labels {
		dst = append(appendBackslashed(append(append(append(dst, ','), l.Name...), '=', '"'), l.Value, true), '"')
	}
	return dst
}

// appendFamily adds the comments that came before a family's first sample.
func (r *Reader) appendFamily(dst, name, help []byte) []byte {
	name = familyOf(name, r.Type)
	if len(help) > 0 && utf8.Valid(help) {
		dst = append(append(append(dst, "# HELP "...), name...), ' ')
		dst = append(appendBackslashed(dst, help, false), '\n')
	}
	if r.Type != "" {
		dst = append(append(append(append(append(dst, "# TYPE "...), name...), ' '), r.Type...), '\n')
	}
	return dst
}

// familyOf takes from a series' name the suffix that its family's type adds.
func familyOf(name []byte, typ string) []byte {
	if at := bytes.LastIndexByte(name, '_'); at > 0 && (typ == "histogram" || typ == "summary") {
		if suffix := string(name[at:]); suffix == "_sum" || suffix == "_count" || suffix == "_bucket" && typ == "histogram" {
			return name[:at]
		}
	}
	return name
}

// appendBackslashed escapes backslashes, newlines and perhaps quotes, as both text formats do.
func appendBackslashed(dst, text []byte, quotes bool) []byte {
	start := 0
	for i, c := range text {
		if c == '\\' || c == '\n' || c == '"' && quotes {
			if c == '\n' {
				c = 'n'
			}
			dst, start = append(append(dst, text[start:i]...), '\\', c), i+1
		}
	}
	return append(dst, text[start:]...)
}
