package daemon

import (
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

func TestMemoryLimitsRiseWithinTheHostsBound(t *testing.T) {
	withRig(t, func(r *rig) {
		r.delay(10*time.Second, "guest relieve")
		raisedMB := func(id string) int64 { return r.machine.look(id).memoryLimit/mb - 512 - 128 }
		var ids []string
		for _, want := range []int64{6 * 256, 2 * 256, 0} {
			id := r.session(api.CreateRequest{})
			r.begin(r.sleepIn(id, "20s"))
			r.machine.change(id, func(sb *sandbox) { sb.held = 4000 * mb })
			if r.pass(time.Second); raisedMB(id) != want {
				r.t.Errorf("the limit is raised by %d MB, want %d", raisedMB(id), want)
			}
			ids = append(ids, id)
		}
		r.pass(25 * time.Second)
		for _, id := range ids {
			if r.expectState(id, session.Running); raisedMB(id) != 0 {
				r.t.Errorf("after the kill the limit is still raised by %d MB", raisedMB(id))
			}
		}
	})
}

func TestACommandThatExitsBeforeItsKillIsOutOfMemory(t *testing.T) {
	for name, c := range map[string]struct {
		context        string
		heldMB, peakMB int64
		status         api.Status
		code           int
	}{
		"it held the memory":                  {"", 1000, 1000, api.StatusOutOfMemory, 137},
		"a cell that kept its context":        {"main", 1000, 1000, api.StatusExited, 0},
		"another call held it":                {"", 1000, 100, api.StatusExited, 0},
		"it only mapped a file":               {"", 100, 1000, api.StatusExited, 0},
		"the sandbox fitted its cgroup":       {"", 640, 1000, api.StatusExited, 0},
		"it fitted the cgroup":                {"", 1000, 640, api.StatusExited, 0},
		"both just passed the cgroup's limit": {"", 641, 641, api.StatusOutOfMemory, 137},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.delay(10*time.Second, "guest relieve")
				id := r.session(api.CreateRequest{})
				run := func(heldMB int64) api.Result {
					r.machine.change(id, func(sb *sandbox) { sb.held, sb.peak = heldMB*mb, c.peakMB*mb })
					result, err := r.Run(r.t.Context(), id, api.RunRequest{Code: "2s", Context: c.context}, nil)
					r.check(err)
					return result
				}
				got := run(c.heldMB)
				if got.Status != c.status || got.ExitCode != c.code || strings.Contains(got.Stderr, "out of memory") != (c.code != 0) {
					r.t.Errorf("got %+v, want %s %d", got, c.status, c.code)
				}
				r.pass(10 * time.Second)
				if got := run(20); got.Status != api.StatusExited {
					r.t.Errorf("the next command is %s", got.Status)
				}
			})
		})
	}
}
