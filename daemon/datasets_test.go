package daemon

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/dataset"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

var withSales = api.CreateRequest{Datasets: []string{"sales"}}

// publish adds a version of a set, and gives its ref.
func (r *rig) publish(name string) string {
	r.t.Helper()
	file := filepath.Join(r.t.TempDir(), "rows")
	r.check(os.WriteFile(file, nil, 0o600))
	set, err := r.datasets.Add(r.t.Context(), name, dataset.Source{Path: file})
	r.check(err)
	return name + "/" + set.Version
}

func (r *rig) expectData(id, refs string) {
	r.t.Helper()
	if got := r.sessions.get(id).Shape.Datasets; got != refs {
		r.t.Errorf("session %s has the data sets %q, want %q", id, got, refs)
	}
}

// expectVersions counts those that the reconciler leaves on the disk.
func (r *rig) expectVersions(want int) {
	r.t.Helper()
	r.pass(time.Duration(r.Settings().ReconcileSeconds+10) * time.Second)
	if got, _ := filepath.Glob(filepath.Join(r.datasets.Dir, "*", "*", "rows")); len(got) != want {
		r.t.Errorf("the disk has %q, want %d versions", got, want)
	}
}

func (r *rig) tryCreate(req api.CreateRequest) error {
	_, err := r.Create(r.t.Context(), req)
	return err
}

func TestAReplacedDataSetStaysForThoseThatHaveIt(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx := r.t.Context()
		maps, first := r.publish("maps"), r.publish("sales")
		source := r.session(api.CreateRequest{Datasets: []string{"sales", "maps", "sales"}})
		r.expectData(source, maps+" "+first)
		snapshot, err := r.Snapshot(ctx, source)
		r.check(err)
		r.check(r.Delete(ctx, source))
		r.publish("sales")
		asleep := r.session(withSales)
		_, err = r.Hibernate(ctx, asleep)
		r.check(err)
		third := r.publish("sales")
		r.restart(0)
		r.expectVersions(4)

		r.expectData(r.session(withSales), third)
		r.check(r.sleepIn(asleep, "1ms")())
		r.refused(r.tryCreate(api.CreateRequest{Snapshot: snapshot.SnapshotID, Datasets: []string{"sales"}}), api.CodeInvalidRequest, "snapshot's own")
		fork := r.session(api.CreateRequest{Snapshot: snapshot.SnapshotID, Datasets: []string{"sales", "maps"}})
		r.expectData(fork, maps+" "+first)

		r.check(r.DeleteSnapshot(ctx, snapshot.SnapshotID))
		r.check(r.Delete(ctx, asleep))
		r.expectVersions(3)
		r.check(r.Delete(ctx, fork))
		r.expectVersions(2)
	})
}

func TestARemovedDataSetDoesNotComeBack(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx := r.t.Context()
		r.publish("sales")
		running, asleep := r.session(withSales), r.session(withSales)
		snapshot, err := r.Snapshot(ctx, running)
		r.check(err)
		_, err = r.Hibernate(ctx, asleep)
		r.check(err)
		r.check(r.datasets.Remove(ctx, "sales"))
		r.refused(r.tryCreate(withSales), api.CodeDatasetNotFound, "sales")

		r.publish("sales")
		r.refused(r.sleepIn(asleep, "1ms")(), api.CodeDatasetNotFound, "removed data set sales")
		r.refused(r.tryCreate(api.CreateRequest{Snapshot: snapshot.SnapshotID}), api.CodeDatasetNotFound, "removed data set sales")
		_, err = r.Hibernate(ctx, running)
		r.refused(err, api.CodeDatasetNotFound, "removed data set sales")
		r.expectState(running, session.Running)
		r.expectVersions(2)
		r.check(r.Delete(ctx, running))
		r.expectVersions(1)
	})
}

func TestTheRightToADataSetIsCheckedFirstAndAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		r.publish("sales")
		id := r.session(withSales)
		snapshot, err := r.Snapshot(r.t.Context(), id)
		r.check(err)
		_, err = r.Hibernate(r.t.Context(), id)
		r.check(err)

		r.reload("SANDBOX_TOKEN_DATASETS=absent")
		r.refused(r.tryCreate(withSales), api.CodeNotAllowed, "sales")
		r.refused(r.tryCreate(api.CreateRequest{Datasets: []string{"absent", "unknown"}}), api.CodeNotAllowed, "unknown")
		r.refused(r.tryCreate(api.CreateRequest{Snapshot: snapshot.SnapshotID}), api.CodeNotAllowed, "sales")
		r.refused(r.sleepIn(id, "1ms")(), api.CodeNotAllowed, "sales")
		r.reload("SANDBOX_TOKEN_DATASETS=sales")
		r.check(r.sleepIn(id, "1ms")())
	})
}

