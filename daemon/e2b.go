package daemon

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// E2B is what a session has besides, if it was made through E2B's protocol.
type E2B = session.E2B

// ErrPaused refuses a call to such a session that is paused.
var ErrPaused = session.ErrPaused

// E2BSession describes such a session, without its usage.
type E2BSession struct {
	api.Session
	E2B
	Owner             string
	Paused, AutoPause bool
}

func describeE2B(s *session.Session) E2BSession {
	l := s.Lease()
	return E2BSession{Session: s.Outline(), E2B: *l.E2B, Owner: l.Owner, Paused: s.Paused(), AutoPause: l.AutoPauses()}
}

// CreateE2B is Create for a session that its own tokens can reach. It gives e its secret.
func (d *Daemon) CreateE2B(ctx context.Context, req api.CreateRequest, e E2B) (E2BSession, error) {
	created, err := d.createOnce(ctx, order{CreateRequest: req, e2b: &e})
	if err != nil {
		return E2BSession{}, err
	}
	return d.GetE2B(ctx, created.SessionID)
}

// withSecret gives what the lease is to hold of e, which may be nil.
func withSecret(e *E2B) *E2B {
	if e == nil {
		return nil
	}
	own := *e
	own.Secret = rand.Text()
	return &own
}

// findE2B is find for such a session. Of any other id it says nothing.
func (d *Daemon) findE2B(ctx context.Context, id string) (*session.Session, error) {
	if s, err := d.find(ctx, id); err == nil && s.Lease().E2B != nil {
		return s, nil
	}
	return nil, api.Errorf(api.CodeSessionNotFound, "it has been killed, has reached its timeout, or never existed")
}

// GetE2B describes such a session.
func (d *Daemon) GetE2B(ctx context.Context, id string) (E2BSession, error) {
	s, err := d.findE2B(ctx, id)
	if err != nil {
		return E2BSession{}, err
	}
	return describeE2B(s), nil
}

// ListE2B describes all such sessions of the caller's, in no order.
func (d *Daemon) ListE2B(ctx context.Context) (list []E2BSession) {
	for _, s := range d.sessions.live() {
		if l := s.Lease(); l.E2B != nil && tenant.MayUse(ctx, l.Owner) {
			list = append(list, describeE2B(s))
		}
	}
	return list
}

// MatchE2B gives the id of any key's such session whose secret matches, or "".
func (d *Daemon) MatchE2B(matches func(E2B) bool) string {
	for _, s := range d.sessions.live() {
		if e := s.Lease().E2B; e != nil && matches(*e) {
			return s.ID
		}
	}
	return ""
}

// Pause ends the calls of such a session, stores it, and stops its clock.
func (d *Daemon) Pause(ctx context.Context, id string) error {
	s, err := d.findE2B(ctx, id)
	if err != nil {
		return err
	}
	if !s.Paused() && d.Settings().SnapshotQuotaMB == 0 {
		return api.Errorf(api.CodeNotSupported, "this host stores no sandboxes: its operator can raise SANDBOX_SNAPSHOT_QUOTA_MB from 0")
	}
	return session.BackendError(ctx, s.Pause(ctx))
}

// Resume wakes such a session if it is paused, and reports whether it was. The session then has at least timeout left.
func (d *Daemon) Resume(ctx context.Context, id string, timeout time.Duration) (wasPaused bool, _ error) {
	s, err := d.findE2B(ctx, id)
	if err != nil {
		return false, err
	}
	wasPaused, err = s.Resume(ctx, timeout)
	return wasPaused, session.BackendError(ctx, err)
}

// AllowAll removes the allow-list of a session that has a network.
func (d *Daemon) AllowAll(ctx context.Context, id string) error {
	_, err := d.describeAfter(ctx, id, func(s *session.Session) error { return s.Update(ctx, session.Update{AllowAll: true}) })
	return err
}

// OffersNetwork reports whether the host and the caller's key allow a session a network.
func (d *Daemon) OffersNetwork(ctx context.Context) bool {
	key := tenant.KeyOf(ctx)
	return d.Settings().Network && (key == nil || key.Network != tenant.NetworkNone)
}

// OffersImage reports whether the host allows an image.
func (d *Daemon) OffersImage(name string) bool {
	_, allowed := allowedImage(d.Settings(), name)
	return allowed
}

// OpenPort is the preview that each port of such a session has.
func OpenPort(port uint16) Preview { return session.OpenPort(port) }
