package conf

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// CodeNotAllowed is the code of a Part's use of what the Allowance does not list.
const CodeNotAllowed Code = "config.not_allowed"

// AmbientAWS names, among the secrets, the credentials that the AWS SDK finds by itself.
const AmbientAWS = "aws"

// Allowance is what a Part may use of the machine. The zero one allows nothing.
//
// The rules go by the types of keys, so they hold for a kind that knows nothing
// of them: a reference may stand only where it can never be shown, and every
// Path must be listed.
type Allowance struct {
	Secrets map[string][]string `key:"secrets" doc:"The secrets that they may use, each with the hosts that it may be sent to. A name is env:NAME, file:PATH, cred:NAME, or aws for the AWS SDK's own credentials. A host is a name, *.domain or an address, with or without a port."`
	Paths   []Path              `key:"paths" doc:"The files, folders and devices that they may read and write."`
	// Unknown is set where the machine is not known. Only the rules that no list can lift hold then.
	Unknown bool
}

// Borrower is a config that uses something of the machine which none of its keys names.
type Borrower interface {
	Borrows() Borrowed
}

// Borrowed is what a config uses unasked. Each field may be empty.
type Borrowed struct {
	// Secret is a name among an Allowance's secrets, Path a file or folder that
	// is read, and Host where the config sends.
	Secret, Path, Host string
	// ShowsInherited is set if its own hosts see the credentials that it takes over from another config.
	ShowsInherited bool
}

// Predecessor is a config, decoded at Path and confined already, whose credentials another takes over.
type Predecessor struct {
	Path   string
	Config any
}

var hostPattern = regexp.MustCompile(`^(?:(?:\*\.)?[\w-]+(?:\.[\w-]+)*|[0-9a-f:.]+)$`)

// Validate checks the form of each name and host.
func (a *Allowance) Validate(r Report) {
	for _, name := range slices.Sorted(maps.Keys(a.Secrets)) {
		if _, ok := secretPiece(name); !ok && name != AmbientAWS {
			r.Error("secrets."+name, quoteKey(name)+" does not name a secret", "write env:NAME, file:PATH, cred:NAME or aws")
		}
		for i, entry := range a.Secrets[name] {
			if host, port := splitHost(entry); !hostPattern.MatchString(host) || strings.Trim(port, "0123456789") != "" {
				r.Error(fmt.Sprint("secrets.", name, ".", i), fmt.Sprintf("%q is not a host", entry), "write one like example.com, example.com:443 or *.example.com, with no scheme or path")
			}
		}
	}
}

func secretPiece(name string) (piece, bool) {
	e, err := splitReferences("${" + name + "}")
	if err != nil || len(e) != 3 || e[1].hasFallback || e[2].text != "" {
		return piece{}, false
	}
	return e[1], true
}

// listedAs gives the one spelling of a reference.
func (p piece) listedAs(dir string) string {
	if p.scheme == "file" {
		return "file:" + from(dir, p.name)
	}
	return p.scheme + ":" + p.name
}

// hosts gives those of a secret, if it is listed.
func (d *Document) hosts(secret string) (hosts Hosts, listed bool) {
	for name, hosts := range d.Allowance.Secrets {
		if p, ok := secretPiece(name); name == secret || ok && p.listedAs(d.dir) == secret {
			return hosts, true
		}
	}
	return nil, d.Allowance.Unknown
}

// SecretFiles lists the files that hold a credential of what has been decoded,
// or one that the Allowance lists.
func (d *Document) SecretFiles() []string {
	files := slices.Clone(d.secretFiles)
	if folder := os.Getenv("CREDENTIALS_DIRECTORY"); folder != "" {
		files = append(files, folder)
	}
	for name := range d.Allowance.Secrets {
		if p, _ := secretPiece(name); p.scheme == "file" {
			files = append(files, from(d.dir, p.name))
		}
	}
	return files
}

// Hosts is where one secret may go.
type Hosts []string

func splitHost(address string) (host, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	return strings.TrimSuffix(strings.ToLower(host), "."), port
}

// Include reports whether a host, with or without a port, is among them.
func (h Hosts) Include(address string) bool {
	host, port := splitHost(address)
	// Beyond ASCII, a name's lower case need not be the name that is looked up.
	ascii := !strings.ContainsFunc(address, func(r rune) bool { return r > unicode.MaxASCII })
	return ascii && hostPattern.MatchString(host) && slices.ContainsFunc(h, func(entry string) bool {
		allowed, onlyPort := splitHost(entry)
		domain, wild := strings.CutPrefix(allowed, "*")
		return (host == allowed || wild && strings.HasSuffix(host, domain)) && (onlyPort == "" || port == "" || port == onlyPort)
	})
}

// use is one place where a Part takes a secret.
type use struct{ path, secret string }

// mayRefer checks the references of a Part's value, before any is resolved.
func (d decoder) mayRefer(s setting, e expansion) bool {
	if e.hasReferences() && !s.key.IsCredential() {
		d.Reject(CodeNotAllowed, s.path, fmt.Sprintf("%s is no credential, so outside the node's file it cannot hold %s", lastKey(s.path), e.references()),
			"write the value itself; $${ stands for a plain ${")
		return false
	}
	return !slices.ContainsFunc(e, func(p piece) bool { return p.scheme != "" && !d.takeSecret(s.path, p.listedAs(d.dir)) })
}

