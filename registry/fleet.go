package registry

import "github.com/outfall/outfall/connectors/conf"

// Fleet holds the keys under fleet.
type Fleet struct {
	URL conf.URL `key:"url" required:"true" doc:"The NATS server."`
	// Fingerprint covers the keys after secrets are resolved. It is never shown.
	Fingerprint [32]byte
}
