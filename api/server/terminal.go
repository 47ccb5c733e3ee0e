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
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

const (
	// maxTyped bounds one message to a terminal.
	maxTyped = 1 << 20
	// probeInterval is how often a caller whose input waits is checked for a hang-up.
	probeInterval = 250 * time.Millisecond
)

func openTerminal(c *call) action {
	id, query := c.sessionID(), c.query()
	side := func(name string, fallback int) uint16 {
		return uint16(min(cmp.Or(query.optional(name).positive(), fallback), math.MaxUint16))
	}
	size := api.TerminalSize{Cols: side("cols", 80), Rows: side("rows", 24)}
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), "websocket") {
		c.fault("missing", "A terminal is a WebSocket", "header", "Upgrade")
	}
	return func() error { return c.serveTerminal(id, size) }
}

func (c *call) serveTerminal(id string, size api.TerminalSize) error {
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
		screen := screen{ctx, socket}
		go func() {
			defer hangUp()
			screen.typeInto(terminal)
		}()
		code, err := terminal.Relay(screen)
		if err != nil {
			_ = socket.Close(websocket.StatusGoingAway, "the terminal broke off")
			return nil //nolint:nilerr // The caller has been told, or has gone.
		}
		exit, _ := json.Marshal(api.TerminalExit{ExitCode: code}) // It holds a number.
		if _, err := screen.send(websocket.MessageText, exit); err == nil {
			_ = socket.Close(websocket.StatusNormalClosure, "")
		}
		return nil
	})
}

type screen struct {
	ctx    context.Context
	socket *websocket.Conn
}

func (s screen) Write(p []byte) (int, error) { return s.send(websocket.MessageBinary, p) }

func (s screen) send(kind websocket.MessageType, p []byte) (int, error) {
	ctx, cancel := context.WithDeadline(s.ctx, time.Now().Add(ingress.StreamTimeout))
	defer cancel()
	return len(p), s.socket.Write(ctx, kind, p)
}

// typeInto passes on what the caller sends, until it hangs up.
func (s screen) typeInto(terminal daemon.Terminal) {
	for alive := true; alive; {
		kind, message, err := s.socket.Read(s.ctx)
		var size api.TerminalSize
		switch {
		case err != nil:
			return
		case kind == websocket.MessageBinary:
			// If the shell has just ended, its last output is still to be shown.
			alive = s.probeDuring(func() { _, _ = terminal.Write(message) })
		case json.Unmarshal(message, &size) == nil && size.Cols > 0 && size.Rows > 0:
			alive = s.probeDuring(func() { _ = terminal.Resize(size) })
		default:
			_ = s.socket.Close(websocket.StatusUnsupportedData, `a text message is {"cols":N,"rows":N}: send keys as binary`)
			return
		}
	}
}

// probeDuring waits for send, unless the caller hangs up. Behind unread input only a write can
// tell that. It is an empty message, since a client could not answer a ping behind its own input.
func (s screen) probeDuring(send func()) (alive bool) {
	sent := make(chan struct{})
	go func() { send(); close(sent) }()
	for {
		select {
		case <-sent:
			return true
		case <-time.After(probeInterval):
			if _, err := s.Write(nil); err != nil {
				return false
			}
		}
	}
}
