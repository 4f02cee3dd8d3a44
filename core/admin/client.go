package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

// statusPatience is far more than a node needs unless it hangs.
const statusPatience = 10 * time.Second

// Client calls the API of a node on this host.
type Client struct {
	listen, dataDir string
	http            *http.Client
}

// Error is a node's refusal of a call.
type Error struct {
	// Invalid is set if the node's file or the call's arguments are at fault.
	Invalid bool
	Message string
}

func (e *Error) Error() string { return e.Message }

// NewClient calls the node that has this data directory. listen is the file's
// admin.listen, which is tried, without the token, only if no node has
// recorded an address there.
func NewClient(listen, dataDir string) *Client {
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	return &Client{
		listen: listen, dataDir: dataDir,
		// No proxy, and no redirect: the token is for one address alone.
		http: &http.Client{
			Transport:     &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

var errUnauthorized = errors.New("unauthorized")

// request is one call. Its body and its condition may be empty.
type request struct {
	method, path string
	body         []byte
	ifMatch      registry.Tag
}

// open makes a call, and gives the body of a successful reply.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	var address string
	var unread error
	// A refusal has the node write the files that it lacks, so a second try may work.
	for range 2 {
		var token string
		address, token, unread = c.find()
		if errors.Is(unread, fs.ErrPermission) && address == "" {
			break
		}
		if body, err := c.send(ctx, r, address, token); !errors.Is(err, errUnauthorized) {
			return body, err
		}
	}
	if errors.Is(unread, fs.ErrPermission) {
		return nil, fmt.Errorf("%w\nRun this as the node's user, or with sudo", unread)
	}
	return nil, fmt.Errorf("the node at %s does not use the data directory %s\n"+
		"Was it started with another file, with --data-dir, or with another node.data_dir?", address, c.dataDir)
}

// find gives the token only with the address that the node has recorded.
func (c *Client) find() (address, token string, err error) {
	r, err := readRecord(c.dataDir)
	if err != nil {
		return c.listen, "", err
	}
	token, err = readToken(filepath.Join(c.dataDir, tokenFileName))
	return r.Address, token, err
}

func (c *Client) send(ctx context.Context, r request, address, token string) (io.ReadCloser, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("no node with an admin port uses the data directory %s\n"+
			"Is it running? Try `systemctl status outfall`; if its admin.listen is none, set one and restart it", c.dataDir)
	}
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	request, err := http.NewRequestWithContext(ctx, r.method, "http://"+address+apiRoot+"/"+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	if r.ifMatch != "" {
		request.Header.Set("If-Match", `"`+string(r.ifMatch)+`"`)
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.http.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("cannot reach the node at %s: %w\n"+
			"Is it running? Try `systemctl status outfall`, or name the node's file with -c", address, urlErr.Err)
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	var body errorReply
	switch {
	case json.NewDecoder(io.LimitReader(response.Body, 4<<20)).Decode(&body) != nil || body.Error == "":
		return nil, fmt.Errorf("what listens at %s is not this version of Outfall: it answered %s", address, response.Status)
	case response.StatusCode == http.StatusUnauthorized:
		return nil, errUnauthorized
	}
	invalid := []int{http.StatusBadRequest, http.StatusNotFound, http.StatusRequestEntityTooLarge}
	return nil, &Error{Invalid: slices.Contains(invalid, response.StatusCode), Message: body.Error}
}

func call[T any](ctx context.Context, c *Client, method, path string) (T, error) {
	return exchange[T](ctx, c, request{method: method, path: path})
}

func exchange[T any](ctx context.Context, c *Client, r request) (result T, err error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return result, err
	}
	defer func() { _ = body.Close() }()
	err = json.NewDecoder(body).Decode(&result)
	return result, err
}

func sinkPath(id, rest string) string { return "sinks/" + url.PathEscape(id) + "/" + rest }

// Status describes the node.
func (c *Client) Status(ctx context.Context) (status.Node, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, statusPatience, fmt.Errorf("it gave no answer in %s", statusPatience))
	defer cancel()
	return call[status.Node](ctx, c, http.MethodGet, "status")
}

// Reload has the node apply its file, and waits until it has.
func (c *Client) Reload(ctx context.Context) (status.Reloaded, error) {
	return call[status.Reloaded](ctx, c, http.MethodPost, "reload")
}

// DeadLetters gives a sink's dead letters, each an Event on a line. The caller closes it.
func (c *Client) DeadLetters(ctx context.Context, sinkID string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: sinkPath(sinkID, "dead")})
}

// Replay sends a sink's dead letters again, and waits for the outcome.
func (c *Client) Replay(ctx context.Context, sinkID string) (status.Replayed, error) {
	return call[status.Replayed](ctx, c, http.MethodPost, sinkPath(sinkID, "dead/replay"))
}

// Purge deletes a sink's dead letters.
func (c *Client) Purge(ctx context.Context, sinkID string) (status.Purged, error) {
	return call[status.Purged](ctx, c, http.MethodDelete, sinkPath(sinkID, "dead"))
}

// SetPaused holds a sink, or lets it go on.
func (c *Client) SetPaused(ctx context.Context, sinkID string, paused bool) (status.Held, error) {
	verb := "resume"
	if paused {
		verb = "pause"
	}
	return call[status.Held](ctx, c, http.MethodPost, sinkPath(sinkID, verb))
}

// Rewind moves a sink's cursor.
func (c *Client) Rewind(ctx context.Context, sinkID string, to Place, dryRun bool) (status.Rewound, error) {
	query := url.Values{"to": {to.String()}, "dry_run": {strconv.FormatBool(dryRun)}}
	return call[status.Rewound](ctx, c, http.MethodPost, sinkPath(sinkID, "rewind?"+query.Encode()))
}

// Tail gives a stream's events, each an Event on a line, and a line that
// Skipped reads wherever some are missing. The caller closes it.
func (c *Client) Tail(ctx context.Context, streamID string, t Tail) (io.ReadCloser, error) {
	query := url.Values{
		"last": {strconv.FormatUint(t.Last, 10)}, "count": {strconv.FormatUint(t.Count, 10)}, "follow": {strconv.FormatBool(t.Follow)},
	}
	if t.From != (Place{}) {
		query.Set("from", t.From.String())
	}
	return c.open(ctx, request{method: http.MethodGet, path: "streams/" + url.PathEscape(streamID) + "/events?" + query.Encode()})
}
