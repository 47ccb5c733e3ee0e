package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	// smallBody is the largest body of a request or reply that counts towards no
	// budget. The caps on requests and connections bound those.
	smallBody = 64 << 10
	// Each stepBytes of a body have stepTimeout to arrive.
	stepBytes   = 256 << 10
	stepTimeout = 5 * time.Second
	// maxValues bounds the fields and items of a body, each of which costs far
	// more memory than its few bytes.
	maxValues = 10_000
)

// readBody reads the whole body. A large one takes its share of the budget only
// after its start has come, so that declaring a length holds nothing.
func (c *call) readBody() ([]byte, error) {
	limit := c.settings.MaxRequestBytes
	if c.r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	if c.r.Body == http.NoBody {
		return nil, nil // net/http is watching for a hang-up already, and would take a deadline for one.
	}
	paced := &pacedBody{ReadCloser: c.r.Body, conn: http.NewResponseController(c.w)}
	paced.restart()
	body := http.MaxBytesReader(c.w, paced, limit)

	var data bytes.Buffer
	_, err := data.ReadFrom(io.LimitReader(body, smallBody+1))
	if err == nil && data.Len() > smallBody {
		err = c.readLarge(&data, body, paced)
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge(limit)
	}
	return data.Bytes(), err
}

// readLarge reserves room for all of a body at once: bodies that each held a
// part could wait for one another.
func (c *call) readLarge(data *bytes.Buffer, rest io.Reader, paced *pacedBody) error {
	size := c.r.ContentLength
	if size < 0 {
		size = c.settings.MaxRequestBytes
	}
	share := min(size, c.load.bodyBudget/2)
	wait, cancel := context.WithTimeout(c.ctx(), bodyWait)
	defer cancel()
	err := c.queue.bodies.Acquire(wait, share)
	if err == nil {
		if err = c.load.bodies.Acquire(wait, share); err != nil {
			c.queue.bodies.Release(share)
		}
	}
	paced.restart()
	if err != nil {
		// Many clients read no reply until they have sent everything.
		_, _ = io.Copy(io.Discard, rest)
		return api.Errorf(api.CodeOverloaded, "too many large requests at once: send fewer, and try again")
	}
	if c.r.ContentLength > 0 {
		data.Grow(int(size) - data.Len() + bytes.MinRead)
	}
	_, err = data.ReadFrom(rest)
	used := min(share, int64(data.Len()))
	for _, budget := range []*semaphore.Weighted{c.queue.bodies, c.load.bodies} {
		budget.Release(share - used)
		c.hold(func() { budget.Release(used) })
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

func (b *pacedBody) restart() { b.end, b.left = time.Now().Add(transferTimeout), 0 }

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.left <= 0 {
		b.left = stepBytes
		// net/http lifts the deadline at the end of the body.
		_ = b.conn.SetReadDeadline(time.Now().Add(min(stepTimeout, time.Until(b.end))))
	}
	n, err := b.ReadCloser.Read(p)
	b.left -= n
	return n, err
}

// tooManyValues counts the commas outside strings, before anything is built from data.
func tooManyValues(data []byte) bool {
	commas, quoted := 0, false
	for i := 0; i < len(data) && commas < maxValues; i++ {
		switch b := data[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case b == ',' && !quoted:
			commas++
		}
	}
	return commas >= maxValues
}
