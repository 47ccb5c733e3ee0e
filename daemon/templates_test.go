package daemon

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

const (
	withTemplates = "SANDBOX_TEMPLATES=1"
	noTemplates   = "SANDBOX_TEMPLATES=0"
)

// expectCopy makes a session, expects it to be a copy of a template or not, and deletes it.
func (r *rig) expectCopy(req api.CreateRequest, want bool) {
	r.t.Helper()
	id := r.session(req)
	if got := r.sessions.get(id).FromTemplate(); got != want {
		r.t.Errorf("a session of %+v is a copy: %v, want %v", req, got, want)
	}
	r.check(r.Delete(r.t.Context(), id))
	r.pass(time.Millisecond)
}

// expectTemplates gives the name of one of them.
func (r *rig) expectTemplates(want int) (name string) {
	r.t.Helper()
	stored := r.machine.stored(true)
	if got := r.Counts().Templates; got != want || len(stored) != want {
		r.t.Errorf("%d templates serve, and the disk has %v, want %d", got, stored, want)
	}
	for _, s := range stored {
		name = s.Name
	}
	return name
}

// count counts one step, and has another fail.
func (r *rig) count(counted, failing string) *atomic.Int32 {
	var times atomic.Int32
	r.hook(func(_ context.Context, step string, effect func() error) error {
		if step == counted {
			times.Add(1)
		}
		if step == failing {
			return errInjected
		}
		return effect()
	})
	return &times
}

func TestTemplatesFollowDemandAndAreBounded(t *testing.T) {
	withRig(t, func(r *rig) {
		verified := r.count("Verify", "")
		r.expectCopy(api.CreateRequest{}, true)
		r.expectCopy(api.CreateRequest{Network: true, Env: map[string]string{"A": "b"}}, true)
		for range 3 {
			r.expectCopy(api.CreateRequest{Profile: api.ProfileStrict}, false)
			r.expectCopy(api.CreateRequest{MemoryMB: 128}, false)
		}
		if r.expectTemplates(1); verified.Load() != 0 {
			r.t.Error("a restore has read the checksums again")
		}
		for i := range 20 {
			req := api.CreateRequest{MemoryMB: 600 + i}
			r.expectCopy(req, false)
			r.expectCopy(req, false)
			r.expectCopy(req, i < 7)
		}
		r.expectTemplates(8)
		r.reload("SANDBOX_DISK_MB=100") // The default kind always has room.
		r.expectCopy(api.CreateRequest{}, true)
		r.expectTemplates(8)
		r.pass(61 * time.Minute)
		r.expectTemplates(1)
	}, withTemplates)
}

func TestATemplateIsMadeAnew(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, c := range []struct {
			after string
			do    func()
			same  bool
		}{
			{"a restart", func() { r.AwaitIdle(r.t.Context()); r.pass(time.Minute); r.restart(time.Minute) }, true},
			{"an hour", func() { r.pass(55 * time.Minute) }, false},
			{"an hour without a daemon", func() { r.restart(time.Hour) }, false},
			{"a new image", func() { r.machine.locked(func() { r.machine.imageVersion++ }); r.pass(6 * time.Second) }, false},
			{"a drain", func() { r.Drain(true); r.pass(time.Second); r.Drain(false); r.pass(time.Second) }, false},
		} {
			before := r.expectTemplates(1)
			if c.do(); (r.expectTemplates(1) == before) != c.same {
				r.t.Errorf("after %s the template is the same: %v", c.after, !c.same)
			}
			r.expectCopy(api.CreateRequest{}, true)
		}
		r.fail("Checkpoint")
		r.pass(time.Hour)
		r.expectCopy(api.CreateRequest{}, false)
	}, withTemplates)
}

