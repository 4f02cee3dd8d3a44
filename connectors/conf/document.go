package conf

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// maxProblems bounds the report on a file that is something else altogether.
const maxProblems = 100

// Document is a file on its way into structs: its values, what has been
// decoded from them, and every problem so far. Its methods take dotted paths.
type Document struct {
	// Root is nil if the file is not well-formed. A caller may replace it
	// before it decodes the part that changes.
	Root *Node
	// Allowance is what the values of a Part may use.
	Allowance Allowance

	name, dir string
	lines     []string
	findings  []finding
	// failed holds the paths whose values are not what the file meant.
	failed []string
	// settings holds each value that was decoded.
	settings []setting
	// byItem finds the first so many of them, as indexed says, by itemOf their path.
	byItem  map[string][]int
	indexed int
	// declared holds what was decoded at each path, and keys the declaration of each type.
	declared []declaration
	keys     map[reflect.Type]*Key
	// uses holds the secrets that each Part takes, by itemOf their path.
	uses        map[string][]use
	secretFiles []string
	// secrecy and credentials, which goes by line, say what an excerpt may show.
	secrecy     map[string]secrecy
	credentials map[int][]string
	// expanded maps what references gave to the references.
	expanded      map[string]string
	expandedBytes int
}

type declaration struct {
	path string
	key  *Key
}

type finding struct {
	severity      Severity
	code          Code
	at            Position
	message, hint string
	// stray is an unknown key, whose message waits until all keys are declared.
	stray *strayKey
}

// Parse reads a YAML file. name is for problems, and relative paths start at
// dir. declared is everything that the file may hold, so that even a file that
// does not parse is quoted without its credentials.
func Parse(name, dir string, data []byte, declared []Key) *Document {
	d := NewDocument(name, dir)
	d.secrecy = secrecyByName(declared)
	d.parse(data)
	return d
}

// NewDocument makes one with no file, for the caller to set its Root.
func NewDocument(name, dir string) *Document {
	return &Document{
		name: name, dir: dir, byItem: map[string][]int{}, keys: map[reflect.Type]*Key{}, uses: map[string][]use{},
		credentials: map[int][]string{}, expanded: map[string]string{},
	}
}

// declare is Declare, done once for each type.
func (d *Document) declare(config any) *Key {
	t := reflect.TypeOf(config)
	if d.keys[t] == nil {
		d.keys[t] = new(Declare(config))
	}
	return d.keys[t]
}

// At gives the value at path, or nil.
func (d *Document) At(path string) *Node {
	n, _ := d.Root.locate(path, Position{})
	return n
}

// Position gives the place of path, or of the nearest key above an absent one.
func (d *Document) Position(path string) Position {
	_, at := d.Root.locate(path, Position{})
	return at
}

// Decoded reports whether all that the file gives at and beneath path is in
// its struct. If not, a problem says why, and rules about it would only add noise.
func (d *Document) Decoded(path string) bool {
	return !slices.ContainsFunc(d.failed, func(failed string) bool { return within(failed, path) || within(path, failed) })
}

// Error records a problem that stops the node.
func (d *Document) Error(code Code, path, message, hint string) {
	d.ErrorAt(code, d.Position(path), message, hint)
}

// Reject is Error for a value that Decoded must then not vouch for.
func (d *Document) Reject(code Code, path, message, hint string) {
	d.MarkFailed(path)
	d.Error(code, path, message, hint)
}

// MarkFailed says that a value is not what the file meant, and that a problem says why.
func (d *Document) MarkFailed(path string) { d.failed = append(d.failed, path) }

// Warn records a problem that does not.
func (d *Document) Warn(code Code, path, message, hint string) {
	d.record(finding{severity: Warning, code: code, at: d.Position(path), message: message, hint: hint})
}

// ErrorAt is Error for a place that has no path.
func (d *Document) ErrorAt(code Code, at Position, message, hint string) {
	d.record(finding{severity: Error, code: code, at: at, message: message, hint: hint})
}

// record drops a repeat, which comes of an alias or of a promoted Validate.
func (d *Document) record(f finding) {
	if len(d.findings) > maxProblems && (f.severity == Warning || d.hasErrors()) {
		return
	}
	if !slices.ContainsFunc(d.findings, func(g finding) bool { return g.at == f.at && g.code == f.code && g.message == f.message }) {
		d.findings = append(d.findings, f)
	}
}

func (d *Document) hasErrors() bool {
	return slices.ContainsFunc(d.findings, func(f finding) bool { return f.severity == Error })
}

// Problems gives every problem in the file's order, and whether one is an error.
func (d *Document) Problems() (problems []Problem, failed bool) {
	for _, f := range d.findings {
		if f.stray != nil {
			f.message, f.hint = d.explain(f.stray)
		}
		p := Problem{
			Severity: f.severity, Code: f.code, File: cmp.Or(f.at.Flag, d.name), Line: f.at.Line, Column: f.at.Column,
			Message: d.unexpand(f.message), Hint: d.unexpand(f.hint),
		}
		if part := f.at.Part; part != nil {
			p.File, p.Section, p.ID, p.Path = "", part.Section, part.ID, f.at.Path
		}
		p.Excerpt, p.caret = d.excerpt(f.at)
		problems = append(problems, p)
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	if len(problems) > maxProblems {
		problems = append(problems, Problem{
			Severity: Warning, Code: CodeLimit, File: d.name,
			Message: fmt.Sprintf("the list stops after %d problems", len(problems)), Hint: "fix these to see the rest",
		})
	}
	return problems, d.hasErrors()
}

// unexpand puts references back wherever a rule's message quotes their values.
// A value counts only as whole words, so that a short one garbles nothing.
func (d *Document) unexpand(text string) string {
	values := slices.SortedFunc(maps.Keys(d.expanded), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	inWord := func(i int) bool { return i > 0 && i < len(text) && isWordByte(text[i-1]) && isWordByte(text[i]) }
	const tooLongForChance = 8
	var b strings.Builder
	for i := 0; i < len(text); {
		found := slices.IndexFunc(values, func(v string) bool {
			return strings.HasPrefix(text[i:], v) && (len(v) >= tooLongForChance || !inWord(i) && !inWord(i+len(v)))
		})
		if found < 0 {
			b.WriteByte(text[i])
			i++
			continue
		}
		b.WriteString(d.expanded[values[found]])
		i += len(values[found])
	}
	return b.String()
}

func isWordByte(c byte) bool {
	return c == '_' || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
}

// hide notes a value that no problem may quote, and what to say instead.
func (d *Document) hide(value, instead string) {
	if value != "" {
		quoted := strconv.Quote(value)
		d.expanded[value], d.expanded[quoted[1:len(quoted)-1]] = instead, instead
	}
}
