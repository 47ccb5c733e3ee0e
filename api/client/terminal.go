package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// maxMessage is above the daemon's largest, and within what it takes.
const maxMessage = 256 << 10

// Terminal is a shell on a PTY. Read gives its screen's bytes, and Write types.
type Terminal struct {
	ctx    context.Context
	socket *websocket.Conn
	unread []byte
	exit   *api.TerminalExit
}

// OpenTerminal starts a shell, which lasts until it exits, Close is called, or ctx ends.
func (s *Session) OpenTerminal(ctx context.Context, size api.TerminalSize) (*Terminal, error) {
	query := url.Values{}
	if size.Cols > 0 && size.Rows > 0 {
		query = url.Values{"cols": {strconv.Itoa(int(size.Cols))}, "rows": {strconv.Itoa(int(size.Rows))}}
	}
	options := &websocket.DialOptions{HTTPClient: s.client.http, HTTPHeader: http.Header{}}
	s.client.authorize(options.HTTPHeader)
	socket, resp, err := websocket.Dial(ctx, s.client.base+s.userTarget("/terminal", query), options) //nolint:bodyclose // Dial has.
	if err != nil && resp != nil && resp.Body != nil {
		return nil, refusal(resp)
	} else if err != nil {
		return nil, err
	}
	s.client.passWarnings(ctx, resp.Header)
	socket.SetReadLimit(maxMessage)
	return &Terminal{ctx: ctx, socket: socket}, nil
}

// Read gives io.EOF when the shell has exited.
func (t *Terminal) Read(p []byte) (int, error) {
	for len(t.unread) == 0 {
		if t.exit != nil {
			return 0, io.EOF
		}
		kind, message, err := t.socket.Read(t.ctx)
		if err == nil && kind == websocket.MessageText {
			err, message = json.Unmarshal(message, &t.exit), nil
		}
		if err != nil {
			return 0, fmt.Errorf("the terminal broke off: %w", err)
		}
		t.unread = message
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *Terminal) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, maxMessage) {
		if err := t.socket.Write(t.ctx, websocket.MessageBinary, chunk); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// Resize sets the size of the window.
func (t *Terminal) Resize(size api.TerminalSize) error { return wsjson.Write(t.ctx, t.socket, size) }

// ExitCode is the shell's once Read has given io.EOF, and -1 before.
func (t *Terminal) ExitCode() int {
	if t.exit == nil {
		return -1
	}
	return t.exit.ExitCode
}

// Close ends the shell and all that it has started, unless it has exited.
func (t *Terminal) Close() error { return t.socket.CloseNow() }
