package e2b

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// stream is a reply of JSON messages, with a keepalive whenever it has been idle. It begins with
// its first message, so that a refusal before that keeps its status. Any goroutine may send.
type stream struct {
	call        *Call
	contentType string
	frame       func(message []byte) []byte
	keepalive   any
	idle        time.Duration

	mu     sync.Mutex
	w      io.Writer
	timer  *time.Timer
	closed bool
}

func (s *stream) send(message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return fmt.Errorf("encode a message: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return io.ErrClosedPipe
	}
	if s.w == nil {
		s.w = s.call.Server.Begin(http.StatusOK, s.contentType)
		s.timer = time.AfterFunc(s.idle, func() { _ = s.send(s.keepalive) }) // The handler learns of a hang-up from its context.
	}
	_, err = s.w.Write(s.frame(data))
	s.timer.Reset(s.idle)
	return err
}

// close must come before the handler returns. It gives where to write a last message, or nil if the reply has not begun.
func (s *stream) close() io.Writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.timer != nil {
		s.timer.Stop()
	}
	return s.w
}
