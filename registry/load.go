// Package registry knows what exists on a node: the kinds that are compiled in,
// the definition that the node's file gives, and the bundles that the API or a
// fleet adds to it.
//
// A bundle goes through the file's validation, and may use of the machine only
// what admin.allow lists. Its literal credentials leave the package only for the
// data directory. The file is valid without any bundle.
//
// Loading is all or nothing. It reports every problem at once, opens no socket
// and changes no file. No problem holds a credential or an expanded value. Two
// files that mean the same have the same hash, on any machine. The reference and
// the JSON Schema come from the declarations that decoding uses.
package registry

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
)

const (
	systemFolder  = "/etc/outfall"
	systemDataDir = "/var/lib/outfall"
	localDataDir  = "outfall-data"
	// formatVersion is the one value of the key version that this build reads.
	formatVersion = 1
	noAdminPort   = "none"
	// maxItems bounds each section that is a list.
	maxItems = 1000
)

// Options says how a file is loaded.
type Options struct {
	Kinds connectors.Kinds
	// AllowUnresolved makes warnings of the secrets and local files that this
	// machine lacks. The definition is then fit for checking, not for running.
	AllowUnresolved bool
	// OnlyTasks passes in silence over what this machine lacks for anything but
	// tasks. Only their plans are then fit for running.
	OnlyTasks bool
	// UntilDone makes sources end after the input that there is now, if they can.
	UntilDone bool
	Overrides Overrides
}

// file declares the keys at the top of a node's file.
type file struct {
	Version   int        `key:"version" doc:"The version of this format."`
	Node      Node       `key:"node" doc:"The node itself."`
	Admin     Admin      `key:"admin" doc:"The admin port."`
	Fleet     *Fleet     `key:"fleet" doc:"The NATS server from which the node takes revisions."`
	Streams   []Stream   `key:"streams" doc:"Streams whose settings are not the defaults."`
	Sources   []Source   `key:"sources" doc:"Where events come from; at least one, unless admin.allow or fleet is given."`
	Tasks     []Task     `key:"tasks" doc:"What happens to events between streams."`
	Sinks     []Sink     `key:"sinks" doc:"Where events go; at least one, unless admin.allow or fleet is given."`
	Pipelines []Pipeline `key:"pipelines" doc:"Sources, tasks and sinks put together without naming streams."`
}

// SetDefaults fills in the default of every key.
func (f *file) SetDefaults() { f.Version = formatVersion }

// Load reads and validates the node's file; the empty path stands for none.
// The error is of type Problems.
func Load(path string, o Options) (*Definition, error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, o)
}

// Parse is Load for a file that has been read. Relative paths start at the
// folder of name.
func Parse(name string, data []byte, o Options) (*Definition, error) {
	l, err := newLoader(name, data, o)
	if err != nil {
		return nil, err
	}
	return l.finish(name, data)
}

func (l *loader) finish(name string, data []byte) (*Definition, error) {
	var def *Definition
	if l.doc.Root != nil && l.withinLimits() {
		def = l.load()
		l.checkAllowedPaths(name)
	}
	problems, failed := l.doc.Problems()
	if failed {
		return nil, Problems(problems)
	}
	r := reading{name, l.dir, data, l.Options}
	def.Warnings, def.read, def.ofFile = problems, func() reading { return r }, sync.OnceValue(r.fileParts)
	for _, source := range def.Sources {
		if follower, ok := source.Config.(connectors.Follower); ok && l.UntilDone {
			follower.StopFollowing()
		}
	}
	return def, nil
}

func read(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	data, err := conf.ReadFile(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	return data, nil
}

func unreadable(path string, err error) Problems {
	hint := "name the node's file with -c FILE; outfall init writes one to start from"
	if errors.Is(err, fs.ErrPermission) {
		hint = "run the command with sudo, or as a user who may read the file"
	}
	return Problems{{Severity: conf.Error, Code: CodeUnreadable, File: path, Message: "cannot read the file: " + err.Error(), Hint: hint}}
}

// loader holds one file on its way to a Definition. An index into its lists is
// also the index in the document's paths.
type loader struct {
	Options
	file
	doc *conf.Document
	// dir is the file's folder, or the working directory without a file.
	dir     string
	hasFile bool
	// replaced counts the sources at the start of the list that --stdin replaces.
	replaced int
	// bundle is nil for the file alone. held is not nil while it is being salvaged.
	bundle *Bundle
	held   map[conf.Part]bool
	// wholeFile is set if the file has sources and sinks of its own.
	wholeFile bool
}

func newLoader(name string, data []byte, o Options) (*loader, error) {
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, unreadable(name, err)
	}
	declared := []conf.Key{FileKeys()}
	for _, kind := range Catalogue(o.Kinds) {
		declared = append(declared, kind.Config)
	}
	doc := conf.Parse(cmp.Or(name, "the command line"), dir, data, declared)
	return &loader{Options: o, doc: doc, dir: dir, hasFile: name != "" || len(data) > 0}, nil
}

func (l *loader) withinLimits() bool {
	for _, section := range []string{streams, sources, tasks, sinks, pipelines} {
		if len(l.doc.At(section).List()) > maxItems {
			l.doc.Error(conf.CodeLimit, section, fmt.Sprintf("the node has more than %d %s", maxItems, section), "split the work among several nodes")
			return false
		}
	}
	return true
}

func (l *loader) load() *Definition {
	l.overrideNode()
	l.dropSourceDelivery()
	l.refuseTaskDelivery()
	l.doc.Decode("", &l.file, l.mode(true))
	if l.Version != formatVersion && l.doc.Decoded("version") {
		l.doc.Error(CodeVersion, "version", fmt.Sprintf("this build reads version %d of the file, not %d", formatVersion, l.Version),
			"upgrade Outfall, or write version: "+strconv.Itoa(formatVersion))
	}
	l.settleNode()
	l.addBundle()
	l.checkIDs()
	l.keepFileApart()
	running, parts := l.loadTasks()
	l.overrideConnectors(running)
	l.loadConnectors()
	l.checkSections()
	existing := l.wire(running)
	l.checkExclusive()
	hash := l.hash() // also sets the fingerprints
	l.introduce()
	return &Definition{
		Node: l.Node, Admin: l.Admin, Fleet: l.Fleet, Streams: existing, Sources: l.Sources[l.replaced:], Sinks: l.Sinks,
		Tasks: running, Parts: parts, Hash: hash,
	}
}

// mode says how to decode a part. One that does not run needs no secrets.
func (l *loader) mode(runs bool) conf.Mode {
	switch {
	case !runs || l.OnlyTasks:
		return conf.Unused
	case l.AllowUnresolved:
		return conf.Lenient
	}
	return conf.Strict
}

// settleNode fills in what depends on where the file is.
func (l *loader) settleNode() {
	switch {
	case l.Node.DataDir != "":
		l.Node.DataDir = conf.Path(filepath.Clean(string(l.Node.DataDir)))
	case l.hasFile && strings.HasPrefix(l.dir+"/", systemFolder+"/"):
		l.Node.DataDir = systemDataDir
	default:
		l.Node.DataDir = conf.Path(filepath.Join(l.dir, localDataDir))
	}
	if l.Admin.Listen == noAdminPort || !l.hasFile {
		l.Admin.Listen = ""
	}
}

// item gives the path of a key in a section's ith item.
func item(section string, i int, key string) string {
	return conf.Join(conf.Join(section, strconv.Itoa(i)), key)
}
