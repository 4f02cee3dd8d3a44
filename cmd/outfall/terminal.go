package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

const (
	clearScreen = "\x1b[H\x1b[2J"
	clearLine   = "\r\x1b[K"
)

// plain reports whether text is all printable ASCII, as most events are.
func plain(text []byte) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	// A byte below the space gets its high bit from the subtraction, and one above ~ has it or gets it from the sum.
	var marks uint64
	for ; len(text) >= 8; text = text[8:] {
		w := binary.LittleEndian.Uint64(text)
		marks |= (w - ones*' ') | (w + ones) | w
	}
	for _, c := range text {
		marks |= uint64((c - ' ') | (c + 1) | c)
	}
	return marks&highBits == 0
}

// appendShown is appendPrintable for a flood of events.
func appendShown(dst, text []byte) []byte {
	if plain(text) {
		return append(dst, text...)
	}
	return appendPrintable(dst, string(text))
}

// appendOneLine is oneLine for the same.
func appendOneLine(dst, text []byte, width int) []byte {
	if len(text) <= width && plain(text) {
		return append(dst, text...)
	}
	return append(dst, oneLine(string(text), width)...)
}

// terminalSize is not ok if w is no terminal. A serial line does not know its size.
func terminalSize(w io.Writer) (width, height int, ok bool) {
	file, isFile := w.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return 0, 0, false
	}
	width, height, err := term.GetSize(int(file.Fd()))
	return max(2, cmp.Or(width, 80)), max(2, cmp.Or(height, 24)), err == nil
}

// screen shows one page after another. On a terminal it sends only the lines
// that changed, which matters on a slow link.
type screen struct {
	out           io.Writer
	width, height int
	lines         []string
}

func (s *screen) show(page string) error {
	if width, height, ok := terminalSize(s.out); ok {
		page = s.changes(page, width, height)
	} else {
		page += "\n"
	}
	_, err := io.WriteString(s.out, page)
	return err
}

func (s *screen) changes(page string, width, height int) string {
	var b strings.Builder
	if width != s.width || height != s.height {
		s.width, s.height, s.lines = width, height, nil
		b.WriteString(clearScreen)
	}
	// The last row stays free for the cursor.
	lines := strings.Split(strings.TrimSuffix(page, "\n"), "\n")
	if rows := height - 1; len(lines) > rows {
		lines = append(lines[:rows-1], fmt.Sprintf("(%d more lines)", len(lines)-rows+1))
	}
	for row, line := range lines {
		if row >= len(s.lines) || line != s.lines[row] {
			fmt.Fprintf(&b, "\x1b[%dH%s%s", row+1, clearLine, oneLine(line, width))
		}
	}
	s.lines = lines
	fmt.Fprintf(&b, "\x1b[%dH\x1b[J", len(lines)+1)
	return b.String()
}

// footer is a terminal's last line, which what else is written scrolls past.
type footer struct {
	out io.Writer

	mu   sync.Mutex
	line string
}

// set replaces the line; an empty one removes it.
func (f *footer) set(line string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if width, _, ok := terminalSize(f.out); ok && line != f.line {
		f.line = oneLine(line, width-1)
		fmt.Fprint(f.out, clearLine+f.line)
	}
}

// Write takes whole lines.
func (f *footer) Write(lines []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.line == "" {
		return f.out.Write(lines)
	}
	_, err := io.WriteString(f.out, clearLine+string(lines)+f.line)
	return len(lines), err
}
