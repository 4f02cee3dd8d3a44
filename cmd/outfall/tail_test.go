package main

import (
	"bytes"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestPlainKnowsEveryByteAtEveryPlace(t *testing.T) {
	for c := range 256 {
		for at := range 11 {
			text := []byte(" ~ ~ ~ ~ ~ ")
			if text[at] = byte(c); plain(text) != (c >= ' ' && c <= '~') {
				t.Errorf("plain(%q) is %t", text, plain(text))
			}
		}
	}
}

func TestTheNodesLinesAsText(t *testing.T) {
	const start = `{"id":"0000000000000007-42","time":"2026-01-02T03:04:05`
	const letter = start + `Z","class":"refused","reason":"no\nway","set_aside":"2026-01-02T03:04:06.5Z",`
	const fate = "0000000000000007-42  2026-01-02T03:04:06Z  refused: no way\n    "
	long := strings.Repeat("x", 200_000)
	for _, c := range []struct {
		format     func(dst, line []byte) []byte
		line, want string
	}{
		{appendEventText, start + `Z","topic":"a\u001bb","payload":{"a":"\n"}}`, `42 2026-01-02T03:04:05.000Z a\u001bb {"a":"\n"}`},
		{appendEventText, start + `.5Z","attributes":{"k\t":"\"é\u0000"},"text":"a\nb"}`, `42 2026-01-02T03:04:05.500Z k\t="\"é\x00" a\nb`},
		{appendEventText, start + `.999999Z","payload_base64":"/w=="}`, `42 2026-01-02T03:04:05.999Z base64:/w==`},
		{appendEventText, start + `Z","text":"` + long + `"}`, `42 2026-01-02T03:04:05.000Z ` + long},
		{appendLetterText, letter + `"payload":null}`, fate + "null"},
		{appendLetterText, letter + `"payload_base64":"//8="}`, fate + "(2 bytes)"},
		{appendLetterText, letter + `"text":"` + long + `"}`, fate + long[:199] + "…"},
	} {
		var out bytes.Buffer
		cmd := new(cobra.Command)
		cmd.SetOut(&out)
		if err := printEvents(cmd, strings.NewReader(c.line+"\n"+c.line+"\n"), c.format); err != nil || out.String() != c.want+"\n"+c.want+"\n" {
			t.Errorf("%.200s\nis shown as %.200s\nwant %.200s\n%v", c.line, &out, c.want, err)
		}
	}
}
