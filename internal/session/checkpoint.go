package session

import (
	"context"
	"errors"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
)

// A session is hibernated exactly while there is a checkpoint under its id. No
// call is served between the checkpoint and the stop, nor between the restore
// and the checkpoint's end. So after a crash the checkpoint is the truth.

// callsWait is how long a checkpoint waits for calls to end, while new ones wait for it.
const callsWait = 5 * time.Second

var errNotIdle = errors.New("the session is not idle")

// Snapshot stores the session under a snapshot's id, to be kept for that long, and lets it go on.
func (s *Session) Snapshot(ctx context.Context, id string, keepFor time.Duration) error {
	return s.snapshot(ctx, id, keepFor, s.awaitCalls)
}

// SnapshotNow is Snapshot, but ends the session's calls and streams where that would wait for them.
func (s *Session) SnapshotNow(ctx context.Context, id string, keepFor time.Duration) error {
	return s.snapshot(ctx, id, keepFor, func(ctx context.Context) error {
		return s.cutCallsWith(ctx, api.Errorf(api.CodeSessionBusy, "a snapshot of the sandbox has ended this call: connect to a command again by its pid"))
	})
}

func (s *Session) snapshot(ctx context.Context, id string, keepFor time.Duration, ready func(context.Context) error) error {
	s.update(func() { s.lastUse = time.Now() })
	if err := s.change(ctx, s.wake); err != nil {
		return err
	}
	return s.checkpoint(ctx, id, keepFor, ready)
}

// Hibernate moves the session to disk. The next call wakes it.
func (s *Session) Hibernate(ctx context.Context) error {
	return s.checkpoint(ctx, s.ID, 0, s.awaitCalls)
}

func (s *Session) awaitCalls(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callsWait, api.Errorf(api.CodeSessionBusy,
		"session %s has a call running or a stream open: let it end, and try again", s.ID))
	defer cancel()
	return s.await(ctx, func() bool { return s.calls == 0 })
}

// checkpoint waits for room while the session goes on. Then it holds new calls
// back, and stores the session if ready lets it. keepFor is for a snapshot.
func (s *Session) checkpoint(ctx context.Context, name string, keepFor time.Duration, ready func(context.Context) error) error {
	stored := func() bool { return name == s.ID && s.State() == Hibernated }
	if stored() {
		return nil
	}
	if err := s.host.Snapshots.CheckShape(s.Shape); err != nil {
		return err
	}
	ctx, cancel := s.bind(ctx)
	defer cancel(nil)
	release, err := s.host.Snapshots.ClaimFor(ctx, s.Lease().Owner, name, s.checkpointBytes())
	if err != nil {
		return err
	}
	defer release()
	return s.change(ctx, func(ctx context.Context) error {
		if stored() {
			return nil
		}
		defer s.host.Work.Begin()()
		if name != s.ID {
			if err := s.wake(ctx); err != nil {
				return err
			}
		}
		if err := s.moveTo(Checkpointing); err != nil {
			return err
		}
		if err := ready(ctx); err != nil {
			return errors.Join(err, s.moveTo(Running))
		}
		return s.store(ctx, name, keepFor)
	})
}

// checkpointBytes gives the most that a checkpoint would take now. A restore may still be loading files too.
func (s *Session) checkpointBytes() int64 {
	return max(s.MemoryHeld()+s.diskHeld(), s.restoredFrom.Load())
}

// diskHeld gives the most that the sandbox's files take. What the guest says of that is not to be believed.
func (s *Session) diskHeld() int64 {
	if held, known := s.DiskHeld(); known {
		return min(held, s.Shape.DiskBytes())
	}
	return s.Shape.DiskBytes()
}

// DiskHeld gives the bytes that the files of a running sandbox take on the host, if that can be told.
func (s *Session) DiskHeld() (bytes int64, known bool) {
	if meter, ok := s.host.Runtime.(diskMeter); ok {
		return meter.DiskHeld(s.ID)
	}
	return 0, false
}

// store writes a checkpoint. If that has the session's own id, the session is
// then Hibernated, and otherwise Running.
func (s *Session) store(ctx context.Context, name string, keepFor time.Duration) error {
	l := s.Lease()
	note := snapshot.Note{
		SessionID: s.ID, Owner: l.Owner, Image: l.Image, Env: l.Env, Shell: l.Shell,
		CreatedAt: time.Now().UTC(), HeldMB: int(s.host.Runtime.MemoryHeld(s.ID, 0) / mb),
	}
	if name == s.ID {
		s.askDiskUsed(ctx) // A hibernated guest cannot be asked.
		note.Suspended = s.host.suspending.Load()
	} else {
		note.ExpiresAt, note.Labels = note.CreatedAt.Add(keepFor), l.Labels
	}
	s.disconnect()
	err := s.host.Snapshots.CheckShape(s.Shape) // The waits since the first check may have been long.
	if err == nil {
		err = s.host.Snapshots.Enlarge(name, s.checkpointBytes()) // The code has run on since the claim.
	}
	if err == nil {
		err = s.host.Snapshots.Write(s.life, s.liveSandbox(), name, note)
	}
	if err == nil {
		s.restoredBytes.Store(0)
		s.restoredFrom.Store(0)
	}
	// A write that has failed may have left a whole checkpoint all the same.
	if name == s.ID && (err == nil || s.host.Runtime.HasCheckpoint(name)) {
		s.warn("hibernate", errors.Join(err, s.stop()))
		s.Log().InfoContext(ctx, "session hibernated")
		return s.moveTo(Hibernated)
	}
	s.watchLink()
	s.warn("resume after a checkpoint", s.markStale(s.setDeadline(s.life, l)))
	return errors.Join(err, s.moveTo(Running))
}

