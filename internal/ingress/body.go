package ingress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	// SmallBody is the largest body of a request or reply that counts towards no
	// budget. The caps on requests and connections bound those.
	SmallBody = 64 << 10
	// Each stepBytes of a body have StepTimeout to arrive.
	stepBytes   = 256 << 10
	StepTimeout = 5 * time.Second
	// TransferTimeout bounds reading a request, and again writing its reply.
	TransferTimeout = 2 * time.Minute
	// StreamTimeout is how long one read or write of a stream may take. A stream as
	// a whole takes as long as it keeps moving.
	StreamTimeout = 30 * time.Second
)

// ReadBody reads the whole body. A large one takes its share of the budget only
// after its start has come, so that declaring a length holds nothing.
func (x *Exchange) ReadBody(limit int64) ([]byte, error) {
	if x.r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	if x.r.Body == http.NoBody {
		return nil, nil // net/http is watching for a hang-up already, and would take a deadline for one.
	}
	paced := &pacedBody{ReadCloser: x.r.Body, conn: http.NewResponseController(x.Reply.ResponseWriter)}
	paced.restart()
	body := http.MaxBytesReader(x.Reply.ResponseWriter, paced, limit)

	var data bytes.Buffer
	_, err := data.ReadFrom(io.LimitReader(body, SmallBody+1))
	if err == nil && data.Len() > SmallBody {
		err = x.readLarge(&data, body, paced, limit)
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge(limit)
	}
	return data.Bytes(), err
}

// readLarge reserves room for all of a body at once: bodies that each held a
// part could wait for one another.
func (x *Exchange) readLarge(data *bytes.Buffer, rest io.Reader, paced *pacedBody, limit int64) error {
	size := x.r.ContentLength
	if size < 0 {
		size = limit
	}
	share := min(size, x.budget.bodyBudget/2)
	wait, cancel := context.WithTimeout(x.r.Context(), BodyWait)
	defer cancel()
	err := x.queue.bodies.Acquire(wait, share)
	if err == nil {
		if err = x.budget.bodies.Acquire(wait, share); err != nil {
			x.queue.bodies.Release(share)
		}
	}
	paced.restart()
	if err != nil {
		// Many clients read no reply until they have sent everything.
		_, _ = io.Copy(io.Discard, rest)
		return api.Errorf(api.CodeOverloaded, "too many large requests at once: send fewer, and try again")
	}
	if x.r.ContentLength > 0 {
		data.Grow(int(size) - data.Len() + bytes.MinRead)
	}
	_, err = data.ReadFrom(rest)
	used := min(share, int64(data.Len()))
	for _, budget := range []*semaphore.Weighted{x.queue.bodies, x.budget.bodies} {
		budget.Release(share - used)
		x.hold(func() { budget.Release(used) })
	}
	return err
}

func tooLarge(limit int64) error {
	return api.Errorf(api.CodeRequestTooLarge, "request body is over %d bytes: send less, or raise SANDBOX_MAX_REQUEST_BYTES", limit)
}

// pacedBody fails if its sender stalls or trickles.
type pacedBody struct {
	io.ReadCloser
	conn *http.ResponseController
	end  time.Time
	left int // bytes until the next step
}

func (b *pacedBody) restart() { b.end, b.left = time.Now().Add(TransferTimeout), 0 }

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.left <= 0 {
		b.left = stepBytes
		// net/http lifts the deadline at the end of the body.
		_ = b.conn.SetReadDeadline(time.Now().Add(min(StepTimeout, time.Until(b.end))))
	}
	n, err := b.ReadCloser.Read(p)
	b.left -= n
	return n, err
}

// StreamBody gives the body to be read as it comes, outside the budget.
func (x *Exchange) StreamBody() *Stream {
	s := &Stream{ReadCloser: x.r.Body, conn: http.NewResponseController(x.Reply.ResponseWriter)}
	if x.r.Body == http.NoBody {
		s.end = io.EOF
	}
	return s
}

// Stream is a body that fails if its sender stalls.
type Stream struct {
	io.ReadCloser
	conn *http.ResponseController

	mu sync.Mutex
	// end keeps a deadline off the read with which net/http then watches for a hang-up.
	end error
}

func (r *Stream) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end != nil {
		return 0, r.end
	}
	_ = r.conn.SetReadDeadline(time.Now().Add(StreamTimeout))
	n, err := r.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = api.Invalid(api.FieldError{Loc: []string{"body"}, Type: "value_error", Msg: "Body broke off, or stalled"})
	}
	r.end = err
	return n, err
}

// Discard reads on for a while, since many clients read no reply until they have sent everything.
func (r *Stream) Discard() {
	for end := time.Now().Add(StepTimeout); time.Now().Before(end); {
		if _, err := io.CopyN(io.Discard, r, stepBytes); err != nil {
			return
		}
	}
}

// Failure says why the body did not come whole, if it has failed. It waits for a read in progress.
func (r *Stream) Failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(r.end, io.EOF) {
		return nil
	}
	return r.end
}
