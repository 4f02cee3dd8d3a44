package iceberg

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/policy"
)

const (
	// maxReplyBytes bounds the metadata of a table.
	maxReplyBytes = 32 << 20
	// statusTokenExpired is the REST specification's own status.
	statusTokenExpired = 419
)

// catalog speaks of one table to a REST catalog, one request at a time.
type catalog struct {
	keys      *Catalog
	transport *bucket.Transport
	store     *bucket.Client
	namespace []string
	name      string

	// root is the URL that paths follow, once the catalog has been asked for it,
	// and namespacePath the namespace's place under it.
	root, namespacePath string
	token               *oauth2.Token
	// accepted is set once the catalog has taken the token.
	accepted bool
	// ahead is how far the catalog's clock was from the node's at its last reply.
	ahead time.Duration
}

// about gives a client of the same catalog for a table, named as namespace.name.
func (c catalog) about(table string) *catalog {
	names := strings.Split(table, ".")
	c.namespace, c.name, c.root = names[:len(names)-1], names[len(names)-1], ""
	return &c
}

// now is the catalog's time. A gateway's own may be so far out that a signature
// is refused, and a snapshot from the future makes a table refuse later ones.
func (c *catalog) now() time.Time { return time.Now().Add(c.ahead) }

func (c *catalog) base() string { return strings.TrimRight(c.keys.URL.String(), "/") + "/v1" }

func (c *catalog) tablePath() string {
	return c.namespacePath + "/tables/" + url.PathEscape(c.name)
}

// configure learns how the catalog spells its paths.
func (c *catalog) configure(ctx context.Context) error {
	if c.root != "" {
		return nil
	}
	address := c.base() + "/config"
	if c.keys.Warehouse != "" {
		address += "?warehouse=" + url.QueryEscape(c.keys.Warehouse)
	}
	var config struct{ Defaults, Overrides map[string]string }
	if err := c.call(ctx, http.MethodGet, address, nil, &config); err != nil {
		return fmt.Errorf("reading the catalog's settings: %w", err)
	}
	prefix := cmp.Or(config.Overrides["prefix"], c.keys.Prefix, config.Defaults["prefix"])
	c.root = strings.TrimRight(c.base()+"/"+strings.Trim(prefix, "/"), "/")
	levels := make([]string, len(c.namespace))
	for i, level := range c.namespace {
		levels[i] = url.PathEscape(level)
	}
	c.namespacePath = "/namespaces/" + strings.Join(levels, cmp.Or(config.Overrides["namespace-separator"], config.Defaults["namespace-separator"], "%1F"))
	return nil
}

type tableReply struct {
	Metadata *metadata `json:"metadata"`
}

func (c *catalog) table(ctx context.Context, method, path string, request any) (*metadata, error) {
	var reply tableReply
	err := c.call(ctx, method, c.root+path, request, &reply)
	if err == nil && reply.Metadata == nil {
		err = errors.New("the catalog's reply holds no table")
	}
	return reply.Metadata, err
}

// load reads the table, without the snapshots that only its history needs.
func (c *catalog) load(ctx context.Context) (*metadata, error) {
	if err := c.configure(ctx); err != nil {
		return nil, err
	}
	return c.table(ctx, http.MethodGet, c.tablePath()+"?snapshots=refs", nil)
}

// create makes the namespace and the table, unless another node has just done so.
func (c *catalog) create(ctx context.Context) error {
	for depth := range c.namespace {
		err := c.call(ctx, http.MethodPost, c.root+"/namespaces", struct {
			Namespace  []string `json:"namespace"`
			Properties struct{} `json:"properties"`
		}{Namespace: c.namespace[:depth+1]}, nil)
		// One who may make tables in a namespace need not be allowed to make namespaces.
		if status := bucket.Status(err); err != nil && status != http.StatusConflict && status != http.StatusForbidden {
			return fmt.Errorf("creating the namespace: %w", err)
		}
	}
	err := c.call(ctx, http.MethodPost, c.root+c.namespacePath+"/tables", newTable(c.name), nil)
	if err != nil && bucket.Status(err) != http.StatusConflict {
		return fmt.Errorf("creating the table: %w", err)
	}
	return nil
}

