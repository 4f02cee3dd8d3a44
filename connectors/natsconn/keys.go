package natsconn

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-io/nkeys"

	"github.com/outfall/outfall/connectors/conf"
)

// Server holds the keys that say where NATS is and how to log in.
type Server struct {
	URL         []conf.URL  `key:"url" required:"true" doc:"The server, or a list of a cluster's servers: nats, tls, ws or wss URLs."`
	Username    string      `key:"username" doc:"The user to log in as."`
	Password    conf.Secret `key:"password" doc:"That user's password."`
	Token       conf.Secret `key:"token" doc:"A token to log in with."`
	NKey        conf.Secret `key:"nkey" doc:"A user's NKey seed to log in with; it starts with SU."`
	Credentials conf.Path   `key:"credentials" doc:"A .creds file with a user's JWT and seed. It is read for each connection."`
	TLS         *conf.TLS   `key:"tls" doc:"Certificates. Giving the key requires TLS whatever the URL's scheme."`
	TLSFirst    bool        `key:"tls_first" doc:"Start with the TLS handshake, for a server that sets handshake_first."`
	Domain      string      `key:"domain" doc:"The JetStream domain that holds the stream, if it is not that of the server, as behind a leaf node."`
	InboxPrefix string      `key:"inbox_prefix" doc:"The subjects on which answers come back, for a user who may not subscribe to the default."`
}

// SetDefaults chooses the usual inbox.
func (s *Server) SetDefaults() { s.InboxPrefix = "_INBOX" }

// Validate checks the rules between keys.
func (s *Server) Validate(r conf.Report) {
	if len(s.URL) == 0 {
		r.Error("url", "no server is given", "write a URL like nats://example.com:4222")
	}
	inURL := slices.ContainsFunc(s.URL, func(u conf.URL) bool { return u.Reveal().User != nil })
	var given []string
	for key, set := range map[string]bool{
		"url": inURL, "username": s.Username != "", "token": s.Token.IsSet(), "nkey": s.NKey.IsSet(), "credentials": s.Credentials != "",
	} {
		if set {
			given = append(given, key)
		}
	}
	if slices.Sort(given); len(given) > 1 {
		r.Error(given[0], "there is a login in each of "+strings.Join(given, " and "), "keep one")
	}
	if s.Password.IsSet() && s.Username == "" {
		r.Error("password", "a password is given without a username", "add username, or use token")
	}
	if seed := s.NKey.Reveal(); seed != "" {
		if _, err := nkeys.ParseDecoratedUserNKey([]byte(seed)); err != nil {
			r.Error("nkey", "this is not a user's NKey seed", "give the seed, which starts with SU, and not the public key")
		}
	}
	if s.Credentials != "" {
		if err := s.readCredentials(); err != nil {
			r.Error("credentials", err.Error(), "name a readable .creds file")
		}
	}
	ValidateName(r, "domain", s.Domain)
	if err := CheckSubject(s.InboxPrefix, false); err != nil {
		r.Error("inbox_prefix", err.Error(), "write a subject like _INBOX_gateways")
	}
	s.validateURLs(r, inURL || s.Password.IsSet() || s.Token.IsSet())
}

func (s *Server) validateURLs(r conf.Report, sendsSecret bool) {
	inClear := false
	for _, u := range s.URL {
		switch target := u.Reveal(); {
		case !slices.Contains([]string{"nats", "tls", "ws", "wss"}, target.Scheme):
			r.Error("url", u.String()+" is not a nats, tls, ws or wss URL", "write a URL like nats://example.com:4222")
		case strings.Contains(target.Host+target.Path, ","):
			r.Error("url", "a URL holds a comma", "write several servers as a list")
		case s.secure(target) && s.TLS != nil && !s.TLS.On():
			r.Error("tls.enabled", "TLS is off, but tls_first or the URL asks for it", "remove enabled, or what asks for TLS")
		case !s.secure(target):
			inClear = true
		}
	}
	if inClear && sendsSecret {
		r.Warn("url", "credentials go out in clear unless the server demands TLS", "use a tls URL")
	}
}

// ValidateName checks the name of a stream, a consumer or a domain, each of
// which becomes one token of a subject.
func ValidateName(r conf.Report, key, name string) {
	if len(name) > 255 || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || strings.ContainsRune(".*>/\\\x7f", c) }) {
		r.Error(key, "this is not a name that NATS takes", "use at most 255 bytes, and no white space or any of . * > / \\")
	}
}

// MaxSubjectBytes leaves room for the rest of a publish in the server's
// default max_control_line of 4096. A longer line would end the connection.
const MaxSubjectBytes = 3840

// CheckSubject says what is wrong with a subject, or with a filter.
func CheckSubject(subject string, isFilter bool) error {
	if len(subject) > MaxSubjectBytes {
		return fmt.Errorf("a subject is at most %d bytes", MaxSubjectBytes)
	}
	if strings.ContainsFunc(subject, func(c rune) bool { return unicode.IsSpace(c) || unicode.IsControl(c) }) {
		return errors.New("a subject cannot hold white space or control characters")
	}
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		switch {
		case token == "":
			return errors.New("a subject cannot be empty, start or end with a dot, or hold two in a row")
		case !isFilter && (token == "*" || token == ">"):
			return errors.New("this subject cannot hold a wildcard")
		case token == ">" && i < len(tokens)-1:
			return errors.New("the wildcard > can only come last")
		}
	}
	return nil
}
