package core

import (
	"fmt"

	"github.com/outfall/outfall/core/admin"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

// withDeployed adds the deployed revision to a file's definition. With salvage
// it does not fail, but holds the parts that are no longer valid.
func (n *Node) withDeployed(file *registry.Definition, salvage bool) (*registry.Definition, error) {
	r := n.registry.Current()
	if r.Number == 0 {
		return file, nil
	}
	if !salvage {
		return file.With(r.Bundle)
	}
	def := file.Salvage(r.Bundle)
	for _, p := range def.Held {
		n.options.Log.Error("a part of the deployed revision is no longer valid, and is held with its backlog; mend it, and reload or deploy",
			"revision", r.Number, "part", p.Place(), "error", p.Message)
	}
	return def, nil
}

// Registry gives the drafts and the history.
func (n *Node) Registry() (registry.Drafts, *registry.Store) {
	return n.registry.Drafts(n.definition()), n.registry
}

func (n *Node) definition() *registry.Definition {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.def
}

// ConfigHash identifies what the node runs: its file and its deployed revision.
func (n *Node) ConfigHash() string { return n.definition().Hash }

// Deploy makes the drafts the next revision, or changes nothing.
func (n *Node) Deploy(c registry.Condition, note string) (status.Deployed, error) {
	return n.deploy(registry.Stamp{Origin: admin.Origin, Note: note}, func(*registry.Stamp) (*registry.Bundle, error) {
		b, _, err := n.registry.Drafts(n.def).Bundle(c)
		return b, err
	})
}

// DeployBundle makes a bundle the next revision, or changes nothing.
func (n *Node) DeployBundle(bundle []byte, origin, note string) (status.Deployed, error) {
	return n.deploy(registry.Stamp{Origin: origin, Note: note}, func(*registry.Stamp) (*registry.Bundle, error) {
		b, err := registry.ParseBundle("the bundle", bundle, n.def.Kinds())
		if err != nil {
			return nil, err
		}
		return b, b.Complete()
	})
}

// Rollback deploys an earlier revision again, as the next one. Revision 0 is the file alone.
func (n *Node) Rollback(to uint64, origin, note string) (status.Deployed, error) {
	return n.deploy(registry.Stamp{Origin: origin, Note: note}, func(stamp *registry.Stamp) (*registry.Bundle, error) {
		if to == admin.Previous {
			if to = n.registry.Current().Number; to == 0 {
				return nil, fmt.Errorf("an earlier revision was %w, since none has been deployed", registry.ErrNotFound)
			}
			to--
		}
		r, err := n.registry.Revision(to)
		if err != nil {
			return nil, err
		}
		stamp.Restores = &to
		return r.Bundle, nil
	})
}

// deploy goes the way of a reload, with the file as it was last read. The
// revision is on disk before any of it runs. choose is called with changing held.
func (n *Node) deploy(stamp registry.Stamp, choose func(*registry.Stamp) (*registry.Bundle, error)) (status.Deployed, error) {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.stopping.Load() {
		return status.Deployed{}, errStopping
	}
	bundle, err := choose(&stamp)
	if err != nil {
		return status.Deployed{}, err
	}
	def, err := n.def.With(bundle)
	if err != nil {
		return status.Deployed{}, err
	}
	if err := n.prepare(def); err != nil {
		return status.Deployed{}, err
	}
	r, err := n.registry.Commit(bundle, stamp)
	if err != nil {
		n.listeners.KeepOnly(addresses(n.def))
		return status.Deployed{}, err
	}
	result := n.apply(def, n.flushCursors)
	n.options.Log.Info("deployed", "revision", r.Number, "origin", r.Origin, "config_hash", def.Hash, "started", len(result.Started), "stopped", len(result.Stopped))
	list := func(items []string) []string { return append([]string{}, items...) }
	return status.Deployed{Revision: n.Revision(), Started: list(result.Started), Stopped: list(result.Stopped), Warnings: list(result.Warnings)}, nil
}

// Revision describes the deployed one. It does not wait for a deploy.
func (n *Node) Revision() status.Revision {
	r := admin.DescribeRevision(n.registry.Current().Stamp, true)
	for _, p := range n.definition().Held {
		r.Held = append(r.Held, p.Place()+": "+p.Message)
	}
	return r
}

func (n *Node) describeRevision(node *status.Node) {
	if r := n.Revision(); r.Number > 0 {
		node.Revision = &r
	}
}
