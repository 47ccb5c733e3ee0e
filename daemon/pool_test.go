package daemon

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// burst makes that many sessions, and gives a function that deletes them. Both leave the pool time to follow.
func (r *rig) burst(n int) (end func()) {
	var ids []string
	for range n {
		ids = append(ids, r.session(api.CreateRequest{}))
	}
	r.pass(10 * time.Second)
	return func() {
		for _, id := range ids {
			r.check(r.Delete(r.t.Context(), id))
		}
		r.pass(time.Second)
	}
}

func (r *rig) expectPool(want int) {
	r.t.Helper()
	if got := r.Counts(); got.PoolReady != want || got.PoolWarm != want {
		r.t.Errorf("the pool has %d, of which %d are warm, want %d", got.PoolReady, got.PoolWarm, want)
	}
}

func TestThePoolFollowsBursts(t *testing.T) {
	for _, templates := range []string{withTemplates, noTemplates} {
		withRig(t, func(r *rig) {
			r.expectPool(2)
			end := r.burst(20)
			r.expectPool(4) // That is what 24 sessions leave.
			end()
			r.expectPool(20)
			r.pass(10 * time.Minute)
			r.burst(7)()
			r.expectPool(20)
			r.pass(6 * time.Minute)
			r.expectPool(7)
			r.pass(10 * time.Minute)
			r.expectPool(2)
		}, "SANDBOX_POOL_SIZE=2", "SANDBOX_POOL_MEMORY_MB=4000", templates)
	}
}

func TestThePoolStaysWithinItsSettings(t *testing.T) {
	for setting, want := range map[string]int{
		"SANDBOX_POOL_MEMORY_MB=550": 5, "SANDBOX_POOL_MEMORY_MB=0": 2, "SANDBOX_POOL_SIZE=0": 0, "SANDBOX_MAX_SESSIONS=0": 20,
	} {
		withRig(t, func(r *rig) {
			r.burst(20)()
			r.expectPool(want)
		}, "SANDBOX_POOL_SIZE=2", "SANDBOX_POOL_MEMORY_MB=4000", setting)
	}
}

func TestThePoolWastesNothingUnderSteadyLoad(t *testing.T) {
	withRig(t, func(r *rig) {
		var mu sync.Mutex
		var starts, creates, largest int
		r.hook(func(_ context.Context, step string, effect func() error) error {
			if step == "Start" {
				mu.Lock()
				starts++
				mu.Unlock()
				time.Sleep(400 * time.Millisecond)
			}
			return effect()
		})
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for range 100 {
					id := r.session(api.CreateRequest{})
					r.check(r.sleepIn(id, "100ms")())
					r.check(r.Delete(r.t.Context(), id))
					mu.Lock()
					creates, largest = creates+1, max(largest, r.Counts().PoolReady)
					mu.Unlock()
				}
			})
		}
		callers.Wait()
		mu.Lock()
		defer mu.Unlock()
		if starts > creates+2 || largest > 2 {
			r.t.Errorf("%d sandboxes started for %d creates, and up to %d waited", starts, creates, largest)
		}
	}, "SANDBOX_POOL_SIZE=2", "SANDBOX_POOL_MEMORY_MB=4000")
}
