package ingress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	// SmallBody is the largest body of a request or reply that counts towards no
	// budget. The caps on requests and connections bound those.
	SmallBody = 64 << 10
	// StepTimeout is how long each stepBytes of a body have to arrive.
	StepTimeout = 5 * time.Second
	stepBytes   = 256 << 10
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
	paced := x.body(stepBytes, StepTimeout, "json_invalid", "Body broke off, or took too long to arrive")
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
func (x *Exchange) readLarge(data *bytes.Buffer, rest io.Reader, paced *Body, limit int64) error {
	size := x.r.ContentLength
	if size < 0 {
		size = limit
	}
	share, err := x.reserve(size)
	paced.restart()
	if err != nil {
		// Many clients read no reply until they have sent everything.
		_, _ = io.Copy(io.Discard, rest)
		return err
	}
	if x.r.ContentLength > 0 {
		data.Grow(int(size) - data.Len() + bytes.MinRead)
	}
	_, err = data.ReadFrom(rest)
	used := min(share, int64(data.Len()))
	x.unreserve(share - used)
	x.hold(func() { x.unreserve(used) })
	return err
}

// reserve waits for a body's share of the budget.
func (x *Exchange) reserve(size int64) (share int64, _ error) {
	share = min(size, x.budget.bodyBudget/2)
	wait, cancel := context.WithTimeout(x.r.Context(), BodyWait)
	defer cancel()
	if x.queue.bodies.Acquire(wait, share) == nil {
		if x.budget.bodies.Acquire(wait, share) == nil {
			return share, nil
		}
		x.queue.bodies.Release(share)
	}
	return 0, api.Errorf(api.CodeOverloaded, "too many large requests at once: send fewer, and try again")
}

func (x *Exchange) unreserve(share int64) {
	x.queue.bodies.Release(share)
	x.budget.bodies.Release(share)
}

func tooLarge(limit int64) error {
	return api.Errorf(api.CodeRequestTooLarge, "request body is over %d bytes: send less, or raise SANDBOX_MAX_REQUEST_BYTES", limit)
}

// StreamBody gives the body to be read as it comes, outside the budget.
func (x *Exchange) StreamBody() *Body {
	return x.body(1, StreamTimeout, "value_error", "Body broke off, or stalled")
}

// Body fails if its sender stalls or trickles: each step of bytes has timeout to arrive.
type Body struct {
	io.ReadCloser
	exchange *Exchange
	conn     *http.ResponseController
	step     int
	timeout  time.Duration
	fault    api.FieldError
	due      time.Time // of the whole body, unless it is a stream

	// cut is why Cut has been called.
	cut atomic.Pointer[error]

	mu   sync.Mutex
	left int // bytes until the next step
	// end keeps a deadline off the read with which net/http then watches for a hang-up.
	end error
}

func (x *Exchange) body(step int, timeout time.Duration, faultType, faultMsg string) *Body {
	b := &Body{ReadCloser: x.r.Body, exchange: x, conn: http.NewResponseController(x.Reply), step: step, timeout: timeout}
	b.fault = api.FieldError{Loc: []string{"body"}, Type: faultType, Msg: faultMsg}
	if x.r.Body == http.NoBody {
		b.end = io.EOF
	}
	return b
}

// AllowPauses is for a stream of input, whose sender speaks about once a minute while it has none.
func (b *Body) AllowPauses() { b.timeout = TransferTimeout }

// Message hands use the next size bytes of a stream. They have the pace and the budget of a whole body.
func (b *Body) Message(size int64, use func([]byte) error) error {
	if size > SmallBody {
		share, err := b.exchange.reserve(size)
		if err != nil {
			return err
		}
		defer b.exchange.unreserve(share)
	}
	step, timeout := b.step, b.timeout
	b.step, b.timeout, b.left = stepBytes, StepTimeout, 0
	message := make([]byte, size)
	_, err := io.ReadFull(b, message)
	if b.step, b.timeout, b.left = step, timeout, 0; err != nil {
		return cmp.Or(b.Failure(), error(api.Invalid(b.fault)))
	}
	return use(message)
}

// Cut has the read in progress, and all that follow, fail with cause. Any goroutine may call it.
func (b *Body) Cut(cause error) {
	b.cut.Store(&cause)
	_ = b.conn.SetReadDeadline(time.Unix(1, 0))
}

func (b *Body) restart() { b.due, b.left = time.Now().Add(TransferTimeout), 0 }

func (b *Body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.end != nil {
		return 0, b.end
	}
	if b.left <= 0 {
		deadline := time.Now().Add(b.timeout)
		if b.left = b.step; !b.due.IsZero() && b.due.Before(deadline) {
			deadline = b.due
		}
		_ = b.conn.SetReadDeadline(deadline) // net/http lifts it at the end of the body.
	}
	if b.cut.Load() == nil {
		n, b.end = b.ReadCloser.Read(p)
	}
	if cause := b.cut.Load(); cause != nil {
		b.end = *cause
	} else if b.end != nil && !errors.Is(b.end, io.EOF) {
		b.end = api.Invalid(b.fault)
	}
	b.left -= n
	return n, b.end
}

// Discard reads on for a while, since many clients read no reply until they have sent everything.
func (b *Body) Discard() {
	for end := time.Now().Add(StepTimeout); time.Now().Before(end); {
		if _, err := io.CopyN(io.Discard, b, stepBytes); err != nil {
			return
		}
	}
}

// Failure says why the body did not come whole, if it has failed. It waits for a read in progress.
func (b *Body) Failure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(b.end, io.EOF) {
		return nil
	}
	return b.end
}

// MaxValues bounds the fields and items of a JSON body, each of which costs far
// more memory than its few bytes.
const MaxValues = 10_000

// TooManyValues counts the commas outside strings, before anything is built from data.
func TooManyValues(data []byte) bool {
	commas, quoted := 0, false
	for i := 0; i < len(data) && commas < MaxValues; i++ {
		switch b := data[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case b == ',' && !quoted:
			commas++
		}
	}
	return commas >= MaxValues
}
