package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// verdictWait bounds the wait to learn why a link ended under a call.
const verdictWait = 5 * time.Second

// call gives f the link of a session when its turn has come. The guest has
// limit to answer, and then what attend allows it.
func (d *Daemon) call(ctx context.Context, s *session, limit time.Duration, f func(context.Context, *link.Client) error) error {
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	leave, err := d.enter(ctx, s)
	if err != nil {
		return err
	}
	defer leave()

	if s.calls.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer s.calls.Release(1)
	if d.calls.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer d.calls.Release(1)

	d.inFlight.Add(1)
	defer d.inFlight.Add(-1)
	defer d.pool.noteBusy()
	deadline := time.Now().Add(limit)
	go func() {
		if d.attend(ctx, s, deadline) {
			cancel(api.Errorf(api.CodeBackend, "session %s gave no answer within %v: delete it and make a new one", s.ID, limit.Round(time.Second)))
		}
	}()
	return d.use(ctx, s, f)
}

// shortTimeout bounds a call that runs no command, and whose content is in memory.
const shortTimeout = 20 * time.Second

func (d *Daemon) shortCall(ctx context.Context, id string, f func(context.Context, *link.Client) error) error {
	s, err := d.find(id)
	if err != nil {
		return err
	}
	return d.call(ctx, s, shortTimeout, f)
}

// bind gives a context that also ends with the sandbox, and for the same cause.
func (sb *sandbox) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unbind := context.AfterFunc(sb.life, func() { cancel(context.Cause(sb.life)) })
	return ctx, func(cause error) { unbind(); cancel(cause) }
}

// use gives f the link on a caller's behalf.
func (d *Daemon) use(ctx context.Context, s *session, f func(context.Context, *link.Client) error) error {
	s.activity.change(+1, false)
	defer s.activity.change(-1, false)
	defer s.noteUse()
	client, err := s.awaitLink(ctx)
	if err != nil {
		return err
	}
	if err = f(ctx, client); err == nil || api.CodeOf(err) != "" {
		return err
	}
	return s.explainBreak(ctx, err)
}

// tell makes a short call of the daemon's own, which waits behind no caller's.
func (sb *sandbox) tell(ctx context.Context, f func(context.Context, *link.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, overtime)
	defer cancel()
	defer context.AfterFunc(sb.life, cancel)()
	client, err := sb.awaitLink(ctx)
	if err == nil {
		err = f(ctx, client)
	}
	if err != nil {
		return fmt.Errorf("call the guest of %s: %w", sb.ID, err)
	}
	return nil
}

// slack is ample for a guest to do a small thing. It shares the session's CPU
// with the code.
func (sb *sandbox) slack() time.Duration {
	return time.Second + time.Duration(float64(2*time.Second)/min(sb.Shape.CPUs, 1))
}

// uploadTime is ample for a guest to take in that many bytes.
func (sb *sandbox) uploadTime(bytes int) time.Duration {
	return sb.slack() * time.Duration(bytes>>20) / 8
}

// explainBreak names the cause of a call that broke off. Most often the sandbox
// is dying, and its end will say why.
func (s *session) explainBreak(ctx context.Context, err error) error {
	wait, cancel := context.WithTimeout(ctx, verdictWait)
	defer cancel()
	if client, waitErr := s.awaitLink(wait); waitErr == nil {
		// A link that has broken takes a moment to be seen as closed.
		select {
		case <-client.Closed():
			_, _ = s.awaitLink(wait)
		case <-wait.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
	if s.life.Err() != nil {
		return context.Cause(s.life)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return api.Errorf(api.CodeBackend, "the call to session %s broke off (%v): try again, or make a new session", s.ID, err)
}
