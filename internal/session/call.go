package session

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

const (
	// shortTimeout bounds a call that runs no command, and whose content is in memory.
	shortTimeout = 20 * time.Second
	// slotWait bounds the wait for one of the host's slots.
	slotWait = time.Minute
	// stallTimeout is how long a stream may wait for its guest to begin, and a transfer to move.
	stallTimeout = time.Minute
	// causeWait bounds the wait to learn why a link ended under a call.
	causeWait = 5 * time.Second
)

// ErrContextBusy says that a cell's time ran out before its context was free.
var ErrContextBusy = errors.New("the context was busy")

var errNoSlot = api.Errorf(api.CodeOverloaded, "no slot for this call came free within %v: send fewer at once, or raise SANDBOX_MAX_CONCURRENCY", slotWait)

// SilenceError is that of a call that its guest has not answered in time.
type SilenceError struct{ error }

func (e SilenceError) Unwrap() error { return e.error }

// Func is a call to the guest.
type Func func(context.Context, *link.Client) error

// Call makes a call that is soon over, and sends that many bytes beyond a small
// request. It never waits behind commands.
func (s *Session) Call(ctx context.Context, bytes int, f Func) error {
	defer noteWaited(ctx, time.Now())
	return s.call(ctx, s.host.shortCalls, s.uploadTime(bytes)+shortTimeout, f)
}

// Exec runs a command, unless starting, which it calls just before, fails. A cell's wait for its
// context counts against its timeout.
func (s *Session) Exec(ctx context.Context, cmd link.Command, stdout, stderr io.Writer, starting func() error) (exit link.Exit, err error) {
	defer noteWaited(ctx, time.Now())
	cmd.SandboxCPU = s.totalCPU
	limit := s.uploadTime(len(cmd.Source) + len(cmd.Stdin))
	if cmd.Context != "" {
		deadline := time.Now().Add(cmd.Timeout)
		wait, cancel := context.WithDeadlineCause(ctx, deadline, ErrContextBusy)
		defer cancel()
		release, err := s.contexts.Acquire(wait, cmd.Context)
		if err != nil {
			return exit, err
		}
		defer release()
		cmd.Timeout = max(time.Until(deadline), time.Millisecond)
		limit += link.InterruptGrace
	}
	err = s.call(ctx, s.host.commands, limit+cmd.Timeout, func(ctx context.Context, guest *link.Client) (err error) {
		if err := starting(); err != nil {
			return err
		}
		defer s.BeginCommand(cmd.Label())()
		overruns := s.overruns.Load()
		if exit, err = guest.Exec(ctx, cmd, stdout, stderr); exit.Background || err != nil {
			s.MarkBackground()
		}
		if cmd.Context == "" { // For a cell, that status would say that its variables are lost.
			exit = s.judgeMemory(exit, overruns)
		}
		if exit.Warm || cmd.IsPython() {
			s.host.OnPython()
		}
		return err
	})
	return exit, err
}

// call gives f the link when a slot is free. The guest has limit to answer, and
// then what watchCall allows it.
func (s *Session) call(ctx context.Context, slots *tenant.Queue, limit time.Duration, f Func) error {
	return s.enter(ctx, func(ctx context.Context, cancel context.CancelCauseFunc) error {
		wait, stop := context.WithTimeoutCause(ctx, slotWait, errNoSlot)
		defer stop()
		queued := time.Now()
		release, err := slots.Acquire(wait, s.ID)
		if s.host.OnQueued(time.Since(queued)); err != nil {
			return err
		}
		defer release()
		defer s.host.Work.Begin()()
		deadline := time.Now().Add(limit)
		s.host.Go(func() {
			if s.watchCall(ctx, deadline) {
				cancel(SilenceError{api.Errorf(api.CodeBackend, "session %s gave no answer within %v: delete it and make a new one", s.ID, limit.Round(time.Second))})
			}
		})
		return s.use(ctx, f)
	})
}

