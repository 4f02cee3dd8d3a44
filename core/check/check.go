// Package check tries a definition's sources and sinks from outside the node.
// It sends no event, and leaves the data directory and a running node alone.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

const (
	maxAtOnce = 16
	// abandonAfter is how long a check may overrun, as on a dead network mount.
	abandonAfter = time.Second
)

// Options says how to check.
type Options struct {
	Version string
	// Timeout bounds each connector's check.
	Timeout time.Duration
	// Resolver is nil outside tests.
	Resolver *net.Resolver
	// Running is the node that runs from this file, or nil.
	Running *status.Node
	// MayBeRunning is set if it could not be learnt whether one does.
	MayBeRunning bool
}

// Result is the finding for one connector.
type Result struct {
	Role registry.Role `json:"role"`
	ID   string        `json:"id"`
	Kind string        `json:"kind"`
	connectors.Finding
}

// Run checks the connectors that are enabled, and gives the results in the file's order.
func Run(ctx context.Context, def *registry.Definition, o Options) []Result {
	results := make([]Result, 0, len(def.Sources)+len(def.Sinks))
	var group errgroup.Group
	group.SetLimit(maxAtOnce)
	add := func(role registry.Role, c *registry.Connector, checker connectors.Checker, device string) {
		results = append(results, Result{Role: role, ID: c.ID, Kind: c.Kind})
		finding := &results[len(results)-1].Finding
		switch {
		case !c.Enabled:
			*finding = connectors.Doubt("it is disabled, and was not tried")
		case checker == nil:
			*finding = connectors.Doubt("this kind has no check")
		default:
			group.Go(func() error {
				*finding = o.try(ctx, checker, o.env(def, c, device))
				return nil
			})
		}
	}
	for i := range def.Sources {
		checker, _ := def.Sources[i].Config.(connectors.Checker)
		add(registry.SourceRole, &def.Sources[i].Connector, checker, "")
	}
	for i := range def.Sinks {
		checker, _ := def.Sinks[i].Config.(connectors.Checker)
		add(registry.SinkRole, &def.Sinks[i].Connector, checker, def.Sinks[i].Config.Settings().Interface)
	}
	_ = group.Wait() // none fails
	return results
}

func (o *Options) try(ctx context.Context, checker connectors.Checker, env connectors.Env) connectors.Finding {
	late := fmt.Errorf("no answer in %s: %w", o.Timeout, context.DeadlineExceeded)
	ctx, cancel := context.WithTimeoutCause(ctx, o.Timeout, late)
	defer cancel()
	found := make(chan connectors.Finding, 1)
	go func() { found <- checker.Check(ctx, env) }()
	select {
	case finding := <-found:
		finding.Detail = conf.Scrub(finding.Detail, checker)
		return finding
	case <-time.After(o.Timeout + abandonAfter):
		return connectors.Diagnose(late)
	}
}

func (o *Options) env(def *registry.Definition, c *registry.Connector, device string) connectors.Env {
	// A dial gives up before the check does, so that its error can say whether
	// it was the look-up or the connection that took the time.
	dialer := net.Dialer{Timeout: o.Timeout * 3 / 4, Resolver: o.Resolver}
	sockets.Bind(&dialer, device)
	return connectors.Env{
		ID: c.ID, Stream: c.Stream, Node: cmp.Or(def.Node.ID, cmp.Or(o.Running, &status.Node{ID: "check"}).ID), Labels: def.Node.Labels,
		Version: o.Version, Log: slog.New(slog.DiscardHandler), Dial: c.Confine(dialer.DialContext), Listen: o.listen, ListenPacket: o.listenPacket,
	}
}

func (o *Options) listen(address string) (net.Listener, error) {
	if o.nodeListens(address) {
		return nil, connectors.ErrNodeListens
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	return listener, o.doubt(err)
}

func (o *Options) listenPacket(address string) (*connectors.PacketConn, error) {
	if o.nodeListens(address) {
		return nil, connectors.ErrNodeListens
	}
	conn, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", address)
	udp, _ := conn.(*net.UDPConn)
	return &connectors.PacketConn{UDPConn: udp}, o.doubt(err)
}

func (o *Options) nodeListens(address string) bool {
	_, port, _ := net.SplitHostPort(address)
	return slices.ContainsFunc(cmp.Or(o.Running, new(status.Node)).Sources, func(s status.Source) bool {
		return strings.Contains(s.Address+",", ":"+port+",")
	})
}

func (o *Options) doubt(err error) error {
	if o.MayBeRunning && errors.Is(err, syscall.EADDRINUSE) {
		return connectors.ErrNodeMayListen
	}
	return err
}
