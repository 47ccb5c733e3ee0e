package server

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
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
	id, query := c.sessionID(), c.userQuery()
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
		upgrade := &hijacker{ResponseWriter: c.w}
		socket, err := websocket.Accept(upgrade, c.r, &websocket.AcceptOptions{InsecureSkipVerify: true})
		if c.status = http.StatusSwitchingProtocols; err != nil {
			c.status = http.StatusBadRequest // Accept has answered.
			return nil                       //nolint:nilerr // Likewise.
		}
		defer socket.CloseNow() //nolint:errcheck // It may be closed already.
		socket.SetReadLimit(maxTyped)
		screen := &screen{ctx: ctx, socket: socket, conn: upgrade.conn}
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
		if screen.send(websocket.MessageText, exit) == nil {
			_ = socket.Close(websocket.StatusNormalClosure, "")
		}
		return nil
	})
}

// hijacker keeps the connection that it hands over.
type hijacker struct {
	http.ResponseWriter
	conn net.Conn
}

func (h *hijacker) Hijack() (_ net.Conn, buffers *bufio.ReadWriter, err error) {
	h.conn, buffers, err = http.NewResponseController(h.ResponseWriter).Hijack()
	return h.conn, buffers, err
}

// screen is the caller's end of a terminal.
type screen struct {
	ctx    context.Context
	socket *websocket.Conn

	mu   sync.Mutex // keeps a pong out of the middle of a message
	conn net.Conn   // below socket
}

func (s *screen) Write(p []byte) (int, error) { return len(p), s.send(websocket.MessageBinary, p) }

func (s *screen) send(kind websocket.MessageType, p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(s.ctx, ingress.StreamTimeout)
	defer cancel()
	return s.socket.Write(ctx, kind, p)
}

// pong sends the one frame that a client neither shows nor answers (RFC 6455, 5.5.3), for which
// the library has no call. The answer to a ping would time out behind the client's own input.
func (s *screen) pong() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer time.AfterFunc(ingress.StreamTimeout, func() { _ = s.socket.CloseNow() }).Stop()
	_, err := s.conn.Write([]byte{0x8a, 0})
	return err
}

// typeInto passes on what the caller sends, until it hangs up.
func (s *screen) typeInto(terminal daemon.Terminal) {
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

// probeDuring waits for send, unless the caller hangs up. Behind unread input only a write can tell that.
func (s *screen) probeDuring(send func()) (alive bool) {
	sent := make(chan struct{})
	go func() { send(); close(sent) }()
	for {
		select {
		case <-sent:
			return true
		case <-time.After(probeInterval):
			if s.pong() != nil {
				return false
			}
		}
	}
}
