package daemon

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

func (r *rig) hibernating(id string) func() error {
	return func() error { _, err := r.Hibernate(r.t.Context(), id); return err }
}

func (r *rig) snapshotting(id string) func() error {
	return func() error { _, err := r.Snapshot(r.t.Context(), id); return err }
}

func TestASessionPassesThroughEveryState(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(time.Second, "Start", "Checkpoint", "Destroy")
		r.Drain(true)
		r.pass(2 * time.Second)
		r.Drain(false)
		r.pass(time.Millisecond)
		id := r.sessions.all()[0].ID
		r.expectState(id, session.Booting)
		r.pass(time.Second)
		r.expectState(id, session.Pooled)
		_, err := r.Get(r.t.Context(), id)
		r.refused(err, api.CodeSessionNotFound, id)
		r.session(api.CreateRequest{})
		r.expectState(id, session.Running)
		for _, step := range []struct {
			call          func() error
			during, after session.State
		}{
			{r.snapshotting(id), session.Checkpointing, session.Running},
			{r.hibernating(id), session.Checkpointing, session.Hibernated},
			{r.sleepIn(id, "0s"), session.Waking, session.Running},
		} {
			done := r.begin(step.call)
			r.expectState(id, step.during)
			r.check((<-done).err)
			r.expectState(id, step.after)
		}
		r.check(r.Delete(r.t.Context(), id))
		r.expectState(id, session.Ended)
	}, "SANDBOX_POOL_SIZE=1", noTemplates)
}

func TestADeleteWhoseKillFailedIsAnError(t *testing.T) {
	withRig(t, func(r *rig) {
		running, asleep := r.session(api.CreateRequest{}), r.session(api.CreateRequest{})
		r.check(r.hibernating(asleep)())
		r.fail("Kill", "DropCheckpoint")
		for range 2 {
			r.refused(r.Delete(r.t.Context(), running), api.CodeBackend, "delete it again")
		}
		r.fail("DropCheckpoint")
		r.refused(r.Delete(r.t.Context(), asleep), api.CodeBackend, "delete it again")
		r.fail(containerdSteps...)
		r.check(r.Delete(r.t.Context(), running))
		r.check(r.Delete(r.t.Context(), asleep))
	})
}

func TestADeleteOutlastsACrash(t *testing.T) {
	withRig(t, func(r *rig) {
		running, asleep := r.session(api.CreateRequest{}), r.session(api.CreateRequest{})
		r.check(r.hibernating(asleep)())
		r.fail(containerdSteps...)
		r.check(r.Delete(r.t.Context(), running))
		r.check(r.Delete(r.t.Context(), asleep))
		r.crash()
		r.restart(0)
		for _, id := range []string{running, asleep} {
			r.refused(r.sleepIn(id, "0s")(), api.CodeSessionNotFound, id)
		}
		r.fail()
		r.pass(time.Minute)
		if left := r.readTombstones(); len(left) > 0 {
			r.t.Errorf("deleted sessions keep the tombstones %v", left)
		}
	})
}

func TestAFailedUpdateIsUndoneOnceThatCanBeDone(t *testing.T) {
	withRig(t, func(r *rig) {
		m := newModel(r)
		m.create(api.CreateRequest{Network: true})
		saves := 0
		r.hook(func(_ context.Context, step string, effect func() error) error {
			if step == "SaveRecord" {
				saves++
			}
			if step == "Allow" || (step == "SaveRecord" && saves > 1) {
				return errInjected
			}
			return effect()
		})
		m.update(m.known[0], 3000)
		r.pass(time.Minute)
		r.hook(nil)
		r.pass(time.Minute)
		m.audit()
	})
}

func TestIdsAreNeverPaths(t *testing.T) {
	withRig(t, func(r *rig) {
		bystander := filepath.Join(r.Settings().RunDir, "bystander")
		r.check(os.MkdirAll(string(r.shared.Tombstones), 0o700))
		r.check(os.Symlink("expired", bystander))
		asleep := r.session(api.CreateRequest{})
		r.check(r.hibernating(asleep)())
		r.machine.locked(func() { r.machine.checkpoints[".."] = r.machine.checkpoints[asleep] })
		defer r.machine.locked(func() { delete(r.machine.checkpoints, "..") })

		_, err := r.Get(r.t.Context(), "../bystander")
		r.refused(err, api.CodeSessionNotFound, "no such session")
		r.check(r.Delete(r.t.Context(), "../bystander"))
		_, err = os.Lstat(bystander)
		r.check(err)
		for _, id := range []string{"..", asleep} {
			r.check(r.DeleteSnapshot(r.t.Context(), id))
			_, err := r.Create(r.t.Context(), api.CreateRequest{Snapshot: id})
			r.refused(err, api.CodeSnapshotNotFound, id)
		}
		r.check(r.sleepIn(asleep, "0s")())
	})
}

