package registry

import "github.com/outfall/outfall/connectors/conf"

// Fleet holds the keys under fleet.
type Fleet struct {
	URL conf.URL `key:"url" required:"true" doc:"The NATS server."`
}
