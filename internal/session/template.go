package session

import (
	"context"
	"errors"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// templateYield is how long a template is made on the CPU that sessions leave.
	// Then it gets a session's share, since a busy host needs it most.
	templateYield = 10 * time.Second
	// templateReserve is the room that a template leaves on the disk, for sessions.
	templateReserve = 512 * mb
)

// ErrNoPython says that a sandbox has no warm Python, so a template would save nothing.
var ErrNoPython = errors.New("the sandbox has no warm Python")

var errNoRoom = errors.New("the state disk is nearly full: free some room in SANDBOX_STATE_DIR")

// BecomeTemplate warms up a sandbox that has just booted, stores it under name, and ends it.
func (s *Session) BecomeTemplate(ctx context.Context, name string) error {
	defer s.End(Deleted)
	defer context.AfterFunc(ctx, func() { s.End(Deleted) })()
	if err := s.Park(); err != nil {
		return err
	}
	s.host.Go(func() {
		if Sleep(s.life, templateYield) {
			s.warn("give a template its share of the CPU", s.host.Runtime.Yield(s.ID, false))
		}
	})
	warm := s.WarmUp()
	release, err := s.host.Snapshots.Claim(ctx, name, 0)
	if err != nil {
		return err
	}
	defer release()
	return s.change(ctx, func(ctx context.Context) error {
		if !warm {
			return ErrNoPython
		}
		if min(s.host.Snapshots.Runtime.FreeBytes()-templateReserve, s.host.Snapshots.FreeBytes()) < s.MemoryHeld() {
			return errNoRoom
		}
		s.disconnect()
		return s.host.Snapshots.Write(ctx, s.Sandbox, name, snapshot.Note{Image: s.Image.Name, CreatedAt: time.Now().UTC()})
	})
}

// FromTemplate reports whether the sandbox began as a copy of a template.
func (s *Session) FromTemplate() bool { return s.fromTemplate.Load() }

// TemplateShape gives the shape of the template that serves a sandbox, if one may.
// Copies share their address layout, which the strict profile must not. A
// network is given at the restore, so a template never has one.
func TemplateShape(shape runtime.Shape) (_ runtime.Shape, ok bool) {
	shape.Network = false
	return shape, !shape.Strict && shape.Preload != ""
}
