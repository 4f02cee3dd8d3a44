package core

import (
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

type link struct{}

// applyUplink is called with changing held, before any new sink starts.
func (n *Node) applyUplink(*registry.Definition) {}

// closeUplink is called after the last sink has stopped.
func (n *Node) closeUplink() {}

// describeUplink is called once the rest of the description is there.
func (n *Node) describeUplink(*status.Node) {}
