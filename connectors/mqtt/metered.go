package mqtt

import (
	"time"

	"github.com/outfall/outfall/policy"
)

// Economise pings less often too. The sink's timeout still finds a dead link during a send.
func (c *SinkConfig) Economise(given func(key string) bool) {
	if c.Sending.Economise(given); !given("keep_alive") {
		c.KeepAlive = policy.Duration(5 * time.Minute)
	}
}
