package codec

import (
	"cmp"
	"log/slog"
	"maps"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec/otlp"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/streams/event"
)

// OTLPKeys holds the keys that the sinks which speak OTLP share. A kind embeds
// it, and sets Encoder.Type to EncodeOTLP by default.
type OTLPKeys struct {
	SignalType string            `key:"signal_type" enum:"logs,metrics" doc:"Whether events go as log records or as data points. The default sends what came as OTLP as it came, and the rest as logs."`
	Labels     map[string]string `key:"labels" doc:"Resource attributes, beside the node's id and labels. An empty value leaves one of those out."`
	Encoder    EncoderConfig     `key:"encoder" doc:"How events that did not come as OTLP become metrics."`
}

// Validate allows one encoder, and one word on the signal.
func (k *OTLPKeys) Validate(r conf.Report) {
	k.Encoder.ValidateOnly(r, EncodeOTLP)
	if k.SignalType != "" && k.Encoder.SignalType != "" && k.SignalType != k.Encoder.SignalType {
		r.Error("encoder.signal_type", "this contradicts signal_type", "remove one")
	}
}

// Signal is that of the events which did not come as OTLP.
func (k *OTLPKeys) Signal() otlp.Signal {
	return cmp.Or(otlp.Signal(k.SignalType), otlp.Signal(k.Encoder.SignalType), otlp.Logs)
}

// OTLPExporter sends ranges as export requests. It is safe for concurrent use.
type OTLPExporter struct {
	*otlpEncoder
	log   *slog.Logger
	scrub func(string) string
}

const maxWarningBytes = 512

// NewExporter takes the function that masks the sink's secrets in what a server says.
func (k *OTLPKeys) NewExporter(env connectors.Env, scrub func(string) string) *OTLPExporter {
	encoder, labels := k.Encoder, map[string]string{}
	encoder.SignalType = cmp.Or(k.SignalType, encoder.SignalType)
	maps.Copy(labels, env.Labels)
	maps.Copy(labels, k.Labels)
	env.Labels = labels
	return &OTLPExporter{encoder.newOTLP(env), env.Log, scrub}
}

// export is one signal's share of a range.
type export struct {
	*otlp.Request
	// runs holds the bounds of its events, from and to in turn.
	runs   []int
	events int
}

func (x *export) add(i int, e *event.Event) error {
	if err := x.Add(e); err != nil {
		return err
	}
	if x.events++; len(x.runs) == 0 || x.runs[len(x.runs)-1] != i {
		x.runs = append(x.runs, i, i)
	}
	x.runs[len(x.runs)-1]++
	return nil
}

// Export is the Send of a sink that speaks OTLP. It calls post for each signal
// that the range holds, and counts what the answers say was dropped.
func (o *OTLPExporter) Export(d *connectors.Delivery, post func(signal otlp.Signal, request []byte) (answer []byte, err error)) error {
	var exports []*export
	defer func() {
		for _, x := range exports {
			x.Release()
		}
	}()
	err := eachOTLP(d, func(i int, e *event.Event) (size int, err error) {
		signal, at := o.signalOf(e), 0
		for at < len(exports) && exports[at].Signal != signal {
			at++
		}
		if at == len(exports) {
			exports = append(exports, &export{Request: o.requests.Request(signal, requestBytes(d))})
		}
		err = exports[at].add(i, e)
		return exports[at].Len(), err
	})
	if err != nil {
		return err
	}
	var failure error
	var taken []int
	// One signal goes on while the server refuses the other.
	for _, x := range exports {
		if x.events == 0 {
			continue
		}
		answer, err := post(x.Signal, x.Bytes())
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		taken = append(taken, x.runs...)
		if rejected, message := otlp.PartialSuccess(answer); rejected > 0 || message != "" {
			// The count is of points, of which one event can give several.
			d.Lose(connectors.Discarded, int(min(rejected, int64(x.events))))
			o.log.Warn("the destination took a request only in part, or has a warning", "rejected", rejected, "message", conf.Mask(o.scrub(message), maxWarningBytes, nil))
		}
	}
	for i := 0; failure != nil && i < len(taken); i += 2 {
		d.Confirm(taken[i], taken[i+1])
	}
	return failure
}
