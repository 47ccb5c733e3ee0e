package mcp

import (
	"context"
	"fmt"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// sandbox holds the session that the tools share.
type sandbox struct {
	open Opener

	mu      sync.Mutex
	session *client.Session
	release func()
	// lost is why the last session ended, until the model has been told.
	lost error
}

// get gives a live session, and why its forerunner ended if it had one. Asking
// before a call, and not retrying after it, means that no code ever runs twice.
func (b *sandbox) get(ctx context.Context) (_ *client.Session, lost, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.session != nil {
		_, err := b.session.Get(ctx)
		if code := api.CodeOf(err); code != api.CodeSessionEnded && code != api.CodeSessionNotFound {
			return b.session, nil, err
		}
		b.release()
		b.session, b.lost = nil, err
	}
	session, release, err := b.open(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("make the sandbox: %w", err)
	}
	lost = b.lost
	b.session, b.release, b.lost = session, release, nil
	return session, lost, nil
}

func (b *sandbox) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.session != nil {
		b.release()
	}
}
