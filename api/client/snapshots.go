package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Snapshot stores the session's files, processes and variables. The session
// goes on, and a CreateRequest that names the snapshot makes a copy of it.
func (s *Session) Snapshot(ctx context.Context) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, s.client, http.MethodPost, s.target("/snapshots", nil), nil)
}

// DeleteSnapshot removes a snapshot. It also succeeds if that is gone already.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, "/snapshots/"+url.PathEscape(id), nil)
}

// Hibernate moves the session to disk until its next call. Its timeout runs on.
func (s *Session) Hibernate(ctx context.Context) (api.Session, error) {
	return call[api.Session](ctx, s.client, http.MethodPost, s.target("/hibernate", nil), nil)
}
