package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// livenessInterval is how soon a sandbox that has no link is looked at.
const livenessInterval = 20 * time.Millisecond

var errDied = errors.New("the sandbox died")

// connect listens for the guest, calls start, and waits for the guest for as
// long as the sandbox lives.
func (s *Session) connect(ctx context.Context, start func() error) error {
	listener, err := s.host.Listen(s.ID)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := start(); err != nil {
		return err
	}
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	s.host.Go(func() {
		for pause := livenessInterval; Sleep(ctx, pause); pause = min(pause+livenessInterval, time.Second) {
			if !s.host.Runtime.Alive(s.ID) {
				cancel(errDied)
			}
		}
	})
	guest, err := listener.Accept(ctx, s.slack())
	if err != nil {
		return fmt.Errorf("wait for the guest of %s: %w", s.ID, err)
	}
	if s.update(func() { s.guest = guest }); s.life.Err() != nil {
		guest.Close()
	}
	return nil
}

// watchLink has the link replaced whenever it ends, until unwatchLink. This is
// also where a death is noticed, since a link ends with its sandbox.
func (s *Session) watchLink() {
	ctx, cancel := context.WithCancel(s.life)
	done := make(chan struct{})
	s.unwatchLink = func() {
		cancel()
		select {
		case <-done:
		case <-s.life.Done():
		}
	}
	s.host.Go(func() {
		defer close(done)
		for ctx.Err() == nil {
			s.replaceLink(ctx)
			// The pause keeps code that poses as the guest from making the daemon spin.
			Sleep(ctx, 100*time.Millisecond)
		}
	})
}

func (s *Session) replaceLink(ctx context.Context) {
	if guest := s.latestLink(); guest != nil {
		select {
		case <-guest.Closed():
			s.causeOfDeath()
		case <-ctx.Done():
			return
		}
	}
	attempt, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	err := s.connect(attempt, func() error { return nil })
	if err != nil && ctx.Err() == nil && !s.host.Runtime.Alive(s.ID) {
		s.End(s.causeOfDeath())
	}
}

func (s *Session) latestLink() *link.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.guest
}

func (s *Session) closeLink() {
	if guest := s.latestLink(); guest != nil {
		guest.Close()
	}
}

// awaitLink gives a link that stands.
func (s *Session) awaitLink(ctx context.Context) (guest *link.Client, err error) {
	err = s.await(ctx, func() bool {
		guest = s.guest
		return guest != nil && !IsClosed(guest)
	})
	return guest, err
}

// IsClosed reports whether a link has ended.
func IsClosed(guest *link.Client) bool {
	select {
	case <-guest.Closed():
		return true
	default:
		return false
	}
}

// callGuest makes a short call of the daemon's own, which waits behind no caller's.
func (s *Session) callGuest(ctx context.Context, f Func) error {
	return s.callGuestWithin(ctx, overtime, f)
}

func (s *Session) callGuestWithin(ctx context.Context, limit time.Duration, f Func) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	guest, err := s.awaitLink(ctx)
	if err == nil {
		err = f(ctx, guest)
	}
	if err != nil {
		return fmt.Errorf("call the guest of %s: %w", s.ID, err)
	}
	return nil
}

// slack is ample for a guest to do a small thing. It shares the session's CPU with the code.
func (s *Session) slack() time.Duration {
	return time.Second + time.Duration(float64(2*time.Second)/min(s.LiveShape().CPUs, 1))
}
