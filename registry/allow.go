package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// checkAllowedPaths refuses a path through which a definition could read what
// the list of secrets guards, or change the list itself.
func (l *loader) checkAllowedPaths(name string) {
	if l.Admin.Allow == nil || !l.doc.Decoded("admin.allow") {
		return
	}
	type guarded struct{ path, what string }
	all := []guarded{{string(l.Node.DataDir), "the data directory"}, {filepath.Join(l.dir, filepath.Base(name)), "the node's file"}, {"/proc", "/proc"}}
	for _, file := range l.doc.SecretFiles() {
		all = append(all, guarded{file, "the secret " + file})
	}
	for i, path := range l.Admin.Allow.Paths {
		if g, found := find(all, func(g guarded) bool { return path.Overlaps(g.path) }); found {
			l.doc.Error(CodeConflict, "admin.allow.paths."+strconv.Itoa(i), "this path would open "+g.what+" to the API and the fleet", "list a narrower folder")
		}
	}
}

// confine checks where the secrets of each part's connector go.
func (l *loader) confine() {
	if l.bundle == nil {
		return
	}
	byID := map[string]*conf.Predecessor{}
	// A sink with from comes after the one whose credentials it may take over.
	for _, successors := range []bool{false, true} {
		for _, c := range l.connectors(SourceRole, SinkRole) {
			path, config := c.path("config"), l.config(c)
			// A disabled sink passes without all of its values, and still hands on its credentials.
			if config == nil || l.partAt(path) == nil || c.Enabled && !l.known(c) || l.isHeld(c.role.Section(), c.index) || l.succeeds(c) != successors {
				continue
			}
			var from *conf.Predecessor
			if successors {
				from = byID[l.traits(c.index).From]
			}
			if c.reach = l.doc.Confine(path, config, from); c.role == SinkRole {
				byID[c.ID] = &conf.Predecessor{Path: path, Config: config}
			}
		}
	}
}

// fingerprintReach restarts a connector when the hosts of its secrets change.
func (c *Connector) fingerprintReach() {
	if len(c.reach) > 0 {
		c.Fingerprint = sha256.Sum256(fmt.Append(c.Fingerprint[:], c.reach))
	}
}

// Dial opens a connection, as connectors.Env.Dial does.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// Confine keeps a connector to the hosts of its secrets, whatever key or reply
// names another. Validation sees only the hosts that the config spells out.
func (c *Connector) Confine(dial Dial) Dial {
	reach := c.reach
	if len(reach) == 0 {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		for secret, hosts := range reach {
			if !hosts.Include(address) && !isProxy(address) {
				return nil, policy.Fail(policy.Blocked, fmt.Errorf("admin.allow.secrets does not list %s among the hosts of %s", address, secret))
			}
		}
		return dial(ctx, network, address)
	}
}

// isProxy reports whether the node's own environment names this address as its proxy.
func isProxy(address string) bool {
	for _, scheme := range []string{"http", "https"} {
		proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: scheme, Host: "host.invalid"}})
		if proxy != nil && (conf.Hosts{proxy.Host}).Include(address) {
			return true
		}
	}
	return false
}
