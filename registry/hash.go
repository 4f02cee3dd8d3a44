package registry

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// hashBytes is how much of the SHA-256 the config hash keeps.
const hashBytes = 16

// hash sets each connector's Fingerprint and gives the config hash. Each part
// of the file is one line, and their order does not count.
func (l *loader) hash() string {
	parts := []string{fmt.Sprint("node", l.doc.Typed("node")), fmt.Sprint("admin", l.doc.Typed("admin"))}
	if l.Fleet != nil {
		parts = append(parts, fmt.Sprint("fleet", l.doc.Typed("fleet")))
		l.Fleet.Fingerprint = sha256.Sum256(fmt.Append(nil, l.doc.Resolved("fleet")))
	}
	inUse := map[string]bool{}
	for _, s := range l.Sources {
		inUse[s.Stream] = true
	}
	for i := range l.Streams {
		buffer := &l.Streams[i].Buffer
		chosen := buffer.Mode
		if buffer.Mode = ""; l.Streams[i].Mode() != chosen {
			buffer.Mode = chosen
		}
		// Declaring a stream with only its id changes nothing, if it exists anyway.
		settings := l.doc.Typed(item(streams, i, ""))
		if len(settings) > 1 || !inUse[l.Streams[i].ID] {
			parts = append(parts, fmt.Sprint("stream", settings))
		}
	}
	defaultStream := fmt.Sprintf("%q=%q", ".stream", DefaultStream)
	for _, c := range l.connectors(SourceRole, SinkRole)[l.replaced:] {
		c.Fingerprint = sha256.Sum256(fmt.Appendf(nil, "%q %q %q", c.Kind, c.Stream, l.doc.Resolved(c.path("config"))))
		c.fingerprintReach()
		// The default stream is no default of the key, since it depends on auto_create_stream.
		settings := slices.DeleteFunc(l.doc.Typed(c.path("")), func(s string) bool { return s == defaultStream })
		parts = append(parts, fmt.Sprint(c.role, settings))
	}
	l.fingerprintDestinations()
	parts = append(parts, l.settleUplink()...)
	for i := range l.Tasks {
		parts = append(parts, fmt.Sprint("task", l.doc.Typed(item(tasks, i, ""))))
	}
	for i := range l.Pipelines {
		parts = append(parts, fmt.Sprint("pipeline", l.doc.Typed(item(pipelines, i, ""))))
	}
	slices.Sort(parts)
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return hex.EncodeToString(sum[:hashBytes])
}
