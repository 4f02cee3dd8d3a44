package conf

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Code names a sort of problem. Codes are stable, so scripts can match them.
type Code string

// The codes of the problems that decoding finds.
const (
	CodeSyntax       Code = "config.syntax"
	CodeLimit        Code = "config.limit"
	CodeDuplicateKey Code = "config.duplicate_key"
	CodeUnknownKey   Code = "config.unknown_key"
	CodeMissingKey   Code = "config.missing_key"
	CodeWrongType    Code = "config.wrong_type"
	CodeInvalidValue Code = "config.invalid_value"
	CodeBadReference Code = "config.bad_reference"
	CodeUnresolved   Code = "config.unresolved"
	CodeIgnoredKey   Code = "config.ignored_key"
	CodeRisky        Code = "config.risky"
)

// Severity says whether a problem stops the node.
type Severity string

// The two severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Problem is one thing wrong with a node's file. It holds no credential and no
// expanded value.
type Problem struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	// File is the file's name, or the flag that gave the value.
	File string `json:"file,omitempty"`
	// Line and Column count from 1, and are 0 where there is no one place.
	Line   int `json:"line,omitempty"`
	Column int `json:"column,omitempty"`
	// Section, ID and Path, which is dotted from the definition, are the place
	// of a problem in what came through the API or from a fleet.
	Section string `json:"section,omitempty"`
	ID      string `json:"id,omitempty"`
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
	// Excerpt is the line itself, with whatever may be a credential redacted.
	Excerpt string `json:"excerpt,omitempty"`
	Hint    string `json:"hint"`

	// caret is the column in Excerpt that corresponds to Column, or 0.
	caret int
}

// Place is where the problem is, as file:line:column.
func (p Problem) Place() string {
	if p.Section != "" {
		return strings.TrimSpace(Part{p.Section, p.ID}.String() + " " + p.Path)
	}
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// String gives the problem as a user reads it, in several lines.
func (p Problem) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s[%s]: %s: %s", p.Severity, p.Code, p.Place(), p.Message)
	if p.Excerpt != "" {
		fmt.Fprintf(&b, "\n%6d | %s", p.Line, p.Excerpt)
		if p.caret > 0 {
			fmt.Fprintf(&b, "\n       | %*s", p.caret, "^")
		}
	}
	if p.Hint != "" {
		b.WriteString("\n  hint: " + p.Hint)
	}
	return b.String()
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Nearest gives the name among others that name is likely a slip for, or "".
func Nearest(name string, among []string) string {
	const longest = 256
	if name == "" || len(name) > longest {
		return ""
	}
	bare := func(s string) string { return separators.Replace(strings.ToLower(s)) }
	typed := bare(name)
	letters := func(s string) []rune { return slices.Sorted(slices.Values([]rune(s))) }
	allowed := max(1, utf8.RuneCountInString(typed)/3)
	best, least := "", allowed+2
	for _, other := range among {
		candidate := bare(other)
		distance := levenshtein.ComputeDistance(typed, candidate)
		// Two swapped letters are one slip.
		if distance == 2 && slices.Equal(letters(typed), letters(candidate)) {
			distance = 1
		}
		if distance > allowed {
			if min(len(typed), len(candidate)) < 3 || !strings.Contains(candidate, typed) && !strings.Contains(typed, candidate) {
				continue
			}
			distance = allowed + 1
		}
		if distance < least {
			best, least = other, distance
		}
	}
	return best
}

// DidYouMean gives the end of a message that offers the nearest name, or "".
func DidYouMean(name string, among []string) string {
	if nearest := Nearest(name, among); nearest != "" {
		return "; did you mean " + strconv.Quote(nearest) + "?"
	}
	return ""
}
