package server

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// maxTyped bounds one message to a terminal.
const maxTyped = 1 << 20

func openTerminal(c *call) error {
	id := c.sessionID()
	query, err := c.query()
	if err != nil {
		return err
	}
	side := func(name string, fallback int) uint16 {
		return uint16(min(cmp.Or(query.optional(name).positive(), fallback), math.MaxUint16))
	}
	size := api.TerminalSize{Cols: side("cols", 80), Rows: side("rows", 24)}
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), "websocket") {
		c.fault("missing", "A terminal is a WebSocket", "header", "Upgrade")
	}
	if err := c.invalid(); err != nil {
		return err
	}
	// A hijacked connection's request is not cancelled when the caller goes.
	ctx, hangUp := context.WithCancel(c.ctx())
	defer hangUp()
	return c.service.OpenTerminal(ctx, id, size, func(terminal daemon.Terminal) error {
		// Access has been settled by the token, whatever the Origin.
		socket, err := websocket.Accept(c.w, c.r, &websocket.AcceptOptions{InsecureSkipVerify: true})
		if c.status = http.StatusSwitchingProtocols; err != nil {
			c.status = http.StatusBadRequest // Accept has answered.
			return nil                       //nolint:nilerr // Likewise.
		}
		defer socket.CloseNow() //nolint:errcheck // It may be closed already.
		socket.SetReadLimit(maxTyped)
		go func() {
			defer hangUp()
			typeInto(ctx, terminal, socket)
		}()
		code, err := terminal.Relay(screen{ctx, socket})
		if err != nil {
			_ = socket.Close(websocket.StatusGoingAway, "the terminal broke off")
			return nil //nolint:nilerr // The caller has been told, or has gone.
		}
		exit, _ := json.Marshal(api.TerminalExit{ExitCode: code}) // It holds a number.
		if _, err := (screen{ctx, socket}).send(websocket.MessageText, exit); err == nil {
			_ = socket.Close(websocket.StatusNormalClosure, "")
		}
		return nil
	})
}

func typeInto(ctx context.Context, terminal daemon.Terminal, socket *websocket.Conn) {
	for {
		kind, message, err := socket.Read(ctx)
		var size api.TerminalSize
		switch {
		case err != nil:
			return
		case kind == websocket.MessageBinary:
			// If the shell has just ended, its last output is still to be shown.
			_, _ = terminal.Write(message)
		case json.Unmarshal(message, &size) == nil && size.Cols > 0 && size.Rows > 0:
			_ = terminal.Resize(size)
		default:
			_ = socket.Close(websocket.StatusUnsupportedData, `a text message is {"cols":N,"rows":N}: send keys as binary`)
			return
		}
	}
}

type screen struct {
	ctx    context.Context
	socket *websocket.Conn
}

func (s screen) Write(p []byte) (int, error) { return s.send(websocket.MessageBinary, p) }

func (s screen) send(kind websocket.MessageType, p []byte) (int, error) {
	ctx, cancel := context.WithDeadline(s.ctx, time.Now().Add(streamTimeout))
	defer cancel()
	return len(p), s.socket.Write(ctx, kind, p)
}
