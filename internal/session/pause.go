package session

import (
	"context"
	"errors"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// A session of E2B's protocol is paused while it is past a timeout at which it hibernates. So a pause
// only brings that timeout forward, and what holds for one holds for the other, also after a crash.

// ErrPaused refuses a call that may not wake a paused session, and a second pause.
var ErrPaused = api.Errorf(api.CodeSessionBusy, "the sandbox is paused: connect to it first")

func (l *Lease) staysPaused() bool { return l.E2B != nil && !l.E2B.AutoResume }

// AutoPauses reports whether the session hibernates at each timeout.
func (l *Lease) AutoPauses() bool { return l.hibernates() && !l.OnlyPaused }

// Paused reports whether the session is paused, or is being.
func (s *Session) Paused() bool { return s.hasTimedOut() }

// Pause ends the session's calls, stores it and frees its slot. If that fails, it goes on with the time that it had.
func (s *Session) Pause(ctx context.Context) error {
	var left time.Duration
	err := s.change(ctx, func(ctx context.Context) error {
		if s.hasTimedOut() {
			return ErrPaused
		}
		old := s.Lease()
		next := *old
		left, next.ExpiresAt = max(time.Until(old.ExpiresAt), time.Second), time.Now()
		if !old.hibernates() {
			next.OnlyPaused = true
			next.HibernateAfter(left, s.host.Settings())
		}
		if err := s.takeSteps(ctx, []leaseStep{s.saveRecord, s.setDeadline}, old, &next); err != nil {
			return err
		}
		s.update(func() { s.lease, s.timedOutAt = &next, next.ExpiresAt })
		return nil
	})
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if err = s.checkpoint(ctx, s.ID, 0, s.cutCalls); err == nil || errors.Is(err, errRenewed) {
		return nil
	}
	s.warn("resume after a pause that has failed", s.change(ctx, func(ctx context.Context) error { return s.apply(ctx, Update{Timeout: left}) }))
	return err
}

// Resume wakes the session if it is paused, and reports whether it was. The session then has at least timeout left.
func (s *Session) Resume(ctx context.Context, timeout time.Duration) (wasPaused bool, err error) {
	err = s.change(ctx, func(ctx context.Context) error {
		if wasPaused = s.hasTimedOut(); wasPaused {
			if err := s.restore(ctx); err != nil {
				return err
			}
		} else if time.Until(s.Lease().ExpiresAt) >= timeout {
			return nil
		}
		return s.apply(ctx, Update{Timeout: timeout})
	})
	return wasPaused, err
}
