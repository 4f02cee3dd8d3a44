package admin

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

// Export gives the drafts as a bundle, with literal credentials redacted.
func (c *Client) Export(ctx context.Context) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, http.MethodGet, "bundle")
}

// Import replaces the drafts with a bundle.
func (c *Client) Import(ctx context.Context, bundle []byte) error {
	_, err := exchange[json.RawMessage](ctx, c, request{method: http.MethodPut, path: "bundle", body: bundle})
	return err
}

// Diff says what a deploy would do.
func (c *Client) Diff(ctx context.Context) (registry.Diff, error) {
	return call[registry.Diff](ctx, c, http.MethodGet, "diff")
}

// Deploy runs the drafts, if they are still as the tag says.
func (c *Client) Deploy(ctx context.Context, drafts registry.Tag, note string) (status.Deployed, error) {
	body, _ := json.Marshal(deployment{note}) // text always marshals
	return exchange[status.Deployed](ctx, c, request{http.MethodPost, "deploy", body, drafts})
}

// Rollback runs an earlier revision; for nil, the one before.
func (c *Client) Rollback(ctx context.Context, to *uint64, note string) (status.Deployed, error) {
	body, _ := json.Marshal(rollback{to, note}) // so do numbers
	return exchange[status.Deployed](ctx, c, request{method: http.MethodPost, path: "rollback", body: body})
}

// History lists the revisions.
func (c *Client) History(ctx context.Context) (History, error) {
	return call[History](ctx, c, http.MethodGet, "revisions")
}