func TestNoFaultOfATemplateFailsACreate(t *testing.T) {
	for _, step := range []string{"Restore", "guest forked", "Templates", "Checkpoint", "Verify", "ReadCheckpoint", "guest warm_up"} {
		withRig(t, func(r *rig) {
			tries := r.count("Pin", step)
			r.reload(withTemplates)
			for range 120 {
				r.expectCopy(api.CreateRequest{}, false)
				r.check(r.Ready(r.t.Context()))
				r.pass(5 * time.Second)
			}
			if tries.Load() > 10 {
				r.t.Errorf("while %s fails, %d templates are made in ten minutes", step, tries.Load())
			}
			r.hook(nil)
			r.pass(15 * time.Minute)
			r.expectCopy(api.CreateRequest{}, true)
		})
	}
}

func TestATemplateIsNotBlamedForTheHost(t *testing.T) {
	withRig(t, func(r *rig) {
		before := r.expectTemplates(1)
		r.fail("Create")
		_, err := r.Create(r.t.Context(), api.CreateRequest{})
		r.refused(err, api.CodeBackend, errInjected.Error())
		r.hook(nil)
		if r.pass(time.Minute); r.expectTemplates(1) != before {
			r.t.Error("the template was dropped")
		}
	}, withTemplates)
}

func TestATemplateLeavesRoomOnTheDisk(t *testing.T) {
	withRig(t, func(r *rig) {
		r.machine.locked(func() { r.machine.diskFull = true })
		r.reload(withTemplates)
		r.expectTemplates(0)
		r.expectCopy(api.CreateRequest{}, false)
	})
}

func TestATemplateStaysForARestoreThatHasBegun(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(20*time.Second, "Create")
		done := r.begin(func() error { r.expectCopy(api.CreateRequest{}, true); return nil })
		r.reload(noTemplates)
		<-done
		r.pass(6 * time.Second)
		r.expectTemplates(0)
	}, withTemplates)
}

func TestATemplateYieldsAndBlocksNoCreate(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(time.Minute, "guest warm_up")
		r.reload(withTemplates)
		maker, began := r.sessions.all()[0].ID, time.Now()
		if r.expectCopy(api.CreateRequest{}, false); time.Since(began) > time.Second || !r.machine.look(maker).yielding {
			r.t.Errorf("a create took %v, beside %+v", time.Since(began), r.machine.look(maker))
		}
		if r.pass(15 * time.Second); r.machine.look(maker).yielding {
			r.t.Error("on a busy host the template would never be made")
		}
		r.pass(time.Minute)
		r.expectTemplates(1)
	})
}

func TestAnIdleCopyIsIdle(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.session(api.CreateRequest{})
		if r.pass(30 * time.Second); r.machine.look(id).polls > 0 {
			r.t.Error("the memory of an idle copy is watched")
		}
		r.pass(time.Minute)
		r.expectState(id, session.Hibernated)
	}, withTemplates, "SANDBOX_HIBERNATE_SECONDS=60")
}

func TestCreatesThatMissThePoolAreCopiesWhilePythonIsUsed(t *testing.T) {
	withRig(t, func(r *rig) {
		req := api.CreateRequest{}
		// Calls never pause for long enough for a refill.
		fourCopies := func() {
			for range 4 {
				r.expectCopy(api.CreateRequest{Profile: api.ProfileStrict}, false) // These do not count.
				r.expectCopy(req, true)
			}
			for range 4 {
				r.expectCopy(req, false)
			}
		}
		lasting := r.session(req) // This empties the pool.
		usePython := func() {
			_, err := r.Run(r.t.Context(), lasting, api.RunRequest{Code: "0s"}, nil)
			r.check(err)
		}
		fourCopies()
		for range 10 {
			usePython()
			r.expectCopy(req, true)
		}
		usePython()
		fourCopies()
		r.pass(6 * time.Second)
		r.session(req)
		r.expectCopy(req, true)
	}, "SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0")
}

func TestTheSwitchAlsoEmptiesThePoolOfCopies(t *testing.T) {
	withRig(t, func(r *rig) {
		r.session(api.CreateRequest{})
		r.pass(10 * time.Second)
		r.expectCopy(api.CreateRequest{}, true)
		r.pass(10 * time.Second)
		r.reload(noTemplates)
		r.expectTemplates(0)
		r.expectCopy(api.CreateRequest{}, false)
	}, "SANDBOX_POOL_SIZE=1")
}
