package daemon

import (
	"context"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func (r *rig) e2bSession(e E2B) string {
	r.t.Helper()
	s, err := r.CreateE2B(r.t.Context(), api.CreateRequest{TimeoutSeconds: 10}, e)
	r.check(err)
	return s.SessionID
}

func (r *rig) resume(id string, timeout time.Duration, want bool) {
	r.t.Helper()
	if wasPaused, err := r.Resume(r.t.Context(), id, timeout); err != nil || wasPaused != want {
		r.t.Errorf("a resume gave %v and %v, want %v", wasPaused, err, want)
	}
}

func TestAPauseStopsTheClockUntilAResume(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.e2bSession(E2B{})
		call := r.begin(r.sleepIn(id, "500s"))
		r.check(r.Pause(r.t.Context(), id))
		r.refused((<-call).err, api.CodeSessionBusy, "paused")
		r.restart(50 * time.Second)
		r.refused(r.sleepIn(id, "0s")(), api.CodeSessionBusy, "paused")
		r.refused(r.Pause(r.t.Context(), id), api.CodeSessionBusy, "paused")
		r.refused(r.update(id, api.UpdateRequest{TimeoutSeconds: 5}), api.CodeSessionBusy, "paused")
		r.expectExpiry(id, api.StateHibernated, 50*time.Second)
		r.expectSlots(0, 1)

		// A resume that finds no slot changes nothing.
		other := r.session(api.CreateRequest{})
		_, err := r.Resume(r.t.Context(), id, time.Minute)
		r.refused(err, api.CodeTooManySessions, "SANDBOX_MAX_SESSIONS")
		r.check(r.Delete(r.t.Context(), other))
		r.pass(0)
		r.resume(id, 20*time.Second, true)
		r.resume(id, time.Second, false)
		r.expectExpiry(id, api.StateRunning, 20*time.Second)
		r.pass(20 * time.Second)
		r.expectEnded(id, api.ReasonExpired)
	}, "SANDBOX_MAX_SESSIONS=1", "SANDBOX_SNAPSHOT_SECONDS=100")
}

func TestAPauseThatFailsLeavesTheSessionItsTime(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.e2bSession(E2B{})
		for _, step := range []string{"SaveRecord", "Checkpoint"} {
			r.fail(step)
			r.refused(r.Pause(r.t.Context(), id), api.CodeBackend, errInjected.Error())
			r.fail()
			r.expectExpiry(id, api.StateRunning, 10*time.Second)
			r.check(r.sleepIn(id, "0s")())
		}
		r.pass(10 * time.Second)
		r.expectEnded(id, api.ReasonExpired)
	})
}

func TestTheNextDaemonFinishesAPause(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.e2bSession(E2B{AutoResume: true})
		r.hook(func(_ context.Context, step string, effect func() error) error {
			if step == "Checkpoint" {
				r.crash()
				return errInjected
			}
			return effect()
		})
		_ = r.Pause(r.t.Context(), id) // Nobody learns its outcome.
		r.hook(nil)
		r.restart(30 * time.Second)
		r.expectSlots(0, 1)
		r.check(r.sleepIn(id, "0s")())
		r.expectExpiry(id, api.StateRunning, 10*time.Second)
	})
}
