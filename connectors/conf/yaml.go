package conf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a node's file.
const (
	// MaxFileBytes bounds the file, and each file that a value refers to.
	MaxFileBytes = 1 << 20
	// MaxDepth bounds the nesting of lists and mappings.
	MaxDepth = 32
	// MaxValues bounds the keys and values, each alias counting as what it
	// stands for.
	MaxValues = 25_000
	// MaxTextBytes bounds their text, counted in the same way, and also the
	// text that references bring in.
	MaxTextBytes = 8 << 20
)

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// YAML allows tabs on a blank line and before a comment; the parser does not.
	idleTabs = regexp.MustCompile(`(?m)^ *\t[ \t]*(?:#|$)`)
	// The parser quotes the text that it stumbled on, which may be a credential.
	quotedText  = regexp.MustCompile(`:? ?".*"`)
	pastedSpace = regexp.MustCompile(`^[ -]*[\w.-]+:\x{a0}`)
	// Braces in a plain value end or open a mapping.
	bareBraces = regexp.MustCompile(`[{\[][^"']*\$\{|: +\{[\w.]+\}`)
)

// parse sets d.Root, unless the file is not one well-formed YAML document.
func (d *Document) parse(data []byte) {
	if len(data) > MaxFileBytes {
		d.ErrorAt(CodeLimit, Position{}, fmt.Sprintf("the file is larger than %d MiB", MaxFileBytes>>20), "check that this is the node's file")
		return
	}
	data, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	if err != nil {
		d.ErrorAt(CodeSyntax, Position{}, "the file is not text: "+err.Error(), "save it as UTF-8")
		return
	}
	text := lineEnds.Replace(string(data))
	d.lines = strings.Split(text, "\n")
	if !d.checkCharacters() {
		return
	}
	tokens := withoutEmptyDocuments(lexer.Tokenize(idleTabs.ReplaceAllStringFunc(text, tabsToSpaces) + "\n"))
	if !d.checkSize(tokens) {
		return
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		d.syntaxError(err)
		return
	}
	b := treeBuilder{d: d, anchors: map[string]anchor{}}
	root := &Node{}
	for _, document := range file.Docs {
		if _, directive := document.Body.(*ast.DirectiveNode); directive || document.Body == nil {
			continue
		}
		switch body := b.build(document.Body, 0); {
		case !root.Given():
			root = body
		case body.Given():
			d.ErrorAt(CodeSyntax, body.Position, "the file holds a second YAML document", "a node has one; remove the --- above and merge the two")
		}
	}
	if !b.broken {
		d.Root = root
	}
}

func tabsToSpaces(s string) string { return strings.ReplaceAll(s, "\t", " ") }

// withoutEmptyDocuments drops comments and each --- that follows another, since
// the parser ignores all that comes after an empty document.
func withoutEmptyDocuments(tokens token.Tokens) token.Tokens {
	tokens = slices.DeleteFunc(tokens, func(t *token.Token) bool { return t.Type == token.CommentType })
	return slices.CompactFunc(tokens, func(a, b *token.Token) bool {
		return a.Type == token.DocumentHeaderType && b.Type == token.DocumentHeaderType
	})
}

func (d *Document) checkCharacters() bool {
	for i, line := range d.lines {
		bad := strings.IndexFunc(line, func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) && r != '\t' })
		if bad >= 0 {
			at := Position{Line: i + 1, Column: utf8.RuneCountInString(line[:bad]) + 1}
			d.ErrorAt(CodeSyntax, at, "this is a control character, or is not UTF-8", "save the file as UTF-8")
			return false
		}
	}
	return true
}

// checkSize keeps from the parser what it would take too long to refuse.
func (d *Document) checkSize(tokens token.Tokens) bool {
	brackets, markers, line := 0, 0, 0
	for i, t := range tokens {
		if t.Position.Line != line {
			line, markers = t.Position.Line, 0
		}
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(0, brackets-1)
		case token.SequenceEntryType, token.MappingKeyType:
			markers++
		default:
		}
		if brackets+markers > MaxDepth {
			d.tooDeep(positionOf(t))
			return false
		}
		if i > 2*MaxValues {
			d.tooMany(positionOf(t))
			return false
		}
	}
	return true
}

func (d *Document) tooDeep(at Position) {
	d.ErrorAt(CodeLimit, at, fmt.Sprintf("lists and mappings are nested more than %d deep", MaxDepth), "look for a bracket that is not closed")
}