func TestThePoolAndTemplatesServeOnlyTheCurrentDataSet(t *testing.T) {
	withRig(t, func(r *rig) {
		pooled := func() (ids []string) {
			for _, s := range r.sessions.all() {
				if s.State() == session.Pooled {
					ids = append(ids, s.ID)
				}
			}
			return ids
		}
		// More versions than there are slots for templates.
		for range 10 {
			ref := r.publish("sales")
			for i := range 3 {
				waiting := pooled()
				id := r.session(withSales)
				r.expectData(id, ref)
				if ahead := slices.Contains(waiting, id); ahead != (i == 2) {
					t.Errorf("create %d of a version came from the pool: %v", i, ahead)
				}
				r.check(r.Delete(r.t.Context(), id))
				r.pass(10 * time.Second)
			}
			r.expectTemplates(2)
			r.expectPool(2)
		}
		r.check(r.datasets.Remove(r.t.Context(), "sales"))
		r.refused(r.tryCreate(withSales), api.CodeDatasetNotFound, "sales")
		r.expectVersions(0)
		r.expectTemplates(1)
		r.expectPool(1)
	}, "SANDBOX_POOL_SIZE=1", withTemplates)
}

func TestADataSetThatIsReplacedDuringACreateStays(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.publish("sales")
		r.hook(func(ctx context.Context, step string, effect func() error) error {
			if step == "Image" { // The session is not yet in the registry.
				r.hook(nil)
				r.publish("sales")
				r.check(r.datasets.Sweep(ctx, r.dataInUse))
			}
			return effect()
		})
		r.expectData(r.session(withSales), first)
		r.expectVersions(2)
	})
}

func TestADamagedDataSetStopsNoCleanUp(t *testing.T) {
	withRig(t, func(r *rig) {
		r.publish("maps")
		r.check(os.WriteFile(filepath.Join(r.datasets.Dir, "maps", "current.json"), nil, 0o600))
		r.publish("sales")
		r.publish("sales")
		_, err := r.Clean(r.t.Context())
		r.check(err)
		r.expectVersions(2)
	})
}

func TestAFailedBootWithADataSetLeavesTheHostReady(t *testing.T) {
	withRig(t, func(r *rig) {
		r.publish("sales")
		r.fail("Start")
		r.refused(r.tryCreate(withSales), api.CodeBackend, errInjected.Error())
		r.check(r.Ready(r.t.Context()))
	})
}

func TestASessionIsNotStoredOnceItsDataSetIsRemoved(t *testing.T) {
	withRig(t, func(r *rig) {
		r.publish("sales")
		req := pausing
		req.Datasets = withSales.Datasets
		id := r.session(req)
		r.hook(func(ctx context.Context, step string, effect func() error) error {
			if step == "guest part" { // The first check has passed.
				r.hook(nil)
				r.check(r.datasets.Remove(ctx, "sales"))
			}
			return effect()
		})
		r.refused(r.hibernating(id)(), api.CodeDatasetNotFound, "removed data set sales")
		r.check(r.sleepIn(id, "1ms")())
		r.pass(time.Duration(req.TimeoutSeconds+1) * time.Second)
		r.expectEnded(id, api.ReasonHibernationFailed)
	})
}

func TestTheOperatorSeesASnapshotsDataSets(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx := r.t.Context()
		ref := r.publish("sales")
		r.check(r.snapshotting(r.session(withSales))())
		listed := func() api.SnapshotDetail {
			list, err := r.Snapshots(ctx)
			r.check(err)
			return list.Snapshots[0]
		}
		r.publish("sales")
		if got := listed(); got.Datasets != ref || got.Problem != "" {
			r.t.Errorf("after a new version the snapshot is %+v", got)
		}
		r.check(r.datasets.Remove(ctx, "sales"))
		if got := listed(); !strings.Contains(got.Problem, "removed data set sales") {
			r.t.Errorf("after a removal the snapshot is %+v", got)
		}
	})
}
