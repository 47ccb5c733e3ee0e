package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Process is a background process of a session.
type Process struct {
	ID      string
	session *Session
}

// Start runs a command in the background. It has no deadline unless the request has one.
func (s *Session) Start(ctx context.Context, req api.ExecRequest) (*Process, error) {
	req.User = cmp.Or(req.User, s.client.user)
	started, err := call[api.Process](ctx, s.client, http.MethodPost, s.target("/processes", nil), req)
	if err != nil {
		return nil, err
	}
	return s.Process(started.ProcessID), nil
}

// Process gives the process with that id, without asking whether it exists.
func (s *Session) Process(id string) *Process { return &Process{ID: id, session: s} }

// Processes lists the background processes, oldest first.
func (s *Session) Processes(ctx context.Context) ([]api.Process, error) {
	list, err := call[api.ProcessList](ctx, s.client, http.MethodGet, s.target("/processes", nil), nil)
	return list.Processes, err
}

func (p *Process) target(route string, query url.Values) string {
	return p.session.target("/processes/"+url.PathEscape(p.ID)+route, query)
}

// Get describes the process.
func (p *Process) Get(ctx context.Context) (api.Process, error) {
	return call[api.Process](ctx, p.session.client, http.MethodGet, p.target("", nil), nil)
}

// Output gives what is kept of the output from offset on.
func (p *Process) Output(ctx context.Context, offset int64) (api.ProcessOutput, error) {
	query := url.Values{"offset": {strconv.FormatInt(offset, 10)}}
	return call[api.ProcessOutput](ctx, p.session.client, http.MethodGet, p.target("/output", query), nil)
}

// Follow hands emit the output from offset on, until the process ends. After an
// error it can be called again with the last NextOffset.
func (p *Process) Follow(ctx context.Context, offset int64, emit func(api.Event) error) (api.Process, error) {
	query := url.Values{"offset": {strconv.FormatInt(offset, 10)}, "follow": {"true"}}
	last, err := p.session.client.events(ctx, http.MethodGet, p.target("/output", query), nil, emit)
	if err != nil || last.Process == nil {
		return api.Process{}, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return *last.Process, nil
}

// WriteStdin writes to the process's input, and with eof closes it.
func (p *Process) WriteStdin(ctx context.Context, data []byte, eof bool) error {
	req := api.StdinRequest{Data: base64.StdEncoding.EncodeToString(data), Encoding: api.Base64, EOF: eof}
	return p.session.client.do(ctx, http.MethodPost, p.target("/stdin", nil), req)
}

// Signal sends a signal, such as "TERM", to the process and all that it has started.
func (p *Process) Signal(ctx context.Context, signal string) error {
	return p.session.client.do(ctx, http.MethodPost, p.target("/signal", nil), api.SignalRequest{Signal: signal})
}
