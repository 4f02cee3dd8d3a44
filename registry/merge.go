package registry

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// reading is the node's file as it was read, to which any bundle can be added later.
type reading struct {
	name, dir string
	data      []byte
	options   Options
}

// Kinds gives those of the build that made the definition.
func (d *Definition) Kinds() connectors.Kinds { return d.read().options.Kinds }

// With gives the definition of the same file together with a bundle, in the
// place of any that d has. The error is of type Problems.
func (d *Definition) With(b *Bundle) (*Definition, error) { return d.with(b, nil) }

func (d *Definition) with(b *Bundle, held map[conf.Part]bool) (*Definition, error) {
	r := d.read()
	l, err := newLoader(r.name, r.data, r.options)
	if err != nil {
		return nil, err
	}
	l.bundle, l.held = b, held
	return l.finish(r.name, r.data)
}

// Salvage is With for a bundle that was valid when it was deployed, and may no
// longer be. It never fails. A connector or task at fault is held: it does not
// run, and keeps its backlog. What is at fault even so is left out. Held says why.
func (d *Definition) Salvage(b *Bundle) *Definition {
	def, err := d.With(b)
	var faults []Problem
	for held := (map[conf.Part]bool{}); err != nil; def, err = d.with(b, held) {
		problems, _ := errors.AsType[Problems](err)
		atFault := map[conf.Part]bool{}
		for _, p := range problems {
			if p.Severity == conf.Error {
				faults = append(faults, p)
				atFault[conf.Part{Section: p.Section, ID: p.ID}] = true
			}
		}
		if delete(atFault, conf.Part{}); len(atFault) == 0 {
			def = new(*d) // the file no longer goes with any of it
			break
		}
		b = b.without(atFault, held)
		for name := range atFault {
			held[name] = true
		}
	}
	def.Held = faults
	return def
}

// without leaves out the parts at fault that holding does not help. The members
// of a pipeline go with it, or they would fall into the default stream.
func (b *Bundle) without(atFault, held map[conf.Part]bool) *Bundle {
	gone := map[conf.Part]bool{}
	for name := range atFault {
		gone[name] = held[name] || name.Section == streams || name.Section == pipelines
	}
	for name := range atFault {
		if name.Section == pipelines {
			for _, member := range needs(b.find(name)) {
				gone[member] = true
			}
		}
	}
	return &Bundle{b.kinds, slices.DeleteFunc(slices.Clone(b.parts), func(p part) bool { return gone[p.Part] })}
}

// managed reports whether the file expects definitions from the API or a fleet.
func (l *loader) managed() bool {
	return l.Admin.Allow != nil || l.Fleet != nil || l.bundle != nil && len(l.bundle.parts) > 0
}

// partAt gives the part that a path lies in, or nil if that is the file's.
func (l *loader) partAt(path string) *conf.Part { return l.doc.Position(path).Part }

// isHeld reports whether Salvage has given up on the config of a section's ith item.
func (l *loader) isHeld(section string, i int) bool {
	if len(l.held) == 0 {
		return false
	}
	p := l.partAt(item(section, i, ""))
	return p != nil && l.held[*p]
}

// addBundle appends the parts to the sections of the file, which have been decoded.
func (l *loader) addBundle() {
	l.wholeFile = len(l.Sources) > 0 && len(l.Sinks) > 0
	if l.Admin.Allow != nil {
		l.doc.Allowance = *l.Admin.Allow
	}
	if l.bundle == nil {
		return
	}
	added := map[string][]*conf.Node{}
	for _, p := range l.bundle.parts {
		node := p.node()
		if l.held[p.Part] {
			node = node.With("enabled", &conf.Node{Form: conf.Text, Position: node.Position, Text: "false"}).With("steps", nil)
		}
		added[p.Section] = append(added[p.Section], node)
	}
	for section, nodes := range added {
		list := &conf.Node{Form: conf.Sequence, Position: l.doc.Position(section), Items: slices.Concat(l.doc.At(section).List(), nodes)}
		l.doc.Root = l.doc.Root.With(section, list)
	}
	l.dropSourceDelivery()
	l.refuseTaskDelivery()
	decodeRest(l, streams, &l.Streams)
	decodeRest(l, sources, &l.Sources)
	decodeRest(l, tasks, &l.Tasks)
	decodeRest(l, pipelines, &l.Pipelines)
	decodeRest(l, sinks, &l.Sinks)
}

