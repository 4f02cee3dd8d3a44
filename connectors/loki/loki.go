// Package loki is the loki sink: it groups a range's events by their labels, and
// pushes them as snappy-compressed protobuf. Package httpsink does the posting.
//
// An event always gives the same entry. Loki stores an entry that it already has
// only once, so a range can be sent again, whole or in parts.
package loki

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the loki sink.
var SinkKind = connectors.SinkKind{
	Name:        "loki",
	Summary:     "Pushes events as log lines to Grafana Loki.",
	EndpointKey: "url",
	NewConfig:   func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the loki sink.
type Config struct {
	URL conf.URL `key:"url" required:"true" doc:"Loki's base URL. /loki/api/v1/push is added unless the URL ends with it."`
	httpsink.Client
	Tenant             string                    `key:"tenant" doc:"The tenant, sent as X-Scope-OrgID."`
	Labels             map[string]string         `key:"labels" doc:"Labels of every stream, beside node and the node's own. An empty value leaves one of those out."`
	DynamicLabels      map[string]codec.Template `key:"dynamic_labels" doc:"Labels that differ between events, each a template such as {field.severity}."`
	MaxStreamsPerPush  int                       `key:"max_streams_per_push" min:"1" doc:"The most label sets in one request. A batch with more is split."`
	StructuredMetadata bool                      `key:"structured_metadata" doc:"Send each event's id and topic beside its line. Turn it off for a Loki that refuses them."`
	Encoder            codec.EncoderConfig       `key:"encoder" doc:"How each event's line is written."`
}

// SetDefaults sends each payload as it came.
func (c *Config) SetDefaults() {
	c.MaxStreamsPerPush, c.StructuredMetadata, c.Encoder.Type = 128, true, codec.EncodeRaw
}

// Validate checks what Loki would refuse in every push.
func (c *Config) Validate(r conf.Report) {
	c.keys().Validate(r)
	c.Encoder.ValidateLines(r)
	if !regexp.MustCompile(`^[0-9A-Za-z!_.*'()-]{0,150}$`).MatchString(c.Tenant) {
		r.Error("tenant", "this is not the id of one tenant", "use at most 150 letters, digits and !-_.*'()")
	}
	checkNames := func(key string, names []string) {
		for _, name := range names {
			if name != legalName(name) {
				r.Error(key+"."+name, "Loki takes no label of this name", "use letters, digits and _, and start with neither a digit nor __")
			}
		}
	}
	checkNames("labels", slices.Sorted(maps.Keys(c.Labels)))
	checkNames("dynamic_labels", slices.Sorted(maps.Keys(c.DynamicLabels)))
	for _, name := range slices.Sorted(maps.Keys(c.DynamicLabels)) {
		if _, fixed := c.Labels[name]; fixed {
			r.Error("dynamic_labels."+name, "the label "+name+" is in labels too", "remove one")
		}
	}
}

func (c *Config) keys() *httpsink.Keys {
	return &httpsink.Keys{URL: c.URL, Client: c.Client, Compression: httpsink.Snappy}
}

// Traits asks for order.
func (*Config) Traits() connectors.SinkTraits {
	return connectors.SinkTraits{Ordered: "Loki refuses an entry that is more than an hour behind the newest of its stream"}
}

// NewSink makes the sink.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	protocol := c.protocol()
	protocol.Exchange = newEncoder(c, env).push
	return httpsink.New(c.keys(), protocol, env), nil
}

// Check pushes no streams.
func (c *Config) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	return httpsink.Check(ctx, c.keys(), c.protocol(), env)
}

func (c *Config) protocol() httpsink.Protocol {
	p := httpsink.Protocol{ContentType: "application/x-protobuf", Path: "/loki/api/v1/push", Classify: classify, Judge: judge}
	if c.Tenant != "" {
		p.Headers = http.Header{"X-Scope-Orgid": {c.Tenant}}
	}
	return p
}

// complaints are the replies whose status alone would mislead. Most are a 400
// that every event would get, and that would make dead letters of them all.
var complaints = [...]struct {
	text  string
	class policy.Class
	hint  string
}{
	// It comes first since Loki quotes the value bare, and that may hold any text.
	{"has label value too long", policy.Refused, ""},
	{"has label name too long", policy.Blocked, "shorten it, or raise Loki's max_label_name_length"},
	{"too many structured metadata labels", policy.Blocked, "set structured_metadata: false"},
	// Loki answers 400 when it gives up reading a body, as on a slow link.
	{"i/o timeout", policy.Passing, "the link is too slow for the batch; lower batch_size"},
	{"unexpected eof", policy.Passing, ""},
	{"no org id", policy.Blocked, "set tenant"},
	{"multiple org ids", policy.Blocked, "name one tenant"},
	{"structured metadata, but this feature is disallowed", policy.Blocked, "set structured_metadata: false"},
	{"label names; limit", policy.Blocked, "use fewer labels, or raise Loki's max_label_names_per_series"},
	{"at least one label pair is required", policy.Blocked, "add a label"},
	{"missing required labels", policy.Blocked, "add them to labels"},
	{"ingestion blocked for user", policy.Blocked, blockedHint},
	{"larger than max", policy.TooLarge, ""},
}

// statusBlocked looks like a success, so that other clients drop the entries as
// Loki has.
const (
	statusBlocked = 260
	blockedHint   = "ask Loki's operator to lift the block"
)

func classify(r *httpsink.Reply) (class policy.Class, failed bool) {
	if r.Status == statusBlocked {
		r.Hint = blockedHint
		return policy.Blocked, true
	}
	if class, failed = httpsink.ByStatusOfAPI(r); !failed {
		return class, false
	}
	// Loki quotes the stream's labels, whose values may hold any text.
	said := bytes.ToLower(regexp.MustCompile(`="(\\.|[^"\\])*"`).ReplaceAll(r.Body, nil))
	for _, c := range complaints {
		if bytes.Contains(said, []byte(c.text)) {
			r.Hint = c.hint
			return c.class, true
		}
	}
	return class, true
}

// judge knows the answer that Loki gives to an empty push once it has accepted
// the credentials and the tenant.
func judge(r *httpsink.Reply, said string) connectors.Finding {
	if r.Status == http.StatusUnprocessableEntity && bytes.Contains(r.Body, []byte("at least one valid stream")) {
		return connectors.Pass("Loki takes pushes: " + said)
	}
	return connectors.Finding{}
}

// legalName makes a name fit [a-zA-Z_][a-zA-Z0-9_]*, outside those that Loki reserves.
func legalName(name string) string {
	name = strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, name)
	if name == "" || name[0] <= '9' || strings.HasPrefix(name, "__") {
		return "label_" + name
	}
	return name
}
