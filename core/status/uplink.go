package status

// Uplink describes the link that the sinks share.
type Uplink struct{}