// Stream is like Call, but has no deadline and takes no slot. f calls begun when
// the guest has answered. From then on only the caller, the session's end or
// the daemon's stop ends it.
func (s *Session) Stream(ctx context.Context, f func(ctx context.Context, guest *link.Client, begun func()) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.host.serving, func() { cancel(errStopping) })()
	return s.stream(ctx, func(ctx context.Context, guest *link.Client, stall *time.Timer) error {
		return f(ctx, guest, func() { stall.Stop() })
	})
}

// Transfer is a stream that ends by itself, so the daemon's stop waits for it.
// It must keep moving, and f calls moved whenever it has.
func (s *Session) Transfer(ctx context.Context, f func(ctx context.Context, guest *link.Client, moved func()) error) error {
	return s.stream(ctx, func(ctx context.Context, guest *link.Client, stall *time.Timer) error {
		defer s.host.Work.Begin()()
		return f(ctx, guest, func() { stall.Reset(stallTimeout) })
	})
}

func (s *Session) stream(ctx context.Context, f func(ctx context.Context, guest *link.Client, stall *time.Timer) error) error {
	if !s.streams.TryAcquire(1) {
		return api.Errorf(api.CodeLimitReached, "a session has at most %d streams open: close one", api.MaxStreams)
	}
	defer s.streams.Release(1)
	return s.enter(ctx, func(ctx context.Context, cancel context.CancelCauseFunc) error {
		stall := time.AfterFunc(stallTimeout, func() {
			cancel(api.Errorf(api.CodeBackend, "session %s moved no data for %v", s.ID, stallTimeout))
		})
		defer stall.Stop()
		return s.use(ctx, func(ctx context.Context, guest *link.Client) error { return f(ctx, guest, stall) })
	})
}

// enter runs f while the session is Running, and wakes it for that. No
// checkpoint is written until f returns.
func (s *Session) enter(ctx context.Context, f func(context.Context, context.CancelCauseFunc) error) error {
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	entered := false
	try := func() {
		if s.lastUse, entered = time.Now(), s.admitsCalls(); entered {
			s.calls++
		}
	}
	for s.update(try); !entered; {
		// It tries again before the next change can begin, so none overtakes it.
		err := s.change(ctx, func(ctx context.Context) error {
			defer s.update(try)
			return s.wake(ctx)
		})
		if err != nil && !entered {
			return err
		}
	}
	defer s.update(func() { s.calls, s.lastUse = s.calls-1, time.Now() })
	defer s.onCut(cancel)()
	return f(ctx, cancel)
}

// use gives f the link on a caller's behalf.
func (s *Session) use(ctx context.Context, f Func) error {
	guest, err := s.awaitLink(ctx)
	if err != nil {
		return err
	}
	if err = f(ctx, guest); err == nil || api.CodeOf(err) != "" {
		return err
	}
	return s.explainBreak(ctx, guest, err)
}

// explainBreak names the cause of a call that broke off. Most often the sandbox
// is dying, and its end will say why.
func (s *Session) explainBreak(ctx context.Context, guest *link.Client, err error) error {
	wait, cancel := context.WithTimeout(ctx, causeWait)
	defer cancel()
	// A link that has broken takes a moment to be seen as closed.
	select {
	case <-guest.Closed():
		_, _ = s.awaitLink(wait)
	case <-wait.Done():
	case <-time.After(100 * time.Millisecond):
	}
	if s.life.Err() != nil {
		return context.Cause(s.life)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return api.Errorf(api.CodeBackend, "the call to session %s broke off (%v): try again, or make a new session", s.ID, err)
}

// MarkBackground notes that code may go on running between calls.
func (s *Session) MarkBackground() { s.update(func() { s.background = true }) }

func (s *Session) hasBackground() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.background
}

// uploadTime is ample for a guest to take in that many bytes.
func (s *Session) uploadTime(bytes int) time.Duration {
	return s.slack() * time.Duration(bytes>>20) / 8
}
