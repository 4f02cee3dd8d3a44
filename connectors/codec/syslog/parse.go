package syslog

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// fault is why a line is no syslog message. An event whose decode_error holds
// faultPrefix is relayed as it came.
type fault string

const faultPrefix = "not RFC 5424 or RFC 3164: "

func (f fault) Error() string { return faultPrefix + string(f) }

// ErrCutShort is the fault of a message that is shorter than its frame said.
const ErrCutShort = fault("the connection ended before the announced length")

var errTooLarge = errors.New("as JSON the message is larger than " + policy.Size(policy.MaxEventBytes).String())

// maxParameters bounds a message's elements, and each one's parameters, since
// finding repeats among them takes quadratic time.
const maxParameters = 256

// earliestNow is the start of 2026. A clock before it has not been set, and tells no year.
const earliestNow = 1767225600 * int64(time.Second)

// Parser reads messages. It is not safe for concurrent use.
type Parser struct {
	// Zone is that of RFC 3164's times, which name none.
	Zone Zone

	json       []byte
	ids        [][]byte
	parameters []parameter
	unescaped  []byte
	// last remembers the latest time, which the next message often shares.
	last struct {
		written, text []byte
		nanos, near   int64
	}
}

type parameter struct{ name, escaped []byte }

// Parse sets the event's kind and payload, which lasts until the next call, and
// its time if the message has one. The event comes with the time of arrival.
// After an error the payload is the line itself.
func (p *Parser) Parse(line []byte, e *event.Event) error {
	nanos, timed, err := p.parse(line, e.Time, e.DeviceTime || e.Time >= earliestNow)
	switch {
	case !utf8.Valid(line):
		e.Kind, e.Payload = event.Binary, line
		return fault("the text is not UTF-8")
	case err == nil && len(p.json) > policy.MaxEventBytes:
		err = errTooLarge
		fallthrough
	case err != nil:
		e.Kind, e.Payload = event.Text, line
		return err
	case timed:
		e.Time, e.DeviceTime = nanos, true
	}
	e.Kind, e.Payload = event.JSON, p.json
	return nil
}

func (p *Parser) parse(line []byte, now int64, knowsYear bool) (nanos int64, timed bool, err error) {
	value, n := priority(line)
	if n == 0 {
		return 0, false, fault("no priority from <0> to <191> starts the line")
	}
	p.json = AppendPriority(append(p.json[:0], '{'), value/8, value%8)
	rest, modern := bytes.CutPrefix(line[n:], []byte("1 "))
	var written []byte
	if modern || len(rest) > 0 && rest[0] <= '9' {
		// Many senders of RFC 3164 write the time of RFC 5424.
		written, rest, _ = bytes.Cut(rest, []byte{' '})
	} else if len(rest) > len(time.Stamp) && rest[len(time.Stamp)] == ' ' {
		written, rest = rest[:len(time.Stamp)], rest[len(time.Stamp)+1:]
	}
	if timed = !modern || string(written) != "-"; timed {
		if !p.readTime(written, now) {
			return 0, false, fault("no valid time follows the priority")
		}
		if timed = knowsYear || written[0] <= '9'; timed {
			p.json = append(append(append(p.json, `"timestamp":"`...), p.last.text...), '"', ',')
		} else { // the time of arrival is corrected later, which a guessed year would not be
			p.json = append(field.AppendString(append(p.json, `"written_time":`...), written), ',')
		}
	}
	if modern {
		rest, err = p.modernHeader(rest)
	} else {
		rest, err = p.oldHeader(rest)
	}
	if err != nil {
		return 0, false, err
	}
	p.json = append(field.AppendString(append(p.json, `"message":`...), rest), '}')
	return p.last.nanos, timed, nil
}

// readTime leaves the time in p.last.
func (p *Parser) readTime(written []byte, now int64) bool {
	last, day := &p.last, now/int64(24*time.Hour)
	if len(written) == 0 || last.near == day && bytes.Equal(written, last.written) {
		return len(written) > 0
	}
	var t time.Time
	var err error
	if written[0] <= '9' {
		err = t.UnmarshalText(written)
	} else {
		t, err = nearest(written, time.Unix(0, now).In(p.Zone.get()))
	}
	if err != nil || t.Before(time.Unix(0, math.MinInt64)) || t.After(time.Unix(0, math.MaxInt64)) {
		return false
	}
	last.written, last.nanos, last.near = append(last.written[:0], written...), t.UnixNano(), day
	if written[0] <= '9' {
		last.text = append(last.text[:0], written...)
	} else {
		last.text = t.AppendFormat(last.text[:0], time.RFC3339)
	}
	return true
}

// nearest gives a time without a year the latest year that puts it no more than
// a month ahead, since messages are often late and seldom early.
func nearest(written []byte, now time.Time) (time.Time, error) {
	stamp, err := time.Parse(time.Stamp, string(written))
	for year := now.Year() + 1; err == nil; year-- {
		t := time.Date(year, stamp.Month(), stamp.Day(), stamp.Hour(), stamp.Minute(), stamp.Second(), 0, now.Location())
		if t.Month() == stamp.Month() && t.Sub(now) < 31*24*time.Hour {
			return t, nil
		}
	}
	return stamp, err
}

func (p *Parser) add(part int, text []byte) {
	p.json = append(field.AppendString(append(append(append(p.json, '"'), header[part].name...), '"', ':'), text), ',')
}

