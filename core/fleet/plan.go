package fleet

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"
)

const (
	// maxReleases and maxSuperseded bound the plan, which every node reads.
	maxReleases   = 100
	maxSuperseded = 32
)

// Ref names a revision. Numbers start again in a new bucket, so only ids are compared.
type Ref struct {
	Number uint64 `json:"number"`
	ID     string `json:"id"`
}

// Revision is a bundle, and the nodes that it is for.
type Revision struct {
	Ref
	Selector Selector `json:"selector,omitempty"`
	Note     string   `json:"note,omitempty"`
	// Digest is that of the bundle.
	Digest string `json:"digest"`
	// Observe is how long a node watches it before calling it healthy.
	Observe time.Duration `json:"observe_ns"`
}

// Rollout is a revision that has not been released.
type Rollout struct {
	Revision
	// By names the operator.
	By string `json:"by"`
	// Through admits the nodes whose rank is no higher.
	Through string `json:"through,omitempty"`
	// Lease is how long after the plan's last write the operator counts as gone.
	Lease time.Duration `json:"lease_ns"`
	// Halted says why it was, if it was.
	Halted string `json:"halted,omitempty"`
}

// plan is what the fleet should run.
type plan struct {
	versioned
	// Last is the highest number that a revision has had.
	Last uint64 `json:"last"`
	// Released has the newest last. A node runs the newest that matches it.
	Released []Revision `json:"released,omitempty"`
	// Superseded has the ids that have lately left Released, for a node that
	// lost contact before it learnt how its trial ended.
	Superseded []string `json:"superseded,omitempty"`
	Rollout    *Rollout `json:"rollout,omitempty"`
}

// lapse halts, in this copy, a rollout whose operator has not written the plan for too long.
func (p *plan) lapse(age time.Duration) {
	if p.rolling() && age > p.Rollout.Lease {
		p.Rollout.Halted = "the command of " + p.Rollout.By + " stopped answering"
	}
}

func (p *plan) rolling() bool { return p.Rollout != nil && p.Rollout.Halted == "" }

func (p *plan) rolls(id string) bool { return p.rolling() && p.Rollout.ID == id }

func (p *plan) wasReleased(id string) bool {
	return slices.Contains(p.Superseded, id) || slices.ContainsFunc(p.Released, func(r Revision) bool { return r.ID == id })
}

// admits reports whether the rollout has come to a node.
func (p *plan) admits(node string, labels map[string]string) bool {
	return p.rolling() && p.Rollout.Selector.Matches(labels) && rank(node) <= p.Rollout.Through
}

// wanted gives the revision that a node should run, or nil.
func (p *plan) wanted(node string, labels map[string]string) *Revision {
	if p.admits(node, labels) {
		return &p.Rollout.Revision
	}
	for i, r := range slices.Backward(p.Released) {
		if r.Selector.Matches(labels) {
			return &p.Released[i]
		}
	}
	return nil
}

// release ends the rollout well, and gives the revisions that no node needs any more.
func (p *plan) release() (superseded []Ref) {
	revision := p.Rollout.Revision
	p.Released = slices.DeleteFunc(p.Released, func(old Revision) bool {
		covered := revision.Selector.covers(old.Selector)
		if covered {
			superseded, p.Superseded = append(superseded, old.Ref), append(p.Superseded, old.ID)
		}
		return covered
	})
	p.Superseded = p.Superseded[max(0, len(p.Superseded)-maxSuperseded):]
	p.Released, p.Rollout = append(p.Released, revision), nil
	return superseded
}

// rank orders the nodes of a rollout. It scatters them, so that a wave does not
// take all of one site, and lets the plan name a wave of any size in a few bytes.
func rank(node string) string { return digest([]byte(node))[:16] }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

func newID() string { return rand.Text()[:10] }
