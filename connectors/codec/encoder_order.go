package codec

import (
	"cmp"

	"github.com/outfall/outfall/connectors/codec/otlp"
)

// SeriesOrder is the SinkTraits.Ordered of a sink that feeds a store of metrics.
const SeriesOrder = "stores such as Prometheus refuse a sample that is older than the newest of its series"

// Ordered says why those who read this format need events in their order, if
// they do. InfluxDB takes points in any order.
func (c *EncoderConfig) Ordered() string {
	switch {
	case c.Type == EncodePrometheus, c.Type == EncodeRemoteWrite, c.Type == EncodeOTLP && c.SignalType == string(otlp.Metrics):
		return SeriesOrder
	default:
		return ""
	}
}

// Ordered counts on metrics unless they are ruled out, since by default those
// that came as OTLP are passed on.
func (k *OTLPKeys) Ordered() string {
	if cmp.Or(k.SignalType, k.Encoder.SignalType) == string(otlp.Logs) {
		return ""
	}
	return "without signal_type: logs it sends metrics, and " + SeriesOrder
}
