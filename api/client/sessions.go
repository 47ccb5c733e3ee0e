package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Session is one sandbox. It is safe for concurrent use.
type Session struct {
	ID     string
	client *Client
}

// Create starts a session, which lives until its Delete or its timeout.
func (c *Client) Create(ctx context.Context, req api.CreateRequest) (*Session, error) {
	header := http.Header{}
	if req.IdempotencyKey != "" {
		header.Set("Idempotency-Key", req.IdempotencyKey)
	}
	created, err := callWith[api.Created](ctx, c, http.MethodPost, "/sessions", req, header)
	if err != nil {
		return nil, err
	}
	return c.Session(created.SessionID), nil
}

// Session gives the session with that id, without asking whether it exists.
func (c *Client) Session(id string) *Session { return &Session{ID: id, client: c} }

// Update gives the session a new timeout or allow-list, or more memory or CPUs, and describes it as it then is.
func (s *Session) Update(ctx context.Context, req api.UpdateRequest) (api.Session, error) {
	return call[api.Session](ctx, s.client, http.MethodPatch, s.target("", nil), req)
}

// Get describes the session, with what it has used.
func (s *Session) Get(ctx context.Context) (api.Session, error) {
	return call[api.Session](ctx, s.client, http.MethodGet, s.target("", nil), nil)
}

// Delete ends the session. It also succeeds if the session is gone already.
func (s *Session) Delete(ctx context.Context) error {
	return s.client.do(ctx, http.MethodDelete, s.target("", nil), nil)
}

// target gives the path and query of a route below the session.
func (s *Session) target(route string, query url.Values) string {
	target := "/sessions/" + url.PathEscape(s.ID) + route
	if len(query) > 0 {
		target += "?" + query.Encode()
	}
	return target
}

// Hibernate moves the session to disk until its next call. Its timeout runs on.
func (s *Session) Hibernate(ctx context.Context) (api.Session, error) {
	return call[api.Session](ctx, s.client, http.MethodPost, s.target("/hibernate", nil), nil)
}
