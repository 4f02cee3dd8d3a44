package conf

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Rewrite gives the value with each single one replaced by what change makes of
// it. change is told the value's key, which for an item has the name of its list
// or the name in its table, and is the zero Key where none is declared.
func (k Key) Rewrite(path string, n *Node, change func(path string, k Key, n *Node) *Node) *Node {
	if !n.Given() {
		return n
	}
	if k.Shape == List && n.Form != Sequence {
		return k.member(k.Name).Rewrite(Join(path, "0"), n, change)
	}
	if n.Form == Text {
		return change(path, k, n)
	}
	changed := *n
	changed.Items, changed.Entries = slices.Clone(n.Items), slices.Clone(n.Entries)
	for i, item := range n.Items {
		changed.Items[i] = k.member(k.Name).Rewrite(Join(path, strconv.Itoa(i)), item, change)
	}
	for i, e := range n.Entries {
		inner, _ := k.Find(e.Name)
		if k.Shape == Table {
			inner = k.member(e.Name)
			inner.chosen = true
		}
		changed.Entries[i].Value = inner.Rewrite(Join(path, e.Name), e.Value, change)
	}
	return &changed
}

func (k Key) member(name string) Key {
	if k.Item == nil {
		return Key{}
	}
	item := *k.Item
	item.Name = name
	return item
}

// takesURL holds also for a group that may be given as its URL alone.
func (k Key) takesURL() bool {
	return k.Type == urlType || k.Shape == Group && k.ReadsText() && k.HoldsCredential()
}

// In a shadow, each byte of a reference is one of these.
const (
	bareReference     = "\x00"
	fallbackReference = "\x01"
)

var (
	reference = regexp.MustCompile(`\$?\$\{[^}]*\}`)
	// onlyReferences allows what joins them, and a scheme such as Bearer.
	onlyReferences = regexp.MustCompile(`^(?:(?:[A-Za-z]{1,12} )?\x00+(?:[: ]\x00+)*)?$`)
	referredQuery  = regexp.MustCompile(`^(?:(?:[\w.-]+=)?\x00+(?:&|$))*$`)
	// urlUser finds the password, or a name that has none and so is a token.
	urlUser = regexp.MustCompile(`//(?:[^/?:]*:([^/?]+)|([^/?:]*):?)@`)
)

// shadow gives text of the same length in which references cannot be taken for anything else.
func shadow(text string) string {
	return reference.ReplaceAllStringFunc(strings.ReplaceAll(text, bareReference, fallbackReference), func(found string) string {
		if e, err := splitReferences(found); err != nil || !e.hasReferences() {
			return found
		} else if e[1].text != "" {
			return strings.Repeat(fallbackReference, len(found))
		}
		return strings.Repeat(bareReference, len(found))
	})
}

// Redact gives a value of this key with Redacted for each credential that is
// written out in it. References stay. Of an undeclared key nothing is shown.
func (k Key) Redact(text string) string {
	switch {
	case k.Type != nil && k.takesURL():
		return redactURL(text)
	case k.Type != nil && !k.HoldsCredential(), onlyReferences.MatchString(shadow(text)):
		return text
	}
	return Redacted
}

// Literals lists the paths of the credentials that are written out in a value, or were redacted from it.
func (k Key) Literals(n *Node) (paths []string) {
	k.Rewrite("", n, func(path string, k Key, n *Node) *Node {
		if k.Type != nil && k.HoldsCredential() && strings.Contains(k.Redact(n.Text), Redacted) {
			paths = append(paths, path)
		}
		return n
	})
	return paths
}

func redactURL(text string) string {
	if e, _ := splitReferences(text); slices.ContainsFunc(e, func(p piece) bool { return p.hasFallback && strings.ContainsAny(p.text, "@?") }) {
		return Redacted
	}
	dark := shadow(text)
	if before, query, found := strings.Cut(dark, "?"); found && !referredQuery.MatchString(query) {
		text = text[:len(before)+1] + Redacted
	}
	dark, _, _ = strings.Cut(dark, "?")
	if at := urlUser.FindStringSubmatchIndex(dark); at != nil {
		// The group that did not match is at -1.
		if start, end := max(at[2], at[4]), max(at[3], at[5]); strings.Trim(dark[start:end], bareReference) != "" {
			text = text[:start] + Redacted + text[end:]
		}
	}
	return text
}

// Destination spells all that decides who gets a config's credentials, with
// those left out. k declares the config.
func (k Key) Destination(config *Node) []string {
	var lines []string
	k.Rewrite("", config, func(path string, k Key, n *Node) *Node {
		trust := !k.chosen && slices.ContainsFunc(segments(path), func(name string) bool { return slices.Contains(trustKeys, name) })
		if k.Type != nil && k.takesURL() {
			// A group's URL may be given in its place.
			lines = append(lines, strings.TrimSuffix(path, ".url")+"="+redactURL(n.Text))
		} else if trust || k.namesHost() {
			lines = append(lines, path+"="+n.Text)
		}
		return n
	})
	slices.Sort(lines)
	return lines
}

var (
	// hostKeys name a host in every kind that has them, as every URL does.
	hostKeys = []string{"address", "addresses", "brokers", "endpoint", "hosts", "proxy", "server", "servers", "server_name"}
	// trustKeys choose a destination in another way, or say how it proves who it is.
	trustKeys = []string{"from", "bucket", "region", "tls", "ca_cert", "security_mode", "security_policy", "server_cert", "server_fingerprint"}
)

// namesHost holds also for the header Host, by which a shared front end routes.
func (k Key) namesHost() bool {
	if k.chosen {
		return k.Type == secretType && strings.EqualFold(k.Name, "host")
	}
	return slices.Contains(hostKeys, k.Name)
}

// hostOf gives the host, and the port if that is known, of a URL or an address.
func hostOf(text string) string {
	e, _ := splitReferences(text)
	u := e.urlWith(func(piece) string { return "0" })
	if !u.IsSet() {
		return text
	}
	whole := u.Reveal()
	if port := cmp.Or(whole.Port(), map[string]string{"http": "80", "https": "443"}[whole.Scheme]); whole.Port() != port {
		return strings.TrimSuffix(whole.Host, ":") + ":" + port
	}
	return whole.Host
}
