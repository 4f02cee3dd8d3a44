package core

import (
	"context"

	"github.com/outfall/outfall/connectors"
)

// scrubbed is a sink whose errors hold none of its config's secrets.
type scrubbed struct {
	sink   connectors.Sink
	config connectors.SinkConfig
}

func (s scrubbed) Send(ctx context.Context, d *connectors.Delivery) error {
	refuse := d.Refuse
	d.Refuse = func(i, j int, cause error) { refuse(i, j, connectors.Scrub(cause, s.config)) }
	return connectors.Scrub(s.sink.Send(ctx, d), s.config)
}

func (s scrubbed) Close() error { return connectors.Scrub(s.sink.Close(), s.config) }
