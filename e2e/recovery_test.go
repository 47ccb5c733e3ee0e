package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// withJob creates a session with a file and a job that keeps printing.
func withJob(t *testing.T, d *harness.Daemon, req api.CreateRequest) *harness.Session {
	t.Helper()
	s := confined(t, d, req)
	s.Exec("while echo beat; do touch beat; sleep 0.2; done &").OK()
	return s
}

// goesOn expects that a session made by withJob still has both.
func goesOn(t *testing.T, s *harness.Session) {
	t.Helper()
	unharmed(t, s)
	s.Exec("rm -f beat; until test -e beat; do sleep 0.05; done").OK()
}

func TestSessionsOutliveTheDaemon(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=2")
	plain, locked := withJob(t, d, api.CreateRequest{}), withJob(t, d, strict)
	for _, end := range []func(){d.Kill, d.Stop} {
		end()
		d.Start()
		goesOn(t, plain)
		goesOn(t, locked)
	}
	d.Do("POST /sessions", "{}").Refused(429, api.CodeTooManySessions)
	plain.Run("bytearray(2 * 1024**3)").Ends(api.StatusOutOfMemory, 137)
	goesOn(t, plain)
}

func TestSessionsOutliveContainerd(t *testing.T) {
	d := start(t)
	s, deleted := withJob(t, d, api.CreateRequest{}), d.Session()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		d.Containerd.Stop(t, sig)
		goesOn(t, s)
		deleted.Delete()
		equal(t, "runnable processes of a deleted session", len(deleted.Processes().Runnable()), 0)
		d.Containerd.Start(t)
		eventually(t, "/readyz to recover", func() bool { return d.Do("GET /readyz", "").Status == 200 })
		goesOn(t, s)
	}
}

func TestDeadlinesOutliveTheDaemon(t *testing.T) {
	t.Parallel()
	d := start(t)
	const life = 4 * time.Second
	began := time.Now()
	s := d.Create(api.CreateRequest{TimeoutSeconds: int(life.Seconds())})
	d.Kill()
	d.Start()
	d.CheckNoLeaks()
	if lived := time.Since(began); lived < life {
		t.Errorf("the session lived %v of its %v", lived, life)
	}
	s.Ended(api.ReasonExpired)
}

func TestSessionsExpireWhileTheDaemonIsDown(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(api.CreateRequest{TimeoutSeconds: 3})
	d.Kill()
	if len(s.Processes()) == 0 {
		t.Fatal("the sandbox did not outlive the daemon")
	}
	eventually(t, "the sandbox to end by itself", func() bool { return len(s.Processes()) == 0 })
	d.Start()
	s.Ended(api.ReasonExpired)
}

func TestDeadSandboxSaysWhy(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	s := d.Session()
	outcome := s.Begin("sleep 600")
	s.Processes().Signal(syscall.SIGKILL)
	if result, err := outcome(); endReason(err) != api.ReasonCrashed {
		t.Errorf("the call in flight got %+v and %v, want session_ended, crashed", result.Result, err)
	}
	s.Ended(api.ReasonCrashed)
	d.CheckNoLeaks()

	unwatched := d.Session()
	d.Kill()
	unwatched.Processes().Signal(syscall.SIGKILL)
	d.Start()
	unwatched.Ended(api.ReasonCrashed)
}

func TestHangingUpOnCreateLeaksNothing(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	for _, pause := range []time.Duration{10 * time.Millisecond, 50 * time.Millisecond, 200 * time.Millisecond} {
		conn, err := net.Dial("tcp", d.Address)
		check(t, err)
		check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
		_, err = fmt.Fprintf(conn, "POST /sessions HTTP/1.0\r\nAuthorization: Bearer %s\r\nContent-Length: 2\r\n\r\n{}", d.Token)
		check(t, err)
		time.Sleep(pause)
		// To the daemon this is a hang-up, but the test still learns if the create was quicker.
		check(t, conn.(*net.TCPConn).CloseWrite())
		reply, err := io.ReadAll(conn)
		check(t, err)
		check(t, conn.Close())
		_, body, _ := strings.Cut(string(reply), "\r\n\r\n")
		if created := (api.Created{}); json.Unmarshal([]byte(body), &created) == nil && created.SessionID != "" {
			d.Attach(created.SessionID).Delete()
		}
		d.CheckNoLeaks()
	}
	d.Session().Exec("true").OK()
}

// awaitTrace waits until a sandbox holds something of that kind on the host, or until done is closed.
func awaitTrace(t *testing.T, d *harness.Daemon, kind string, done <-chan struct{}) {
	t.Helper()
	eventually(t, "a "+kind, func() bool {
		select {
		case <-done:
			return true
		default:
		}
		traces, err := d.Traces()
		check(t, err)
		return slices.ContainsFunc(traces, func(trace string) bool { return strings.HasPrefix(trace, kind+" ") })
	})
}