// call makes one request. The request and the reply are JSON, and either may be nil.
func (c *catalog) call(ctx context.Context, method, address string, request, reply any) error {
	var body []byte
	if request != nil {
		var err error
		if body, err = json.Marshal(request); err != nil {
			return err
		}
	}
	asking, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return policy.Fail(policy.Blocked, err)
	}
	asking.Header.Set("Content-Type", "application/json")
	asking.Header.Set("User-Agent", "outfall/"+c.transport.Env.Version)
	if err := c.authorize(asking, body); err != nil {
		return err
	}
	response, err := c.transport.RoundTrip(asking)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.ahead = time.Until(date)
	}
	if response.StatusCode/100 != 2 {
		return c.refused(response)
	}
	if c.accepted = true; reply == nil {
		return nil // a commit's reply holds the table's whole history, which is not worth the link
	}
	limited := &io.LimitedReader{R: response.Body, N: maxReplyBytes}
	switch err := json.NewDecoder(limited).Decode(reply); {
	case err != nil && limited.N == 0:
		return policy.Fail(policy.Blocked, fmt.Errorf("the table's metadata is over %s; expire its old snapshots", policy.Size(maxReplyBytes)))
	case err != nil:
		return fmt.Errorf("reading the catalog's reply: %w", err)
	}
	return nil
}

func (c *catalog) refused(response *http.Response) error {
	var said struct {
		Error struct{ Type, Message string }
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&said) // the status stands without it
	refusal := &bucket.Refusal{Who: "the catalog", Status: response.StatusCode, Code: said.Error.Type, Message: said.Error.Message}
	failure := policy.Classify(refusal.Failure())
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
		failure.RetryAfter = time.Duration(seconds) * time.Second
	}
	if c.token == nil {
		return failure
	}
	refusal.Message = strings.ReplaceAll(refusal.Message, c.token.AccessToken, "the token")
	if refusal.Status == http.StatusUnauthorized || refusal.Status == statusTokenExpired {
		if c.token = nil; c.accepted { // it has only expired, and the next attempt gets another
			failure.Class = policy.Passing
		}
	}
	return failure
}

func (c *catalog) authorize(request *http.Request, body []byte) error {
	switch ctx := request.Context(); {
	case c.keys.Token.IsSet():
		request.Header.Set("Authorization", "Bearer "+c.keys.Token.Reveal())
	case c.keys.OAuth2 != nil:
		if err := c.renewToken(ctx); err != nil {
			return err
		}
		c.token.SetAuthHeader(request)
	case c.keys.SigV4 != nil:
		credentials, region, err := c.store.Identity(ctx)
		if err != nil {
			return err
		}
		sum := sha256.Sum256(body)
		hash := hex.EncodeToString(sum[:])
		request.Header.Set("X-Amz-Content-Sha256", hash)
		return v4.NewSigner().SignHTTP(ctx, credentials, request, hash, c.keys.SigV4.Service, cmp.Or(c.keys.SigV4.Region, region), c.now())
	}
	return nil
}

func (c *catalog) renewToken(ctx context.Context) (err error) {
	if c.token.Valid() {
		return nil
	}
	c.accepted = false
	keys := c.keys.OAuth2
	client := clientcredentials.Config{
		ClientID: keys.ClientID, ClientSecret: keys.ClientSecret.Reveal(), Scopes: strings.Fields(keys.Scope),
		TokenURL: cmp.Or(keys.TokenURL.String(), c.base()+"/oauth/tokens"), AuthStyle: oauth2.AuthStyleInParams,
	}
	// A redirect would take the secret elsewhere.
	web := &http.Client{Transport: c.transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	c.token, err = client.Token(context.WithValue(ctx, oauth2.HTTPClient, web))
	if said, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		refusal := bucket.Refusal{Who: "the issuer of tokens", Status: said.Response.StatusCode, Code: said.ErrorCode, Message: said.ErrorDescription}
		return refusal.Failure()
	}
	return err
}
