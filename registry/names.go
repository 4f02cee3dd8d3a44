package registry

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/outfall/outfall/connectors/conf"
)

// The patterns of names, which the JSON Schema shares.
const (
	idPattern     = `^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`
	nodeIDPattern = `^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`
	labelPattern  = `^[A-Za-z_][A-Za-z0-9_.-]{0,63}$`
)

const (
	maxLabelBytes = 1024
	maxIDBytes    = 64
	idHint        = "use 1 to 64 letters, digits, _ or -, starting with a letter or digit"
)

var (
	validID     = regexp.MustCompile(idPattern)
	validNodeID = regexp.MustCompile(nodeIDPattern)
	validLabel  = regexp.MustCompile(labelPattern)
)

// Validate checks the names that go into headers, labels and file names.
func (n *Node) Validate(r conf.Report) {
	if n.ID != "" && !validNodeID.MatchString(n.ID) {
		r.Error("id", fmt.Sprintf("%q cannot be the node's id", n.ID), "use 1 to 128 letters, digits, _, - or ., starting with a letter or digit")
	}
	seen := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(n.Labels)) {
		key, value := "labels."+name, n.Labels[name]
		switch twin := seen[strings.ToLower(name)]; {
		case !validLabel.MatchString(name):
			r.Error(key, fmt.Sprintf("%q cannot name a label", name), "use 1 to 64 letters, digits, _, - or ., starting with a letter or _")
		case twin != "":
			r.Error(key, fmt.Sprintf("the labels %q and %q differ only in case", twin, name), "rename one; as headers they would be the same")
		case len(value) > maxLabelBytes || strings.ContainsFunc(value, unicode.IsControl):
			r.Error(key, fmt.Sprintf("the label %q is too long, or holds a control character", name), fmt.Sprintf("use one line of at most %d bytes", maxLabelBytes))
		}
		seen[strings.ToLower(name)] = name
	}
}

// checkIDs checks the ids of every section, and the streams that
// connectors name. Each becomes the name of a file or a folder.
func (l *loader) checkIDs() {
	var declared []string
	for _, s := range l.Streams {
		declared = append(declared, s.ID)
	}
	l.checkUnique(streams, declared)
	var taskIDs, pipelineIDs []string
	for _, t := range l.Tasks {
		taskIDs = append(taskIDs, t.ID)
	}
	for _, p := range l.Pipelines {
		pipelineIDs = append(pipelineIDs, p.ID)
	}
	l.checkUnique(tasks, taskIDs)
	l.checkUnique(pipelines, pipelineIDs)
	for _, role := range []Role{SourceRole, SinkRole} {
		var ids []string
		for _, c := range l.connectors(role) {
			ids = append(ids, c.ID)
			if path := c.path("stream"); c.Stream != "" {
				l.checkID(path, c.Stream)
				if c.AutoCreateStream {
					l.doc.Error(CodeConflict, path, "stream is given with auto_create_stream", "remove one; auto_create_stream names the stream after the connector")
				}
			}
		}
		l.checkUnique(role.Section(), ids)
	}
}

func (l *loader) checkID(path, id string) bool {
	if !l.doc.Decoded(path) {
		return false
	}
	valid := validID.MatchString(id)
	if !valid {
		l.doc.Error(CodeInvalidID, path, fmt.Sprintf("%q cannot be an id", id), idHint)
	}
	return valid
}

func (l *loader) checkUnique(section string, ids []string) {
	first := map[string]int{}
	for i, id := range ids {
		path := item(section, i, "id")
		if !l.checkID(path, id) {
			continue
		}
		j, taken := first[strings.ToLower(id)]
		if !taken {
			first[strings.ToLower(id)] = i
			continue
		}
		message := fmt.Sprintf("two %s have the id %q", section, id)
		if ids[j] != id {
			message = fmt.Sprintf("the %s %q and %q differ only in case", section, ids[j], id)
		}
		if first := l.doc.Position(item(section, j, "id")); l.partAt(path) == nil {
			message += fmt.Sprintf("; the first is on line %d", first.Line)
		} else if first.Part == nil {
			message += "; the other is in the node's file"
		}
		l.doc.Error(CodeDuplicateID, path, message, "rename one")
	}
}

// placed is a connector with its place in the file.
type placed struct {
	*Connector
	role  Role
	index int
}

func (c placed) path(key string) string { return item(c.role.Section(), c.index, key) }

func (c placed) String() string { return fmt.Sprintf("the %s %q", c.role, c.ID) }

func (l *loader) connector(role Role, i int) placed {
	if role == SourceRole {
		return placed{&l.Sources[i].Connector, role, i}
	}
	return placed{&l.Sinks[i].Connector, role, i}
}

// connectors lists those of the given roles.
func (l *loader) connectors(roles ...Role) []placed {
	var all []placed
	if slices.Contains(roles, SourceRole) {
		for i := range l.Sources {
			all = append(all, l.connector(SourceRole, i))
		}
	}
	if slices.Contains(roles, SinkRole) {
		for i := range l.Sinks {
			all = append(all, l.connector(SinkRole, i))
		}
	}
	return all
}