func (d *Document) tooMany(at Position) {
	d.ErrorAt(CodeLimit, at, fmt.Sprintf("with its aliases written out the file has more than %d keys and values, or %d MiB of text", MaxValues, MaxTextBytes>>20),
		"split the work among several nodes")
}

func (d *Document) syntaxError(err error) {
	at, message := Position{}, "this is not YAML"
	if e, ok := errors.AsType[yaml.Error](err); ok {
		at, message = positionOf(e.GetToken()), quotedText.ReplaceAllString(e.GetMessage(), "")
	}
	// Text copied from a web page has these, and the parser may notice only lines later.
	for i, line := range d.lines {
		if strings.HasPrefix(line, "```") {
			d.ErrorAt(CodeSyntax, Position{Line: i + 1, Column: 1}, "this line is a Markdown fence", "remove the lines of three backticks")
			return
		}
		if key := pastedSpace.FindString(line); key != "" {
			d.ErrorAt(CodeSyntax, Position{Line: i + 1, Column: utf8.RuneCountInString(key)}, "a no-break space follows the colon", "type a plain space in its place")
			return
		}
	}
	hint := "check the indentation and the colons here and on the line above; quote a value that holds : or #, or starts with a symbol"
	// The parser may stumble only on the line after the one at fault.
	for n := min(at.Line, len(d.lines)); n >= max(1, at.Line-1); n-- {
		line := d.lines[n-1]
		indent := line[:len(line)-len(strings.TrimLeft(line, " -\t\u00a0"))]
		if odd := strings.IndexAny(indent, "\t\u00a0"); odd >= 0 {
			d.badIndent(Position{Line: n, Column: odd + 1})
			return
		}
		if n == at.Line && bareBraces.MatchString(line) {
			hint = `put quotes around a value that holds braces, as in "${env:NAME}"`
		}
	}
	d.ErrorAt(CodeSyntax, at, message, hint)
}

func (d *Document) badIndent(at Position) {
	d.ErrorAt(CodeSyntax, at, "the line is indented with a tab or a no-break space", "YAML indents with plain spaces only")
}

func positionOf(t *token.Token) Position {
	if t == nil || t.Position == nil {
		return Position{}
	}
	return Position{Line: t.Position.Line, Column: max(1, t.Position.Column)}
}

// treeBuilder turns the parser's tree into Nodes. No message of its own quotes
// a value, since a password that starts with *, & or ! ends up here.
type treeBuilder struct {
	d       *Document
	anchors map[string]anchor
	size    treeSize
	// deepest is the greatest depth reached within the current anchor.
	deepest int
	// broken is set once the tree no longer says what the file does.
	broken bool
}

type treeSize struct{ values, bytes int }

type anchor struct {
	node   *Node
	size   treeSize
	height int
}

const quoteHint = "if this is a value, put it in quotes"

func (b *treeBuilder) refuse(at Position, message, hint string) *Node {
	b.d.ErrorAt(CodeSyntax, at, message, hint)
	b.broken = true
	return &Node{Position: at}
}

// grow counts part of the tree against the limits.
func (b *treeBuilder) grow(at Position, by treeSize, depth int) bool {
	b.size = treeSize{b.size.values + by.values, b.size.bytes + by.bytes}
	b.deepest = max(b.deepest, depth)
	switch {
	case b.size.values <= MaxValues && b.size.bytes <= MaxTextBytes && depth <= MaxDepth:
		return true
	case b.broken:
	case depth > MaxDepth:
		b.d.tooDeep(at)
	default:
		b.d.tooMany(at)
	}
	b.broken, b.size = true, treeSize{MaxValues, MaxTextBytes}
	return false
}

