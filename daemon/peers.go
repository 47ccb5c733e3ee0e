package daemon

import (
	"context"
	"slices"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// HoldsIdempotencyKey reports whether a live session of the caller's was made with that key.
func (d *Daemon) HoldsIdempotencyKey(ctx context.Context, key string) bool {
	wanted := digest([]byte(key))
	return slices.ContainsFunc(d.sessions.live(), func(s *session.Session) bool {
		l := s.Lease()
		return l.Idempotency.Key == wanted && tenant.MayUse(ctx, l.Owner)
	})
}

// NamedSnapshot describes the caller's snapshot of that name, or gives the zero value.
func (d *Daemon) NamedSnapshot(ctx context.Context, name string) (api.Snapshot, error) {
	named, err := d.snapshots.Named(ctx, name)
	return named, session.BackendError(ctx, err)
}

// UnnameSnapshot takes a name from the caller's snapshot id, if that still has it.
func (d *Daemon) UnnameSnapshot(ctx context.Context, name, id string) error {
	return session.BackendError(ctx, d.snapshots.Unname(ctx, name, id))
}

// Serving ends when a stop ends the streams that would never end by themselves.
func (d *Daemon) Serving() context.Context { return d.shared.Serving() }
