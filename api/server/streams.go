package server

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// begin starts a reply whose body follows as it comes.
func (c *call) begin(status int, contentType string) io.Writer {
	header := c.w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	c.status = status
	c.w.WriteHeader(status)
	return c.exchange.Reply
}

// upload hands use the request's body as it comes.
func (c *call) upload(use func(io.Reader) error) action {
	body := c.streamBody()
	return func() error {
		err := use(body)
		if err != nil {
			body.Discard()
		}
		return c.replyOK(err)
	}
}

func (c *call) streamBody() *ingress.Body {
	if c.bodyTaken, c.stream = true, c.exchange.StreamBody(); c.awaitsInput() {
		c.stream.AllowPauses()
	}
	return c.stream
}

// events writes NDJSON. The reply begins with the first, so that a refusal before it keeps its status.
type events struct {
	call    *call
	encoder *json.Encoder
}

func (e *events) begin() error {
	if e.encoder != nil {
		return nil
	}
	w := e.call.begin(http.StatusOK, api.NDJSON)
	e.encoder = json.NewEncoder(w)
	e.encoder.SetEscapeHTML(false)
	_, err := w.Write(nil)
	return err
}

func (e *events) send(event any) error {
	if err := e.begin(); err != nil {
		return err
	}
	return e.encoder.Encode(event)
}

// end sends the last line: last, or else err.
func (e *events) end(last api.Event, err error) error {
	e.call.exchange.Release() // A slow reader holds nothing but its reply.
	if err != nil {
		return e.fail(err)
	}
	return e.send(last)
}

// fail sends a refusal as the last line, if the reply has begun. It passes on any other error, and nil.
func (e *events) fail(err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && e.encoder != nil {
		return e.send(api.Event{Error: refusal})
	}
	return err
}

// replyResult runs a command, and streams its output if the caller accepts that.
func (c *call) replyResult(run func(daemon.Emit) (api.Result, error)) action {
	if !strings.Contains(c.r.Header.Get("Accept"), api.NDJSON) {
		return func() error { return c.reply(run(nil)) }
	}
	return func() error { return c.streamResult(run) }
}

func (c *call) streamResult(run func(daemon.Emit) (api.Result, error)) error {
	// A slow caller must not hold up the command. The output cap bounds what waits here.
	queue, out := &eventQueue{more: make(chan struct{}, 1)}, &events{call: c}
	var result api.Result
	var err error
	release := func() {}
	go func() {
		defer close(queue.more)
		defer catch(&err) // Nothing else would, on this goroutine.
		result, err = run(queue.add)
		release = c.exchange.Reply.Hold(len(result.Stdout) + len(result.Stderr)) // It may wait behind its own output.
	}()
	var sendErr error
	for open := true; open; {
		_, open = <-queue.more
		for _, piece := range queue.take() {
			if sendErr == nil {
				sendErr = out.send(api.Event{Stream: piece.stream, Data: string(piece.data)})
			}
		}
	}
	if release(); sendErr != nil {
		return sendErr
	}
	return out.end(api.Event{Result: &result}, err)
}

type eventQueue struct {
	more chan struct{}

	mu     sync.Mutex
	pieces []piece
}

type piece struct {
	stream string
	data   []byte
}

func (q *eventQueue) add(event api.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// Pieces take turns between the two streams. Beyond a bound their order is
	// given up, since each costs more than its few bytes.
	const maxPieces = 1024
	at := len(q.pieces) - 1
	switch {
	case at >= 0 && q.pieces[at].stream == event.Stream:
	case len(q.pieces) >= maxPieces:
		at--
	default:
		q.pieces, at = append(q.pieces, piece{stream: event.Stream}), at+1
	}
	q.pieces[at].data = append(q.pieces[at].data, event.Data...)
	select {
	case q.more <- struct{}{}:
	default:
	}
}

func (q *eventQueue) take() (pieces []piece) {
	q.mu.Lock()
	defer q.mu.Unlock()
	pieces, q.pieces = q.pieces, nil
	return pieces
}
