package core

import "github.com/outfall/outfall/core/status"

type wear struct{}

func (n *Node) describeFlash(*status.Node) {}
