package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestHibernateFreesMemoryUntilTheNextCall(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(lean)
	furnish(s)
	evaluate(t, s, "import random; random.seed(1)")
	limits := s.Limits()
	for range 2 { // The second changes nothing.
		s.Do("POST /hibernate", "").OK()
	}
	s.Do("PATCH ", `{"timeout_seconds":900}`).OK()
	equal(t, "the state", described(s).State, api.StateHibernated)
	equal(t, "processes on the host", len(s.Processes()), 0)
	equal(t, "memory on the host", d.SandboxMemoryMB(), 0)

	isFurnished(s)
	equal(t, "a seeded generator", evaluate(t, s, "print(random.random())"), "0.13436424411240122")
	equal(t, "the state", described(s).State, api.StateRunning)
	equal(t, "the limits", s.Limits(), limits)

	s.Do("POST /hibernate", "").OK()
	s.Delete()
	d.CheckNoLeaks()

	s = d.Create(lean)
	s.Do("POST /hibernate", "").OK()
	s.Do("PATCH ", `{"timeout_seconds":1}`).OK()
	d.CheckNoLeaks()
	s.Ended(api.ReasonExpired)
}

func TestOnlyIdleSessionsHibernateByThemselves(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_HIBERNATE_SECONDS=1")
	slept := func(s *harness.Session) (times int) {
		for _, record := range d.Records("session hibernated") {
			if record["session"] == s.ID {
				times++
			}
		}
		return times
	}
	detached, managed, calling, idle := d.Create(lean), d.Create(lean), d.Create(lean), d.Session()
	detached.Exec("(setsid sleep 600 >/dev/null 2>&1 & echo $! >pid)").OK()
	if reply := managed.Do("POST /processes", `{"command":"exec sleep 600"}`); reply.Status >= 300 {
		t.Fatal(reply.Body)
	}
	outcome := calling.Begin("until test -e done; do sleep 0.2; done")
	busy := map[*harness.Session]int{detached: slept(detached), managed: slept(managed), calling: slept(calling)}

	// Neither a context nor the warm Python is work. Two rounds give the others time to be judged.
	evaluate(t, idle, "n = 0")
	for n := 1; n <= 2; n++ {
		eventually(t, "the idle session to hibernate", func() bool { return described(idle).State == api.StateHibernated })
		equal(t, "a variable", evaluate(t, idle, "n += 1; print(n)"), fmt.Sprint(n))
	}
	idle.Delete()
	for s, before := range busy {
		equal(t, "hibernations of a busy session", slept(s), before)
	}
	calling.Write("done", "")
	_, err := outcome()
	check(t, err)
	detached.Exec("kill $(cat pid)").OK()
	eventually(t, "a session to hibernate once its process has ended", func() bool { return slept(detached) > busy[detached] })
}

func TestCallsThatRaceACheckpointWaitOrAreRefused(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(lean)
	var callers sync.WaitGroup
	stop := make(chan struct{})
	counts := make([]int, 3)
	for i := range counts {
		callers.Go(func() {
			for ; counts[i] < 2000; counts[i]++ {
				select {
				case <-stop:
					return
				default:
				}
				if result, err := s.API.Exec(t.Context(), api.ExecRequest{Command: fmt.Sprint("echo >>count", i)}); err != nil || result.ExitCode != 0 {
					t.Errorf("a call beside a checkpoint: %+v, %v", result, err)
					return
				}
			}
		})
	}
	for range 2 {
		snapshotOf(t, d, s)
		s.Do("POST /hibernate", "").OK()
	}
	close(stop)
	callers.Wait()
	for i, count := range counts {
		s.Exec(fmt.Sprint("wc -l <count", i)).Prints(fmt.Sprintln(count))
	}

	outcome := s.Begin("until test -e done; do sleep 0.5; done")
	s.Do("POST /snapshots", "").Refused(409, api.CodeSessionBusy, s.ID)
	s.Write("done", "")
	result, err := outcome()
	check(t, err)
	result.OK()

	t.Log("a delete does not wait, and leaves nothing")
	callers.Go(func() {
		if _, err := s.API.Hibernate(t.Context()); err != nil && api.CodeOf(err) != api.CodeSessionNotFound {
			t.Errorf("a hibernate beside a delete: %v", err)
		}
	})
	eventually(t, "the checkpoint to begin", func() bool { return exists(storedAt(d, s.ID+".partial")) || len(s.Processes()) == 0 })
	s.Delete()
	callers.Wait()
}