func decodeRest[T any](l *loader, section string, items *[]T) {
	first := len(*items)
	*items = append(*items, make([]T, len(l.doc.At(section).List())-first)...)
	for i := first; i < len(*items); i++ {
		l.doc.Decode(item(section, i, ""), &(*items)[i], l.mode(true))
	}
}

// checkAlone checks each part of a bundle by itself, for the node that def describes.
// What this machine lacks is only a warning, or, for a node that is unknown, nothing.
func checkAlone(b *Bundle, def *Definition, dir string) (Problems, bool) {
	elsewhere := def.Admin.Allow != nil && def.Admin.Allow.Unknown
	l := &loader{Options: Options{Kinds: b.kinds, AllowUnresolved: true, OnlyTasks: elsewhere}, doc: conf.NewDocument("the bundle", dir), dir: dir, bundle: b}
	l.Node, l.Admin, l.doc.Root = def.Node, def.Admin, &conf.Node{Form: conf.Mapping}
	l.addBundle()
	l.checkIDs()
	for i, t := range l.Tasks {
		l.plan(item(tasks, i, ""), t.SinkStreams, l.loadSteps(item(tasks, i, ""), l.mode(t.Enabled)))
	}
	l.loadConnectors()
	return l.doc.Problems()
}

// heldSource and heldSink stand for configs that no longer decode. They are never run.
type (
	heldSource struct{}
	heldSink   struct {
		policy.Sending
		from string
	}
)

var errHeld = errors.New("its definition is not valid")

func (*heldSource) Traits() connectors.SourceTraits                     { return connectors.SourceTraits{} }
func (*heldSource) NewSource(connectors.Env) (connectors.Source, error) { return nil, errHeld }
func (h *heldSink) Traits() connectors.SinkTraits                       { return connectors.SinkTraits{From: h.from} }
func (*heldSink) NewSink(connectors.Env) (connectors.Sink, error)       { return nil, errHeld }

// needs lists what a part names and cannot do without.
func needs(p part) (named []conf.Part) {
	node := conf.FromJSON(p.text)
	add := func(section string, ids *conf.Node) {
		for _, id := range ids.List() {
			named = append(named, conf.Part{Section: section, ID: id.Text})
		}
	}
	add(streams, node.Get("stream"))
	add(streams, node.Get("sink_streams"))
	add(sinks, node.Get("config").Get("from"))
	for _, section := range []string{sources, tasks, sinks} {
		add(section, node.Get(section))
	}
	for _, step := range node.Get("steps").List() {
		if routes := step.Get("route"); routes != nil {
			for _, route := range routes.Entries {
				named = append(named, conf.Part{Section: streams, ID: route.Name})
			}
		}
	}
	return named
}

// keepFileApart refuses a part that would rewire what the file defines, or take
// over its credentials and its finished files.
func (l *loader) keepFileApart() {
	if l.bundle == nil {
		return
	}
	ofFile := map[conf.Part]bool{}
	for _, c := range l.connectors(SourceRole, SinkRole) {
		name := conf.Part{Section: c.role.Section(), ID: c.ID}
		ofFile[name] = ofFile[name] || l.partAt(c.path("")) == nil
	}
	for i, t := range l.Tasks {
		name := conf.Part{Section: tasks, ID: t.ID}
		ofFile[name] = ofFile[name] || l.partAt(item(tasks, i, "")) == nil
	}
	for _, p := range l.bundle.parts {
		for _, other := range needs(p) {
			if at := (conf.Position{Part: &p.Part, Path: other.Section}); ofFile[other] {
				if p.Section == sinks {
					at.Path = "config.from"
				}
				l.doc.ErrorAt(conf.CodeNotAllowed, at, fmt.Sprintf("the %s %q is the file's, so only the file can name it", strings.TrimSuffix(other.Section, "s"), other.ID),
					"define both in the same place; a stream can be shared")
			}
		}
	}
}
