package status

import "time"

// Revision describes a set of definitions that was deployed. Revision 0 is the file alone.
type Revision struct {
	Number uint64    `json:"number"`
	Time   time.Time `json:"time,omitzero"`
	// Origin is api or fleet.
	Origin string `json:"origin"`
	Note   string `json:"note"`
	// Hash identifies its bundle, without literal credentials.
	Hash    string `json:"hash"`
	Current bool   `json:"current"`
	// Restores is the revision that a rollback went back to.
	Restores *uint64 `json:"restores,omitempty"`
	// Held says why parts of the current revision, which were valid once, do not run.
	Held []string `json:"held,omitempty"`
}

// Deployed says what a deploy or a rollback did. A connector that restarted is in both lists.
type Deployed struct {
	Revision Revision `json:"revision"`
	Started  []string `json:"started"`
	Stopped  []string `json:"stopped"`
	Warnings []string `json:"warnings"`
}
