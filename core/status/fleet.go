package status

import "time"

// Fleet describes the node's contact with its fleet.
type Fleet struct {
	Bucket    string `json:"bucket"`
	Connected bool   `json:"connected"`
	// LastContact is when the fleet last took a report, by this node's clock.
	LastContact time.Time `json:"last_contact,omitzero"`
	// LastError says why it is not connected.
	LastError *Error `json:"last_error,omitempty"`
	// Revision is the fleet's number of what the node runs, or 0.
	Revision uint64 `json:"revision"`
	// State is running or modified; or, of the revision About, it is trying or
	// passed; or refused, reverted or stuck, for this Reason.
	State  string `json:"state"`
	About  uint64 `json:"about,omitempty"`
	Reason string `json:"reason,omitempty"`
}