func TestCallsWaitFairlyAndNotForEver(t *testing.T) {
	withRig(t, func(r *rig) {
		var calls []<-chan timedOutcome
		for range 2 {
			id := r.session(api.CreateRequest{})
			for range 16 {
				calls = append(calls, r.begin(r.sleepIn(id, "70s")))
			}
		}
		if got := <-r.begin(r.sleepIn(r.session(api.CreateRequest{}), "0s")); got.err != nil || got.took > 0 {
			r.t.Errorf("a third session's command: %+v", got)
		}
		for range 4 {
			calls = append(calls, r.begin(r.sleepIn(r.session(api.CreateRequest{}), "70s")))
		}
		last := r.session(api.CreateRequest{})
		if got := <-r.begin(func() error { return r.WriteFile(r.t.Context(), last, "f", strings.NewReader(""), nil) }); got.err != nil || got.took > 0 {
			r.t.Errorf("a file call while every slot runs a command: %+v", got)
		}
		got := <-r.begin(r.sleepIn(last, "0s"))
		if r.refused(got.err, api.CodeOverloaded, "SANDBOX_MAX_CONCURRENCY"); got.took != time.Minute {
			r.t.Errorf("the wait for a slot took %v", got.took)
		}
		served := 0
		for _, call := range calls {
			if (<-call).err == nil {
				served++
			}
		}
		if served != 32 {
			r.t.Errorf("%d commands ran in 32 slots", served)
		}
	})
}

func TestACellsWaitCountsAgainstItsTimeout(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{})
		cell := func(takes string, timeout int, result *api.Result) func() error {
			return func() (err error) {
				*result, err = r.Run(r.t.Context(), id, api.RunRequest{Code: takes, Context: "main", TimeoutSeconds: timeout}, nil)
				return err
			}
		}
		for first, started := range map[string]bool{"20s": false, "3s": true} {
			var result api.Result
			busy := r.begin(cell(first, 60, new(api.Result)))
			got := <-r.begin(cell("4s", 5, &result))
			if got.err != nil || got.took != 5*time.Second || result.Status != api.StatusTimedOut || strings.Contains(result.Stderr, "never started") == started {
				r.t.Errorf("behind a cell of %s: %+v, %+v", first, got, result)
			}
			r.check((<-busy).err)
		}
	})
}

func TestAHungContainerdStallsOnlyItsOwnCall(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{})
		made, err := r.Snapshot(r.t.Context(), id)
		r.check(err)
		r.delay(time.Minute, "Unpin")
		stalled := r.begin(func() error { return r.DeleteSnapshot(r.t.Context(), made.SnapshotID) })
		for _, call := range []func() error{r.snapshotting(id), r.hibernating(id), r.sleepIn(id, "0s")} {
			if got := <-r.begin(call); got.err != nil || got.took > time.Second {
				r.t.Errorf("beside the stalled call: %+v", got)
			}
		}
		r.check((<-stalled).err)
	})
}

func TestCheckpointsWaitForEachOthersRoom(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(time.Second, "Checkpoint")
		var calls []<-chan timedOutcome
		for range 5 {
			calls = append(calls, r.begin(r.hibernating(r.session(api.CreateRequest{DiskMB: 4096}))))
		}
		for i, call := range calls {
			if got := <-call; got.err != nil || got.took > 3*time.Second || (i >= 2 && got.took < 2*time.Second) {
				r.t.Errorf("hibernation %d of 5, with room for two at a time: %+v", i+1, got)
			}
		}
	})
}

func TestASessionGoesOnWhileItsCheckpointWaitsForRoom(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(30*time.Second, "Checkpoint")
		first, second := r.session(api.CreateRequest{DiskMB: 4096}), r.session(api.CreateRequest{DiskMB: 4096})
		writing, waiting := r.begin(r.hibernating(first)), r.begin(r.hibernating(second))
		if got := <-r.begin(r.sleepIn(second, "0s")); got.err != nil || got.took > 0 {
			r.t.Errorf("a call meanwhile: %+v", got)
		}
		// One that could never fit does not wait.
		got := <-r.begin(r.hibernating(r.session(api.CreateRequest{DiskMB: 4096, Profile: api.ProfileStrict})))
		if r.refused(got.err, api.CodeDiskFull, "SANDBOX_SNAPSHOT_QUOTA_MB"); got.took > 0 {
			r.t.Errorf("the refusal took %v", got.took)
		}
		r.check(errors.Join((<-writing).err, (<-waiting).err))
	}, "SANDBOX_SNAPSHOT_QUOTA_MB=5000")
}

func TestACheckpointWaitsForCallsAndCallsForIt(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{})
		long := r.begin(r.sleepIn(id, "7s"))
		refused, late := r.begin(r.snapshotting(id)), r.begin(r.sleepIn(id, "0s"))
		r.refused((<-refused).err, api.CodeSessionBusy, id)
		if got := <-late; got.err != nil || got.took != 5*time.Second {
			r.t.Errorf("a call behind a checkpoint that gives up: %+v", got)
		}
		r.check(r.snapshotting(id)())
		r.check((<-long).err)
	})
}

