package core

import "github.com/outfall/outfall/core/status"

func (n *Node) describeRevision(*status.Node) {}
