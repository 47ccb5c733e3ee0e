package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestForkHasExactlyItsSourcesFiles(t *testing.T) {
	for _, profile := range []api.Profile{api.ProfileDefault, api.ProfileStrict} {
		t.Run(string(profile), func(t *testing.T) {
			t.Parallel()
			d := start(t)
			source := d.Create(api.CreateRequest{Profile: profile, MemoryMB: 128, DiskMB: 16})
			source.Write("kept", "a file")
			// gVisor stores a listing with the sandbox, so the source lists only afterwards.
			fork := forkOf(d, snapshotOf(t, d, source))
			const list = "ls -A / /tmp /workspace"
			files := source.Exec(list).OK().Stdout
			fork.Exec(list).Prints(files)

			fork.Do("POST /hibernate", "").OK()
			fork.Exec("touch /tmp/new new && rm /tmp/new new && " + list).Prints(files)
		})
	}
}

// bundleOf gives containerd's folder for a session's task, in which its root is mounted.
func bundleOf(t *testing.T, s *harness.Session) string {
	t.Helper()
	bundle, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", s.Shim()[0]))
	check(t, err)
	return bundle
}

// containerd tries once to clean up after a dead shim, and then forgets the task.
func TestRootIsUnmountedWhenContainerdGivesUp(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(lean)
	s.Write("kept", "a file")
	bundle := bundleOf(t, s)
	loseTask := func() {
		failures := func() int { return strings.Count(d.Containerd.Log(), bundle+` delete"`) }
		before := failures()
		check(t, os.Remove(filepath.Join(bundle, "state.json"))) // The clean-up needs it.
		s.Shim().Signal(syscall.SIGKILL)
		eventually(t, "containerd's clean-up to fail", func() bool { return failures() > before })
	}
	loseTask()
	s.Do("POST /hibernate", "").OK()
	equal(t, "a file after waking", s.Read("kept"), "a file")

	loseTask()
	s.Delete()
	d.CheckNoLeaks()
	equal(t, "the bundle is left", exists(bundle), false)
}

// Under systemd, what the daemon unmounts stays mounted for containerd.
func TestCleanFindsARootWithNoRecord(t *testing.T) {
	t.Parallel()
	d := start(t)
	live := bundleOf(t, d.Create(lean))
	shim, err := os.ReadFile(filepath.Join(live, "shim-binary-path"))
	check(t, err)
	plant := func(id, shim string) (root string) {
		root = filepath.Join(live, "..", id, "rootfs")
		check(t, os.MkdirAll(root, 0o700))
		t.Cleanup(func() { check(t, os.RemoveAll(filepath.Dir(root))) })
		check(t, os.WriteFile(filepath.Join(root, "../shim-binary-path"), []byte(shim), 0o600))
		return root
	}
	d.Stop()
	const id = "00000000000000b0"
	own, anothers := plant(id, string(shim)), plant("00000000000000b1", "/another/state/runtimes/0/shim")
	check(t, syscall.Mount("tmpfs", own, "tmpfs", 0, ""))
	t.Cleanup(func() { _ = syscall.Unmount(own, 0) }) // in case of a failure
	elsewhere := exec.CommandContext(t.Context(), "sleep", "600")
	elsewhere.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	check(t, elsewhere.Start())
	t.Cleanup(func() { _ = elsewhere.Wait() }) // It is killed.
	mountedFor := func(pid int) bool {
		mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
		check(t, err)
		return strings.Contains(string(mounts), own)
	}
	equal(t, "mounted in the other namespace, before", mountedFor(elsewhere.Process.Pid), true)

	said, err := d.Operate("clean")
	check(t, err)
	d.Start()
	contains(t, "what clean says", said, "removed "+id)
	equal(t, "mounted", mountedFor(os.Getpid()), false)
	equal(t, "mounted in the other namespace", mountedFor(elsewhere.Process.Pid), false)
	equal(t, "another daemon's root is left", exists(anothers), true)
}
