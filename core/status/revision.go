package status

// Revision describes a set of definitions that was deployed.
type Revision struct{}
