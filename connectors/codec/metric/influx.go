package metric

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/outfall/outfall/streams/event"
)

// AppendInflux adds an event as one line of line protocol, with no newline
// after it. The error is as for Reader.Read.
func (v *View) AppendInflux(dst []byte, e *event.Event) ([]byte, error) {
	r := v.Reader()
	defer r.Release()
	if err := r.read(e); err != nil {
		return dst, err
	}
	line := dst
	switch r.shape {
	case shapeObject:
		line = appendInfluxName(line, []byte(v.options.Measurement), false)
	case shapeSample:
		line = appendInfluxName(line, r.Samples[0].Name, false)
	case shapePoint:
		line = appendInfluxName(line, r.measurement, false)
	}
	for _, l := range r.Labels() {
		line = appendInfluxName(append(appendInfluxName(append(line, ','), l.Name, true), '='), l.Value, true)
	}
	start := len(line)
	line, err := r.appendFields(line)
	if err != nil || len(line) == start {
		return dst, cmp.Or(err, ErrNoValue)
	}
	line[start] = ' '
	return strconv.AppendInt(append(line, ' '), r.Time/max(1, int64(v.options.Precision)), 10), nil
}

// appendFields puts a comma before each. The protocol has no NaN, which is no
// number and is left out, and no infinity.
func (r *Reader) appendFields(dst []byte) ([]byte, error) {
	r.names = r.names[:0]
	if r.shape == shapePoint {
		for name := range r.unsigned.Elements() {
			r.names = append(r.names, r.text(name))
		}
		slices.SortFunc(r.names, bytes.Compare)
	}
	for _, s := range r.Samples {
		key := s.Name
		switch {
		case math.IsNaN(s.Float):
			continue
		case math.IsInf(s.Float, 0):
			return dst, fmt.Errorf("%.64q is infinite, which line protocol cannot hold", s.Name)
		case r.shape == shapeSample:
			key = valueName
		case r.shape == shapePoint:
			key = key[len(r.measurement)+1:]
		}
		dst = append(appendInfluxName(append(dst, ','), key, true), '=')
		dst = append(append(dst, s.Value.Raw()...), r.integerMark(key, s)...)
	}
	for _, m := range r.texts {
		dst = append(appendInfluxName(append(dst, ','), m.name, true), '=', '"')
		dst = append(appendBackslashed(dst, r.text(m.value), true), '"')
	}
	return dst, nil
}

// integerMark gives the letter after an integer. Only a point tells 21 from 21.0,
// and InfluxDB refuses a field that changes its type, so other events' numbers
// are floats unless that would round them.
func (r *Reader) integerMark(key []byte, s Sample) string {
	if !s.Value.Integer() || r.shape != shapePoint && math.Abs(s.Float) < 1<<53 {
		return ""
	}
	_, unsigned := slices.BinarySearchFunc(r.names, key, bytes.Compare)
	_, signedErr := s.Value.Int64()
	_, unsignedErr := s.Value.Uint64()
	switch {
	case unsignedErr == nil && s.Value.Raw()[0] != '-' && (unsigned || signedErr != nil):
		return "u"
	case signedErr == nil:
		return "i"
	}
	return ""
}

var specialInInflux = [256]bool{',': true, ' ': true, '=': true, '#': true, '\\': true, '%': true, 0x7F: true}

func isPlainInflux(name []byte) bool {
	for _, c := range name {
		if c < ' ' || specialInInflux[c] {
			return false
		}
	}
	return true
}

// appendInfluxName escapes a measurement or, with equals, a key or a tag's
// value. What the protocol has no sure escape for is percent-encoded: control
// characters, a backslash that could pass for an escape, and a leading #. So is
// a percent sign that could pass for one of those, which keeps names apart.
func appendInfluxName(dst, name []byte, equals bool) []byte {
	const hex = "0123456789ABCDEF"
	if len(name) == 0 {
		return append(dst, '%')
	}
	if isPlainInflux(name) {
		return append(dst, name...)
	}
	for i, c := range name {
		encode := c < ' ' || c == 0x7F
		switch c {
		case ',', ' ':
			dst = append(dst, '\\')
		case '=':
			if equals {
				dst = append(dst, '\\')
			}
		case '#':
			encode = i == 0 && !equals
		case '\\':
			encode = i+1 == len(name) || strings.IndexByte(`,= \"`, name[i+1]) >= 0
		case '%':
			next := string(name[i+1 : min(i+3, len(name))])
			encode = len(name) == 1 || len(next) == 2 && (next[0] == '0' || next[0] == '1' || next == "23" || next == "25" || next == "5C" || next == "7F")
		}
		if encode {
			dst = append(dst, '%', hex[c>>4], hex[c&15])
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}