// disconnect ends the link, since gVisor cannot store a connection to the host.
// A guest that can be reached first forgets its deadline, which a copy must not have.
func (s *Session) disconnect() {
	ctx, cancel := context.WithTimeout(s.life, s.slack())
	defer cancel()
	_, _ = s.awaitLink(ctx)
	s.unwatchLink()
	if guest := s.latestLink(); guest != nil {
		guest.Part(ctx)
	}
}

// stop removes all of a sandbox but its record and its checkpoint.
func (s *Session) stop() error {
	s.totalCPU() // The cgroup goes.
	return s.markStale(s.tearDown(s.host.Runtime.Stop))
}

// wake makes the session ready for a call: it restores it, and renews it if it has timed out.
func (s *Session) wake(ctx context.Context) error {
	if s.hasTimedOut() && s.Lease().staysPaused() {
		return ErrPaused
	}
	if err := s.restore(ctx); err != nil || !s.hasTimedOut() {
		return err
	}
	timeout := min(s.Lease().WakeFor, time.Duration(s.host.Settings().MaxSessionSeconds)*time.Second)
	return BackendError(ctx, s.apply(ctx, Update{Timeout: timeout}))
}

// restore starts the session if it is hibernated. If that fails, it stays so.
func (s *Session) restore(ctx context.Context) error {
	if s.State() != Hibernated {
		return nil
	}
	if s.host.suspending.Load() {
		return errStopping
	}
	if err := s.host.CheckWake(s.Lease(), s.Shape); err != nil {
		return err
	}
	if err := s.takeSlot(); err != nil {
		return err
	}
	defer s.host.Work.Begin()()
	from, err := s.host.Snapshots.Open(s.ID)
	if err == nil {
		err = s.repair(s.life)
	}
	if err == nil {
		err = s.moveTo(Waking)
	}
	if err != nil {
		return BackendError(ctx, err)
	}
	s.keepCPU()
	if err = s.start(ctx, from); err == nil {
		err = errors.Join(s.setDeadline(s.life, s.Lease()), s.setAllowList(s.life, s.Lease()))
	}
	if err == nil {
		err = s.host.Runtime.DropCheckpoint(s.ID)
	}
	if err != nil && s.host.Runtime.HasCheckpoint(s.ID) {
		if err = errors.Join(err, s.stop(), s.moveTo(Hibernated)); api.CodeOf(err) == api.CodeCPUMismatch {
			return api.Errorf(api.CodeCPUMismatch, "wake session %s: %v", s.ID, err)
		}
		return BackendError(ctx, api.Errorf(api.CodeBackend, "wake session %s: %v: it is still stored, so try again", s.ID, err))
	}
	s.warn("wake", s.markStale(err))
	if err := s.moveTo(Running); err != nil {
		return err
	}
	s.watchLink()
	s.Log().InfoContext(ctx, "session woken")
	s.host.Go(func() { _ = s.host.Snapshots.RemoveRemains(s.host.life, s.ID) }) // If this fails, the sweep fixes it.
	return nil
}

// hibernateWhenIdle runs for as long as the session does.
func (s *Session) hibernateWhenIdle(idle time.Duration) {
	// remaining gives the time until the session will have been idle for long enough.
	remaining := func() time.Duration {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.calls > 0 {
			return idle
		}
		return idle - time.Since(s.lastUse)
	}
	isIdle := func(ctx context.Context) error {
		busy := true // A guest that does not answer is.
		_ = s.callGuestWithin(ctx, s.slack(), func(ctx context.Context, guest *link.Client) error {
			if remaining() > 0 {
				return nil
			}
			return guest.Busy(ctx, &busy)
		})
		if busy || remaining() > 0 {
			return errNotIdle
		}
		return nil
	}
	for wait := idle; Sleep(s.life, wait); {
		if wait = remaining(); wait <= 0 {
			if err := s.checkpoint(s.life, s.ID, 0, isIdle); !errors.Is(err, errNotIdle) {
				s.warn("hibernate an idle session", err)
			}
			wait = idle
		}
	}
}
