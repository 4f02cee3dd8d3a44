package admin

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/google/renameio/v2"
)

const tokenFileName = "admin.token"

var tokenSyntax = regexp.MustCompile(`^[A-Za-z0-9._~+/=-]{26,}$`)

// token is the API's bearer token, and its file in the data directory.
type token struct {
	path, value string
	log         *slog.Logger

	mu sync.Mutex
}

// newToken keeps the token that is there, so that scripts outlive a restart,
// unless it is damaged or others could have read it.
func newToken(dataDir string, log *slog.Logger) *token {
	t := &token{path: filepath.Join(dataDir, tokenFileName), log: log}
	if info, err := os.Lstat(t.path); err == nil && info.Mode() == 0o600 {
		t.value, _ = readToken(t.path)
	}
	if !tokenSyntax.MatchString(t.value) {
		t.value = rand.Text()
		t.save()
	}
	return t
}

func readToken(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.TrimSpace(string(content)), err
}

func (t *token) save() {
	err := os.RemoveAll(t.path)
	if err == nil {
		err = renameio.WriteFile(t.path, []byte(t.value+"\n"), 0o600, renameio.WithTempDir(filepath.Dir(t.path)))
	}
	if err != nil {
		t.log.Error("cannot write the admin token, so commands cannot reach this node", "error", err)
	}
}

// restore writes the file if it is missing, as after a start on a full disk.
func (t *token) restore() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, err := os.Lstat(t.path); errors.Is(err, os.ErrNotExist) {
		t.save()
	}
}

// guard lets through only requests that carry the token, and come from this host
// or over TLS. Other hosts would have to send it in clear. A page of another
// origin is refused even if it has the token.
func guard(t *token, refused func(), next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.TLS == nil && !fromThisHost(r):
			replyError(w, http.StatusForbidden, errors.New("the API is served only to the node's own host, unless admin.tls is set"))
		case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+t.value)) != 1:
			t.restore()
			refused()
			w.Header().Set("WWW-Authenticate", "Bearer")
			replyError(w, http.StatusUnauthorized, errors.New("send the token from "+tokenFileName+" in the data directory as a bearer token"))
		case origins.Check(r) != nil:
			replyError(w, http.StatusForbidden, errors.New("the API is not served to pages of another origin"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func fromThisHost(r *http.Request) bool {
	remote, err := netip.ParseAddrPort(r.RemoteAddr)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return err == nil && (remote.Addr().IsLoopback() || local != nil && local.AddrPort().Addr().Unmap() == remote.Addr().Unmap())
}
