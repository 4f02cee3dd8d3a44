package conf

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// scalar decodes one value, and reports whether it could.
func (d decoder) scalar(s setting, n *Node) bool {
	name, failures := lastKey(s.path), len(d.failed)
	if s.key.IsCredential() && n.Text != "" {
		d.credentials[n.Line] = append(d.credentials[n.Line], n.Text)
	}
	e, resolved := d.expand(s, n)
	s.resolved = e.value()
	s.describe(n.Text, e)
	d.settings = append(d.settings, s)
	switch {
	case !resolved && s.key.Type == secretType:
		// Rules ask only whether a secret is set, so they can still be checked.
		s.value.Set(reflect.ValueOf(NewSecret("unresolved")))
	case !resolved:
		d.failed = append(d.failed, s.path)
	case s.resolved == "" && s.key.Required:
		d.Reject(CodeInvalidValue, s.path, name+" is empty", "give it a value. "+s.key.Doc)
	case s.key.Type == secretType:
		s.value.Set(reflect.ValueOf(e.secret()))
	case s.key.Type == pathType:
		d.path(s, n, e)
	default:
		message, hint := s.key.set(name, s.resolved, s.value)
		if message == "" {
			break
		}
		if e.hasReferences() && s.key.Type != urlType {
			message = fmt.Sprintf("the value of %s is not valid for %s", e.references(), name)
		}
		d.Reject(CodeInvalidValue, s.path, message, hint)
	}
	return len(d.failed) == failures
}

func (d decoder) path(s setting, n *Node, e expansion) {
	dir := d.dir
	if n.Flag != "" {
		dir, _ = os.Getwd()
	}
	if s.key.template {
		dir = strings.NewReplacer("{", "{{", "}", "}}").Replace(dir)
	}
	switch {
	case s.resolved == "":
		s.value.SetString("")
	case s.resolved == "~" || strings.HasPrefix(s.resolved, "~/"):
		d.Reject(CodeInvalidValue, s.path, "a path cannot start with ~, which only a shell expands", "write ${env:HOME} in its place")
	case strings.ContainsRune(s.resolved, 0):
		d.Reject(CodeInvalidValue, s.path, "a path cannot hold a zero byte", "remove it")
	default:
		path := from(dir, s.resolved)
		// A final slash says that a folder is meant, which a rule may refuse.
		if strings.HasSuffix(s.resolved, "/") && path != "/" {
			path += "/"
		}
		if n.Part != nil && !d.confinePath(s, path) {
			return
		}
		if n.Part == nil && slices.Contains(keyFiles, lastKey(s.path)) {
			d.secretFiles = append(d.secretFiles, path)
		}
		s.value.SetString(path)
		if e.hasReferences() {
			d.hide(s.value.String(), e.references())
		}
	}
}

// expand resolves the references in a value, and reports whether it could.
func (d decoder) expand(s setting, n *Node) (e expansion, resolved bool) {
	if n.Flag != "" {
		return expansion{{text: n.Text, value: n.Text}}, true
	}
	e, err := splitReferences(n.Text)
	if err != nil {
		d.Error(CodeBadReference, s.path, err.Error(), referenceHint)
		return nil, false
	}
	if n.Part != nil && !d.mayRefer(s, e) {
		return nil, false
	}
	resolved = true
	for i := range e {
		p := &e[i]
		if p.scheme == "" {
			continue
		}
		if d.expandedBytes > MaxTextBytes {
			d.ErrorAt(CodeLimit, Position{}, fmt.Sprintf("references bring in more than %d MiB", MaxTextBytes>>20), "check the files that they name")
			return e, false
		}
		if hint, err := p.resolve(d.dir, s.key.Type == secretType); err != nil {
			d.missing(CodeUnresolved, s.path, err.Error(), hint)
			resolved = false
		}
		d.expandedBytes += len(p.value)
		d.hide(p.value, p.String())
		if p.path != "" && s.key.IsCredential() {
			d.secretFiles = append(d.secretFiles, p.path)
		}
	}
	if n.Part != nil && s.key.Type == urlType && e.hasReferences() && !e.hidesReferences() {
		d.Reject(CodeNotAllowed, s.path, "outside the node's file a reference can stand only for a URL's password or in its query",
			"write the scheme, the host and the path themselves")
		return nil, false
	}
	return e, resolved
}

// set parses text into v and checks it against the key's tags. It gives a
// message and a hint if the text will not do.
func (k Key) set(name, text string, v reflect.Value) (message, hint string) {
	if len(k.Enum) > 0 && !slices.Contains(k.Enum, text) {
		return fmt.Sprintf("%s cannot be %q%s", name, text, DidYouMean(text, k.Enum)), "use one of " + strings.Join(k.Enum, ", ")
	}
	if err := parseInto(v, text); err != nil {
		return fmt.Sprintf("%s: %v", name, err), cmp.Or(k.Doc, "correct the value")
	}
	if k.Min != "" && compareTo(v, k.Min) < 0 {
		return fmt.Sprintf("%s is %s, which is too small", name, text), "use " + k.Min + " or more"
	}
	if k.Max != "" && compareTo(v, k.Max) > 0 {
		return fmt.Sprintf("%s is %s, which is too large", name, text), "use " + k.Max + " or less"
	}
	return "", ""
}

func parseInto(v reflect.Value, text string) error {
	if u, ok := implements[encoding.TextUnmarshaler](v); ok {
		return u.UnmarshalText([]byte(text))
	}
	// A leading zero does not make a number octal.
	base := 10
	if strings.HasPrefix(text, "0x") {
		base = 0
	}
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		i := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(text))
		if i < 0 {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		v.SetBool(i%2 == 1)
	case v.CanInt():
		n, err := strconv.ParseInt(text, base, v.Type().Bits())
		v.SetInt(n)
		return numberError(text, "a whole number", err)
	case v.CanUint():
		n, err := strconv.ParseUint(text, base, v.Type().Bits())
		v.SetUint(n)
		return numberError(text, "a whole number that is not negative", err)
	case v.CanFloat():
		f, err := strconv.ParseFloat(text, v.Type().Bits())
		if err == nil && (math.IsNaN(f) || math.IsInf(f, 0)) {
			err = strconv.ErrSyntax
		}
		v.SetFloat(f)
		return numberError(text, "a number", err)
	default:
		panic("conf: a key cannot be of type " + v.Type().String())
	}
	return nil
}

func numberError(text, wanted string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%s is out of range", text)
	}
	return fmt.Errorf("%q is not %s", text, wanted)
}

// compareTo compares the number v with the bound in a min or max tag.
func compareTo(v reflect.Value, bound string) int {
	limit := reflect.New(v.Type()).Elem()
	if err := parseInto(limit, bound); err != nil {
		panic("conf: a bound does not fit its key: " + err.Error())
	}
	switch {
	case v.CanInt():
		return cmp.Compare(v.Int(), limit.Int())
	case v.CanUint():
		return cmp.Compare(v.Uint(), limit.Uint())
	}
	return cmp.Compare(v.Float(), limit.Float())
}
