package e2e

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// awaitPool gives the ids of the daemon's sandboxes once that many wait in its pool.
func awaitPool(t *testing.T, d *harness.Daemon, ready int) []string {
	t.Helper()
	harness.Eventually(t, "the pool to fill", func() bool { return d.Status().PoolReady == ready })
	return d.Sandboxes()
}

func TestPoolServesCreates(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_POOL_SIZE=2", "SANDBOX_MAX_SESSIONS=1", "SANDBOX_TEMPLATES=0", lightPreload)
	harness.Eventually(t, "a warm pool", func() bool { return d.Status().PoolWarm == 2 })
	waiting := d.Sandboxes()
	s := d.Session()
	if !slices.Contains(waiting, s.ID) {
		t.Errorf("session %s is none of the pool's %v", s.ID, waiting)
	}
	s.Run("import json, os; print(os.listdir())").Prints("[]\n")
	if !ranWarm(d) {
		t.Error("the first script did not run warm")
	}
	// One that waits is no session, and no caller can end it.
	other := d.Attach(slices.DeleteFunc(waiting, func(id string) bool { return id == s.ID })[0])
	other.Do("POST /exec", `{"command":"true"}`).Refused(404, api.CodeSessionNotFound)
	other.Delete()
	s.Write("mine", "")
	s.Delete()
	next := d.Session()
	if next.ID != other.ID {
		t.Errorf("got %s, want the one that has waited longest, %s", next.ID, other.ID)
	}
	next.Exec("ls").Prints("")
}

func TestPoolHandsOutNothingDeadOrOutdated(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0", "SANDBOX_PYTHON_PRELOAD=none")
	d.Start()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		var victim string
		harness.Eventually(t, "one sandbox in the pool", func() bool {
			ids := awaitPool(t, d, 1)
			victim = ids[0]
			return len(ids) == 1
		})
		d.Attach(victim).Processes().Signal(signal)
		s := d.Session()
		s.Exec("true").OK()
		s.Delete()
	}

	awaitPool(t, d, 1)
	check(t, os.WriteFile(d.Dir+"/.env", []byte("SANDBOX_MAX_MEMORY_MB=300"), 0o600))
	_, err := client.NewAdmin(d.RunDir + "/admin.sock").Reload(t.Context())
	check(t, err)
	if got := d.Session().Limits().MemoryMB; got != 300+128 {
		t.Errorf("after a reload a session's host limit is %d MB", got)
	}

	// The pool of a daemon that was killed is nobody's.
	awaitPool(t, d, 1)
	d.Kill()
	d.Start()
}

func TestPoolLearnsWhatCallersAskFor(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).Start("SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0", "SANDBOX_PYTHON_PRELOAD=none")
	awaitPool(t, d, 1)
	for i, req := range []api.CreateRequest{{Profile: api.ProfileStrict}, {Network: true}} {
		d.Create(req).Delete()
		if waiting, s := awaitPool(t, d, 2+i), d.Create(req); !slices.Contains(waiting, s.ID) {
			t.Errorf("the second create of %+v did not come from the pool", req)
		}
	}
}
