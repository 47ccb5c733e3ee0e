package session

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// A session may hibernate at its timeout instead of ending. The timeout changes
// nothing in its lease, which has the later deadline from the start. So a daemon
// that finds such a session running after its timeout does what is left to do.
const (
	// maxTimeoutCheckpoints bounds those that are written at once. More would only slow each other, and the calls.
	maxTimeoutCheckpoints = 2
	// The pauses between a hibernation's tries add up to five minutes. A wait for other checkpoints is no try.
	maxHibernateTries = 15
	maxHibernatePause = 30 * time.Second
	// A try counts once more for each longTry that it takes, since others wait for its turn.
	longTry = 30 * time.Second
)

var errRenewed = errors.New("the session has been renewed")

// HibernateAfter has a session hibernate when that timeout of its lease has passed.
func (l *Lease) HibernateAfter(timeout time.Duration, settings *config.Settings) {
	l.WakeFor, l.KeepFor = timeout, time.Duration(settings.SnapshotSeconds)*time.Second
}

func (l *Lease) hibernates() bool { return l.WakeFor > 0 }

// endsAt is when the session ends, in whatever state it is.
func (l *Lease) endsAt() time.Time { return l.ExpiresAt.Add(l.KeepFor) }

// timedOut needs mu.
func (s *Session) timedOut() bool { return !s.timedOutAt.IsZero() }

func (s *Session) hasTimedOut() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timedOut()
}

// admitsCalls reports whether a call may begin without a wake. mu must be held.
func (s *Session) admitsCalls() bool { return s.state == Running && !s.timedOut() }

// watchTimeout runs for as long as the session does.
func (s *Session) watchTimeout() {
	timeLeft := func() time.Duration {
		if !s.lease.hibernates() { // A pause changes that.
			return math.MaxInt64
		}
		deadline := s.deadline()
		left := time.Until(deadline)
		if left <= 0 {
			s.timedOutAt = deadline
		}
		return left
	}
	for s.countDown(timeLeft) {
		ctx, renewed := context.WithCancel(s.life)
		s.host.Go(func() { s.keepHibernated(ctx) })
		_ = s.await(s.life, func() bool { return !s.timedOut() })
		renewed()
	}
}

// keepHibernated has the session on disk until ctx ends. A wake whose renewal fails leaves it running.
func (s *Session) keepHibernated(ctx context.Context) {
	// The empty change waits for a wake to finish, and frees the slot of a session that was on disk already.
	for s.hasTimedOut() && s.change(ctx, func(context.Context) error { return nil }) == nil {
		if s.State() == Running {
			s.hibernateOrEnd(ctx)
		}
		_ = s.await(ctx, func() bool { return s.state != Hibernated })
	}
}

// hibernateOrEnd gives running calls a moment to end. It ends a session that it cannot store.
func (s *Session) hibernateOrEnd(ctx context.Context) {
	_ = s.awaitCalls(ctx)
	for tries, pause := 0, time.Second; ; pause = min(2*pause, maxHibernatePause) {
		took, err := s.hibernateInTurn(ctx)
		if err == nil || ctx.Err() != nil || errors.Is(err, errRenewed) {
			return
		}
		if api.CodeOf(err) != api.CodeOverloaded {
			tries += 1 + int(took/longTry)
		}
		s.warn("hibernate a session at its timeout", err)
		if tries >= maxHibernateTries || api.CodeOf(err) == api.CodeDatasetNotFound { // A removed set never comes back.
			break
		}
		Sleep(ctx, pause)
	}
	_ = s.change(ctx, func(context.Context) error { // It fails only if there is nothing left to do.
		if s.hasTimedOut() && s.State() == Running {
			s.End(api.ReasonHibernationFailed)
		}
		return nil
	})
}

// hibernateInTurn also says for how long it has had its turn.
func (s *Session) hibernateInTurn(ctx context.Context) (time.Duration, error) {
	if s.host.timeouts.Acquire(ctx, 1) != nil {
		return 0, context.Cause(ctx)
	}
	defer s.host.timeouts.Release(1)
	began := time.Now()
	err := s.checkpoint(ctx, s.ID, 0, s.cutCalls)
	return time.Since(began), err
}

// cutCalls ends the calls and streams of a session that has timed out.
func (s *Session) cutCalls(ctx context.Context) error {
	if !s.hasTimedOut() {
		return errRenewed
	}
	if s.Lease().staysPaused() {
		return s.cutCallsWith(ctx, ErrPaused)
	}
	return s.cutCallsWith(ctx, api.Errorf(api.CodeSessionBusy,
		"session %s reached its timeout and hibernates, which ended this call: the next call wakes it (timeout_seconds)", s.ID))
}

func (s *Session) cutCallsWith(ctx context.Context, cause error) error {
	s.update(func() {
		s.cut(cause)
		s.uncut, s.cut = context.WithCancelCause(context.Background())
	})
	// One that waits for its own caller to read must not cost the session its state. It loses its link anyway.
	_ = s.awaitCalls(ctx)
	return context.Cause(ctx)
}

// onCut has cancel called if the session goes to disk at its timeout. Whatever
// counts in s.calls must use it, or it holds that checkpoint up.
func (s *Session) onCut(cancel context.CancelCauseFunc) (stop func() bool) {
	s.mu.Lock()
	uncut := s.uncut
	s.mu.Unlock()
	return context.AfterFunc(uncut, func() { cancel(context.Cause(uncut)) })
}