func TestKillDuringCreateLeaksNothing(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	c := d.Client()
	for _, stage := range []string{"container", "process", "cgroup"} {
		done := make(chan struct{})
		go func() {
			defer close(done)
			// A create that gets as far as its lease is a session, whose time must run out.
			_, _ = c.Create(t.Context(), api.CreateRequest{TimeoutSeconds: 1})
		}()
		awaitTrace(t, d, stage, done)
		d.Kill()
		<-done
		d.Start()
		d.CheckNoLeaks()
	}
	d.Session().Exec("true").OK()
}

func TestKillDuringDeleteLeaksNothing(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	for _, pause := range []time.Duration{0, 20 * time.Millisecond} {
		s := d.Session()
		done := make(chan struct{})
		go func() {
			defer close(done)
			_ = s.API.Delete(t.Context()) // The kill may come before the answer.
		}()
		eventually(t, "the delete to begin", func() bool { return len(s.Processes()) == 0 })
		time.Sleep(pause)
		d.Kill()
		<-done
		d.Start()
		d.CheckNoLeaks()
	}
	d.Session().Exec("true").OK()
}

func TestStuckSandboxDelaysNobody(t *testing.T) {
	t.Parallel()
	d := start(t)
	stuck, neighbour := d.Session(), d.Session()
	stuck.Processes().Signal(syscall.SIGSTOP)
	ended := make(chan error, 1)
	go func() {
		_, err := stuck.API.Exec(t.Context(), api.ExecRequest{Command: "true", TimeoutSeconds: 1})
		ended <- err
	}()
	neighbour.Exec("true").OK()
	equal(t, "calls that ended before the neighbour's", len(ended), 0)
	d.Session().Delete()
	equal(t, "the stuck call's error", api.CodeOf(<-ended), api.CodeBackend)
	stuck.Delete()
	equal(t, "runnable processes after DELETE", len(stuck.Processes().Runnable()), 0)
}

func TestStuckShimDelaysNobody(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	stuck := d.Session()
	stuck.Shim().Signal(syscall.SIGSTOP)
	stuck.Exec("true").OK()
	equal(t, "any runnable process before DELETE", len(stuck.Processes().Runnable()) > 0, true)
	stuck.Delete()
	equal(t, "runnable processes after DELETE", len(stuck.Processes().Runnable()), 0)
	d.Session().Exec("true").OK()
	d.Do("GET /readyz", "").OK()
}

func TestRebootIsCleanedUp(t *testing.T) {
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	s := d.Session()
	d.Reboot(s)
	s.Ended(api.ReasonCrashed)
	d.CheckNoLeaks()
	d.Session().Exec("true").OK()
}

func TestStraysAreSwept(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_RECONCILE_SECONDS=1")
	s, foreign := withJob(t, d, api.CreateRequest{}), withJob(t, start(t), api.CreateRequest{})
	strays := s.PlantStrays()
	unused := filepath.Join(d.StateDir, "runtimes", strings.Repeat("0", 24))
	check(t, os.Mkdir(unused, 0o755))

	eventually(t, "the strays to go", func() bool {
		traces, err := d.Traces()
		check(t, err)
		return !slices.ContainsFunc(strays, func(id string) bool { return strings.Contains(strings.Join(traces, "\n"), id) })
	})
	eventually(t, "the unused runtime to go", func() bool {
		_, err := os.Stat(unused)
		return os.IsNotExist(err)
	})
	goesOn(t, s)
	goesOn(t, foreign)
}

func TestDeletedContainerEndsItsSession(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_RECONCILE_SECONDS=1", "SANDBOX_MAX_SESSIONS=1")
	s := d.Session()
	s.DeleteContainer()
	d.CheckNoLeaks()
	s.Ended(api.ReasonRemoved)
}

// With the daemon down, deleting a container leaves a running sandbox and a shim that no record names.
func TestOrphansAreSweptAtStart(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_RECONCILE_SECONDS=3600")
	orphan := d.Session()
	d.Kill()
	orphan.DeleteContainer()
	d.Start()
	d.CheckNoLeaks()
}

func TestSecondDaemonIsRefused(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := confined(t, d, api.CreateRequest{})
	second := harness.New(t, "SANDBOX_STATE_DIR="+d.StateDir)
	if second.TryStart() == nil {
		t.Fatal("a second daemon started on the same state")
	}
	contains(t, "its complaint", second.Log(), "another daemon", d.StateDir)
	unharmed(t, s)
}

func TestSIGTERMLetsCallsFinish(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	outcome := s.Begin("sleep 1; echo finished")
	// Frozen, the command cannot end before the daemon has begun to stop.
	s.Processes().Signal(syscall.SIGSTOP)
	check(t, d.Signal(syscall.SIGTERM))
	eventually(t, "the daemon to begin to stop", func() bool { return strings.Contains(d.Log(), `"stopping`) })
	s.Processes().Signal(syscall.SIGCONT)
	result, err := outcome()
	check(t, err)
	result.Prints("finished\n")
	eventually(t, "the daemon to exit", func() bool { return !d.Running() })
	d.Stop() // for its check of the exit code
}
