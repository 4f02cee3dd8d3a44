package can

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

var (
	errNotCandump = errors.New("this is not a line of candump -l, such as (1700000000.123456) can0 1A3#0011")
	errTime       = errors.New("the time is not seconds since 1970 with at most nine decimals")
	errIdentifier = errors.New("the identifier is not 3 hexadecimal digits up to 7FF, or 8")
	errXL         = errors.New("this is a CAN XL frame, which is not read")
	errData       = errors.New("the data is not whole hexadecimal bytes, at most 8, or 64 in an FD frame")
)

// parse reads one line of a candump log, and gives the interface that it names.
func (f *frame) parse(line []byte) (bus []byte, err error) {
	stamp, rest := cutWord(line)
	bus, rest = cutWord(rest)
	text, rest := cutWord(rest)
	id, body, found := bytes.Cut(text, []byte("#"))
	// candump -x adds the direction.
	if !found || len(stamp) == 0 || stamp[0] != '(' || stamp[len(stamp)-1] != ')' || !utf8.Valid(bus) || len(rest) > 0 && string(rest) != "R" && string(rest) != "T" {
		return nil, errNotCandump
	}
	seconds, fraction, _ := bytes.Cut(stamp[1:len(stamp)-1], []byte("."))
	whole, wholeOK := number(seconds, 10)
	part, partOK := number(fraction, 10)
	if !wholeOK || !partOK || len(fraction) > 9 || whole >= math.MaxInt64/1_000_000_000 {
		return nil, errTime
	}
	for range 9 - len(fraction) {
		part *= 10
	}
	f.time = whole*1e9 + part

	switch n, ok := number(id, 16); {
	case ok && len(id) == 3 && n <= unix.CAN_SFF_MASK, ok && len(id) == 8 && n&^unix.CAN_EFF_MASK == unix.CAN_ERR_FLAG:
		f.id = uint32(n)
	case ok && len(id) == 8 && n <= unix.CAN_EFF_MASK:
		f.id = uint32(n) | unix.CAN_EFF_FLAG
	case ok && len(id) == 5 && bytes.Contains(body, []byte("#")):
		return nil, errXL
	default:
		return nil, errIdentifier
	}
	if !f.parseBody(body) {
		return nil, errData
	}
	return bus, nil
}

func (f *frame) parseBody(body []byte) bool {
	limit := unix.CAN_MAX_DLEN
	f.fd, f.flags, f.size = len(body) > 1 && body[0] == '#', 0, 0
	if n := len(body); !f.fd && n > 2 && body[n-2] == '_' {
		body = body[:n-2] // a length code above 8, which still means 8 bytes
	}
	switch {
	case f.fd:
		flags, ok := number(body[1:2], 16)
		if f.flags, body, limit = byte(flags), body[2:], 64; !ok {
			return false
		}
	case len(body) > 0 && (body[0] == 'R' || body[0] == 'r'):
		size, ok := number(body[1:], 10)
		f.id, f.size = f.id|unix.CAN_RTR_FLAG, int(size)
		return len(body) == 1 || ok && size <= unix.CAN_MAX_DLEN
	}
	if bytes.IndexByte(body, '.') >= 0 { // canplayer takes dots between the bytes
		body = bytes.ReplaceAll(body, []byte("."), nil)
	}
	if len(body) > 2*limit {
		return false
	}
	var err error
	f.size, err = hex.Decode(f.data[:], body)
	return err == nil
}

// cutWord takes the first word of text, which starts with one.
func cutWord(text []byte) (word, rest []byte) {
	end := 0
	for end < len(text) && text[end] > ' ' {
		end++
	}
	for rest = text[end:]; len(rest) > 0 && (rest[0] == ' ' || rest[0] == '\t'); {
		rest = rest[1:]
	}
	return text[:end], rest
}

// number reads 1 to 15 digits.
func number(digits []byte, base int64) (n int64, ok bool) {
	for _, c := range digits {
		digit := base
		if '0' <= c && c <= '9' {
			digit = int64(c - '0')
		} else if c |= 0x20; 'a' <= c && c <= 'f' {
			digit = int64(c-'a') + 10
		}
		if digit >= base {
			return 0, false
		}
		n = n*base + digit
	}
	return n, len(digits) > 0 && len(digits) <= 15
}