func TestKilledDaemonLosesNoSession(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(lean)
	furnish(s)
	stored := func(pattern string) func() bool {
		return func() bool {
			found, _ := filepath.Glob(storedAt(d, pattern))
			return len(found) > 0
		}
	}
	folder := filepath.Join(d.RunDir, "sandboxes", s.ID)
	snapshot := func() error { return errorOf(s.API.Snapshot(t.Context())) }
	hibernate := func() error { return errorOf(s.API.Hibernate(t.Context())) }
	wake := func() error { return errorOf(s.API.Exec(t.Context(), api.ExecRequest{Command: "sleep 30"})) }
	for i, c := range []struct {
		moment  string
		asleep  bool
		call    func() error
		reached func() bool
	}{
		{"a snapshot begins", false, snapshot, stored("*.partial")},
		{"a snapshot is being written", false, snapshot, stored("*.partial/pages.img")},
		{"a snapshot has its manifest", false, snapshot, stored("*/manifest.json")},
		{"a hibernation is being written", false, hibernate, stored("*.partial/pages.img")},
		{"a hibernation is whole", false, hibernate, stored(s.ID)},
		{"a wake has made its folder", true, wake, func() bool { return exists(folder) }},
		{"a wake has processes", true, wake, func() bool { return len(s.Processes()) > 0 }},
		{"a wake has dropped its checkpoint", true, wake, func() bool { return !exists(storedAt(d, s.ID)) }},
	} {
		// The call can win the race with the kill, and then the moment is tried again.
		for tries, cutOff := 0, false; !cutOff; tries++ {
			if tries == 10 {
				t.Fatal("the daemon was never killed as", c.moment)
			}
			t.Log("killed as", c.moment)
			s.Write("step", fmt.Sprint(i, tries))
			eventually(t, "leftovers to go", func() bool { return !stored("*.partial")() })
			if c.asleep {
				s.Do("POST /hibernate", "").OK()
			}
			outcome := make(chan error, 1)
			go func() { outcome <- c.call() }()
			reached := false
			for ; !reached && len(outcome) == 0; reached = c.reached() { // The client bounds the call.
				time.Sleep(200 * time.Microsecond)
			}
			d.Kill()
			err := <-outcome
			equal(t, "the call's refusal", api.CodeOf(err), "")
			cutOff = reached && err != nil
			d.Start()
			isFurnished(s)
			equal(t, "the last write", s.Read("step"), fmt.Sprint(i, tries))
			for _, whole := range listedSnapshots(d) {
				fork := forkOf(d, whole.SnapshotID)
				isFurnished(fork)
				fork.Delete()
				d.Do("DELETE /snapshots/"+whole.SnapshotID, "").OK()
			}
		}
	}
}

func TestFullDiskLosesNoSession(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "SANDBOX_MIN_FREE_MB=0") // With a floor, no checkpoint would begin.
	check(t, os.MkdirAll(storedAt(d), 0o700))
	resize := func(flags uintptr, size string) {
		check(t, syscall.Mount("tmpfs", storedAt(d), "tmpfs", flags, "mode=700,size="+size))
	}
	resize(0, "1m")
	d.Start()
	t.Cleanup(func() { check(t, syscall.Unmount(storedAt(d), syscall.MNT_DETACH)) })
	s := d.Create(lean)
	furnish(s)
	s.Exec("head -c 8M /dev/urandom >big").OK()
	for _, route := range []string{"POST /snapshots", "POST /hibernate"} {
		resize(syscall.MS_REMOUNT, "1m")
		s.Do(route, "").Refused(507, api.CodeDiskFull, "SANDBOX_STATE_DIR")
		isFurnished(s)

		// With gVisor stopped, the daemon has found room and written nothing when the room goes.
		resize(syscall.MS_REMOUNT, "256m")
		gVisor := s.Processes()
		gVisor.Signal(syscall.SIGSTOP)
		reply := make(chan harness.Reply, 1)
		go func() { defer close(reply); reply <- s.Do(route, "") }()
		eventually(t, "the checkpoint to begin", func() bool {
			entries, _ := os.ReadDir(storedAt(d))
			return len(entries) > 0
		})
		resize(syscall.MS_REMOUNT, "4m")
		gVisor.Signal(syscall.SIGCONT)
		(<-reply).Refused(507, api.CodeDiskFull, "SANDBOX_STATE_DIR")
		isFurnished(s)
		entries, err := os.ReadDir(storedAt(d))
		check(t, err)
		equal(t, "what is left on the disk", len(entries), 0)
	}
	resize(syscall.MS_REMOUNT, "256m")
	s.Do("POST /hibernate", "").OK()
	isFurnished(s)
}

// nextRelease gives a library folder whose guest differs by a byte at its end.
func nextRelease(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"llm-sandbox-runsc", "runtime", "image.tar"} {
		check(t, os.Symlink(harness.Bin(name), filepath.Join(dir, name)))
	}
	guest, err := os.ReadFile(harness.Bin("llm-sandbox-guest"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "llm-sandbox-guest"), append(guest, 0), 0o755))
	return dir
}

func TestCheckpointsSurviveRestartRebootAndUpgrade(t *testing.T) {
	d := start(t, "SANDBOX_RECONCILE_SECONDS=1")
	s := d.Create(lean)
	furnish(s)
	id := snapshotOf(t, d, s)
	releases := func() int {
		entries, err := os.ReadDir(filepath.Join(d.StateDir, "runtimes"))
		check(t, err)
		return len(entries)
	}
	upgrade := func() {
		d.Set("SANDBOX_LIB_DIR=" + nextRelease(t))
		d.Restart()
	}
	for _, event := range []func(){d.Restart, func() { d.Reboot() }, upgrade} {
		s.Do("POST /hibernate", "").OK()
		event()
		equal(t, "the state", described(s).State, api.StateHibernated)
		isFurnished(s)
	}

	t.Log("the snapshot alone holds the old release")
	s.Delete()
	eventually(t, "the session to go", func() bool { return len(d.Sandboxes()) == 0 })
	_, err := d.Admin().Clean(t.Context())
	check(t, err)
	equal(t, "releases", releases(), 2)
	fork := forkOf(d, id)
	isFurnished(fork)
	fork.Delete()
	d.Do("DELETE /snapshots/"+id, "").OK()
	eventually(t, "the old release to go", func() bool { return releases() == 1 })
}
