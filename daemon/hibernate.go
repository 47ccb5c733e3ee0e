package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// A session is hibernated exactly while there is a checkpoint under its id. No
// call is served between the checkpoint and the stop, nor between the restore
// and the checkpoint's end. So after a crash the checkpoint is the truth.

// Hibernate moves a session to disk. The next call that needs it wakes it.
func (d *Daemon) Hibernate(ctx context.Context, id string) (api.Session, error) {
	s, err := d.find(id)
	if err != nil {
		return api.Session{}, err
	}
	d.describe(ctx, s) // It notes the disk's use, which nobody can be asked for later.
	if err := s.alone(ctx, func() error { return d.hibernate(s) }); err != nil {
		return api.Session{}, backendError(ctx, err)
	}
	return d.describe(ctx, s), nil
}

func (d *Daemon) hibernate(s *session) error {
	if s.hibernated.Load() {
		return nil
	}
	if err := d.checkpoint(s, s.ID, time.Time{}); err != nil {
		d.relink(s)
		return err
	}
	s.hibernated.Store(true)
	d.log.Info("session hibernated", "session", s.ID)
	if err := d.halt(s.sandbox); err != nil {
		d.log.Warn("stop a hibernated sandbox", "session", s.ID, "error", err) // Waking tries again.
	}
	return nil
}

// halt removes all of a sandbox but its record and its checkpoint.
func (d *Daemon) halt(sb *sandbox) error {
	ctx := context.WithoutCancel(d.life)
	sb.closeLink()
	err := d.runtime.Kill(sb.ID)
	if err == nil {
		err = d.network.Detach(ctx, sb.ID)
	}
	if err == nil {
		err = d.runtime.Stop(ctx, sb.ID)
	}
	sb.halted = err == nil
	return err
}

// wake restores a session if it is hibernated. If that fails, it stays so.
func (d *Daemon) wake(s *session) error {
	if !s.hibernated.Load() {
		return nil
	}
	d.inFlight.Add(1)
	defer d.inFlight.Add(-1)
	c, _, err := d.load(s.ID, "the stored state of session")
	if err == nil && !s.halted {
		err = d.halt(s.sandbox)
	}
	if err == nil {
		err = d.boots.Acquire(s.life, 1)
	}
	if err != nil {
		return err
	}
	defer d.boots.Release(1)
	s.halted = false
	l := s.lease.Load()
	if err = d.start(s.sandbox, c, l); err == nil {
		err = errors.Join(d.setDeadline(s.life, s.sandbox, l), d.fence(s.life, s.sandbox, l))
	}
	if err == nil {
		err = d.runtime.DropCheckpoint(s.ID)
	}
	if err != nil && d.runtime.HasCheckpoint(s.ID) {
		return api.Errorf(api.CodeBackend, "wake session %s: %v: it is still stored, so try again", s.ID, errors.Join(err, d.halt(s.sandbox)))
	}
	s.hibernated.Store(false)
	s.activity.change(0, true)
	d.keep(s.sandbox)
	d.log.Info("session woken", "session", s.ID)
	d.background(func() {
		// If this fails, the sweep mends it.
		_ = s.change(func() error {
			if s.hibernated.Load() {
				return nil
			}
			return d.runtime.RemoveCheckpoint(d.life, s.ID)
		})
	})
	return nil
}

// enter lets a call through the session's gate, and wakes the session for it.
func (d *Daemon) enter(ctx context.Context, s *session) (leave func(), err error) {
	s.noteUse()
	if s.gate.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	if s.hibernated.Load() {
		err = s.change(func() error { return d.wake(s) })
	}
	if err != nil {
		s.gate.Release(1)
		return nil, backendError(ctx, err)
	}
	return func() { s.gate.Release(1) }, nil
}

// hibernateWhenIdle runs for as long as the session does.
func (d *Daemon) hibernateWhenIdle(s *session, idle time.Duration) {
	idleFor := func() time.Duration { return time.Since(time.Unix(0, s.lastUse.Load())) }
	for wait := idle; sleep(s.life, wait); {
		if wait = idle - idleFor(); wait > 0 {
			continue
		}
		wait = idle
		if s.hibernated.Load() || !s.gate.TryAcquire(gateWidth) {
			continue
		}
		err := s.change(func() error {
			ctx, cancel := context.WithTimeout(s.life, s.slack())
			defer cancel()
			busy := true // A guest that does not answer is.
			_ = s.tell(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Busy(ctx, &busy) })
			if busy || idleFor() < idle {
				return nil
			}
			d.describe(ctx, s)
			return d.hibernate(s)
		})
		s.gate.Release(gateWidth)
		if err != nil && s.life.Err() == nil {
			d.log.Warn("hibernate an idle session", "session", s.ID, "error", err)
		}
	}
}
