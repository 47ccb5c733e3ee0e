package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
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

// Update is a change of a lease. What is zero stays as it is.
type Update struct {
	// Timeout counts from now.
	Timeout    time.Duration
	AllowHosts []string
	// AllowAll removes the list.
	AllowAll bool
	MemoryMB int
	CPUs     float64
}

// Update changes all or nothing, and does not wake the session.
func (s *Session) Update(ctx context.Context, u Update) error {
	return s.change(ctx, func(ctx context.Context) error {
		if u.Timeout > 0 && s.Lease().E2B != nil && s.hasTimedOut() { // It would end the pause.
			return ErrPaused
		}
		return s.apply(ctx, u)
	})
}

// leaseStep has one part of the host follow a lease.
type leaseStep func(context.Context, *Lease) error

// apply is Update within a change.
func (s *Session) apply(ctx context.Context, u Update) error {
	old := s.Lease()
	next := *old
	steps := []leaseStep{s.saveRecord}
	if u.MemoryMB != 0 || u.CPUs != 0 {
		if err := s.grow(&next, u); err != nil {
			return err
		}
		steps = append(steps, s.setLimits)
	}
	if u.Timeout > 0 {
		now := time.Now()
		if next.ExpiresAt = s.host.limitRenewal(old, now.Add(u.Timeout)); !next.ExpiresAt.After(now) {
			return errNoRenewal
		}
		if err := s.takeSlot(); err != nil {
			return err
		}
		if next.RenewFor > 0 {
			next.RenewFor = u.Timeout
		}
		if next.OnlyPaused {
			next.KeepFor, next.WakeFor, next.OnlyPaused = 0, 0, false
		} else if next.hibernates() {
			next.HibernateAfter(u.Timeout, s.host.Settings())
		}
		steps = append(steps, s.setDeadline)
	}
	if u.MemoryMB != 0 {
		if err := s.chargeGrowth(&next); err != nil {
			return err
		}
		defer s.settleCharge()
	}
	// The list comes last, since a connection that it has cut stays cut.
	if u.AllowHosts != nil || u.AllowAll {
		next.AllowHosts = u.AllowHosts
		steps = append(steps, s.setAllowList)
	}
	if err := s.takeSteps(ctx, steps, old, &next); err != nil {
		return err
	}
	// If the old deadline has passed meanwhile, expire may have seen that.
	var late bool
	s.update(func() {
		if late, s.lease = s.timeLeft() <= 0, &next; u.Timeout > 0 {
			s.timedOutAt = time.Time{}
		}
	})
	if late {
		s.End(api.ReasonExpired)
	} else if u.MemoryMB != 0 || u.CPUs != 0 {
		s.warn("make new limits last", s.markStale(s.keepLimits(context.WithoutCancel(ctx))))
	}
	return context.Cause(s.life)
}

// takeSteps brings the host from one lease to the next, or back if a step fails.
func (s *Session) takeSteps(ctx context.Context, steps []leaseStep, old, next *Lease) error {
	// A step that is cancelled could take effect after its undoing.
	ctx = context.WithoutCancel(ctx)
	for i, step := range steps {
		if err := step(ctx, next); err != nil {
			// A step that has failed may have taken effect too. What cannot be undone at once, repair will.
			for _, step := range slices.Backward(steps[:i+1]) {
				brief, cancel := context.WithTimeout(ctx, time.Second)
				_ = step(brief, old)
				cancel()
			}
			return s.markStale(err)
		}
	}
	return nil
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
	if err := s.host.Runtime.SetDeadline(s.ID, l.endsAt()); err != nil {
		return err
	}
	return s.callGuest(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Lease(ctx, l.endsAt()) })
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
	key, _ := settings.Keys.Find(l.Owner)
	if !settings.Network || (l.Owner != "" && (key == nil || key.Network == tenant.NetworkNone)) {
		return netns.AllowList{}
	}
	var ranges netns.Config
	if l.Owner != "" && key.Network == tenant.NetworkPrivate {
		ranges = config.Network(settings)
	}
	return ranges.StoredAllowList(l.AllowHosts)
}

// FollowKey has the session's network follow a change of the keys, in the background. It does
// not leave that to repair, which the sandbox's code can put off by stalling the guest.
func (s *Session) FollowKey() {
	if !s.Shape.Network || s.Lease().Owner == "" {
		return
	}
	s.host.Go(func() {
		s.warn("apply a key's right to the network", s.change(s.life, func(ctx context.Context) error {
			return s.markStale(s.setAllowList(ctx, s.Lease()))
		}))
	})
}

// deadline counts the use that has not yet been saved. A call that runs is use
// all along. mu must be held.
func (s *Session) deadline() time.Time {
	if s.timedOut() {
		return s.timedOutAt
	}
	lastUse := s.lastUse
	if s.calls > 0 {
		lastUse = time.Now()
	}
	if renewed := s.host.limitRenewal(s.lease, lastUse.Add(s.lease.RenewFor)); s.lease.RenewFor > 0 && renewed.After(s.lease.ExpiresAt) {
		return renewed
	}
	return s.lease.ExpiresAt
}

// timeLeft is the time until the session ends. mu must be held.
func (s *Session) timeLeft() time.Duration { return time.Until(s.deadline().Add(s.lease.KeepFor)) }

// expire ends the session when it has no time left. It waits for nothing else.
func (s *Session) expire() {
	if s.countDown(s.timeLeft) {
		s.End(api.ReasonExpired)
	}
}

// countDown reports whether timeLeft, which runs under mu, came to 0 before the
// session ended. Only a new lease can shorten that time.
func (s *Session) countDown(timeLeft func() time.Duration) bool {
	for s.life.Err() == nil {
		s.mu.Lock()
		l, left := s.lease, timeLeft()
		s.mu.Unlock()
		if left <= 0 {
			return true
		}
		wait, cancel := context.WithTimeout(s.life, left)
		_ = s.await(wait, func() bool { return s.lease != l })
		cancel()
	}
	return false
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
	err := errors.Join(s.setAllowList(ctx, l), s.setLimits(ctx, l), s.keepLimits(ctx))
	brief, cancel := context.WithTimeout(ctx, s.slack())
	defer cancel()
	return s.markStale(errors.Join(err, s.setDeadline(brief, l), s.saveRecord(ctx, l)))
}
