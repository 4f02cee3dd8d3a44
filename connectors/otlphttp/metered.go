package otlphttp

// Economise compresses too.
func (c *Config) Economise(given func(key string) bool) {
	if c.Sending.Economise(given); !given("compression") {
		c.Compression = "gzip"
	}
}
