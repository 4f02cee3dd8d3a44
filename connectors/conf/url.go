package conf

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
)

// URL is an absolute URL. It prints, logs and marshals with its password and
// query redacted.
type URL struct {
	// A function, because fmt prints even unexported fields.
	read func() url.URL
}

// UnmarshalText reads a URL that has a scheme and a host. Its errors never
// quote the text, which may hold a password.
func (u *URL) UnmarshalText(text []byte) error {
	raw := strings.TrimSpace(string(text))
	parsed, err := url.Parse(raw)
	switch {
	case !strings.Contains(raw, "://"):
		return errors.New("the URL has no scheme; write one like https://example.com/path")
	case err != nil:
		return errors.New("the URL is malformed; check its host and port, and percent-encode spaces and any of % / ? # in a password")
	case parsed.Scheme == "" || parsed.Hostname() == "":
		return errors.New("the URL has no host; write one like https://example.com/path")
	case strings.Contains(raw, "#"):
		return errors.New("what follows # in a URL is never sent; remove it, or write # as %23")
	case strings.Contains(parsed.RawQuery, " "):
		return errors.New("the URL's query holds a space; write it as %20")
	}
	if port := parsed.Port(); port != "" {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return errors.New("the URL's port is not between 1 and 65535")
		}
	}
	u.read = func() url.URL { return *parsed }
	return nil
}

// IsSet reports whether the user gave a value.
func (u URL) IsSet() bool { return u.read != nil }

// Reveal gives a copy of the whole URL, for the one place that connects to it.
func (u URL) Reveal() *url.URL {
	if u.read == nil {
		return new(url.URL)
	}
	return new(u.read())
}

// String gives the URL without its password and query.
func (u URL) String() string {
	if u.read == nil {
		return ""
	}
	whole := u.read()
	var user, query string
	if password, _ := whole.User.Password(); password != "" {
		user = url.User(whole.User.Username()).String() + ":" + Redacted + "@"
	} else if whole.User != nil {
		// A name with no password, or an empty one, is a token.
		user = Redacted + "@"
	}
	if whole.RawQuery != "" {
		query = "?" + Redacted
	}
	return whole.Scheme + "://" + user + whole.Host + whole.EscapedPath() + query
}

// Format prints what String gives, for every verb.
func (u URL) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, u.String()) }

// LogValue logs what String gives.
func (u URL) LogValue() slog.Value { return slog.StringValue(u.String()) }

// MarshalText gives what String gives.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }
