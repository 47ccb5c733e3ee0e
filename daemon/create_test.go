package daemon

import (
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestACreateFailsIfItsDataSetIsRemovedBeforeItIsListed(t *testing.T) {
	for source, prepare := range map[string]func(*rig) api.CreateRequest{
		"boot": func(*rig) api.CreateRequest { return withSales },
		"pool": func(r *rig) api.CreateRequest {
			r.reload("SANDBOX_POOL_SIZE=1")
			for range 2 {
				r.check(r.Delete(r.t.Context(), r.session(withSales)))
				r.pass(10 * time.Second)
			}
			r.expectPool(2)
			return withSales
		},
		"snapshot": func(r *rig) api.CreateRequest {
			id := r.session(withSales)
			snapshot, err := r.Snapshot(r.t.Context(), id)
			r.check(err)
			r.check(r.Delete(r.t.Context(), id))
			return api.CreateRequest{Snapshot: snapshot.SnapshotID}
		},
	} {
		t.Run(source, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.publish("sales")
				req := prepare(r)
				r.delay(time.Second/2, "SaveRecord") // The sandbox has the set mounted, and is not yet live.
				done := r.begin(func() error { return r.tryCreate(req) })
				r.check(r.datasets.Remove(r.t.Context(), "sales"))
				if listed := r.Sessions(r.t.Context()).Sessions; len(listed) != 0 {
					r.t.Errorf("during the create the operator sees %+v", listed)
				}
				r.refused((<-done).err, api.CodeDatasetNotFound, "removed data set sales")
				if live := r.sessions.live(); len(live) != 0 {
					r.t.Errorf("session %s runs with the set", live[0].ID)
				}
				r.expectVersions(0)
			})
		})
	}
}
