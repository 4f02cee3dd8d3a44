package nats

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// appendToken is the codec.Escape of a subject. A value stays within one token,
// is no wildcard, and cannot spell a system subject, which starts with $.
func appendToken(dst []byte, value string) []byte {
	const hex = "0123456789ABCDEF"
	for value != "" {
		c, size := utf8.DecodeRuneInString(value)
		if c == ' ' || c == '.' || c == '*' || c == '>' || c == '$' || c == '%' || c == utf8.RuneError || !unicode.IsPrint(c) {
			for i := range size {
				dst = append(dst, '%', hex[value[i]>>4], hex[value[i]&15])
			}
		} else {
			dst = append(dst, value[:size]...)
		}
		value = value[size:]
	}
	return dst
}

// overlap reports whether some subject matches both filters.
func overlap(a, b string) bool {
	for {
		tokenA, restA, moreA := strings.Cut(a, ".")
		tokenB, restB, moreB := strings.Cut(b, ".")
		switch {
		case tokenA == ">" || tokenB == ">":
			return true
		case tokenA != tokenB && tokenA != "*" && tokenB != "*":
			return false
		case !moreA || !moreB:
			return moreA == moreB
		}
		a, b = restA, restB
	}
}
