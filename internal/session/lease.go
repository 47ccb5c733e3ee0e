package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/netns"
)

// saveInterval spaces the saves of renewals, so that no call waits for a disk.
// A crash forgets at most this much use.
const saveInterval = time.Second

// Lease gives the lease, or nil if there never was one. It must not be changed.
func (s *Session) Lease() *Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease
}

// Update gives the session that timeout from now, unless it is 0, and that
// allow-list, unless it is nil. It changes all or nothing, and does not wake the session.
func (s *Session) Update(ctx context.Context, timeout time.Duration, allowHosts []string) error {
	return s.change(ctx, func(ctx context.Context) error {
		old := s.Lease()
		next := *old
		steps := []func(context.Context, *Lease) error{s.saveRecord}
		if timeout > 0 {
			if next.ExpiresAt = time.Now().Add(timeout); next.RenewFor > 0 {
				next.RenewFor = timeout
			}
			steps = append(steps, s.setDeadline)
		}
		// The list comes last, since a connection that it has cut stays cut.
		if allowHosts != nil {
			next.AllowHosts = allowHosts
			steps = append(steps, s.setAllowList)
		}
		// A step that is cancelled could take effect after its undoing.
		ctx = context.WithoutCancel(ctx)
		for i, step := range steps {
			if err := step(ctx, &next); err != nil {
				// A step that has failed may have taken effect too. What cannot be undone at once, repair will.
				for _, step := range slices.Backward(steps[:i+1]) {
					brief, cancel := context.WithTimeout(ctx, time.Second)
					_ = step(brief, old)
					cancel()
				}
				return s.markStale(err)
			}
		}
		// If the old deadline has passed meanwhile, expire may have seen that.
		var late bool
		if s.update(func() { late, s.lease = s.timeLeft() <= 0, &next }); late {
			s.End(api.ReasonExpired)
		}
		return context.Cause(s.life)
	})
}

func (s *Session) saveRecord(ctx context.Context, l *Lease) error {
	if l.OneShot {
		return nil
	}
	return s.host.Runtime.SaveRecord(ctx, s.ID, s.record(l))
}

// setDeadline tells the host and the guest, which end a session while no daemon runs.
func (s *Session) setDeadline(ctx context.Context, l *Lease) error {
	if s.State() == Hibernated {
		return nil
	}
	if err := s.host.Runtime.SetDeadline(s.ID, l.ExpiresAt); err != nil {
		return err
	}
	return s.callGuest(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Lease(ctx, l.ExpiresAt) })
}

// setAllowList applies a lease to the sandbox's network, if it has one.
func (s *Session) setAllowList(ctx context.Context, l *Lease) error {
	if !s.Shape.Network || s.State() == Hibernated {
		return nil
	}
	return s.host.Network.Allow(ctx, s.ID, l.AllowList(s.host.Settings()))
}

// AllowList gives what the lease lets its session reach. If in doubt, that is nothing.
func (l *Lease) AllowList(settings *config.Settings) netns.AllowList {
	if !settings.Network {
		return netns.AllowList{}
	}
	list, _ := netns.ParseAllowList(l.AllowHosts)
	return list
}

// deadline counts the use that has not yet been saved. A call that runs is use
// all along. mu must be held.
func (s *Session) deadline() time.Time {
	lastUse := s.lastUse
	if s.calls > 0 {
		lastUse = time.Now()
	}
	if renewed := lastUse.Add(s.lease.RenewFor); s.lease.RenewFor > 0 && renewed.After(s.lease.ExpiresAt) {
		return renewed
	}
	return s.lease.ExpiresAt
}

func (s *Session) timeLeft() time.Duration { return time.Until(s.deadline()) }

// expire ends the session at its deadline. It waits for nothing else.
func (s *Session) expire() {
	for s.life.Err() == nil {
		s.mu.Lock()
		l, left := s.lease, s.timeLeft()
		s.mu.Unlock()
		if left <= 0 {
			s.End(api.ReasonExpired)
			return
		}
		wait, cancel := context.WithTimeout(s.life, left)
		_ = s.await(wait, func() bool { return s.lease != l })
		cancel()
	}
}

// saveRenewals moves the lease's deadline to where use has put it.
func (s *Session) saveRenewals() {
	for s.await(s.life, func() bool { return s.calls > 0 || s.deadline().After(s.lease.ExpiresAt) }) == nil {
		s.warn("save a renewal", s.change(s.life, func(ctx context.Context) error {
			next := *s.Lease()
			s.update(func() { next.ExpiresAt, s.lease = s.deadline(), &next })
			brief, cancel := context.WithTimeout(ctx, saveInterval)
			defer cancel()
			return s.markStale(errors.Join(s.setDeadline(brief, &next), s.saveRecord(ctx, &next)))
		}))
		Sleep(s.life, saveInterval)
	}
}

// markStale passes err on. If there is one, repair has work to do.
func (s *Session) markStale(err error) error {
	if err != nil {
		s.update(func() { s.stale = true })
	}
	return err
}

// keepRepaired repeats a repair, less and less often, until it succeeds.
func (s *Session) keepRepaired() {
	for pause := time.Second; s.await(s.life, func() bool { return s.stale }) == nil; Sleep(s.life, pause) {
		err := s.change(s.life, s.repair)
		s.warn("repair a session", err)
		if pause = min(2*pause, time.Minute); err == nil {
			pause = time.Second
		}
	}
}

// repair makes the host agree with the state and the lease, if it may not.
func (s *Session) repair(ctx context.Context) error {
	var stale bool
	if s.update(func() { stale, s.stale = s.stale, false }); !stale {
		return nil
	}
	l := s.Lease()
	if s.State() == Hibernated {
		return s.markStale(errors.Join(s.stop(), s.saveRecord(ctx, l)))
	}
	err := s.setAllowList(ctx, l)
	brief, cancel := context.WithTimeout(ctx, s.slack())
	defer cancel()
	return s.markStale(errors.Join(err, s.setDeadline(brief, l), s.saveRecord(ctx, l)))
}
