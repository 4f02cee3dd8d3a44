package conf

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// Listener holds the keys of a source that listens and can authenticate its
// senders. A kind embeds it, and sets the default of Listen.
type Listener struct {
	Listen string `key:"listen" doc:"The address to listen on, as host:port. Off loopback it needs token, tls.ca_cert or auth: none."`
	Token  Secret `key:"token" doc:"The bearer token that senders must present."`
	Auth   string `key:"auth" enum:"none" doc:"none lets in anyone who can reach an address that is not on loopback."`
	TLS    *TLS   `key:"tls" doc:"Serve TLS. With ca_cert, senders need client certificates."`
}

// Socket is Listener for a protocol that has no place for a token. A kind embeds
// it, and calls Examine.
type Socket struct {
	Listen string `key:"listen" doc:"The address to listen on, as host:port. Off loopback, TCP needs tls.ca_cert or auth: none."`
	Auth   string `key:"auth" enum:"none" doc:"none lets in anyone who can reach an address that is not on loopback."`
	TLS    *TLS   `key:"tls" doc:"Serve TLS. With ca_cert, senders need client certificates."`
}

// Examine holds the rule that a socket is never open to a network by accident.
func (s Socket) Examine(r Report) {
	(&Listener{Listen: s.Listen, Auth: s.Auth, TLS: s.TLS}).validate(r, "tls.ca_cert")
}

// Validate holds the rule that a listener is never open to a network by accident.
func (l *Listener) Validate(r Report) { l.validate(r, "token", "tls.ca_cert") }

// validate takes the keys with which the kind can tell senders from strangers.
func (l *Listener) validate(r Report, guards ...string) {
	l.validateTLS(r)
	if token := l.Token.Reveal(); token != strings.TrimSpace(token) || strings.ContainsFunc(token, unicode.IsControl) {
		r.Error("token", "the token has white space at an end or a control character, so no sender could present it", "remove it from the value")
	}
	guarded := l.Token.IsSet() || l.TLS.On() && l.TLS.CACert != ""
	if guarded && l.Auth != "" {
		r.Error("auth", "auth: none contradicts "+strings.Join(guards, " and "), "remove one or the other")
	}
	host, port, err := net.SplitHostPort(l.Listen)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	switch {
	case err != nil:
		r.Error("listen", fmt.Sprintf("%q is not a host and a port", l.Listen), "write one like 127.0.0.1:8080, 0.0.0.0:8080 or \"[::1]:8080\"")
	case IsLoopback(host):
	case !guarded && l.Auth == "":
		r.Error("listen", fmt.Sprintf("%s is open to other hosts, and nothing authenticates them", l.Listen),
			"set "+strings.Join(guards, ", or ")+" for client certificates, or say auth: none")
	case l.Token.IsSet() && !l.TLS.On():
		r.Warn("token", "the token crosses the network in clear", "set tls.cert and tls.key")
	}
}

func (l *Listener) validateTLS(r Report) {
	if !l.TLS.On() {
		return
	}
	if l.TLS.Cert == "" && l.TLS.Key == "" {
		r.Error("tls", "a TLS listener needs cert and key", "add them, or set enabled: false")
	}
	if l.TLS.ServerName != "" {
		r.Error("tls.server_name", "server_name is for clients", "remove it; the listener's names are in its certificate")
	}
	if l.TLS.InsecureSkipVerify {
		r.Error("tls.insecure_skip_verify", "insecure_skip_verify is for clients", "remove it; without ca_cert a listener asks for no certificate")
	}
}

// Authorizer gives the test of a request's Authorization value. Its time tells
// nothing of the token, not even its length, and it does not allocate.
func (l *Listener) Authorizer() func(authorization []byte) bool {
	if !l.Token.IsSet() {
		return func([]byte) bool { return true }
	}
	want := sha256.Sum256([]byte(l.Token.Reveal()))
	return func(authorization []byte) bool {
		const scheme = "Bearer "
		if len(authorization) <= len(scheme) || !strings.EqualFold(string(authorization[:len(scheme)]), scheme) {
			return false
		}
		got := sha256.Sum256(authorization[len(scheme):])
		return subtle.ConstantTimeCompare(got[:], want[:]) == 1
	}
}

// IsLoopback reports whether host, without a port, can only mean this machine.
// It asks no resolver.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
