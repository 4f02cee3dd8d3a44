package core

import (
	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/metrics"
	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/registry"
)

func (n *Node) env(def *registry.Definition, c registry.Connector, role string, dialer *sockets.Dialer) connectors.Env {
	return connectors.Env{
		ID: c.ID, Stream: c.Stream, Node: n.id(def), Labels: def.Node.Labels, Version: n.options.Version,
		Log: n.log.With(role, c.ID), Dial: c.Confine(dialer.Dial), Listen: n.listeners.Listen, ListenPacket: n.listeners.ListenPacket, Budget: n.budget,
		DiskRoom: n.store.RoomFor, Metrics: n.samples, Stdin: n.options.Stdin, Stdout: n.options.Stdout,
	}
}

func (n *Node) samples(wanted func(name string) bool) ([]connectors.Sample, error) {
	return metrics.Samples(n.Stats, wanted)
}
