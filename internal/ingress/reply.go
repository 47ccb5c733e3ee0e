package ingress

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// Reply gives up on a caller that stops reading, and counts what waits for it in the budget.
type Reply struct {
	http.ResponseWriter
	budget *lru[*Reply]
	cut    atomic.Bool // to make room in the budget
}

// Unwrap is for http.ResponseController.
func (w *Reply) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Write sends a piece of a stream at once.
func (w *Reply) Write(p []byte) (int, error) {
	defer w.setDeadline(time.Time{})
	if err := w.Send(p, StreamTimeout); err != nil {
		return 0, err
	}
	return len(p), http.NewResponseController(w).Flush()
}

// Send writes p within timeout, which also bounds what net/http sends after the handler.
func (w *Reply) Send(p []byte, timeout time.Duration) error {
	w.setDeadline(time.Now().Add(timeout))
	defer w.Hold(len(p))()
	for step := range slices.Chunk(p, stepBytes) {
		if _, err := w.ResponseWriter.Write(step); err != nil {
			return err
		}
		w.budget.touch(w)
	}
	return nil
}

// Hold counts bytes that wait for the caller, until release.
func (w *Reply) Hold(bytes int) (release func()) {
	if bytes <= SmallBody {
		return func() {}
	}
	w.budget.add(w, int64(bytes))
	return func() { w.budget.add(w, -int64(bytes)) }
}

// cutOff fails the write in progress, and all that follow.
func (w *Reply) cutOff() {
	w.cut.Store(true)
	w.setDeadline(time.Time{})
}

func (w *Reply) setDeadline(deadline time.Time) {
	conn := http.NewResponseController(w)
	_ = conn.SetWriteDeadline(deadline) // It fails only with no connection behind it.
	if w.cut.Load() {
		_ = conn.SetWriteDeadline(time.Unix(1, 0))
	}
}
