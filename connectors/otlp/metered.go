package otlp

// Economise compresses too.
func (c *SinkConfig) Economise(given func(key string) bool) {
	if c.Sending.Economise(given); !given("compression") {
		c.Compression = "gzip"
	}
}
