// Package console serves the web console: static files that do all their work
// in the browser, through the API.
//
// The files hold nothing of the node, so they need no token. The page keeps the
// token in sessionStorage and sends it as a header, which no other origin can
// make a browser do. Its policy lets it load and call only its own origin, and
// forbids every way of turning a string into markup or code.
package console

import (
	"cmp"
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed static
var files embed.FS

const securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the console's files, at / and beneath.
func Handler() http.Handler { return http.HandlerFunc(serve) }

func serve(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(strings.TrimPrefix(r.URL.Path, "/"), "index.html")
	content, err := files.ReadFile("static/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the console's files can only be read", http.StatusMethodNotAllowed)
		return
	}
	header.Set("Content-Type", mediaType(name))
	header.Set("Content-Security-Policy", securityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	// An upgrade must not leave a browser with modules of two versions.
	header.Set("Cache-Control", "no-cache")
	_, _ = w.Write(content) // fails only if the client has gone
}

// mediaType does without package mime, which would load the host's table and keep it.
func mediaType(name string) string {
	switch path.Ext(name) {
	case ".js":
		return "text/javascript; charset=utf-8"
	case ".css":
		return "text/css; charset=utf-8"
	case ".svg":
		return "image/svg+xml"
	default:
		return "text/html; charset=utf-8"
	}
}
