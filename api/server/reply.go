package server

import (
	"net/http"
	"slices"
	"sync"
	"time"
)

// replyWriter gives up on a caller that stops reading, and counts what waits for it in the budget.
type replyWriter struct {
	http.ResponseWriter
	budget *crowd[*replyWriter]

	mu  sync.Mutex
	cut bool // to make room in the budget
}

func (w *replyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Write sends a piece of a stream at once.
func (w *replyWriter) Write(p []byte) (int, error) {
	defer w.setDeadline(time.Time{})
	if err := w.send(p, streamTimeout); err != nil {
		return 0, err
	}
	return len(p), http.NewResponseController(w).Flush()
}

// send writes p within timeout, which also bounds what net/http sends after the handler.
func (w *replyWriter) send(p []byte, timeout time.Duration) error {
	w.setDeadline(time.Now().Add(timeout))
	defer w.hold(len(p))()
	for step := range slices.Chunk(p, stepBytes) {
		if _, err := w.ResponseWriter.Write(step); err != nil {
			return err
		}
		w.budget.stir(w)
	}
	return nil
}

// hold counts bytes that wait for the caller, until release.
func (w *replyWriter) hold(bytes int) (release func()) {
	if bytes <= smallBody {
		return func() {}
	}
	w.budget.join(w, int64(bytes))
	return func() { w.budget.shrink(w, int64(bytes)) }
}

// cutOff fails the write in progress, and all that follow.
func (w *replyWriter) cutOff() {
	w.mu.Lock()
	w.cut = true
	w.mu.Unlock()
	w.setDeadline(time.Time{})
}

func (w *replyWriter) setDeadline(deadline time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cut {
		deadline = time.Unix(1, 0)
	}
	_ = http.NewResponseController(w).SetWriteDeadline(deadline) // It fails only with no connection behind it.
}
