package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// stuckShell is a Service whose terminal reads no keys and shows nothing.
type stuckShell struct {
	*recorder
	hungUp chan struct{}
}

func (s stuckShell) OpenTerminal(ctx context.Context, _ string, size api.TerminalSize, use func(daemon.Terminal) error) error {
	near, far := net.Pipe()
	go link.Serve(far, func(req link.Request, call *link.Stream) error { //nolint:errcheck // It ends with the link.
		err := call.Send(link.Hello{Version: link.Version})
		if req.Op == link.OpTerminal {
			<-call.Context().Done()
			close(s.hungUp)
		}
		return err
	})
	guest, err := link.NewClient(ctx, near, time.Minute)
	if err != nil {
		return err
	}
	defer guest.Close()
	return guest.OpenTerminal(ctx, link.Command{}, size, use)
}

// A message would reach the caller's program, and a ping asks for an answer that waits behind its keys.
func TestWaitingKeysAreProbedByPongsAlone(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	shell := stuckShell{newRecorder(), make(chan struct{})}
	srv := httptest.NewServer(New(shell, slog.New(slog.DiscardHandler)))
	defer srv.Close()

	reading, hangUp := context.WithCancel(ctx)
	defer hangUp()
	socket, _, err := websocket.Dial(ctx, srv.URL+session+"/terminal", &websocket.DialOptions{ //nolint:bodyclose // Dial has.
		HTTPHeader:     http.Header{"Authorization": {"Bearer " + testToken}},
		OnPingReceived: func(context.Context, []byte) bool { t.Error("got a ping"); return true },
		OnPongReceived: func(context.Context, []byte) { hangUp() },
	})
	if err == nil {
		err = socket.Write(ctx, websocket.MessageBinary, make([]byte, maxTyped))
	}
	if err != nil {
		t.Fatal(err)
	}
	if _, message, err := socket.Read(reading); err == nil {
		t.Errorf("got the message %q", message)
	}
	_ = socket.CloseNow()
	select {
	case <-shell.hungUp:
	case <-ctx.Done():
		t.Error("the hang-up was not seen")
	}
}
