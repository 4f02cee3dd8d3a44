package status

// Fleet describes the node's contact with its fleet.
type Fleet struct{}
