// Package splunk is the splunk sink: it posts events to an HTTP Event Collector,
// and can wait until the indexers have them. Package httpsink does the posting.
//
// A reply is judged by the code in its body, since a 400 may speak of the
// events, of the token or of the configuration.
package splunk

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/httpsink"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the splunk sink.
var SinkKind = connectors.SinkKind{
	Name:        "splunk",
	Summary:     "Posts events to a Splunk HTTP Event Collector.",
	EndpointKey: "endpoint",
	NewConfig:   func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the splunk sink.
type Config struct {
	policy.Sending
	Endpoint    conf.URL               `key:"endpoint" required:"true" doc:"The collector's base URL. /services/collector/event is added unless the URL ends with it."`
	Token       conf.Secret            `key:"token" required:"true" doc:"The collector's token."`
	Index       *codec.Template        `key:"index" doc:"The index, as a template. The default is the token's."`
	Sourcetype  *codec.Template        `key:"sourcetype" doc:"The source type, as a template. The default is the token's."`
	Source      *codec.Template        `key:"source" doc:"The source, as a template. The default is the event's topic, or else the token's."`
	Host        *codec.Template        `key:"host" doc:"The host, as a template. The default is the node's id."`
	EventID     bool                   `key:"event_id" doc:"Send each event's id as the indexed field event_id, by which repeats can be found."`
	IndexerAck  *bool                  `key:"indexer_ack" doc:"Count events as delivered only once they are indexed. The default is to do so if the token has indexer acknowledgement on; true insists on that."`
	AckTimeout  policy.Duration        `key:"ack_timeout" min:"1ms" doc:"How long to wait for the indexers before the events are sent again."`
	Headers     map[string]conf.Secret `key:"headers" doc:"Headers for every request."`
	Compression string                 `key:"compression" enum:"none,gzip" doc:"How the body is compressed."`
	TLS         *conf.TLS              `key:"tls" doc:"Certificates for an https URL."`
	Encoder     codec.EncoderConfig    `key:"encoder" doc:"How each event is written."`
}

// SetDefaults sends each payload as it came.
func (c *Config) SetDefaults() {
	var keys httpsink.Keys
	keys.SetDefaults()
	c.Sending, c.Compression = keys.Sending, keys.Compression
	c.EventID, c.AckTimeout, c.Encoder.Type = true, policy.Duration(5*time.Minute), codec.EncodeRaw
}

// Validate checks the rules between keys.
func (c *Config) Validate(r conf.Report) {
	c.Encoder.ValidateLines(r)
	if c.Endpoint.IsSet() && c.Endpoint.Reveal().User != nil {
		r.Error("endpoint", "the URL holds credentials, but the collector takes only token", "remove them from the URL")
		return
	}
	c.keys().ValidateAs("endpoint", r)
	if c.Token.IsSet() {
		c.keys().Auth.Validate(r)
	}
}

func (c *Config) keys() *httpsink.Keys {
	return &httpsink.Keys{URL: c.Endpoint, Compression: c.Compression, Client: httpsink.Client{
		Sending: c.Sending, Headers: c.Headers, TLS: c.TLS, Auth: &httpsink.Auth{Token: c.Token, Scheme: "Splunk"},
	}}
}

// Traits has nothing to add.
func (*Config) Traits() connectors.SinkTraits { return connectors.SinkTraits{} }

// NewSink makes the sink.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	protocol := c.protocol()
	protocol.Exchange = (&sender{config: c, encoder: newEncoder(c, env), log: env.Log}).send
	return httpsink.New(c.keys(), protocol, env), nil
}

// Check posts no data, which the collector says only once it has accepted the token.
func (c *Config) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	return httpsink.Check(ctx, c.keys(), c.protocol(), env)
}

func (c *Config) protocol() httpsink.Protocol {
	const collector = "/services/collector"
	path := collector + "/event"
	if strings.HasSuffix(strings.TrimRight(c.Endpoint.Reveal().Path, "/"), collector) {
		path = "/event"
	}
	// A token with acknowledgement on demands a channel, and any other ignores it.
	var id [16]byte
	_, _ = rand.Read(id[:]) // which never fails
	channel := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return httpsink.Protocol{
		ContentType: "application/json", Path: path, Headers: http.Header{"X-Splunk-Request-Channel": {channel}},
		Classify: classify, Judge: judge,
	}
}

// answer is the body of a reply.
type answer struct {
	Code  *int            `json:"code"`
	AckID json.Number     `json:"ackId"` // which may come as a string
	Acks  map[string]bool `json:"acks"`
}

func answerOf(r *httpsink.Reply) (a answer) {
	_ = json.Unmarshal(r.Body, &a) // a proxy's page has no code, and is judged by its status
	return a
}

// What a code speaks of.
type subject uint8

const (
	unknown subject = iota
	theEvents
	theToken
	theConfig
)

const codeNoData, codeBadChannel, codeAckOff = 5, 11, 14

func meaning(code int) (about subject, hint string) {
	switch code {
	case codeNoData, 6, 12, 13, 15:
		return theEvents, ""
	case 1, 2, 3, 4, 21, 22:
		return theToken, "check token, and that it is enabled"
	case 7:
		return theConfig, "create the index and allow it for the token, or change index"
	case codeAckOff:
		return theConfig, "turn on indexer acknowledgement for the token, or remove indexer_ack"
	case 10, codeBadChannel, 16:
		return theConfig, ""
	}
	return unknown, ""
}

func classify(r *httpsink.Reply) (class policy.Class, failed bool) {
	class, failed = httpsink.ByStatusOfAPI(r)
	code := answerOf(r).Code
	if code == nil {
		return class, failed
	}
	var about subject
	switch about, r.Hint = meaning(*code); {
	case !failed && about == unknown: // 24 and 25 warn of a full queue, but the events were taken
		return class, false
	case about == theEvents:
		// invalid-event-number is not used. Splunk does not promise that the events
		// before it were taken, so the engine finds the culprit by halves.
		return policy.Refused, true
	case about != unknown, class == policy.Refused: // only a known code makes dead letters
		return policy.Blocked, true
	}
	return class, true
}

func judge(r *httpsink.Reply, said string) connectors.Finding {
	code := answerOf(r).Code
	if code == nil {
		return connectors.Finding{}
	}
	switch about, _ := meaning(*code); {
	case *code == codeNoData:
		return connectors.Pass("the token is good: " + said)
	case about == theToken:
		return connectors.Fail(connectors.CauseCredentials, said)
	case about == theConfig:
		return connectors.Fail(connectors.CauseOther, said)
	}
	return connectors.Finding{}
}
