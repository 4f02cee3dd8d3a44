// Package otlpsink holds what the otlp_grpc and otlp_http sinks have in common,
// which is all but the transport. It has no part of gRPC.
package otlpsink

import (
	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/httpsink"
)

// Keys holds the shared keys. A kind embeds it, and adds compression.
type Keys struct {
	Endpoint conf.URL `key:"endpoint" required:"true" doc:"The receiver's http or https URL, usually with the port 4317 for gRPC and 4318 for HTTP. Over HTTP, /v1/logs or /v1/metrics is added to the path."`
	httpsink.Client
	codec.OTLPKeys
}

// SetDefaults chooses the one encoder.
func (k *Keys) SetDefaults() { k.Encoder.Type = codec.EncodeOTLP }

// Requests gives the keys that say how requests are made.
func (k *Keys) Requests(compression string) *httpsink.Keys {
	return &httpsink.Keys{URL: k.Endpoint, Client: k.Client, Compression: compression}
}

// Traits asks for order if metrics may be sent.
func (k *Keys) Traits() connectors.SinkTraits { return connectors.SinkTraits{Ordered: k.Ordered()} }

// Exporter gives what turns ranges into requests.
func (k *Keys) Exporter(env connectors.Env) *codec.OTLPExporter {
	return k.NewExporter(env, func(text string) string { return conf.Scrub(text, k) })
}
