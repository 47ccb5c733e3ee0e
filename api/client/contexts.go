package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Contexts lists the Pythons and shells that keep their state, sorted by name.
func (s *Session) Contexts(ctx context.Context) ([]api.Context, error) {
	list, err := call[api.ContextList](ctx, s.client, http.MethodGet, s.target("/contexts", nil), nil)
	return list.Contexts, err
}

// Interrupt is Ctrl-C for what runs in a context, which keeps its state. If the
// context that it gives is still Running, the code has not stopped.
func (s *Session) Interrupt(ctx context.Context, name string) (api.Context, error) {
	return call[api.Context](ctx, s.client, http.MethodPost, s.target("/contexts/"+url.PathEscape(name)+"/interrupt", nil), nil)
}

// DeleteContext forgets a context's variables. It also succeeds if there is no such context.
func (s *Session) DeleteContext(ctx context.Context, name string) error {
	return s.client.do(ctx, http.MethodDelete, s.target("/contexts/"+url.PathEscape(name), nil), nil)
}
