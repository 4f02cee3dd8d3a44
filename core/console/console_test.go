package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func ask(t *testing.T, method, path string) *httptest.ResponseRecorder {
	t.Helper()
	reply := httptest.NewRecorder()
	Handler().ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), method, path, nil))
	return reply
}

func TestServesOnlyItsFiles(t *testing.T) {
	for path, mediaType := range map[string]string{"/": "text/html", "/js/main.js": "text/javascript", "/css/base.css": "text/css", "/icon.svg": "image/svg+xml"} {
		header := ask(t, http.MethodGet, path).Header()
		if !strings.HasPrefix(header.Get("Content-Type"), mediaType) || !strings.Contains(header.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
			t.Errorf("%s comes with %v", path, header)
		}
	}
	for _, path := range []string{"/js", "/js/", "/missing", "/../console.go", "/%2e%2e/static/index.html"} {
		if code := ask(t, http.MethodGet, path).Code; code != http.StatusNotFound {
			t.Errorf("%s gives %d", path, code)
		}
	}
	if code := ask(t, http.MethodPost, "/").Code; code != http.StatusMethodNotAllowed {
		t.Errorf("a POST gives %d", code)
	}
}

// Not every browser enforces the policy's trusted types.
func TestNoFileMakesMarkupOrLeavesTheOrigin(t *testing.T) {
	forbidden := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.(write|cookie)|localStorage|\beval\(|https?://\S*`)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := files.ReadFile(path)
		for _, found := range forbidden.FindAllString(string(content), -1) {
			if !strings.HasPrefix(found, "http://www.w3.org/2000/svg") {
				t.Errorf("%s holds %s", path, found)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
