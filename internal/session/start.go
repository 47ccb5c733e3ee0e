package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// bootTimeout bounds a start, with room for a host that is overloaded. A template's restore needs
// all of it too: a slow one looks like one that hangs, and one that is given up loses the template.
const bootTimeout = time.Minute

// ErrBootMemory marks a boot that failed for want of memory.
var ErrBootMemory = errors.New("ask for more memory_mb, or free memory on the host")

// Boot starts the sandbox, as a copy of from unless that is the zero value, and
// waits for its guest. If that fails, the session has ended.
func (s *Session) Boot(ctx context.Context, from snapshot.Checkpoint) error {
	s.bootsFor.Store(tenant.KeyOf(ctx))
	err := s.change(ctx, func(ctx context.Context) error {
		if err := s.start(ctx, from); err != nil {
			return err
		}
		s.watchLink()
		if from.Checkpoint == nil {
			return nil
		}
		// A copy needs random numbers of its own.
		return s.callGuest(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Forked(ctx) })
	})
	if err == nil {
		return nil
	}
	defer s.End(Deleted)
	if api.CodeOf(err) == api.CodeCPUMismatch {
		return err
	} else if s.causeOfDeath() == api.ReasonOutOfMemory {
		return fmt.Errorf("%w: %w", err, ErrBootMemory)
	}
	return fmt.Errorf("%w: see containerd's log, and check that this host can run gVisor", err)
}

// start boots or restores the sandbox. ctx ends only the wait for a turn:
// containerd does not always clean up after a call that is cancelled.
func (s *Session) start(ctx context.Context, from snapshot.Checkpoint) error {
	release, err := s.host.boots.Acquire(ctx, s.ID)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bootTimeout)
	defer cancel()
	sb := s.liveSandbox()
	if err := s.host.Runtime.Create(ctx, sb, from.Checkpoint, s.record(s.Lease())); err != nil {
		return err
	}
	if from.Checkpoint != nil {
		s.restoredBytes.Store(int64(from.HeldMB) * mb)
		s.restoredFrom.Store(from.Bytes)
	}
	if from.Template {
		s.fromTemplate.Store(true)
	} else if from.Checkpoint != nil {
		s.MarkBackground()
	}
	attach := func(pid int) (string, error) {
		resolvConf, err := s.host.Network.Attach(ctx, s.ID, pid)
		if err != nil {
			return "", api.Errorf(api.CodeBackend, "connect the session to the network: %v", err)
		}
		return resolvConf, nil
	}
	return s.connect(ctx, func() error { return s.host.Runtime.Start(ctx, sb, from.Checkpoint, attach) })
}

// Park has a sandbox that has booted wait for a create, on whatever CPU the
// sessions leave. If that fails, it has ended.
func (s *Session) Park() error {
	if err := s.host.Runtime.Yield(s.ID, true); err != nil {
		s.End(Deleted)
		return err
	}
	return s.moveTo(Pooled)
}

// WarmUp starts the guest's warm Python, and reports whether it has one.
func (s *Session) WarmUp() (warm bool) {
	// On a busy host a pooled sandbox gets little CPU. Without a warm Python it serves all the same.
	_ = s.callGuestWithin(s.life, 10*time.Minute, func(ctx context.Context, guest *link.Client) (err error) {
		warm, err = guest.WarmUp(ctx, s.host.Settings().Shell)
		return err
	})
	return warm
}

// Grant makes a sandbox that has booted, or is pooled, a caller's. If that
// fails, the session has ended.
func (s *Session) Grant(ctx context.Context, l *Lease) error {
	keys := s.host.Settings().Keys
	key, _ := keys.Find(l.Owner)
	err := s.change(ctx, func(ctx context.Context) error {
		// From here on the record may hold the lease, so the end leaves a tombstone.
		s.update(func() { s.lease, s.lastUse = l, l.CreatedAt })
		answer := ctx
		if s.State() == Pooled {
			// One that has died or hangs must cost the caller little.
			var cancel context.CancelFunc
			answer, cancel = context.WithTimeout(ctx, time.Second)
			defer cancel()
			if err := s.host.Runtime.Yield(s.ID, false); err != nil {
				return err
			}
		}
		if err := s.setDeadline(answer, l); err != nil {
			return err
		}
		if err := s.openServices(answer, l); err != nil {
			return err
		}
		if err := s.setAllowList(ctx, l); err != nil {
			return err
		}
		// A caller that has hung up would never learn the id.
		if err := errors.Join(s.saveRecord(context.WithoutCancel(ctx), s.Lease()), ctx.Err()); err != nil {
			return err
		}
		return s.moveTo(Running)
	})
	if err != nil {
		s.End(Deleted)
		return err
	}
	if now, _ := keys.Find(l.Owner); now != key { // It was not yet live when the change was noticed.
		s.FollowKey()
	}
	s.watch()
	return nil
}

// watch starts the background work of a live session.
func (s *Session) watch() {
	s.Sample()
	s.host.Go(s.expire)
	s.host.Go(s.keepRepaired)
	s.host.Go(s.watchMemory)
	if s.Lease().RenewFor > 0 {
		s.host.Go(s.saveRenewals)
	}
	if len(s.Lease().Services) > 0 {
		s.host.Go(s.serveServices)
	}
	if s.Lease().hibernates() || s.Lease().E2B != nil {
		s.host.Go(s.watchTimeout)
	}
	if idle := time.Duration(s.host.Settings().HibernateSeconds) * time.Second; idle > 0 {
		s.host.Go(func() { s.hibernateWhenIdle(idle) })
	}
}

// Recover takes over a sandbox that an earlier daemon has left with that lease,
// before anything else can find it. If it is to end, OnEnd hears of that.
func (s *Session) Recover(l *Lease) {
	state := Running
	if s.host.Runtime.HasCheckpoint(s.ID) {
		state = Hibernated
	}
	s.update(func() {
		// The last daemon may have died in the middle of anything.
		s.lease, s.stale, s.background = l, true, true
		if l.hibernates() && !time.Now().Before(l.ExpiresAt) {
			s.timedOutAt = l.ExpiresAt
		}
		_ = s.setState(state) // Nothing can have ended it.
	})
	s.limits.shape = s.shapeUnder(l)
	switch reason, ended := s.tombstone(); {
	case ended:
		s.End(reason)
	case time.Now().After(l.endsAt()):
		s.End(api.ReasonExpired)
	case state == Running && !s.host.Runtime.Alive(s.ID):
		s.End(s.causeOfDeath())
	default:
		s.Log().Info("session recovered", "expires_at", l.ExpiresAt, "hibernated", state == Hibernated)
		if state == Running {
			s.watchLink()
			s.restoreMemoryLimit()
			s.limitCPU(0)
			s.warn("reset the CPU weight", s.unlessDead(s.host.Runtime.Yield(s.ID, false))) // Keys may have been turned off.
		}
		s.watch()
	}
}
