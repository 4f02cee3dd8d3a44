package metric

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/outfall/outfall/connectors/codec/field"
)

// Parsed is one record of a text format, as an event. It lasts until the parser's next call.
type Parsed struct {
	// JSON is nil for a line that makes no event.
	JSON []byte
	// Time is in nanoseconds since 1970, if Timed.
	Time  int64
	Timed bool
	// Help, if First, is the value for AttrHelp.
	Help  []byte
	First bool
}

// cursor reads a record of text and writes it as JSON. The formats' own
// libraries allocate for each record, and expfmt needs a whole document.
type cursor struct {
	text         []byte
	at           int
	out, scratch []byte
}

func (c *cursor) start(text []byte, opening string) {
	c.text, c.at, c.out = text, 0, append(c.out[:0], opening...)
	c.blanks()
}

func (c *cursor) put(json string) { c.out = append(c.out, json...) }

// comma goes before a member.
func (c *cursor) comma() {
	if c.out[len(c.out)-1] != '{' {
		c.put(",")
	}
}

func (c *cursor) take(b byte) bool {
	if c.at < len(c.text) && c.text[c.at] == b {
		c.at++
		return true
	}
	return false
}

func (c *cursor) blanks() bool {
	start := c.at
	for c.at < len(c.text) && (c.text[c.at] == ' ' || c.text[c.at] == '\t') {
		c.at++
	}
	return c.at > start
}

// word takes all up to a blank, a control character or stop.
func (c *cursor) word(stop byte) []byte {
	start := c.at
	for c.at < len(c.text) && c.text[c.at] > ' ' && c.text[c.at] != stop {
		c.at++
	}
	return c.text[start:c.at]
}

// run takes all up to a control character or a special one.
func (c *cursor) run(special *[256]bool) []byte {
	rest, n := c.text[c.at:], 0
	for n < len(rest) && rest[n] >= ' ' && !special[rest[n]] {
		n++
	}
	c.at += n
	return rest[:n]
}

var specialInString = [256]bool{'"': true, '\\': true}

func (c *cursor) atLineEnd() bool {
	rest := c.text[c.at:]
	return len(rest) == 0 || rest[0] == '\n' || rest[0] == '\r' && (len(rest) == 1 || rest[1] == '\n')
}

// unescape gathers text in scratch up to a quote, if quoted, and reports whether
// one came. A backslash escapes itself, that quote, and those of n, r and t that
// letters holds. Before anything else it is a backslash.
func (c *cursor) unescape(letters string, quoted bool) (closed bool) {
	c.scratch = c.scratch[:0]
	for {
		if c.scratch = append(c.scratch, c.run(&specialInString)...); c.at == len(c.text) {
			return false
		}
		b := c.text[c.at]
		if c.at++; b == '"' && quoted {
			return true
		}
		switch {
		case b != '\\' || c.take('\\'):
		case quoted && c.take('"'):
			b = '"'
		case c.at < len(c.text) && strings.IndexByte(letters, c.text[c.at]) >= 0:
			b = "\n\r\t"[strings.IndexByte("nrt", c.text[c.at])]
			c.at++
		}
		c.scratch = append(c.scratch, b)
	}
}

// quoted adds the string whose opening quote was just taken, or else goes back to that.
func (c *cursor) quoted(letters string) bool {
	start := c.at
	if !c.unescape(letters, true) {
		c.at = start - 1
		return false
	}
	c.out = field.AppendString(c.out, c.scratch)
	return true
}

func (c *cursor) expected(what string) (Parsed, int, error) {
	return Parsed{}, c.at, errors.New("expected " + what)
}

// finish reads the timestamp that may end a record.
func (c *cursor) finish(unit time.Duration) (p Parsed, n int, err error) {
	if c.blanks() && !c.atLineEnd() {
		start := c.at
		count, err := strconv.ParseInt(asString(c.word(0)), 10, 64)
		if err != nil || count > math.MaxInt64/int64(unit) || count < math.MinInt64/int64(unit) {
			c.at = start
			return c.expected("a timestamp: a whole number of " + strings.TrimPrefix(unit.String(), "1") + " within the years 1678 to 2261")
		}
		p.Time, p.Timed = count*int64(unit), true
		c.out = field.AppendTime(append(c.out, `,"timestamp":`...), p.Time)
	}
	if c.blanks(); !c.atLineEnd() {
		return c.expected("the end of the line")
	}
	c.put("}")
	p.JSON, c.text = c.out, nil
	return p, c.at, nil
}

// asString reads bytes as a string for the length of one call.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
