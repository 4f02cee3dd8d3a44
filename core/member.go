package core

import (
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

type member struct{}

// followFleet is called with changing held, as each definition is applied.
func (n *Node) followFleet(*registry.Definition) {}

// leaveFleet is called first when the node stops.
func (n *Node) leaveFleet() {}

func (n *Node) describeFleet(*status.Node) {}

// guardTrial is called as a definition is applied, once every sink has its cursor and before those are saved.
func (n *Node) guardTrial(_ *registry.Definition, _, _ []*sink) {}
