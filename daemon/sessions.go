package daemon

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// find is the one way from a caller's id to a session, and the one check that it is the caller's.
// For one that has ended it gives the error, and also the session for as long as that is being removed.
func (d *Daemon) find(ctx context.Context, id string) (*session.Session, error) {
	if s := d.sessions.get(id); s != nil {
		switch state, l := s.State(), s.Lease(); {
		case l == nil || !tenant.MayUse(ctx, l.Owner):
		case state.Live():
			return s, nil
		case state == session.Ended:
			return s, d.shared.Tombstones.Explain(ctx, id)
		}
	}
	return nil, d.shared.Tombstones.Explain(ctx, id)
}

// shortCall makes a call that runs no command, and whose content is in memory.
func (d *Daemon) shortCall(ctx context.Context, id string, f session.Func) error {
	s, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	return s.Call(ctx, 0, f)
}

// describeAfter describes a session when f has changed it.
func (d *Daemon) describeAfter(ctx context.Context, id string, f func(*session.Session) error) (api.Session, error) {
	s, err := d.find(ctx, id)
	if err == nil {
		err = session.BackendError(ctx, f(s))
	}
	if err != nil {
		return api.Session{}, err
	}
	return s.Describe(ctx), nil
}

// Get describes a session.
func (d *Daemon) Get(ctx context.Context, id string) (api.Session, error) {
	return d.describeAfter(ctx, id, func(*session.Session) error { return nil })
}

// Update changes the lease of a session: all that is asked, or nothing.
func (d *Daemon) Update(ctx context.Context, id string, req api.UpdateRequest) (api.Session, error) {
	return d.describeAfter(ctx, id, func(s *session.Session) error {
		if req.AllowHosts != nil {
			if err := checkNetwork(d.Settings(), s.Lease().Owner, s.Shape.Network, req.AllowHosts); err != nil {
				return err
			}
		}
		return s.Update(ctx, session.Update{
			Timeout:    clampSeconds(req.TimeoutSeconds, 0, d.Settings().MaxSessionSeconds),
			AllowHosts: req.AllowHosts, MemoryMB: req.MemoryMB, CPUs: req.CPUs,
		})
	})
}

// Hibernate moves a session to disk. The next call that needs it wakes it.
func (d *Daemon) Hibernate(ctx context.Context, id string) (api.Session, error) {
	return d.describeAfter(ctx, id, func(s *session.Session) error { return s.Hibernate(ctx) })
}

// Delete ends a session. That it is gone already is no error.
func (d *Daemon) Delete(ctx context.Context, id string) error {
	if s, _ := d.find(ctx, id); s != nil {
		return session.BackendError(ctx, s.Delete(ctx, session.Deleted))
	}
	d.shared.Tombstones.Remove(ctx, id)
	return nil
}

func (d *Daemon) noteEnd(reason api.Reason) {
	d.metrics.ended.WithLabelValues(string(reason)).Inc()
}
