package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// snapshotRig is a rig with the keys red and blue. A checkpoint of its sessions claims 21 MB, and takes 11.
type snapshotRig struct {
	*rig
	keys                        []tenant.Key
	red, blue, shared, operator context.Context
}

func withSnapshotRig(t *testing.T, test func(*snapshotRig), settings ...string) {
	t.Helper()
	withRig(t, func(plain *rig) {
		red, _ := tenant.NewKey("red")
		blue, _ := tenant.NewKey("blue")
		ctx := plain.t.Context()
		r := &snapshotRig{plain, []tenant.Key{red, blue}, tenant.WithKey(ctx, &red), tenant.WithKey(ctx, &blue), ctx, tenant.AsOperator(ctx)}
		r.editRed(func(*tenant.Key) {})
		r.restartWithKeys()
		test(r)
		r.hook(nil)
		r.RemoveAll()
		for _, s := range r.all() {
			r.check(r.DeleteSnapshot(r.operator, s.SnapshotID))
		}
		r.pass(time.Minute)
		if left, _ := os.ReadDir(r.namesDir()); len(left) > 0 {
			r.t.Errorf("names are left: %v", left)
		}
	}, settings...)
}

func (r *snapshotRig) namesDir() string {
	return filepath.Join(r.Settings().StateDir, "snapshot-names")
}

func (r *snapshotRig) editRed(edit func(*tenant.Key)) {
	edit(&r.keys[0])
	data, err := tenant.Format(r.keys)
	r.check(err)
	r.check(os.WriteFile(r.Settings().KeysFile, data, 0o600))
	_, err = r.Settings().Keys.Refresh()
	r.check(err)
}

func (r *snapshotRig) restartWithKeys() {
	r.Close()
	settings, _, err := LoadSettings(r.environ)
	r.check(err)
	r.check(settings.ReadKeysFile())
	r.backend = &backend{machine: r.machine}
	host := r.host
	host.Runtime, host.Network, host.Log = r.backend, network{r.backend}, slog.New(slog.NewTextHandler(r.t.Output(), nil))
	r.Daemon, err = start(r.t.Context(), settings, host, r.backend.listen, r.backend.verify)
	r.check(err)
	synctest.Wait()
}

func (r *snapshotRig) source(caller context.Context, req api.CreateRequest) string {
	r.t.Helper()
	created, err := r.Create(caller, req)
	r.check(err)
	r.machine.change(created.SessionID, func(sb *sandbox) { sb.disk = mb })
	return created.SessionID
}

// save makes a snapshot of a new session whose file has that text.
func (r *snapshotRig) save(caller context.Context, text string, req api.SnapshotRequest) api.Snapshot {
	r.t.Helper()
	id := r.source(caller, api.CreateRequest{Labels: map[string]string{"text": text}})
	r.machine.change(id, func(sb *sandbox) { sb.file = text })
	made, err := r.SnapshotWith(caller, id, req)
	r.check(err)
	r.check(r.Delete(caller, id))
	return made
}

func (r *snapshotRig) expectFork(caller context.Context, ref, text string) {
	r.t.Helper()
	id := r.source(caller, api.CreateRequest{Snapshot: ref})
	if got := r.machine.look(id).file; got != text {
		r.t.Errorf("a fork of %s has %q, want %q", ref, got, text)
	}
	r.check(r.Delete(caller, id))
}

// expectMissing also asks for its deletion.
func (r *snapshotRig) expectMissing(caller context.Context, ref string) {
	r.t.Helper()
	_, createErr := r.Create(caller, api.CreateRequest{Snapshot: ref, DiskMB: 7})
	_, runErr := r.RunOnce(caller, api.OneShotRequest{Snapshot: ref}, nil)
	for _, err := range []error{createErr, runErr} {
		if api.CodeOf(err) != api.CodeSnapshotNotFound || err.Error() != "no such snapshot: "+ref {
			r.t.Errorf("a fork of %s gives %q: %v", ref, api.CodeOf(err), err)
		}
	}
	r.check(r.DeleteSnapshot(caller, ref))
}

func (r *snapshotRig) all() []api.SnapshotDetail {
	list, err := r.Snapshots(r.operator)
	r.check(err)
	return list.Snapshots
}

