package connectors

// Economiser is a SinkConfig that has other defaults on a link whose bytes cost
// money. policy.Sending lends the method to every config, and a kind that has
// more to save, such as by compression, adds to it.
type Economiser interface {
	// Economise is called once, after validation. given says whether the user has set a key.
	Economise(given func(key string) bool)
}