func (b *treeBuilder) build(n ast.Node, depth int) *Node {
	if n == nil {
		return &Node{}
	}
	at := positionOf(n.GetToken())
	if !b.grow(at, treeSize{values: 1}, depth) {
		return &Node{Position: at}
	}
	switch n := n.(type) {
	case *ast.NullNode, *ast.CommentGroupNode:
		return &Node{Position: at}
	case *ast.MappingNode:
		if key, value, ok := splitAtColon(n); ok {
			return b.text(key.Value+":"+value.Value, positionOf(key))
		}
		return b.mapping(n.Values, at, depth)
	case *ast.MappingValueNode:
		return b.mapping([]*ast.MappingValueNode{n}, at, depth)
	case *ast.MappingKeyNode:
		return b.build(n.Value, depth)
	case *ast.SequenceNode:
		list := &Node{Form: Sequence, Position: at}
		for _, item := range n.Values {
			list.Items = append(list.Items, b.build(item, depth+1))
		}
		return list
	case *ast.AnchorNode:
		return b.anchor(n, at, depth)
	case *ast.AliasNode:
		a, known := b.anchors[n.Value.GetToken().Value]
		if !known {
			return b.refuse(at, "no anchor above has this alias's name", quoteHint)
		}
		b.grow(at, a.size, depth+a.height)
		return a.node
	case *ast.TagNode:
		if n.Start.Value != "!!str" {
			return b.refuse(at, "YAML tags, which start with !, are not supported", quoteHint+"; for a secret write ${env:NAME} or ${file:PATH}")
		}
		return b.build(n.Value, depth)
	case *ast.LiteralNode:
		return b.text(n.Value.Value, at)
	case *ast.StringNode:
		// The parser lets these through: the first as one value, the second without its tab.
		if plain := n.Token.Type == token.StringType; plain && strings.Contains(n.Value, ": ") {
			return b.refuse(at, `a value without quotes holds ": "`, "put a comma before the next key, or the value in quotes")
		} else if plain && strings.Contains(strings.TrimSpace(n.Token.Origin), "\t") {
			return b.refuse(at, "a value without quotes holds a tab", "use a space, or put the value in quotes")
		}
		return b.text(n.Value, at)
	}
	bare := b.text(n.GetToken().Value, at)
	bare.Bare = true
	return bare
}

// splitAtColon recognises a value such as host:9092 in a [list] within {braces},
// which the parser takes for a mapping.
func splitAtColon(n *ast.MappingNode) (key, value *token.Token, ok bool) {
	if len(n.Values) != 1 || n.Start.Type == token.MappingStartType {
		return nil, nil, false
	}
	pair := n.Values[0]
	key, value = pair.Key.GetToken(), pair.Value.GetToken()
	_, isScalar := pair.Value.(ast.ScalarNode)
	adjacent := value.Position.Line == key.Position.Line && value.Position.Column == pair.Start.Position.Column+1
	return key, value, isScalar && adjacent && key.Indicator == token.NotIndicator && value.Indicator == token.NotIndicator &&
		value.Type != token.ImplicitNullType && !strings.HasPrefix(value.Origin, "\t")
}

func (b *treeBuilder) text(text string, at Position) *Node {
	b.grow(at, treeSize{bytes: len(text)}, 0)
	return &Node{Form: Text, Position: at, Text: text}
}

func (b *treeBuilder) anchor(n *ast.AnchorNode, at Position, depth int) *Node {
	before, deepest := b.size, b.deepest
	b.deepest = depth
	node := b.build(n.Value, depth)
	if !node.Given() && !b.broken {
		return b.refuse(at, "this anchor, which starts with &, has no value", quoteHint)
	}
	b.anchors[n.Name.GetToken().Value] = anchor{node, treeSize{b.size.values - before.values, b.size.bytes - before.bytes}, b.deepest - depth}
	b.deepest = max(deepest, b.deepest)
	return node
}

func (b *treeBuilder) mapping(pairs []*ast.MappingValueNode, at Position, depth int) *Node {
	m := &Node{Form: Mapping, Position: at}
	if len(pairs) > 0 {
		m.Position = positionOf(pairs[0].Key.GetToken())
	}
	var merged []Entry
	seen := map[string]Position{}
	for _, pair := range pairs {
		key, value := b.build(pair.Key, depth+1), b.build(pair.Value, depth+1)
		first, repeated := seen[key.Text]
		switch {
		case b.broken:
		case pair.Key.IsMergeKey():
			for _, other := range value.List() {
				if other.Form != Mapping {
					return b.refuse(key.Position, "<< merges only mappings", "give it an alias of a mapping, or a list of them")
				}
				merged = append(merged, other.Entries...)
			}
		case key.Form != Text:
			b.refuse(key.Position, "a key must be a name", "put it in quotes")
		case strings.HasPrefix(key.Text, "\u00a0") || strings.HasPrefix(key.Text, "\t"):
			b.d.badIndent(key.Position)
			b.broken = true
		case repeated:
			b.d.ErrorAt(CodeDuplicateKey, key.Position, fmt.Sprintf("the key %s is given twice; the first is on line %d", quoteKey(key.Text), first.Line),
				"remove one, or put a - before the one that starts a new item")
		default:
			seen[key.Text] = key.Position
			m.Entries = append(m.Entries, Entry{Name: key.Text, Position: key.Position, Value: value})
		}
	}
	for _, e := range merged {
		if _, overridden := seen[e.Name]; !overridden {
			seen[e.Name] = e.Position
			m.Entries = append(m.Entries, e)
		}
	}
	return m
}
