package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// CreatePreview gives a URL at which a browser can open a port. Whoever knows it can use the port.
func (s *Session) CreatePreview(ctx context.Context, req api.PreviewRequest) (api.Preview, error) {
	return call[api.Preview](ctx, s.client, http.MethodPost, s.target("/previews", nil), req)
}

// Previews lists the session's previews, oldest first.
func (s *Session) Previews(ctx context.Context) ([]api.Preview, error) {
	list, err := call[api.PreviewList](ctx, s.client, http.MethodGet, s.target("/previews", nil), nil)
	return list.Previews, err
}

// DeletePreview revokes a preview.
func (s *Session) DeletePreview(ctx context.Context, id string) error {
	return s.client.do(ctx, http.MethodDelete, s.target("/previews/"+url.PathEscape(id), nil), nil)
}
