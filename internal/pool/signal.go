package pool

import (
	"context"
	"time"
)

// interval is how soon a new image is noticed, or a failure is tried again.
const interval = 5 * time.Second

// signal tells one goroutine that something has changed.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await returns at a signal, after interval, or when ctx ends.
func (s signal) await(ctx context.Context) {
	select {
	case <-s:
	case <-time.After(interval):
	case <-ctx.Done():
	}
}
