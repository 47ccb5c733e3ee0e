package guest

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// until gives a context that ends when read, which reads the rest of a call, returns.
func until(read func()) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		read()
	}()
	return ctx
}

// untilHangUp ends when the daemon, which has sent all of a call, closes it.
func untilHangUp(s *link.Stream) context.Context { return until(s.AwaitClose) }
