package daemon

import (
	"context"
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
	settings := d.Settings()
	if req.AllowHosts != nil {
		if err := settings.checkNetwork(s.Shape.Network, req.AllowHosts); err != nil {
			return api.Session{}, err
		}
	}
	s.updating.Lock()
	defer s.updating.Unlock()
	l := *s.lease.Load()
	if req.TimeoutSeconds > 0 {
		l.ExpiresAt = time.Now().Add(clampSeconds(req.TimeoutSeconds, 0, settings.MaxSessionSeconds))
	}
	if req.AllowHosts != nil {
		l.AllowHosts = req.AllowHosts
	}
	// The fence comes first: recovery restores a list, but cuts no flows.
	if req.AllowHosts != nil {
		err = d.fence(ctx, s.sandbox, &l)
	}
	if err == nil {
		s.setLease(&l)
		err = d.runtime.SaveRecord(context.WithoutCancel(ctx), id, s.record(&l))
	}
	if err == nil && req.TimeoutSeconds > 0 {
		err = d.setDeadline(ctx, s.sandbox, &l)
	}
	if s.life.Err() != nil {
		return api.Session{}, context.Cause(s.life)
	}
	if err != nil {
		return api.Session{}, backendError(ctx, err)
	}
	return d.describe(ctx, s), nil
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
	select {
	case s.renewed <- struct{}{}:
	default:
	}
}

// expire ends a session when its lease does.
func (d *Daemon) expire(s *session) {
	for time.Now().Before(s.lease.Load().ExpiresAt) {
		select {
		case <-time.After(time.Until(s.lease.Load().ExpiresAt)):
		case <-s.renewed:
		case <-s.life.Done():
			if d.life.Err() == nil {
				d.retire(s.sandbox, api.ReasonCrashed) // In case it died just before it was published.
			}
			return
		}
	}
	d.retire(s.sandbox, api.ReasonExpired)
}
