package session

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Where sandboxes cannot outlive their daemon, as in a pod, it suspends them when it stops. That is a
// hibernation whose note tells the next daemon to wake the session without waiting for a call.

var errSuspended = api.Errorf(api.CodeSessionBusy, "the daemon is being replaced, which has ended this call (SANDBOX_STOP_SECONDS)")

// BeginSuspend keeps sessions from waking, and lets them be stored beyond the quotas. It cannot be undone.
func (h *Host) BeginSuspend() {
	h.suspending.Store(true)
	h.Snapshots.LiftQuotas()
}

// Suspend ends the session's calls and hibernates it. It follows BeginSuspend.
func (s *Session) Suspend(ctx context.Context) error {
	err := s.change(ctx, func(context.Context) error { return nil }) // This waits for a wake that has begun.
	if err == nil {
		err = s.checkpoint(ctx, s.ID, 0, func(ctx context.Context) error {
			return s.cutCallsWith(ctx, errSuspended)
		})
	}
	if s.State() == Ended {
		return nil
	}
	return err
}

// WakeIfSuspended wakes a session that an earlier daemon has suspended, unless it has timed out since.
func (s *Session) WakeIfSuspended(ctx context.Context) {
	if s.State() != Hibernated || ctx.Err() != nil {
		return
	}
	s.warn("wake a suspended session", s.change(ctx, func(ctx context.Context) error {
		if s.hasTimedOut() || !s.host.Snapshots.IsSuspended(s.ID) {
			return nil
		}
		return s.restore(ctx)
	}))
}
