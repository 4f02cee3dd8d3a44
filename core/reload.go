package core

import (
	"errors"
	"fmt"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

var errStopping = errors.New("the node is stopping")

// ReloadFile reads the definition again and applies it. If it is bad, the node
// goes on as it was.
func (n *Node) ReloadFile() (status.Reloaded, error) {
	if n.options.Load == nil {
		return status.Reloaded{}, errors.New("this node has no file to reload")
	}
	return n.reload(n.options.Load)
}

// Reload applies a definition, or changes nothing.
func (n *Node) Reload(def *registry.Definition) error {
	_, err := n.reload(func() (*registry.Definition, error) { return def, nil })
	return err
}

func (n *Node) reload(load func() (*registry.Definition, error)) (status.Reloaded, error) {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.stopping.Load() {
		return status.Reloaded{}, errStopping
	}
	if n.options.Reloading != nil {
		defer n.options.Reloading()()
	}
	def, err := load()
	if err == nil {
		// A revision that is held in part must not keep the file from changing.
		def, err = n.withDeployed(def, len(n.def.Held) > 0)
	}
	if err == nil {
		err = n.prepare(def)
	}
	var result status.Reloaded
	if err == nil {
		result = n.apply(def, n.flushCursors)
		n.options.Log.Info("reloaded", "config_hash", def.Hash, "started", result.Started, "stopped", result.Stopped)
	} else {
		n.log.Error("the reload failed, and the node goes on as it was", "error", err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.reloads.Error = nil; err != nil {
		n.reloads.Failed++
		n.reloads.Error = status.NewError(err)
	} else {
		n.reloads.Succeeded++
	}
	return result, err
}

func (n *Node) flushCursors() {
	_ = n.store.FlushFirmly() // a failure is logged, and tried again
}

// prepare does all of a reload that can fail.
func (n *Node) prepare(def *registry.Definition) (err error) {
	if key := n.needsRestart(def); key != "" {
		return fmt.Errorf("%s cannot change while the node runs; restart it instead", key)
	}
	held := addresses(n.def)
	isHeld := setOf(held)
	defer func() {
		if err != nil {
			n.listeners.KeepOnly(held)
		}
	}()
	for _, address := range addresses(def) {
		if isHeld[address] {
			continue
		}
		if err := n.listeners.Reserve(address); err != nil {
			return err
		}
	}
	return n.openStreams(def)
}

// needsRestart names the first key that def changes and a reload cannot, if any.
func (n *Node) needsRestart(def *registry.Definition) (key string) {
	if def.Node.DataDir != n.def.Node.DataDir {
		return "node.data_dir"
	}
	if !def.Admin.SamePort(&n.def.Admin) {
		return "admin"
	}
	for _, stream := range def.Streams {
		if s := n.store.Find(streams.Name{ID: stream.ID}); s != nil && !s.CanConfigure(stream.Stream) {
			return "wal.enabled of the stream " + stream.ID
		}
	}
	return ""
}
