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
	keepalive   object
	idle        time.Duration

	mu sync.Mutex
	// held waits for the next write, since each costs the caller more than its bytes do.
	held    []byte
	w       io.Writer
	timer   *time.Timer
	stopped bool
}

// hold has a message go with the next one that is sent, or with the end.
func (s *stream) hold(message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return fmt.Errorf("encode a message: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, s.frame(data)...)
	return nil
}

func (s *stream) send(message any) error {
	if err := s.hold(message); err != nil {
		return err
	}
	return s.flush()
}

func (s *stream) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return io.ErrClosedPipe
	}
	if s.w == nil {
		s.w = s.call.Server.Begin(http.StatusOK, s.contentType)
	}
	_, err := s.w.Write(s.held)
	s.held = nil
	s.awaitIdle()
	return err
}

// awaitIdle has the next keepalive come when the stream has been idle from now on. mu must be held.
func (s *stream) awaitIdle() {
	if s.timer == nil {
		s.timer = time.AfterFunc(s.idle, func() { _ = s.send(s.keepalive) }) // The handler learns of a hang-up from its context.
	}
	s.timer.Reset(s.idle)
}

// stop must come before the handler returns. Only end can follow. It reports whether the reply has begun.
func (s *stream) stop() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped = true; s.timer != nil {
		s.timer.Stop()
	}
	return s.w != nil
}

// end sends what is held, and then last.
func (s *stream) end(last []byte) error {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil {
		return s.call.Server.Send(http.StatusOK, s.contentType, append(s.held, last...))
	}
	_, err := s.w.Write(append(s.held, last...))
	return err
}
