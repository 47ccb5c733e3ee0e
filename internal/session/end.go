package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// Deleted is the reason of a session that its caller has ended, or that never had one.
// Callers are not told it: for them there is no such session.
const Deleted api.Reason = "deleted"

// End is the one way out. It kills the sandbox, and has the rest removed in the
// background, however many tries that takes. An earlier reason stands.
func (s *Session) End(reason api.Reason) {
	if _, err := s.end(context.Background(), reason); err != nil {
		s.host.Log.Error("kill sandbox", "session", s.ID, "error", err)
	}
}

// Delete is End for a caller, whose reason replaces an earlier one. When it
// succeeds the sandbox can run no more code, and no crash brings the session back.
func (s *Session) Delete(ctx context.Context, reason api.Reason) error {
	first, err := s.end(ctx, reason)
	if l := s.Lease(); !first && l != nil {
		s.setTombstone(l, reason)
	}
	if s.endedIn == Checkpointing || s.endedIn == Waking {
		// These cannot be cut short, and may yet leave a checkpoint or a process.
		select {
		case <-s.settled:
			err = s.kill()
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.host.life.Done():
			return errStopping
		}
	}
	if err != nil {
		return fmt.Errorf("session %s has ended, but its sandbox may still be there: %w: delete it again", s.ID, err)
	}
	return nil
}

// end reports whether the session had not yet ended, and gives the error of its kill. ctx is for the log.
func (s *Session) end(ctx context.Context, reason api.Reason) (first bool, err error) {
	s.update(func() {
		was := s.state
		if first = s.setState(Ended) == nil; !first {
			return
		}
		s.endedIn = was
		// No caller hears of the end before the next daemon could.
		if s.lease != nil {
			s.setTombstone(s.lease, reason)
		}
		if was.Live() {
			s.freeSlot()
			s.host.OnEnd(reason)
			s.endLife(notFound(s.ID, reason))
		} else {
			s.endLife(fmt.Errorf("sandbox %s ended before it was ready (%s)", s.ID, reason))
		}
	})
	var totals []any
	if first && s.endedIn.Live() {
		totals = s.totals() // Under systemd the cgroup goes with the kill.
	}
	if err = s.kill(); first {
		s.host.Go(s.remove)
	}
	if totals != nil {
		s.Log().With("reason", reason).InfoContext(ctx, "session ended", totals...)
	}
	return first, err
}

func (s *Session) setTombstone(l *Lease, reason api.Reason) {
	if err := s.host.Tombstones.set(s.ID, l.Owner, reason); err != nil {
		s.host.Log.Warn("note why a session ended", "session", s.ID, "error", err)
	}
}

func (s *Session) tombstone() (reason api.Reason, ended bool) {
	return s.host.Tombstones.reason(tenant.AsOperator(s.life), s.ID)
}

// kill leaves nothing that could run the session's code. It needs no containerd.
func (s *Session) kill() error {
	err := s.host.Runtime.Kill(s.ID)
	// The removal may drop it at the same moment.
	if dropErr := s.host.Runtime.DropCheckpoint(s.ID); !errors.Is(dropErr, fs.ErrNotExist) {
		return errors.Join(err, dropErr)
	}
	return err
}

func (s *Session) remove() {
	_ = s.changing.Acquire(context.Background(), 1) // Every change is bounded.
	defer s.changing.Release(1)
	close(s.settled)
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err := s.tearDown(s.host.Runtime.Destroy)
		if err == nil {
			break
		}
		s.host.Log.Warn("sandbox not yet removed", "session", s.ID, "error", err)
		if !Sleep(s.host.life, pause) {
			return // Its record stays, so the next daemon will try.
		}
	}
	if reason, _ := s.tombstone(); reason == Deleted {
		s.host.Tombstones.Remove(tenant.AsOperator(s.life), s.ID)
	}
	s.host.OnRemoved(s.ID)
	close(s.removed)
}

// tearDown kills the sandbox and takes its network, and then has finish do the rest.
func (s *Session) tearDown(finish func(ctx context.Context, id string) error) error {
	ctx := context.WithoutCancel(s.life)
	s.closeLink()
	if err := s.host.Runtime.Kill(s.ID); err != nil {
		return err
	}
	if err := s.host.Network.Detach(ctx, s.ID); err != nil {
		return err
	}
	return finish(ctx, s.ID)
}

// Context ends when the session does, or the daemon.
func (s *Session) Context() context.Context { return s.life }

// Removed is closed when nothing of the session is left.
func (s *Session) Removed() <-chan struct{} { return s.removed }

// causeOfDeath remembers what it has seen, because systemd removes a cgroup and
// its counts as soon as it is empty.
func (s *Session) causeOfDeath() api.Reason {
	if s.outOfMemory.Load() || s.host.Runtime.OutOfMemory(s.ID) {
		s.outOfMemory.Store(true)
		return api.ReasonOutOfMemory
	}
	return api.ReasonCrashed
}
