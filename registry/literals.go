package registry

import (
	"bytes"
	"slices"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// CodeLiteralSecret is the code of a credential that is written out where it may
// not be, and CodeRetypeSecret that of a redacted one which cannot be kept.
const (
	CodeLiteralSecret conf.Code = "config.literal_secret"
	CodeRetypeSecret  conf.Code = "config.retype_secret"
)

// shapes declares whole definitions, the keys of their kinds included.
type shapes struct {
	kinds connectors.Kinds
	top   conf.Key
	// known goes by section and kind.
	known map[[2]string]conf.Key
}

func newShapes(kinds connectors.Kinds) *shapes {
	return &shapes{kinds, FileKeys(), map[[2]string]conf.Key{}}
}

func kindOf(section string, node *conf.Node) string {
	if kind := node.Get("kind"); section != sinks || kind.Given() {
		return kind.TextOrEmpty()
	}
	return stdoutKind
}

// of leaves undeclared what is under the config of an unknown kind.
func (s *shapes) of(section string, node *conf.Node) conf.Key {
	kind := kindOf(section, node)
	shape, made := s.known[[2]string{section, kind}]
	if made {
		return shape
	}
	list, _ := s.top.Find(section)
	shape = *list.Item
	// A source may have this key in two places, where it is ignored.
	var ignored []conf.Key
	if section == sources {
		delivery, _ := conf.Declare(new(policy.Sending)).Find("delivery")
		ignored = append(ignored, delivery)
	}
	shape.Keys = slices.Concat(shape.Keys, ignored)
	for i, k := range shape.Keys {
		switch k.Name {
		case "config":
			shape.Keys[i] = s.config(section, kind)
			shape.Keys[i].Keys = append(shape.Keys[i].Keys, ignored...)
		case "steps":
			k.Item = &conf.Key{Shape: conf.Group}
			for _, step := range s.kinds.Steps {
				k.Item.Keys = append(k.Item.Keys, conf.Declare(step.NewConfig()).Keys...)
			}
			shape.Keys[i] = k
		}
	}
	s.known[[2]string{section, kind}] = shape
	return shape
}

func (s *shapes) config(section, kind string) (config conf.Key) {
	l := loader{Options: Options{Kinds: s.kinds}}
	if source, known := l.sourceKind(kind); known && section == sources {
		config = conf.Declare(source.NewConfig())
	} else if sink, known := l.sinkKind(kind); known && section == sinks {
		config = conf.Declare(sink.NewConfig())
	}
	config.Name = "config"
	return config
}

// redact gives a part as it may be shown.
func (s *shapes) redact(p part) []byte {
	if p.text == nil {
		return nil
	}
	node := conf.FromJSON(p.text)
	return s.of(p.Section, node).Rewrite("", node, func(_ string, k conf.Key, n *conf.Node) *conf.Node {
		if shown := k.Redact(n.Text); shown != n.Text {
			return &conf.Node{Form: conf.Text, Text: shown}
		}
		return n
	}).AppendJSON(nil)
}

// LiteralSecrets lists the credentials that are written out in the bundle, or were redacted from it.
func (b *Bundle) LiteralSecrets() (problems Problems) {
	shapes := newShapes(b.kinds)
	for _, p := range b.parts {
		node := p.node()
		for _, path := range shapes.of(p.Section, node).Literals(node) {
			problems = append(problems, problemAt(p.Part, path, CodeLiteralSecret, "this credential is written out, and a fleet's bundle may hold none",
				"write ${env:NAME}, ${file:PATH} or ${cred:NAME}, and list that under admin.allow.secrets on each node"))
		}
	}
	return problems
}

func problemAt(p conf.Part, path string, code conf.Code, message, hint string) Problem {
	return Problem{Severity: conf.Error, Code: code, Section: p.Section, ID: p.ID, Path: path, Message: message, Hint: hint}
}

// restore puts back each credential that p has in redacted form, from the first
// of the earlier parts that has them all and sends them to the same place.
func (s *shapes) restore(p part, earlier ...part) (part, Problems) {
	if !bytes.Contains(p.text, []byte(conf.Redacted)) {
		return p, nil
	}
	if earlier = slices.DeleteFunc(earlier, func(from part) bool { return from.text == nil }); len(earlier) == 0 {
		return s.restoreFrom(p, nil)
	}
	restored, problems := s.restoreFrom(p, earlier[0].node())
	if len(problems) > 0 && len(earlier) > 1 {
		if other, none := s.restore(p, earlier[1:]...); len(none) == 0 {
			return other, nil
		}
	}
	return restored, problems
}

func (s *shapes) restoreFrom(p part, old *conf.Node) (part, Problems) {
	node := p.node()
	shape, stored := s.of(p.Section, node), map[string]*conf.Node{}
	shape.Rewrite("", old, func(path string, _ conf.Key, n *conf.Node) *conf.Node {
		stored[path] = n
		return n
	})
	var redacted, missing []string
	restored := shape.Rewrite("", node, func(path string, k conf.Key, n *conf.Node) *conf.Node {
		if k.Type != nil && !k.HoldsCredential() || !strings.Contains(n.Text, conf.Redacted) {
			return n
		}
		if redacted = append(redacted, path); stored[path] == nil || k.Redact(stored[path].Text) != n.Text {
			missing = append(missing, path)
			return n
		}
		return stored[path]
	})
	message := "this credential is redacted, and none is stored that it could stand for"
	if old != nil && (kindOf(p.Section, old) != kindOf(p.Section, node) || !slices.Equal(shape.Destination(restored), shape.Destination(old))) {
		message, missing = "the destination has changed, so the stored credential is not sent there", redacted
	}
	if len(missing) == 0 {
		return part{p.Part, restored.AppendJSON(nil)}, nil
	}
	problems := make(Problems, len(missing))
	for i, path := range missing {
		problems[i] = problemAt(p.Part, path, CodeRetypeSecret, message, "type it again")
	}
	return p, problems
}
