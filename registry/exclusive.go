package registry

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
)

// Validate checks the form of the address.
func (a *Admin) Validate(r conf.Report) {
	if _, ok := parseAddress(a.Listen); !ok && a.Listen != noAdminPort {
		r.Error("listen", fmt.Sprintf("%q is not an address to listen on", a.Listen), "write host:port, such as 127.0.0.1:9464, or none")
	}
	if a.TLS.On() { // the rules of every listener's tls
		(&conf.Listener{Listen: "localhost:0", TLS: a.TLS}).Validate(r)
	}
}

type address struct {
	// host is empty for every interface.
	host string
	port uint64
	udp  bool
}

func parseAddress(text string) (a address, ok bool) {
	host, port, err := net.SplitHostPort(strings.ToLower(text))
	if err != nil {
		return a, false
	}
	if ip, err := netip.ParseAddr(host); err == nil && ip.IsUnspecified() {
		host = ""
	} else if err == nil {
		host = ip.Unmap().String()
	} else if host == "localhost" {
		host = "127.0.0.1"
	}
	a.host = host
	a.port, err = strconv.ParseUint(port, 10, 16)
	return a, err == nil
}

// overlaps reports whether both cannot be bound. Port 0 asks for any free one.
func (a address) overlaps(b address) bool {
	return a.port != 0 && a.port == b.port && a.udp == b.udp && (a.host == b.host || a.host == "" || b.host == "")
}

// checkExclusive refuses two users of one address, file or the like.
func (l *loader) checkExclusive() {
	type listener struct {
		address
		owner string
	}
	var listeners []listener
	if a, ok := parseAddress(l.Admin.Listen); ok && l.doc.Decoded("admin.listen") {
		listeners = append(listeners, listener{a, "the admin port"})
	}
	claimed := map[[2]string]placed{}
	for _, c := range l.connectors(SourceRole, SinkRole) {
		if !l.runs(c) {
			continue
		}
		var listen []connectors.Socket
		var claims string
		if c.role == SourceRole {
			traits := l.Sources[c.index].Config.Traits()
			listen, claims = traits.Listen, traits.Claims
		} else {
			claims = l.Sinks[c.index].Config.Traits().Claims
		}
		for _, socket := range listen {
			a, ok := parseAddress(socket.Address)
			if a.udp = socket.UDP; !ok {
				continue
			}
			if other, taken := find(listeners, func(other listener) bool { return a.overlaps(other.address) }); taken {
				l.doc.Error(CodeInUse, c.path("config."+cmp.Or(socket.Key, "listen")), fmt.Sprintf("%s listens on %s, and so does %s", c, socket.Address, other.owner), "give each a port of its own")
			}
			listeners = append(listeners, listener{a, c.String()})
		}
		claim := [2]string{string(c.role), claims}
		if other, taken := claimed[claim]; taken && claims != "" {
			l.doc.Error(CodeInUse, c.path("id"), fmt.Sprintf("%s uses %s, and so does %s", c, claims, other), "only one can; change or remove the other")
		}
		claimed[claim] = c
	}
}
