package runtime

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAnOOMKillIsKnownAfterSystemdHasRemovedTheScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &Runtime{cgroups: hierarchy{mount: t.TempDir(), prefix: "test", v2: true, systemd: true}}
		expect := func(id string, want bool, when string) {
			t.Helper()
			if got := r.OutOfMemory(id); got != want {
				t.Errorf("%s, %s: got %v", id, when, got)
			}
		}
		expect("gone", false, "before any kill")

		put(t, cgroup{r.cgroups, Slice}.file("memory.events"), "oom 2\noom_kill 3\n")
		put(t, r.cgroups.of("spared").file("memory.events"), "oom 0\noom_kill 0\n")
		put(t, r.cgroups.of("killed").file("memory.events"), "oom 1\noom_kill 1\n")
		expect("gone", true, "after a kill")
		expect("gone-too", true, "after a kill")
		expect("spared", false, "after a kill")

		time.Sleep(oomWindow)
		expect("gone", false, "later")
		expect("killed", true, "later")
	})
}
