package guest

import (
	"os"
	"slices"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	// maxPiece is how much is dropped at once, and fits in a frame.
	maxPiece = 16 << 10
	// maxPieces bounds a process that changes streams at every byte.
	maxPieces = 8192
)

// job is a background process. The guest keeps it, so it outlives the daemon.
type job struct {
	process *process.Process
	// stdin is nil for one whose input came with its start.
	stdin *os.File
	// exit is set when ended is closed.
	ended chan struct{}
	exit  link.Exit

	mu    sync.Mutex
	state api.Process
	// pieces are its latest output, both streams in their order.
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

func (j *job) add(stderr bool, data []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if last := len(j.pieces) - 1; last >= 0 && j.pieces[last].stderr == stderr && len(j.pieces[last].data)+len(data) <= maxPiece {
		j.pieces[last].data = append(j.pieces[last].data, data...)
	} else {
		j.pieces = append(j.pieces, piece{stderr, slices.Clone(data)})
	}
	for j.end += int64(len(data)); j.end-j.start > api.ProcessTailBytes || len(j.pieces) > maxPieces; j.pieces = j.pieces[1:] {
		j.start += int64(len(j.pieces[0].data))
		j.pieces[0].data = nil
	}
	close(j.changed)
	j.changed = make(chan struct{})
}

func (j *job) describe() api.Process {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// exited comes after the last write.
func (j *job) exited(exit link.Exit) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state.Running, j.state.ExitCode, j.state.Status = false, &exit.Code, exit.Status
	j.exit = exit
	close(j.changed)
	close(j.ended)
}

// from gives what is kept from offset on, and the offset at which that starts.
func (j *job) from(offset int64) (start int64, pieces []piece, changed <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	start = min(max(offset, j.start), j.end)
	skip := start - j.start
	for _, p := range j.pieces {
		if skip < int64(len(p.data)) {
			pieces = append(pieces, piece{p.stderr, p.data[max(skip, 0):]})
		}
		skip -= int64(len(p.data))
	}
	return start, pieces, j.changed
}

// jobWriter holds back the start of a character until its rest has come.
type jobWriter struct {
	job    *job
	stderr bool
	held   []byte
}

func (w *jobWriter) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, maxPiece) {
		w.held = append(w.held, chunk...)
		if whole := link.WholeCharacters(w.held); len(whole) > 0 {
			w.job.add(w.stderr, whole)
			w.held = append(w.held[:0], w.held[len(whole):]...)
		}
	}
	return len(p), nil
}

func (w *jobWriter) flush() {
	if len(w.held) > 0 {
		w.job.add(w.stderr, w.held)
	}
}