func (d *Document) takeSecret(path, secret string) bool {
	_, listed := d.hosts(secret)
	if !listed {
		d.Reject(CodeNotAllowed, path, "the node does not let this definition use the secret "+secret,
			"list it, with its hosts, under admin.allow.secrets in the node's file, and reload")
		return false
	}
	item := itemOf(path)
	d.uses[item] = append(d.uses[item], use{path, secret})
	return true
}

// urlWith gives the URL in which each reference stands for what value says. It is not set if there is none.
func (e expansion) urlWith(value func(piece) string) (u URL) {
	var text strings.Builder
	for _, p := range e {
		if p.scheme != "" {
			p.value = value(p)
		}
		text.WriteString(p.value)
	}
	_ = u.UnmarshalText([]byte(text.String()))
	return u
}

// hidesReferences reports whether a URL is shown the same whatever its references give.
func (e expansion) hidesReferences() bool {
	shown, other := e.urlWith(func(piece) string { return "a" }).String(), e.urlWith(func(piece) string { return "b" }).String()
	actual := e.urlWith(func(p piece) string { return cmp.Or(p.value, "a") })
	return shown != "" && shown == other && (actual.String() == shown || !actual.IsSet())
}

// Confine finishes the checks of a Part's config, which has been decoded at
// path. It gives the hosts of each secret that the config uses, by its name.
// from may be nil.
func (d *Document) Confine(path string, config any, from *Predecessor) map[string]Hosts {
	type destination struct{ path, host string }
	var destinations []destination
	var borrowed Borrowed
	if b, ok := config.(Borrower); ok {
		borrowed = b.Borrows()
	}
	if borrowed.Secret != "" {
		d.takeSecret(path, borrowed.Secret)
	}
	if borrowed.Path != "" {
		d.mayOpen(path, borrowed.Path, borrowed.Path)
	}
	if borrowed.Host != "" {
		destinations = append(destinations, destination{path, borrowed.Host})
	}
	uses := slices.Clone(d.uses[itemOf(path)])
	if from != nil {
		uses = append(uses, d.inherit(Join(path, "from"), from, borrowed.ShowsInherited)...)
	}
	if len(uses) == 0 || d.Allowance.Unknown {
		return nil
	}
	k := d.declare(config)
	k.Rewrite(path, d.At(path), func(at string, k Key, n *Node) *Node {
		if k.Type != nil && k.takesURL() || k.namesHost() {
			destinations = append(destinations, destination{at, hostOf(n.Text)})
		}
		if k.Name == "insecure_skip_verify" && !k.chosen && !slices.Contains([]string{"false", "no", "off"}, strings.ToLower(n.Text)) {
			d.Error(CodeNotAllowed, at, "a secret of the node cannot go to a host that is not verified", "remove it, and set ca_cert instead")
		}
		return n
	})
	_, listens := k.Find("listen")
	reach := map[string]Hosts{}
	for _, u := range uses {
		hosts, _ := d.hosts(u.secret)
		if reach[u.secret] = hosts; len(destinations) == 0 && !listens {
			d.Error(CodeNotAllowed, u.path, fmt.Sprintf("this definition names no host, so the node cannot tell where the secret %s would go", u.secret), "define it in the node's file")
		}
		for _, to := range destinations {
			if !hosts.Include(to.host) {
				d.Error(CodeNotAllowed, to.path, fmt.Sprintf("the node does not let the secret %s go to this host", u.secret),
					"add the host to that secret's under admin.allow.secrets in the node's file, and reload")
			}
		}
	}
	return reach
}

// inherit gives the secrets that the key at path takes over. A literal one has no
// list of hosts, and was typed for another destination, so it cannot be shown.
func (d *Document) inherit(path string, from *Predecessor, shown bool) (uses []use) {
	if literals := d.declare(from.Config).Literals(d.At(from.Path)); shown && len(literals) > 0 {
		d.Error(CodeNotAllowed, path, fmt.Sprintf("this definition would show another host what that sink has written out as %s", strings.Join(literals, " and ")),
			"write a reference there, such as ${env:NAME}, and list it with the hosts of both under admin.allow.secrets; or define both in the node's file")
	}
	for _, u := range d.uses[itemOf(from.Path)] {
		uses = append(uses, use{path, u.secret})
	}
	return uses
}

// keyFiles are the keys whose file is a credential, and certificateFiles those whose
// file may be the same one. No kind shows what it reads from either.
var (
	keyFiles         = []string{"key", "credentials"}
	certificateFiles = []string{"cert", "ca_cert", "server_cert"}
)

// confinePath checks a Part's path, before any rule has opened it.
func (d decoder) confinePath(s setting, path string) bool {
	name, pattern := lastKey(s.path), filepath.Clean(path)
	if _, listed := d.hosts("file:" + pattern); listed && slices.Contains(slices.Concat(keyFiles, certificateFiles), name) {
		return d.takeSecret(s.path, "file:"+pattern)
	}
	if s.key.template {
		pattern = placeholder.ReplaceAllString(pattern, "*")
	}
	if strings.ContainsAny(strings.TrimPrefix(pattern, d.dir), `{}\`) { // such a pattern can spell .. in pieces
		d.Reject(CodeNotAllowed, s.path, "outside the node's file a path cannot hold a backslash, or braces that are no placeholder", "list each path by itself")
		return false
	}
	return d.mayOpen(s.path, filepath.Clean(path), pattern)
}
