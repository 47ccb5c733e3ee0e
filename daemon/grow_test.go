package daemon

import (
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func (r *rig) update(id string, req api.UpdateRequest) error {
	_, err := r.Update(r.t.Context(), id, req)
	return err
}

func (r *rig) describe(id string) api.Session {
	r.t.Helper()
	got, err := r.Get(r.t.Context(), id)
	r.check(err)
	return got
}

// expectLimits compares what a running session is said to have, and what its cgroup has.
func (r *rig) expectLimits(id string, memoryMB int, cpus float64) {
	r.t.Helper()
	got, sb := r.describe(id), r.machine.look(id)
	if got.MemoryMB != memoryMB || got.CPUs != cpus || sb.memoryLimit != int64(memoryMB+128)*mb || sb.cpus != cpus {
		r.t.Errorf("%d MB and %v CPUs in a cgroup of %d MB and %v, want %d MB and %v", got.MemoryMB, got.CPUs, sb.memoryLimit/mb, sb.cpus, memoryMB, cpus)
	}
}

func TestASessionOnlyGrowsAndWithinTheCeilings(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{})
		before := r.describe(id).ExpiresAt
		r.refused(r.update(id, api.UpdateRequest{MemoryMB: 511, CPUs: 2, TimeoutSeconds: 9}), api.CodeInvalidRequest, "memory_mb: Input should be at least the 512")
		r.refused(r.update(id, api.UpdateRequest{MemoryMB: 600, CPUs: 0.5}), api.CodeInvalidRequest, "cpus: Input should be at least the 1")
		if r.expectLimits(id, 512, 1); !r.describe(id).ExpiresAt.Equal(before) {
			r.t.Error("a refused update has changed the timeout")
		}
		r.check(r.update(id, api.UpdateRequest{MemoryMB: 5000}))
		r.expectLimits(id, 1000, 1)
		r.check(r.update(id, api.UpdateRequest{CPUs: 50}))
		r.expectLimits(id, 1000, 3)

		r.reload("SANDBOX_MAX_MEMORY_MB=600", "SANDBOX_MAX_CPUS=2")
		r.check(r.update(id, api.UpdateRequest{MemoryMB: 2000, CPUs: 3}))
		r.expectLimits(id, 1000, 3)
		r.refused(r.update(id, api.UpdateRequest{MemoryMB: 800}), api.CodeInvalidRequest, "can only grow")
	}, "SANDBOX_MAX_MEMORY_MB=1000", "SANDBOX_MAX_CPUS=3")
}

func TestTheWatchersFollowAGrownSession(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{CPUs: 0.1})
		call := r.begin(r.sleepIn(id, "60s"))
		hold := func(megabytes int64) (spared bool) {
			r.machine.change(id, func(sb *sandbox) { sb.held = megabytes * mb })
			r.pass(time.Second)
			return r.machine.look(id).held == megabytes*mb
		}
		r.check(r.update(id, api.UpdateRequest{MemoryMB: 1000}))
		if !hold(1000) {
			r.t.Error("a call is killed within the new limit")
		}

		// It grows while both watchers have its limits raised.
		r.delay(15*time.Second, "guest relieve", "guest tidy")
		hold(1100)
		r.pass(time.Second)
		r.check(r.update(id, api.UpdateRequest{MemoryMB: 1010, CPUs: 0.5}))
		if sb := r.machine.look(id); sb.memoryLimit != (1010+128+256)*mb || sb.cpus != 1 {
			r.t.Errorf("the raised limits are %d MB and %v CPUs", sb.memoryLimit/mb, sb.cpus)
		}
		r.hook(nil)
		r.check((<-call).err)
		if r.expectLimits(id, 1010, 0.5); r.machine.look(id).held > 1000*mb {
			r.t.Error("no call is killed beyond the new limit")
		}
	})
}

func TestSystemdLearnsOfGrowthInTheEnd(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{})
		r.fail("KeepLimits")
		r.check(r.update(id, api.UpdateRequest{MemoryMB: 1000}))
		r.pass(time.Minute)
		r.fail()
		r.pass(time.Minute)
		if kept := r.machine.look(id).keptLimit; kept != (1000+128)*mb {
			r.t.Errorf("systemd keeps %d MB", kept/mb)
		}
	})
}
