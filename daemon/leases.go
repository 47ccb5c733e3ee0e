package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Update changes the lease of a session.
func (d *Daemon) Update(ctx context.Context, id string, req api.UpdateRequest) (api.Session, error) {
	s, err := d.find(id)
	if err != nil {
		return api.Session{}, err
	}
	if req.AllowHosts != nil {
		if err := checkNetwork(d.Settings(), s.Shape.Network, req.AllowHosts); err != nil {
			return api.Session{}, err
		}
	}
	if err := s.change(func() error { return d.update(ctx, s, req) }); err != nil {
		return api.Session{}, backendError(ctx, err)
	}
	return d.describe(ctx, s), nil
}

// update leaves a hibernated session asleep: waking applies its lease.
func (d *Daemon) update(ctx context.Context, s *session, req api.UpdateRequest) (err error) {
	settings, awake := d.Settings(), !s.hibernated.Load()
	l := *s.lease.Load()
	if req.TimeoutSeconds > 0 {
		timeout := clampSeconds(req.TimeoutSeconds, 0, settings.MaxSessionSeconds)
		if l.ExpiresAt = time.Now().Add(timeout); l.RenewFor > 0 {
			l.RenewFor = timeout
		}
	}
	if req.AllowHosts != nil {
		l.AllowHosts = req.AllowHosts
	}
	// The fence comes first: recovery restores a list, but cuts no flows.
	if req.AllowHosts != nil && awake {
		err = d.fence(ctx, s.sandbox, &l)
	}
	if err == nil {
		s.setLease(&l)
		err = d.runtime.SaveRecord(context.WithoutCancel(ctx), s.ID, s.record(&l))
	}
	if err == nil && req.TimeoutSeconds > 0 && awake {
		err = d.setDeadline(ctx, s.sandbox, &l)
	}
	return err
}

// setDeadline tells the host and the guest, which end a session while no daemon runs.
func (d *Daemon) setDeadline(ctx context.Context, sb *sandbox, l *lease) error {
	if err := d.runtime.SetDeadline(sb.ID, l.ExpiresAt); err != nil {
		return err
	}
	return sb.tell(ctx, func(ctx context.Context, guest *link.Client) error { return guest.Lease(ctx, l.ExpiresAt) })
}

func (s *session) setLease(l *lease) {
	s.lease.Store(l)
	signal(s.renewed)
}

// signal wakes whoever waits on a channel with room for one, and never blocks.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *session) noteUse() {
	s.lastUse.Store(time.Now().UnixNano())
	if s.lease.Load().RenewFor > 0 {
		signal(s.renewed)
	}
}

// deadline counts the use that has not yet been saved. A call that runs is use all along.
func (s *session) deadline() time.Time {
	l, lastUse := s.lease.Load(), time.Unix(0, s.lastUse.Load())
	if s.activity.inCall() {
		lastUse = time.Now()
	}
	if renewed := lastUse.Add(l.RenewFor); l.RenewFor > 0 && renewed.After(l.ExpiresAt) {
		return renewed
	}
	return l.ExpiresAt
}

// saveInterval spaces the saves of renewals, so that no call waits for a disk.
// A crash forgets at most this much use.
const saveInterval = time.Second

// expire ends a session when its lease does.
func (d *Daemon) expire(s *session) {
	for s.life.Err() == nil && time.Now().Before(s.deadline()) {
		if s.deadline().After(s.lease.Load().ExpiresAt) {
			d.saveRenewal(s)
			sleep(s.life, min(saveInterval, time.Until(s.deadline())))
			continue
		}
		select {
		case <-time.After(time.Until(s.deadline())):
		case <-s.renewed:
		case <-s.life.Done():
		}
	}
	if s.life.Err() == nil {
		d.retire(s.sandbox, api.ReasonExpired)
	} else if d.life.Err() == nil {
		d.retire(s.sandbox, api.ReasonCrashed) // In case it died just before it was published.
	}
}

func (d *Daemon) saveRenewal(s *session) {
	err := s.change(func() error {
		l := *s.lease.Load()
		l.ExpiresAt = s.deadline()
		s.lease.Store(&l)
		err := d.runtime.SaveRecord(s.life, s.ID, s.record(&l))
		if s.hibernated.Load() {
			return err
		}
		ctx, cancel := context.WithTimeout(s.life, saveInterval)
		defer cancel()
		return errors.Join(err, d.setDeadline(ctx, s.sandbox, &l))
	})
	if err != nil && s.life.Err() == nil {
		d.log.Warn("save a renewal", "session", s.ID, "error", err)
	}
}