func TestOnlyAnIdleSessionHibernatesByItself(t *testing.T) {
	withRig(t, func(r *rig) {
		idle, calling, working := r.session(api.CreateRequest{}), r.session(api.CreateRequest{}), r.session(api.CreateRequest{})
		r.machine.change(working, func(sb *sandbox) { sb.busy = true })
		r.check(r.sleepIn(calling, "35s")())
		r.pass(9 * time.Second)
		r.expectState(idle, session.Hibernated)
		r.expectState(calling, session.Running)
		r.pass(2 * time.Second)
		r.expectState(calling, session.Hibernated)
		r.expectState(working, session.Running)
	}, "SANDBOX_HIBERNATE_SECONDS=10")
}

func TestUseRenewsASessionAcrossACrash(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{TimeoutSeconds: 10, RenewOnUse: true})
		r.check(r.sleepIn(id, "30s")())
		r.crash()
		r.restart(8 * time.Second)
		r.check(r.sleepIn(id, "0s")())
		r.pass(10*time.Second - time.Millisecond)
		r.expectState(id, session.Running)
		r.pass(time.Millisecond)
		r.refused(r.sleepIn(id, "0s")(), api.CodeSessionEnded, id)
	})
}

func TestExpiryWaitsForNoOtherChange(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{TimeoutSeconds: 10})
		r.delay(time.Minute, "Checkpoint")
		snapshot := r.begin(r.snapshotting(id))
		if r.pass(10 * time.Second); r.backend.Alive(id) {
			r.t.Error("the sandbox runs past its deadline")
		}
		r.refused((<-snapshot).err, api.CodeSessionEnded, id)
	})
}

func TestAStopWaitsForCallsAndThenEndsStreams(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{})
		stream := r.begin(func() error {
			return r.Dial(r.t.Context(), id, 80, func(conn net.Conn) error { _, err := conn.Read(make([]byte, 1)); return err })
		})
		call := r.begin(r.sleepIn(id, "90s"))
		r.AwaitIdle(r.t.Context())
		r.check((<-call).err)
		got := <-stream
		if r.refused(got.err, api.CodeDraining, "restarting"); got.took < 90*time.Second {
			r.t.Errorf("the stream ended after %v", got.took)
		}
	})
}

func TestAGuestThatNeverAnswersIsGivenUp(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{CPUs: 0.1})
		r.hook(func(ctx context.Context, step string, effect func() error) error {
			if strings.HasPrefix(step, "guest") {
				<-ctx.Done()
			}
			return effect()
		})
		command := r.begin(r.sleepIn(id, "0s"))
		upload := r.begin(func() error { return r.UploadFile(r.t.Context(), id, "f", strings.NewReader(""), nil) })
		if r.pass(2 * time.Second); r.machine.look(id).cpus != 1 {
			r.t.Error("a guest that is slow to answer gets no more CPU")
		}
		if r.pass(10 * time.Second); r.machine.look(id).cpus != 0.1 {
			r.t.Error("it keeps that CPU")
		}
		r.refused((<-upload).err, api.CodeBackend, "moved no data for 1m")
		r.refused((<-command).err, api.CodeBackend, "gave no answer")
	})
}

func TestAStopAfterAPooledSandboxHasDied(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(time.Second, "Image") // The pool is busy, and does not notice.
		r.pass(5 * time.Second)
		for _, s := range r.sessions.all() {
			r.machine.change(s.ID, (*sandbox).die)
		}
		r.pass(100 * time.Millisecond)
		r.Close()
		if left := r.machine.leftovers(); len(left) > 0 {
			r.t.Errorf("the pool leaves %v", left)
		}
		r.start()
	}, "SANDBOX_POOL_SIZE=2", noTemplates)
}

func TestReadyKnowsOfFailingBoots(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fail("Start")
		for _, req := range []api.CreateRequest{{Image: "other"}, {Network: true}} {
			_, err := r.Create(r.t.Context(), req)
			r.refused(err, api.CodeBackend, errInjected.Error())
			r.check(r.Ready(r.t.Context())) // What one caller asks for takes no host out of service.
		}
		_, err := r.Create(r.t.Context(), api.CreateRequest{})
		r.refused(err, api.CodeBackend, errInjected.Error())
		r.pass(time.Minute)
		r.refused(r.Ready(r.t.Context()), api.CodeNotReady, errInjected.Error())
		r.fail()
		r.pass(bootRetry)
		r.check(r.Ready(r.t.Context()))
	}, "SANDBOX_ALLOWED_IMAGES=other")
}

func TestCreateTakesTheImagesThatAreListedAsAllowed(t *testing.T) {
	withRig(t, func(r *rig) {
		list, err := r.Images(r.t.Context())
		r.check(err)
		for i, want := range []bool{true, false} {
			_, err := r.Create(r.t.Context(), api.CreateRequest{Image: list.Images[i].Name})
			if list.Images[i].Allowed != want || (err == nil) != want {
				r.t.Errorf("%+v gives %v", list.Images[i], err)
			}
		}
	}, "SANDBOX_ALLOWED_IMAGES=other")
}
