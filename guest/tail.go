package guest

import (
	"slices"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	// maxPiece is how much is dropped at once, and fits in a frame.
	maxPiece = 16 << 10
	// maxPieces bounds a process that changes streams at every byte.
	maxPieces = 8192
)

// tail is the latest output of a background process, both streams in their order, and its state.
type tail struct {
	mu     sync.Mutex
	state  api.Process
	pieces []piece
	// start and end are the offsets of what is kept.
	start, end int64
	// changed is closed at the next write, or at the exit.
	changed chan struct{}
}

// piece begins and ends between characters.
type piece struct {
	stderr bool
	data   []byte
}

func (t *tail) add(stderr bool, data []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if last := len(t.pieces) - 1; last >= 0 && t.pieces[last].stderr == stderr && len(t.pieces[last].data)+len(data) <= maxPiece {
		t.pieces[last].data = append(t.pieces[last].data, data...)
	} else {
		t.pieces = append(t.pieces, piece{stderr, slices.Clone(data)})
	}
	for t.end += int64(len(data)); t.end-t.start > api.ProcessTailBytes || len(t.pieces) > maxPieces; t.pieces = t.pieces[1:] {
		t.start += int64(len(t.pieces[0].data))
		t.pieces[0].data = nil
	}
	close(t.changed)
	t.changed = make(chan struct{})
}

func (t *tail) describe() api.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state
}

// exited comes after the last write.
func (t *tail) exited(exit link.Exit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.Running, t.state.ExitCode, t.state.Status = false, &exit.Code, exit.Status
	close(t.changed)
}

// from gives what is kept from offset on, and the offset at which that starts.
func (t *tail) from(offset int64) (start int64, pieces []piece, changed <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	start = min(max(offset, t.start), t.end)
	skip := start - t.start
	for _, p := range t.pieces {
		if skip < int64(len(p.data)) {
			pieces = append(pieces, piece{p.stderr, p.data[max(skip, 0):]})
		}
		skip -= int64(len(p.data))
	}
	return start, pieces, t.changed
}

// tailWriter holds back the start of a character until its rest has come.
type tailWriter struct {
	tail   *tail
	stderr bool
	held   []byte
}

func (w *tailWriter) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, maxPiece) {
		w.held = append(w.held, chunk...)
		if whole := link.WholeCharacters(w.held); len(whole) > 0 {
			w.tail.add(w.stderr, whole)
			w.held = append(w.held[:0], w.held[len(whole):]...)
		}
	}
	return len(p), nil
}

func (w *tailWriter) flush() {
	if len(w.held) > 0 {
		w.tail.add(w.stderr, w.held)
	}
}
