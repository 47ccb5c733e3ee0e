package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Exec runs a shell command. One that fails or times out is a result, not an error.
func (s *Session) Exec(ctx context.Context, req api.ExecRequest) (api.Result, error) {
	return call[api.Result](ctx, s.client, http.MethodPost, s.target("/exec", nil), req)
}

// Run runs a Python script. One that fails or times out is a result, not an error.
func (s *Session) Run(ctx context.Context, req api.RunRequest) (api.Result, error) {
	return call[api.Result](ctx, s.client, http.MethodPost, s.target("/run", nil), req)
}

// DeleteContext forgets a context's variables. It also succeeds if there is no such context.
func (s *Session) DeleteContext(ctx context.Context, name string) error {
	return s.client.do(ctx, http.MethodDelete, s.target("/contexts/"+url.PathEscape(name), nil), nil)
}

// RunOnce runs a Python script in a sandbox of its own, which is then destroyed.
func (c *Client) RunOnce(ctx context.Context, req api.OneShotRequest) (api.OneShotResult, error) {
	target := "/run"
	if req.Snapshot != "" {
		target += "?near=" + url.QueryEscape(req.Snapshot) // A fleet's proxy does not look into the body.
	}
	return call[api.OneShotResult](ctx, c, http.MethodPost, target, req)
}
