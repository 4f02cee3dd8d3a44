package registry

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/natsconn"
	"github.com/outfall/outfall/policy"
)

// Fleet holds the keys under fleet.
type Fleet struct {
	natsconn.Server
	Bucket    string          `key:"bucket" doc:"The key-value bucket that is the fleet."`
	Heartbeat policy.Duration `key:"heartbeat" min:"100ms" max:"24h" doc:"How often the node reports when nothing changes. The default is 1m, or 10m with node.uplink.metered."`
	// Fingerprint covers the keys after secrets are resolved. It is never shown.
	Fingerprint [32]byte
}

// SetDefaults fills in the defaults that do not depend on the uplink.
func (f *Fleet) SetDefaults() {
	f.Server.SetDefaults()
	f.Bucket = "outfall"
}

// Validate checks the rules between keys.
func (f *Fleet) Validate(r conf.Report) {
	f.Server.Validate(r)
	if !regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`).MatchString(f.Bucket) {
		r.Error("bucket", "this is not a name for a bucket", "use 1 to 64 letters, digits, _ or -")
	}
}

// Beat is the heartbeat, or its default on this uplink.
func (f *Fleet) Beat(uplink policy.Uplink) time.Duration {
	switch {
	case f.Heartbeat != 0:
		return f.Heartbeat.Std()
	case uplink.Metered:
		return 10 * time.Minute
	}
	return time.Minute
}

// fingerprintDestinations sets each sink's Destination, by which a trial knows what it must be able to send again.
func (l *loader) fingerprintDestinations() {
	var general []string
	for _, field := range reflect.VisibleFields(reflect.TypeFor[policy.Sending]()) {
		if key := field.Tag.Get("key"); key != "" {
			general = append(general, `".`+key+`"`, `".`+key+`.`)
		}
	}
	for i := range l.Sinks {
		s := &l.Sinks[i]
		own := slices.DeleteFunc(l.doc.Resolved(item(sinks, i, "config")), func(setting string) bool {
			return slices.ContainsFunc(general, func(start string) bool { return strings.HasPrefix(setting, start) })
		})
		s.Destination = sha256.Sum256(fmt.Appendf(nil, "%q %q", s.Kind, own))
	}
}

// LoadFleet reads only the key fleet of a file, for an operator's commands.
func LoadFleet(path string) (*Fleet, error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	return ParseFleet(path, data)
}

// ParseFleet is LoadFleet for a file that has been read.
func ParseFleet(name string, data []byte) (*Fleet, error) {
	l, err := newLoader(name, data, Options{})
	if err != nil {
		return nil, err
	}
	if root := l.doc.Root; root != nil {
		if root.Form == conf.Mapping {
			l.doc.Root = new(conf.Node).With("fleet", root.Get("fleet"))
		}
		l.doc.Decode("", &l.file, conf.Strict)
	}
	if _, failed := l.doc.Problems(); !failed && l.Fleet == nil {
		l.doc.Error(conf.CodeMissingKey, "", "the file names no fleet", "add the key fleet, or give --url")
	}
	if problems, failed := l.doc.Problems(); failed {
		return nil, Problems(problems)
	}
	return l.Fleet, nil
}
