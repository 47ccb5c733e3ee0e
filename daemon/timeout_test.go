package daemon

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// pausing hibernates at its timeout.
var pausing = api.CreateRequest{TimeoutSeconds: 10, OnTimeout: api.OnTimeoutHibernate}

func (r *rig) expectSlots(taken, timedOut int) {
	r.t.Helper()
	if got := r.Counts(); got.Sessions != taken || r.admitted.Load() != int64(taken) || got.TimedOutSessions != timedOut {
		r.t.Errorf("%d sessions in %d slots and %d timed out, want %d and %d", got.Sessions, r.admitted.Load(), got.TimedOutSessions, taken, timedOut)
	}
}

func (r *rig) expectExpiry(id string, state api.State, within time.Duration) {
	r.t.Helper()
	if got := r.describe(id); got.State != state || time.Until(got.ExpiresAt) != within {
		r.t.Errorf("the session is %s and expires in %v, want %s and %v", got.State, time.Until(got.ExpiresAt), state, within)
	}
}

func (r *rig) expectEnded(id string, reason api.Reason) {
	r.t.Helper()
	_, err := r.Get(r.t.Context(), id)
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Reason != reason || r.backend.Alive(id) || r.backend.HasCheckpoint(id) {
		r.t.Errorf("got %#v, want a session that has ended as %s", err, reason)
	}
}

func TestATimedOutSessionIsKeptWithoutASlot(t *testing.T) {
	for _, renewOnUse := range []bool{false, true} {
		withRig(t, func(r *rig) {
			req := pausing
			req.RenewOnUse = renewOnUse
			id := r.session(req)
			r.expectExpiry(id, api.StateRunning, 10*time.Second)
			r.pass(10 * time.Second)
			r.expectExpiry(id, api.StateHibernated, 100*time.Second)
			r.expectSlots(0, 1)

			other := r.session(api.CreateRequest{})
			r.pass(time.Second)
			r.refused(r.sleepIn(id, "0s")(), api.CodeTooManySessions, "SANDBOX_MAX_SESSIONS")
			r.refused(r.update(id, api.UpdateRequest{TimeoutSeconds: 20}), api.CodeTooManySessions, "SANDBOX_MAX_SESSIONS")
			r.check(r.update(id, api.UpdateRequest{MemoryMB: 600}))
			r.check(r.Delete(r.t.Context(), other))
			r.Drain(true)
			r.refused(r.sleepIn(id, "0s")(), api.CodeDraining, "stays on disk")
			r.Drain(false)
			r.expectExpiry(id, api.StateHibernated, 99*time.Second)
			r.expectSlots(0, 1)

			r.check(r.sleepIn(id, "0s")())
			r.expectExpiry(id, api.StateRunning, 10*time.Second)
			r.expectLimits(id, 600, 1)
			r.expectSlots(1, 0)

			// A new timeout takes a slot and wakes nothing, as if the session had been hibernated by hand.
			r.pass(10 * time.Second)
			r.check(r.update(id, api.UpdateRequest{TimeoutSeconds: 20}))
			r.expectExpiry(id, api.StateHibernated, 20*time.Second)
			r.expectSlots(1, 0)
			r.pass(20 * time.Second)
			r.expectSlots(0, 1)
			r.check(r.sleepIn(id, "0s")())
			r.expectExpiry(id, api.StateRunning, 20*time.Second)

			r.pass(119 * time.Second)
			r.expectExpiry(id, api.StateHibernated, time.Second)
			r.pass(time.Second)
			r.expectEnded(id, api.ReasonExpired)
		}, "SANDBOX_MAX_SESSIONS=1", "SANDBOX_SNAPSHOT_SECONDS=100")
	}
}

func TestATimeoutWithoutADaemonIsLeftToTheNext(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(pausing)
		r.crash()
		r.restart(60 * time.Second)
		r.expectExpiry(id, api.StateHibernated, 50*time.Second)
		r.expectSlots(0, 1)
		r.restart(0)
		r.expectSlots(0, 1)

		r.check(r.sleepIn(id, "0s")())
		r.restart(111 * time.Second)
		r.expectEnded(id, api.ReasonExpired)
	}, "SANDBOX_SNAPSHOT_SECONDS=100")
}

