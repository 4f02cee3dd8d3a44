package metric

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors/codec/field"
)

// ErrOpenString is the error for text that ends inside a string field. More
// lines may close it.
var ErrOpenString = errors.New("a quote opens a string, and none closes it")

// InfluxParser reads line protocol. It is not safe for concurrent use.
type InfluxParser struct {
	// Unit is that of timestamps. Zero stands for nanoseconds.
	Unit time.Duration
	cursor
	unsigned []byte
}

// Parse reads the record that text starts with, which is UTF-8 and no comment,
// and gives its length without its line's end. With an error that is the index
// of the fault. A point with integers i, unsigned u and a float f becomes
//
//	{"measurement":"m","tags":{"t":"x"},"fields":{"i":1,"u":2,"f":3.0},"unsigned":["u"],"timestamp":"…"}
func (p *InfluxParser) Parse(text []byte) (_ Parsed, n int, err error) {
	p.start(text, `{"measurement":`)
	p.unsigned = p.unsigned[:0]
	if !p.name(", ") {
		return p.expected("a measurement")
	}
	p.put(`,"tags":{`)
	for p.take(',') {
		if p.comma(); !p.name(",= ") || !p.take('=') {
			return p.expected("a tag, as key=value")
		}
		if p.put(":"); !p.name(",= ") {
			return p.expected("the tag's value")
		}
	}
	if p.put(`},"fields":{`); !p.blanks() {
		return p.expected("a space, and then fields")
	}
	for more := true; more; more = p.take(',') {
		if err := p.field(); err != nil {
			return Parsed{}, p.at, err
		}
	}
	if p.put("}"); len(p.unsigned) > 0 {
		p.out = append(append(append(p.out, `,"unsigned":[`...), p.unsigned[1:]...), ']')
	}
	return p.finish(max(p.Unit, time.Nanosecond))
}

// name adds as a string the text up to one of the special bytes, which a backslash escapes.
func (p *InfluxParser) name(special string) bool {
	p.scratch = append(p.scratch[:0], p.run(&specialInInflux)...)
	for ; p.at < len(p.text); p.at++ {
		c := p.text[p.at]
		if c == '\\' && p.at+1 < len(p.text) && strings.IndexByte(special, p.text[p.at+1]) >= 0 {
			p.at++
			c = p.text[p.at]
		} else if c < ' ' || c <= '=' && strings.IndexByte(special, c) >= 0 {
			break
		}
		p.scratch = append(p.scratch, c)
	}
	p.out = field.AppendString(p.out, p.scratch)
	return len(p.scratch) > 0
}

var errFieldValue = errors.New(`expected a field's value: a float such as 1.5, an integer such as 1i or 1u, true or false, or "text"`)

func (p *InfluxParser) field() error {
	p.comma()
	keyAt := len(p.out)
	if !p.name(",= ") || !p.take('=') {
		return errors.New("expected a field, as key=value")
	}
	key := p.out[keyAt:]
	if p.put(":"); p.take('"') {
		if !p.quoted("nrt") {
			return ErrOpenString
		}
		return nil
	}
	start := p.at
	word := p.word(',')
	var err error
	switch digits := asString(word[:max(0, len(word)-1)]); {
	case len(word) == 0 || word[0] == '+':
		err = errFieldValue
	case word[0] > '9':
		var b bool
		b, err = strconv.ParseBool(asString(word))
		p.out = strconv.AppendBool(p.out, b)
	case word[len(digits)] == 'i':
		var i int64
		i, err = strconv.ParseInt(digits, 10, 64)
		p.out = strconv.AppendInt(p.out, i, 10)
	case word[len(digits)] == 'u':
		var u uint64
		u, err = strconv.ParseUint(digits, 10, 64)
		p.out, p.unsigned = strconv.AppendUint(p.out, u, 10), append(append(p.unsigned, ','), key...)
	default:
		var f float64
		if f, err = strconv.ParseFloat(asString(word), 64); math.IsInf(f, 0) || math.IsNaN(f) || bytes.ContainsAny(word, "xX_") {
			err = errFieldValue
		}
		p.out = appendJSONFloat(p.out, f)
	}
	if err != nil {
		p.at = start
		return errFieldValue
	}
	return nil
}

// appendJSONFloat writes a float so that it does not read as an integer.
func appendJSONFloat(dst []byte, f float64) []byte {
	start := len(dst)
	if dst = field.AppendFloat(dst, f); field.Of(dst[start:]).Integer() {
		dst = append(dst, ".0"...)
	}
	return dst
}