// expectList takes each snapshot as "text=name".
func (r *snapshotRig) expectList(caller context.Context, want ...string) {
	r.t.Helper()
	list, err := r.ListSnapshots(caller, api.ListRequest{})
	r.check(err)
	var got []string
	for _, s := range list.Snapshots {
		got = append(got, s.Labels["text"]+"="+s.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.t.Errorf("the list is %q, want %q", got, want)
	}
}

func TestASnapshotExistsOnlyForItsOwner(t *testing.T) {
	withSnapshotRig(t, func(r *snapshotRig) {
		reds, shared := r.save(r.red, "red", api.SnapshotRequest{Name: "base"}), r.save(r.shared, "shared", api.SnapshotRequest{Name: "base"})
		r.restartWithKeys()
		for _, readable := range []bool{true, false} {
			r.hook(func(_ context.Context, step string, effect func() error) error {
				if step == "Verify" {
					r.t.Error("a stranger has a snapshot's files read")
				} else if step == "ReadCheckpoint" && !readable {
					return errInjected
				}
				return effect()
			})
			for _, stranger := range []context.Context{r.blue, r.shared} {
				r.expectMissing(stranger, reds.SnapshotID)
				r.expectMissing(stranger, "base")
			}
			r.expectMissing(r.red, shared.SnapshotID)
		}
		r.hook(nil)
		r.expectFork(r.red, reds.SnapshotID, "red")
		r.expectFork(r.shared, shared.SnapshotID, "shared")
		r.expectList(r.red, "red=base")
		r.expectList(r.blue)
		for _, s := range r.all() {
			if want := map[string]string{reds.SnapshotID: "red base", shared.SnapshotID: " "}[s.SnapshotID]; s.Key+" "+s.Name != want {
				r.t.Errorf("the operator sees %+v, want %q", s, want)
			}
		}

		r.fail("ReadCheckpoint")
		_, err := r.Create(r.red, api.CreateRequest{Snapshot: "base"})
		r.refused(err, api.CodeBackend, reds.SnapshotID)
		r.check(r.DeleteSnapshot(r.red, "base"))
		r.check(r.DeleteSnapshot(r.operator, shared.SnapshotID))
		if left := r.all(); len(left) > 0 {
			r.t.Errorf("snapshots that cannot be read are left: %+v", left)
		}
	})
}

func TestAForkNeedsTheRightsThatItsKeyHasNow(t *testing.T) {
	withSnapshotRig(t, func(r *snapshotRig) {
		r.save(r.red, "red", api.SnapshotRequest{Name: "base"})
		whole := r.keys[0]
		for flag, narrow := range map[string]func(*tenant.Key){
			"--images":   func(k *tenant.Key) { k.Images = []string{"other"} },
			"--profiles": func(k *tenant.Key) { k.Profiles = []api.Profile{api.ProfileStrict} },
			"--network":  func(k *tenant.Key) { k.Network = tenant.NetworkNone },
		} {
			r.editRed(narrow)
			_, err := r.Create(r.red, api.CreateRequest{Snapshot: "base", Network: true})
			r.refused(err, api.CodeNotAllowed, flag)
			_, err = r.RunOnce(r.red, api.OneShotRequest{Snapshot: "base", Network: true}, nil)
			r.refused(err, api.CodeNotAllowed, flag)
			r.editRed(func(k *tenant.Key) { *k = whole })
		}
		r.expectFork(r.red, "base", "red")
	})
}

func TestANameMovesAndNeverFallsBack(t *testing.T) {
	withSnapshotRig(t, func(r *snapshotRig) {
		base := api.SnapshotRequest{Name: "base.v1"}
		old := r.save(r.red, "old", base)
		r.save(r.blue, "blue", base)
		r.save(r.red, "new", base)
		r.restartWithKeys()
		r.expectFork(r.red, base.Name, "new")
		r.expectFork(r.red, old.SnapshotID, "old")
		r.expectList(r.red, "new=base.v1", "old=")

		r.check(r.DeleteSnapshot(r.red, base.Name))
		r.restartWithKeys()
		r.expectMissing(r.red, base.Name)

		r.save(r.red, "brief", api.SnapshotRequest{Name: base.Name, TimeoutSeconds: 5})
		for _, pause := range []time.Duration{6 * time.Second, time.Hour} { // Before the sweep, and after it.
			r.pass(pause)
			r.expectList(r.red, "old=")
			_, err := r.Create(r.red, api.CreateRequest{Snapshot: base.Name})
			r.refused(err, api.CodeSnapshotNotFound, base.Name)
		}
		r.expectFork(r.blue, base.Name, "blue")
		if names, _ := os.ReadDir(r.namesDir()); len(names) != 1 || len(r.all()) != 2 {
			r.t.Errorf("the sweep has left the names %v and the snapshots %+v", names, r.all())
		}

		_, err := r.SnapshotWith(r.red, r.source(r.red, api.CreateRequest{}), api.SnapshotRequest{Name: "../base"})
		r.refused(err, api.CodeInvalidRequest, "name")
	})
}

func TestASnapshotThatFailsLeavesTheNameWhereItWas(t *testing.T) {
	withSnapshotRig(t, func(r *snapshotRig) {
		base := api.SnapshotRequest{Name: "base"}
		r.save(r.red, "old", base)
		for _, fault := range []string{"error", "hang-up", "crash"} {
			id := r.source(r.red, api.CreateRequest{})
			ctx, hangUp := context.WithCancel(r.red)
			r.hook(func(_ context.Context, step string, effect func() error) error {
				err := effect()
				if step != "Checkpoint" {
					return err
				}
				switch fault {
				case "hang-up":
					hangUp()
					return err
				case "crash":
					r.crash()
				}
				return errInjected
			})
			if _, err := r.SnapshotWith(ctx, id, base); err == nil {
				r.t.Errorf("a snapshot succeeds despite the %s", fault)
			}
			hangUp()
			r.hook(nil)
			r.restartWithKeys()
			r.expectFork(r.red, "base", "old")
		}
		r.expectList(r.red, "=", "old=base") // The crash has left one, which its key can find.

		r.check(os.MkdirAll(filepath.Join(r.namesDir(), r.keys[0].ID+".blocked", "folder"), 0o700))
		_, err := r.SnapshotWith(r.red, r.source(r.red, api.CreateRequest{}), api.SnapshotRequest{Name: "blocked"})
		r.refused(err, api.CodeBackend, "blocked")
		r.expectList(r.red, "=", "old=base")
		r.check(os.RemoveAll(filepath.Join(r.namesDir(), r.keys[0].ID+".blocked")))
	})
}

func TestSnapshotsThatRaceForANameLeaveItWithOne(t *testing.T) {
	withSnapshotRig(t, func(r *snapshotRig) {
		first := r.save(r.red, "first", api.SnapshotRequest{Name: "base"})
		r.delay(time.Second, "Checkpoint", "DropCheckpoint")
		calls := []<-chan timedOutcome{r.begin(func() error { return r.DeleteSnapshot(r.red, first.SnapshotID) })}
		for range 8 {
			id := r.source(r.red, api.CreateRequest{})
			calls = append(calls, r.begin(func() error {
				_, err := r.SnapshotWith(r.red, id, api.SnapshotRequest{Name: "base"})
				return err
			}))
		}
		for _, call := range calls {
			r.check((<-call).err)
		}
		r.expectList(r.red, append(slices.Repeat([]string{"="}, 7), "=base")...)
		r.expectFork(r.red, "base", "")
	})
}

func TestAKeyChoosesHowLongASnapshotIsKept(t *testing.T) {
	for ceiling, longest := range map[int]int{5000: 5000, 10: 100} {
		withSnapshotRig(t, func(r *snapshotRig) {
			for asked, want := range map[int]int{0: 100, 50: 50, 1 << 62: longest} {
				for caller, want := range map[context.Context]int{r.red: want, r.shared: 100} {
					made := r.save(caller, "", api.SnapshotRequest{TimeoutSeconds: asked})
					if got := made.ExpiresAt.Sub(made.CreatedAt); got != time.Duration(want)*time.Second {
						r.t.Errorf("one that asks for %d s is kept for %s, want %d s", asked, got, want)
					}
				}
			}
			// A fault that passes must not cut that short.
			r.fail("ReadCheckpoint")
			r.pass(time.Duration(longest-1) * time.Second)
			r.hook(nil)
			if !slices.ContainsFunc(r.all(), func(s api.SnapshotDetail) bool { return time.Until(s.ExpiresAt) == time.Second }) {
				r.t.Errorf("the longest is gone from %+v", r.all())
			}
		}, "SANDBOX_SNAPSHOT_SECONDS=100", fmt.Sprint("SANDBOX_MAX_SNAPSHOT_SECONDS=", ceiling))
	}
}

func TestAKeysSnapshotDiskHoldsUnderRacesAndRestarts(t *testing.T) {
	withSnapshotRig(t, func(r *snapshotRig) {
		r.editRed(func(k *tenant.Key) { k.MaxSnapshotMB = 45 })
		asleep := r.source(r.red, api.CreateRequest{})
		_, err := r.Hibernate(r.red, asleep)
		r.check(err)
		r.delay(time.Second, "Checkpoint")
		var calls []<-chan timedOutcome
		for range 6 {
			id := r.source(r.red, api.CreateRequest{})
			calls = append(calls, r.begin(func() error {
				_, err := r.SnapshotWith(r.red, id, api.SnapshotRequest{TimeoutSeconds: 10})
				return err
			}))
		}
		began := time.Now()
		if r.save(r.blue, "blue", api.SnapshotRequest{}); time.Since(began) > time.Second {
			r.t.Errorf("another key has waited for %s", time.Since(began))
		}
		for _, call := range calls {
			if err := (<-call).err; err != nil {
				r.refused(err, api.CodeQuotaExceeded, "--max-snapshot-disk")
			}
		}
		r.expectList(r.red, "=", "=")

		r.restartWithKeys()
		id := r.source(r.red, api.CreateRequest{})
		_, err = r.Hibernate(r.red, id)
		r.refused(err, api.CodeQuotaExceeded, "key red has 33 of its 45 MB")
		r.expectState(id, session.Running)
		_, err = r.Create(r.red, api.CreateRequest{OnTimeout: api.OnTimeoutHibernate})
		r.refused(err, api.CodeQuotaExceeded, "--max-snapshot-disk")

		r.pass(11 * time.Second) // They have expired, and no sweep has run.
		_, err = r.Hibernate(r.red, id)
		r.check(err)
	}, "SANDBOX_RECONCILE_SECONDS=600")
}

func TestACheckpointThatOutgrowsItsKeysQuotaIsRemoved(t *testing.T) {
	withSnapshotRig(t, func(r *snapshotRig) {
		r.editRed(func(k *tenant.Key) { k.MaxSnapshotMB = 45 })
		for _, growsAt := range []string{"guest part", "Pin"} {
			id := r.source(r.red, api.CreateRequest{})
			r.hook(func(_ context.Context, step string, effect func() error) error {
				if step == growsAt {
					r.machine.change(id, func(sb *sandbox) { sb.disk = 100 * mb })
				}
				return effect()
			})
			_, err := r.Snapshot(r.red, id)
			r.refused(err, api.CodeQuotaExceeded, "--max-snapshot-disk")
			r.expectList(r.red)
		}
	})
}

func TestAHibernationAtTheTimeoutWaitsForRoomInItsKeysQuota(t *testing.T) {
	for _, freed := range []bool{true, false} {
		withSnapshotRig(t, func(r *snapshotRig) {
			r.editRed(func(k *tenant.Key) { k.MaxSnapshotMB = 30 })
			id := r.source(r.red, api.CreateRequest{OnTimeout: api.OnTimeoutHibernate, TimeoutSeconds: 10})
			r.save(r.red, "", api.SnapshotRequest{Name: "base"})
			r.pass(time.Minute)
			if r.expectState(id, session.Running); freed {
				r.check(r.DeleteSnapshot(r.red, "base"))
			}
			r.pass(10 * time.Minute)
			if freed {
				r.expectState(id, session.Hibernated)
			} else {
				_, err := r.Get(r.red, id)
				r.refused(err, api.CodeSessionEnded, id)
			}
		})
	}
}