// oldHeader reads RFC 3164's host and tag, and gives the message.
func (p *Parser) oldHeader(rest []byte) (message []byte, err error) {
	n := span(rest, func(c byte) bool { return printable(c) && c != '[' && c != '%' && c != '=' && c != ',' })
	if n == 0 || n > header[hostname].limit || n == len(rest) || rest[n] != ' ' || rest[n-1] == ':' {
		return nil, fault("no host name follows the time")
	}
	p.add(hostname, rest[:n])
	content := rest[n+1:]
	n = span(content, func(c byte) bool { return printable(c) && c != '[' && c != ':' })
	tag, rest := content[:n], content[n:]
	var pid []byte
	if bytes.HasPrefix(rest, []byte{'['}) {
		if end := 1 + span(rest[1:], inName); end > 1 && bytes.HasPrefix(rest[end:], []byte{']'}) {
			pid, rest = rest[1:end], rest[end+1:]
		}
	}
	message, tagged := bytes.CutPrefix(rest, []byte(": "))
	if !tagged || n == 0 || n > maxTag || len(pid) > header[procID].limit {
		return content, nil // the tag is only a custom
	}
	if p.add(appName, tag); pid != nil {
		p.add(procID, pid)
	}
	return message, nil
}

// modernHeader reads what follows the time in RFC 5424, and gives the message.
func (p *Parser) modernHeader(rest []byte) (message []byte, err error) {
	for part := range header {
		n := span(rest, printable)
		if n == 0 || n > header[part].limit || n == len(rest) || rest[n] != ' ' {
			return nil, fault("the " + header[part].name + " is missing, too long or not printable ASCII")
		}
		if string(rest[:n]) != "-" {
			p.add(part, rest[:n])
		}
		rest = rest[n+1:]
	}
	rest, none := bytes.CutPrefix(rest, []byte{'-'})
	if !none {
		if rest, err = p.structuredData(rest); err != nil {
			return nil, err
		}
	}
	if len(rest) == 0 {
		return nil, nil
	}
	if rest[0] != ' ' {
		return nil, fault("no space follows the structured data")
	}
	return bytes.TrimPrefix(rest[1:], []byte(byteOrderMark)), nil
}

const errStructuredData = fault("the structured data is malformed")

// structuredData adds an object for each element, and gives what follows them.
func (p *Parser) structuredData(rest []byte) ([]byte, error) {
	p.json, p.ids = append(p.json, `"structured_data":{`...), p.ids[:0]
	for len(rest) > 0 && rest[0] == '[' {
		n := span(rest[1:], inName)
		id := rest[1 : 1+n]
		if n == 0 || n > maxName || len(p.ids) == maxParameters || slices.ContainsFunc(p.ids, func(other []byte) bool { return bytes.Equal(id, other) }) {
			return nil, errStructuredData
		}
		var closed bool
		if rest, closed = bytes.CutPrefix(p.readParameters(rest[1+n:]), []byte{']'}); !closed {
			return nil, errStructuredData
		}
		p.ids, p.json = append(p.ids, id), append(field.AppendString(p.json, id), ':')
		p.addParameters()
		p.json = append(p.json, ',')
	}
	if len(p.ids) == 0 {
		return nil, errStructuredData
	}
	p.json = append(p.json[:len(p.json)-1], '}', ',')
	return rest, nil
}

// readParameters takes well-formed parameters, and gives what follows them.
func (p *Parser) readParameters(rest []byte) []byte {
	p.parameters = p.parameters[:0]
	for len(rest) > 0 && rest[0] == ' ' && len(p.parameters) < maxParameters {
		n := span(rest[1:], inName)
		value, opened := bytes.CutPrefix(rest[1+n:], []byte(`="`))
		end := 0
		for ; end < len(value) && value[end] != '"'; end++ {
			if value[end] == '\\' {
				end++
			}
		}
		if n == 0 || n > maxName || !opened || end >= len(value) {
			break
		}
		p.parameters, rest = append(p.parameters, parameter{rest[1 : 1+n], value[:end]}), value[end+1:]
	}
	return rest
}

// addParameters adds an object. The values of a name that is repeated make an array.
func (p *Parser) addParameters() {
	p.json = append(p.json, '{')
	for i, first := range p.parameters {
		same := func(other parameter) bool { return bytes.Equal(first.name, other.name) }
		if slices.ContainsFunc(p.parameters[:i], same) {
			continue
		}
		if i > 0 {
			p.json = append(p.json, ',')
		}
		p.json = append(field.AppendString(p.json, first.name), ':')
		if !slices.ContainsFunc(p.parameters[i+1:], same) {
			p.addValue(first.escaped)
			continue
		}
		before := byte('[')
		for _, other := range p.parameters[i:] {
			if same(other) {
				p.json, before = append(p.json, before), ','
				p.addValue(other.escaped)
			}
		}
		p.json = append(p.json, ']')
	}
	p.json = append(p.json, '}')
}

func needsEscape(c byte) bool { return c == '"' || c == '\\' || c == ']' }

func (p *Parser) addValue(escaped []byte) {
	p.unescaped = p.unescaped[:0]
	for i := 0; i < len(escaped); i++ {
		// Before any other character a backslash stands for itself.
		if escaped[i] == '\\' && needsEscape(escaped[i+1]) {
			i++
		}
		p.unescaped = append(p.unescaped, escaped[i])
	}
	p.json = field.AppendString(p.json, p.unescaped)
}
