package session

import (
	"cmp"
	"context"
	"crypto/subtle"
	"net"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Preview lets whoever knows its name use a port.
type Preview struct {
	ID string `json:"id"`
	// Name is the first label of its host name, and a secret.
	Name string `json:"name"`
	Port uint16 `json:"port"`
	Wake bool   `json:"wake,omitempty"`
}

// ErrNoPreview is all that is said of a preview that never was, or is no more.
var ErrNoPreview = api.Errorf(api.CodeRouteNotFound, "no such preview")

var (
	errHibernated = api.Errorf(api.CodeNotReady, "the session is hibernated, and its preview may not wake it")
	errNoWake     = api.Errorf(api.CodeNotReady, "the session did not wake")
	errLinkEnded  = api.Errorf(api.CodeNotReady, "the session's link ended under a visit")
	errNoAnswer   = api.Errorf(api.CodeBackend, "the session took no visit within %v", stallTimeout)
)

// AddPreview saves a preview, and then opens it. It does not wake the session.
func (s *Session) AddPreview(ctx context.Context, p Preview) error {
	return s.change(ctx, func(ctx context.Context) error {
		next := *s.Lease()
		if err := next.CheckPort(p.Port); err != nil {
			return err
		}
		if len(next.Previews) >= api.MaxPreviews {
			return api.Errorf(api.CodeLimitReached, "a session has at most %d previews: delete one", api.MaxPreviews)
		}
		next.Previews = append(slices.Clip(next.Previews), p)
		if err := s.saveRecord(context.WithoutCancel(ctx), &next); err != nil {
			return s.markStale(err)
		}
		s.update(func() { s.lease = &next })
		return nil
	})
}

// RemovePreview closes a preview, and then saves that: it stays closed even if
// the save fails. So one that is gone already is saved again.
func (s *Session) RemovePreview(ctx context.Context, id string) error {
	return s.change(ctx, func(ctx context.Context) error {
		next := *s.Lease()
		next.Previews = slices.DeleteFunc(slices.Clone(next.Previews), func(p Preview) bool { return p.ID == id })
		s.update(func() { s.lease = &next })
		return s.markStale(s.saveRecord(context.WithoutCancel(ctx), &next))
	})
}

// PreviewNamed finds a preview, in a time that does not give away its name.
func (l *Lease) PreviewNamed(name string) (Preview, bool) {
	for _, p := range l.Previews {
		if subtle.ConstantTimeCompare([]byte(p.Name), []byte(name)) == 1 {
			return p, true
		}
	}
	return Preview{}, false
}

// OpenPort is the preview that each port of a session of E2B's protocol has. Its name is the session's id.
func OpenPort(port uint16) Preview { return Preview{Port: port, Wake: true} }

func (l *Lease) has(p Preview) bool {
	return slices.Contains(l.Previews, p) || (l.E2B != nil && p == OpenPort(p.Port) && l.CheckPort(p.Port) == nil)
}

// Visit connects to a preview's port until use returns. It is neither a call nor one of the
// session's streams, so no checkpoint waits for it. The context that use gets ends with
// the preview, the link, the session, or the daemon's serving.
func (s *Session) Visit(ctx context.Context, p Preview, use func(context.Context, net.Conn) error) error {
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.host.serving, func() { cancel(errStopping) })()
	stall := time.AfterFunc(stallTimeout, func() { cancel(errNoAnswer) })
	defer stall.Stop()

	if !s.Lease().has(p) {
		return ErrNoPreview
	}
	s.host.Go(func() {
		if s.await(ctx, func() bool { return !s.lease.has(p) }) == nil {
			cancel(ErrNoPreview)
		}
	})
	guest, err := s.linkForVisit(ctx, p.Wake)
	if err != nil {
		return err
	}
	s.host.Go(func() {
		select {
		case <-guest.Closed():
			cancel(errLinkEnded)
		case <-ctx.Done():
		}
	})
	if p.Wake {
		s.host.Go(func() { s.keepInUse(ctx) })
	}
	err = guest.Dial(ctx, p.Port, func(conn net.Conn) error {
		stall.Stop()
		return use(ctx, conn)
	})
	// To use, the end of the link looks like the server's own close.
	if IsClosed(guest) {
		cancel(errLinkEnded)
	}
	return cmp.Or(context.Cause(ctx), err)
}

// linkForVisit waits out a snapshot, or a wake that has begun.
func (s *Session) linkForVisit(ctx context.Context, wake bool) (guest *link.Client, err error) {
	if wake {
		if s.visitorsWake.Acquire(ctx, 1) != nil {
			return nil, context.Cause(ctx)
		}
		defer s.visitorsWake.Release(1)
		err = s.enter(ctx, func(ctx context.Context, _ context.CancelCauseFunc) (err error) {
			guest, err = s.awaitLink(ctx)
			return err
		})
		if api.CodeOf(err) == api.CodeBackend {
			s.warn("wake a session for a visitor", err)
			err = errNoWake
		}
		return guest, err
	}
	var state State
	err = s.await(ctx, func() bool {
		state, guest = s.state, s.guest
		return state == Hibernated || (state == Running && guest != nil && !IsClosed(guest))
	})
	if err == nil && state == Hibernated {
		return nil, errHibernated
	}
	return guest, err
}

// keepInUse counts the time until ctx ends as use. The shortest timeout is a second.
func (s *Session) keepInUse(ctx context.Context) {
	const step = time.Second / 4
	for Sleep(ctx, step) {
		s.mu.Lock()
		noted := time.Since(s.lastUse) < step/2 // By another visit. An update wakes them all.
		s.mu.Unlock()
		if !noted {
			s.update(func() { s.lastUse = time.Now() })
		}
	}
}