func TestATimeoutCutsCallsAndStreams(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(pausing)
		dial := func(use func(net.Conn) error) <-chan timedOutcome {
			return r.begin(func() error { return r.Dial(r.t.Context(), id, 80, use) })
		}
		short, long := r.begin(r.sleepIn(id, "12s")), r.begin(r.sleepIn(id, "500s"))
		stream := dial(func(conn net.Conn) error { _, err := conn.Read(make([]byte, 1)); return err })
		stuck := dial(func(net.Conn) error { time.Sleep(time.Hour); return nil }) // Its caller does not read.
		r.check((<-short).err)
		for _, call := range []<-chan timedOutcome{long, stream} {
			got := <-call
			if r.refused(got.err, api.CodeSessionBusy, "reached its timeout"); got.took < 15*time.Second || got.took > 16*time.Second {
				r.t.Errorf("it was cut after %v", got.took)
			}
		}
		r.pass(5 * time.Second)
		r.expectSlots(0, 1)
		r.check(r.sleepIn(id, "1s")())
		r.refused((<-stuck).err, api.CodeSessionBusy, "reached its timeout")
	})
}

func TestTimeoutsQueueForTheirCheckpoints(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(50*time.Second, "Checkpoint")
		req := pausing
		req.DiskMB = 4096
		var ids []string
		for range 20 {
			ids = append(ids, r.session(req))
		}
		r.pass(11 * time.Second)
		// A call to one that still waits renews it where it is.
		for _, id := range ids {
			if r.sessions.get(id).State() == session.Running {
				if got := <-r.begin(r.sleepIn(id, "0s")); got.err != nil || got.took > 0 {
					r.t.Errorf("a call meanwhile: %+v", got)
				}
				r.expectExpiry(id, api.StateRunning, 10*time.Second)
			}
		}
		r.pass(25 * 50 * time.Second) // There is room for one at a time.
		r.expectSlots(0, 20)
	}, "SANDBOX_SNAPSHOT_QUOTA_MB=5000")
}

func TestASessionThatCannotHibernateEnds(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fail("Checkpoint")
		lost := r.session(pausing)
		r.pass(4 * time.Minute)
		saved := r.session(pausing)
		r.expectSlots(2, 0)
		r.pass(2 * time.Minute)
		r.expectEnded(lost, api.ReasonHibernationFailed)
		r.fail()
		r.pass(30 * time.Second)
		r.expectState(saved, session.Hibernated)
		r.expectSlots(0, 1)

		r.reload("SANDBOX_SNAPSHOT_QUOTA_MB=0")
		_, err := r.Create(r.t.Context(), pausing)
		r.refused(err, api.CodeInvalidRequest, "SANDBOX_SNAPSHOT_QUOTA_MB")
		r.check(r.sleepIn(saved, "0s")())
		r.pass(6 * time.Minute)
		r.expectEnded(saved, api.ReasonHibernationFailed)
	})
}

func TestACheckpointClaimsOnlyWhatItsFilesTake(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{DiskMB: 4096})
		write := func(megabytes int64) { r.machine.change(id, func(sb *sandbox) { sb.disk = megabytes * mb }) }
		writeAfterTheClaim := func(megabytes int64) {
			write(100)
			r.hook(func(_ context.Context, step string, effect func() error) error {
				if step == "Pin" {
					write(megabytes)
				}
				return effect()
			})
		}
		write(1000)
		r.refused(r.hibernating(id)(), api.CodeDiskFull, "may take 1020 MB")
		writeAfterTheClaim(1000)
		r.refused(r.hibernating(id)(), api.CodeDiskFull, "may take 1010 MB")
		r.refused(r.snapshotting(id)(), api.CodeDiskFull, "SANDBOX_SNAPSHOT_QUOTA_MB")
		if r.expectState(id, session.Running); len(r.machine.stored(false)) > 0 {
			r.t.Error("a checkpoint beyond the quota is kept")
		}

		// What is written while the guest gets ready is refused before any of it is stored.
		write(100)
		r.hook(func(_ context.Context, step string, effect func() error) error {
			switch step {
			case "guest part":
				write(1000)
			case "Pin":
				r.t.Error("a checkpoint beyond the quota is begun")
			}
			return effect()
		})
		r.refused(r.hibernating(id)(), api.CodeDiskFull, "may take 1020 MB")

		writeAfterTheClaim(980)
		r.check(r.hibernating(id)())
		_, err := r.Create(r.t.Context(), pausing)
		r.refused(err, api.CodeDiskFull, "SANDBOX_SNAPSHOT_QUOTA_MB")
	}, "SANDBOX_SNAPSHOT_QUOTA_MB=1000")
}
