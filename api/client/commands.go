package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Exec runs a shell command. One that fails or times out is a result, not an error.
func (s *Session) Exec(ctx context.Context, req api.ExecRequest) (api.Result, error) {
	req.User = cmp.Or(req.User, s.client.user)
	return call[api.Result](ctx, s.client, http.MethodPost, s.target("/exec", nil), req)
}

// Run runs a Python script. One that fails or times out is a result, not an error.
func (s *Session) Run(ctx context.Context, req api.RunRequest) (api.Result, error) {
	req.User = cmp.Or(req.User, s.client.user)
	return call[api.Result](ctx, s.client, http.MethodPost, s.target("/run", nil), req)
}

// RunOnce runs a Python script in a sandbox of its own, which is then destroyed.
func (c *Client) RunOnce(ctx context.Context, req api.OneShotRequest) (api.OneShotResult, error) {
	req.User = cmp.Or(req.User, c.user)
	target := "/run"
	if api.ValidSnapshotID(req.Snapshot) { // A name does not say which host has it.
		target += "?near=" + url.QueryEscape(req.Snapshot) // A fleet's proxy does not look into the body.
	}
	return call[api.OneShotResult](ctx, c, http.MethodPost, target, req)
}

// events hands each piece of output to emit, and gives the last line.
func (c *Client) events(ctx context.Context, method, target string, body any, emit func(api.Event) error) (api.Event, error) {
	resp, err := c.open(ctx, method, target, body, http.Header{"Accept": {api.NDJSON}})
	if err != nil {
		return api.Event{}, err
	}
	defer resp.Body.Close()
	for lines := json.NewDecoder(resp.Body); ; {
		var event api.Event
		switch err := lines.Decode(&event); {
		case err != nil:
			return event, fmt.Errorf("the stream broke off: %w", err)
		case event.Error != nil:
			return event, event.Error
		case event.Result != nil || event.Process != nil:
			_, _ = io.Copy(io.Discard, resp.Body) // So that the connection can be used again.
			return event, nil
		}
		if err := emit(event); err != nil {
			return event, err
		}
	}
}

// ExecStream is Exec that also writes the output as it comes.
func (s *Session) ExecStream(ctx context.Context, req api.ExecRequest, stdout, stderr io.Writer) (api.Result, error) {
	req.User = cmp.Or(req.User, s.client.user)
	return s.streamResult(ctx, "/exec", req, stdout, stderr)
}

// RunStream is Run that also writes the output as it comes.
func (s *Session) RunStream(ctx context.Context, req api.RunRequest, stdout, stderr io.Writer) (api.Result, error) {
	req.User = cmp.Or(req.User, s.client.user)
	return s.streamResult(ctx, "/run", req, stdout, stderr)
}

func (s *Session) streamResult(ctx context.Context, route string, req any, stdout, stderr io.Writer) (api.Result, error) {
	last, err := s.client.events(ctx, http.MethodPost, s.target(route, nil), req, func(event api.Event) error {
		w := stdout
		if event.Stream == api.Stderr {
			w = stderr
		}
		_, err := io.WriteString(w, event.Data)
		return err
	})
	if err != nil || last.Result == nil {
		return api.Result{}, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return *last.Result, nil
}
