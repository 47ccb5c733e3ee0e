package runtime

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
)

// testRuntime has temporary folders in place of the host's, cgroups included, and no containerd.
func testRuntime(t *testing.T) *Runtime {
	t.Helper()
	top := t.TempDir()
	r := &Runtime{
		config:  Config{StateDir: top + "/state", RunDir: top + "/run", Address: top + "/none.sock"},
		cgroups: hierarchy{mount: top + "/cgroup", prefix: "test"},
	}
	var err error
	if r.client, err = containerd.New(r.config.Address, containerd.WithDefaultNamespace(Namespace), containerd.WithDefaultRuntime(runtimeName)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func put(t *testing.T, file, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestANameCannotLeaveItsFolder(t *testing.T) {
	for _, name := range []string{"", ".", "..", "a/b", "a/../a", "*", "a.partial", "a\x00", strings.Repeat("a", 300)} {
		r, ctx := testRuntime(t), t.Context()
		kept := []string{r.checkpointDir("a/b/file"), r.checkpointDir("a.partial/file"), r.dir("a/b/file"), r.cgroups.of("a").file("memory.limit_in_bytes")}
		for _, file := range kept {
			put(t, file, "kept")
		}
		if r.HasCheckpoint(name) {
			t.Errorf("there is a checkpoint %q", name)
		}
		_, readErr := r.ReadCheckpoint(name)
		for method, err := range map[string]error{
			"ReadCheckpoint": readErr, "DropCheckpoint": r.DropCheckpoint(name), "RemoveCheckpoint": r.RemoveCheckpoint(ctx, name),
			"Checkpoint": r.Checkpoint(ctx, Sandbox{ID: "a"}, name, nil), "Create": r.Create(ctx, Sandbox{ID: name}, nil, nil),
			"SetDeadline": r.SetDeadline(name, time.Now()), "Kill": r.Kill(name), "Stop": r.Stop(ctx, name), "Destroy": r.Destroy(ctx, name),
		} {
			if err == nil || !strings.Contains(err.Error(), "is no name for") {
				t.Errorf("%s(%.20q): %.200v", method, name, err)
			}
		}
		if r.LimitMemory(name+"/../test-a", 1) == nil {
			t.Errorf("%.20q leads to another's cgroup", name)
		}
		for _, file := range kept {
			if content, err := os.ReadFile(file); string(content) != "kept" {
				t.Errorf("after %.20q: %q, %v", name, content, err)
			}
		}
	}
}

func TestCheckpointsCanBeDroppedAtOnce(t *testing.T) {
	r := testRuntime(t)
	var drops sync.WaitGroup
	for i := range 50 {
		name := strconv.Itoa(i)
		put(t, r.checkpointDir(name)+"/file", "")
		for range 4 {
			drops.Go(func() {
				if err := r.DropCheckpoint(name); err != nil || r.HasCheckpoint(name) {
					t.Errorf("%s: %v, and it exists: %t", name, err, r.HasCheckpoint(name))
				}
			})
		}
	}
	drops.Wait()
}

func TestKillReportsAProcessThatItCannotSignal(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it takes root to become another user")
	}
	child := exec.CommandContext(t.Context(), "sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	r := testRuntime(t)
	put(t, r.cgroups.of("a").file("cgroup.procs"), strconv.Itoa(child.Process.Pid))
	refusal := make(chan error)
	go func() {
		goruntime.LockOSThread() // It ends with this goroutine, and so does its change of user.
		const nobody = 65534
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, nobody, nobody, 0)
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETFSUID, 0, 0, 0)
		refusal <- r.Kill("a")
	}()
	if err := <-refusal; !errors.Is(err, syscall.EPERM) {
		t.Errorf("as another user: %v", err)
	}
	if err := r.Kill("a"); err != nil {
		t.Fatal(err)
	}
	_ = child.Wait() // It was killed.
}

func TestKillIgnoresAProcessThatHasEnded(t *testing.T) {
	r := testRuntime(t)
	put(t, r.cgroups.of("a").file("cgroup.procs"), strconv.Itoa(1<<22+1)) // above any pid
	if err := r.Kill("a"); err != nil {
		t.Error(err)
	}
}

func TestSameImage(t *testing.T) {
	digest, other := "@sha256:"+strings.Repeat("a", 64), "@sha256:"+strings.Repeat("b", 64)
	for _, tt := range []struct {
		a, b string
		same bool
	}{
		{"python", "docker.io/library/python:latest", true},
		{"library/python:3", "index.docker.io/python:3", true},
		{"python" + digest, "docker.io/library/python" + digest, true},
		{"python:3" + digest, "python:2" + digest, true}, // The digest decides what is pulled.
		{"localhost:5000/a", "localhost:5000/a:latest", true},
		{"python", "python:3", false},
		{"python:3", "python:3" + digest, false},
		{"python" + digest, "python" + other, false},
		{"python" + digest, "other" + digest, false},
		{"python", "example.com/library/python", false},
		{"python", "docker.io.example.com/library/python", false},
		{"example.com/a", "example.com:443/a", false},
		{"", "", false},
		{"Python", "Python", false},
		{"python ", "python ", false},
		{"python@sha256:a", "python@sha256:a", false},
	} {
		if SameImage(tt.a, tt.b) != tt.same || SameImage(tt.b, tt.a) != tt.same {
			t.Errorf("%q and %q: want %t", tt.a, tt.b, tt.same)
		}
	}
}
