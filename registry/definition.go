package registry

import (
	"reflect"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// Definition is a node's file, validated whole, with defaults filled in and
// secrets resolved.
type Definition struct {
	Node  Node
	Admin Admin
	// Fleet is nil unless the node belongs to one.
	Fleet *Fleet
	// Streams holds every stream that exists: declared, auto-created or
	// published to.
	Streams []Stream
	Sources []Source
	Sinks   []Sink
	// Tasks holds those that run, one for each pipeline with tasks among them.
	// Parts holds those that are only run by pipelines.
	Tasks, Parts []Task
	// Hash identifies what the file means, whatever its layout.
	Hash string
	// Warnings are problems that do not stop the node.
	Warnings []Problem
	// Held is why Salvage could not run all of a bundle.
	Held []Problem

	// read and ofFile give the file as it was read, and its own definitions.
	// They are functions, because fmt prints even unexported text.
	read   func() reading
	ofFile func() *Bundle
}

// Node holds the keys under node.
type Node struct {
	ID        string            `key:"id" doc:"The node's name at its destinations. The default is the host name and a stable suffix that differs between clones."`
	DataDir   conf.Path         `key:"data_dir" doc:"Where logs and cursors live. The default is /var/lib/outfall for a file in /etc/outfall, else outfall-data beside the file."`
	Labels    map[string]string `key:"labels" doc:"Labels that go along to destinations that have room for them."`
	MinFree   *policy.Size      `key:"min_free" doc:"The free disk at which sources stop. The default is 256MiB or a tenth of the disk, whichever is less."`
	ClockWait policy.Duration   `key:"clock_wait" doc:"How long sinks and tasks wait, once in a boot, for a clock that is plainly wrong to be set."`
	Uplink    policy.Uplink     `key:"uplink" doc:"The link that the network sinks share."`
}

// SetDefaults fills in the defaults that do not depend on the machine.
func (n *Node) SetDefaults() { n.ClockWait = policy.Duration(10 * time.Minute) }

// Admin holds the keys under admin.
type Admin struct {
	// Listen is empty if there is no admin port.
	Listen string          `key:"listen" doc:"The address of metrics, health checks and the API, or none."`
	TLS    *conf.TLS       `key:"tls" doc:"Serve the port over TLS, and so the API to other hosts. With ca_cert, they need client certificates too."`
	Allow  *conf.Allowance `key:"allow" doc:"What definitions from the API or a fleet may use of this machine; by default nothing. A file with this key, even as {}, needs no source or sink."`
}

// SetDefaults fills in the default of every key.
func (a *Admin) SetDefaults() { a.Listen = "127.0.0.1:9464" }

// SamePort reports whether both ask for the same listener.
func (a *Admin) SamePort(b *Admin) bool {
	return a.Listen == b.Listen && reflect.DeepEqual(a.TLS, b.TLS)
}

// Stream is one named stream.
type Stream struct {
	ID string `key:"id" required:"true" doc:"The stream's name, by the rule for a connector's id."`
	policy.Stream
}

// Connector holds the keys that sources and sinks share.
type Connector struct {
	ID               string `key:"id" required:"true" doc:"Unique in its section: 1 to 64 letters, digits, _ or -, starting with a letter or digit."`
	Kind             string `key:"kind" doc:"Which connector this is; outfall kinds lists them."`
	Name             string `key:"name" doc:"A name for people."`
	Description      string `key:"description" doc:"A note for people."`
	Enabled          bool   `key:"enabled" doc:"Whether the connector runs. A disabled sink keeps its backlog."`
	Stream           string `key:"stream" doc:"The connector's stream. Without this and auto_create_stream it is the stream default."`
	AutoCreateStream bool   `key:"auto_create_stream" doc:"Use a stream named after the connector."`
	// Fingerprint covers kind, stream and config after secrets are resolved,
	// so a reload restarts the connector when it differs. It is never shown.
	Fingerprint [32]byte
	// reach holds the hosts of each secret that admin.allow has lent to the connector.
	reach map[string]conf.Hosts
}

// SetDefaults fills in the default of every key.
func (c *Connector) SetDefaults() { c.Enabled = true }

// Source is one source.
type Source struct {
	Connector
	Config connectors.SourceConfig `key:"config" doc:"The keys of the source's kind."`
}

// Sink is one sink.
type Sink struct {
	Connector
	policy.Consumer
	DeadLetters policy.DeadLetters    `key:"dead_letters" doc:"Where events go that the destination refuses."`
	Config      connectors.SinkConfig `key:"config" doc:"The keys of the sink's kind."`
	// OneOff marks a sink made from command-line overrides. Its cursor holds
	// nothing back once the run is over.
	OneOff bool
	// Destination is like Fingerprint, but leaves out the keys that every sink
	// has, which say how it sends and not what or where.
	Destination [32]byte
}

// SetDefaults fills in the one default that is a sink's own.
func (s *Sink) SetDefaults() { s.Kind = stdoutKind }
