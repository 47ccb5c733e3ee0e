package mcp

import (
	"cmp"
	"context"
	"errors"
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
	lost api.Reason
}

// get gives a live session, and why its forerunner ended if it had one. Asking
// before a call, and not retrying after it, means that no code ever runs twice.
func (b *sandbox) get(ctx context.Context) (_ *client.Session, lost api.Reason, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.session != nil {
		_, err := b.session.Get(ctx)
		refusal, ok := errors.AsType[*api.Error](err)
		if !ok || (refusal.Code != api.CodeSessionEnded && refusal.Code != api.CodeSessionNotFound) {
			return b.session, "", err
		}
		b.release()
		b.session, b.lost = nil, cmp.Or(refusal.Reason, "unknown")
	}
	session, release, err := b.open(ctx)
	if err != nil {
		return nil, "", fmt.Errorf("make the sandbox: %w", err)
	}
	lost = b.lost
	b.session, b.release, b.lost = session, release, ""
	return session, lost, nil
}

func (b *sandbox) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.session != nil {
		b.release()
	}
}
