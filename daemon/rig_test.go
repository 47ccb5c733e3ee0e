package daemon

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// rig is a daemon on a fake machine, in a bubble whose clock jumps whenever all is waiting.
type rig struct {
	*Daemon
	t       *testing.T
	machine *machine
	backend *backend
	environ []string
	// tombstones is their folder as the last crash left it.
	tombstones map[string]string
}

func inBubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	// yamux keeps timers in a sync.Pool, and a timer must not pass from one bubble to the next.
	goruntime.GC()
	goruntime.GC()
	synctest.Test(t, test)
}

func withRig(t *testing.T, test func(*rig), settings ...string) {
	t.Helper()
	inBubble(t, func(t *testing.T) { runRig(t, test, settings...) })
}

// runRig ends with a check that nothing is left behind. The bubble checks that for goroutines.
func runRig(t *testing.T, test func(*rig), settings ...string) {
	t.Helper()
	r := &rig{t: t, machine: newMachine(t)}
	r.environ = append([]string{"SANDBOX_STATE_DIR=" + t.TempDir(), "SANDBOX_POOL_SIZE=0"}, settings...)
	r.start()
	defer func() {
		r.Close()
		time.Sleep(time.Minute) // yamux has goroutines that end by a timer.
	}()
	test(r)
	r.expectNothingLeft()
}

func (r *rig) start() {
	load := func() (*Settings, error) {
		settings, _, err := LoadSettings(r.environ)
		return settings, err
	}
	settings, err := load()
	r.check(err)
	r.backend = &backend{machine: r.machine}
	host := Host{Runtime: r.backend, Network: network{r.backend}, Log: slog.New(slog.NewTextHandler(r.t.Output(), nil)), Load: load}
	host.Apply = func(*Settings) error { return nil }
	r.Daemon, err = start(r.t.Context(), settings, host, r.backend.listen, r.backend.verify)
	r.check(err)
	synctest.Wait()
}

// crash is SIGKILL: from now on the daemon changes nothing. Any goroutine may call it.
func (r *rig) crash() {
	r.machine.locked(func() {
		if r.backend.crashed.Swap(true) {
			return
		}
		r.tombstones = r.readTombstones()
		for _, sb := range r.machine.sandboxes {
			sb.hangUp()
		}
	})
}

func (r *rig) readTombstones() map[string]string {
	reasons := map[string]string{}
	paths, _ := filepath.Glob(filepath.Join(string(r.shared.Tombstones), "*"))
	for _, path := range paths {
		if reason, err := os.Readlink(path); err == nil {
			reasons[path] = reason
		}
	}
	return reasons
}

// restart starts the next daemon after that long without one.
func (r *rig) restart(downtime time.Duration) {
	r.Close()
	if r.backend.crashed.Load() {
		for path := range r.readTombstones() {
			r.check(os.Remove(path))
		}
		for path, reason := range r.tombstones {
			r.check(os.Symlink(reason, path))
		}
	}
	time.Sleep(downtime)
	r.machine.locked(func() {
		for _, sb := range r.machine.sandboxes {
			if slices.ContainsFunc([]time.Time{sb.hostDeadline, sb.guestDeadline}, func(at time.Time) bool { return !at.IsZero() && time.Now().After(at) }) {
				sb.die()
			}
		}
	})
	r.start()
}

// reload applies more settings, and returns when all that follows at once has happened.
func (r *rig) reload(settings ...string) {
	r.environ = append(r.environ, settings...)
	_, err := r.Reload()
	r.check(err)
	synctest.Wait()
}

// hook sets the machine's, until the next.
func (r *rig) hook(hook func(ctx context.Context, step string, effect func() error) error) {
	r.machine.locked(func() { r.machine.hook = hook })
}

// fail has those steps fail without effect, and no others.
func (r *rig) fail(steps ...string) {
	r.hook(func(_ context.Context, step string, effect func() error) error {
		if slices.Contains(steps, step) {
			return errInjected
		}
		return effect()
	})
}

// delay has those steps take that long, and no others.
func (r *rig) delay(pause time.Duration, steps ...string) {
	r.hook(func(_ context.Context, step string, effect func() error) error {
		if slices.Contains(steps, step) {
			time.Sleep(pause)
		}
		return effect()
	})
}

// pass lets time pass, and all that is due by then happen.
func (r *rig) pass(pause time.Duration) {
	time.Sleep(pause)
	synctest.Wait()
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) refused(err error, code api.Code, text string) {
	r.t.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		r.t.Errorf("got %q: %v, want %q with %q", api.CodeOf(err), err, code, text)
	}
}

func (r *rig) session(req api.CreateRequest) string {
	r.t.Helper()
	created, err := r.Create(r.t.Context(), req)
	r.check(err)
	return created.SessionID
}

func (r *rig) expectState(id string, want session.State) {
	r.t.Helper()
	if got := r.sessions.get(id).State(); got != want {
		r.t.Errorf("session %s is %s, want %s", id, got, want)
	}
}

// timedOutcome is how a call ended, and how long it took.
type timedOutcome struct {
	err  error
	took time.Duration
}

// begin starts a call, and returns when that has ended or waits.
func (r *rig) begin(call func() error) <-chan timedOutcome {
	done := make(chan timedOutcome, 1)
	go func() {
		began := time.Now()
		err := call()
		done <- timedOutcome{err, time.Since(began)}
	}()
	synctest.Wait()
	return done
}

// sleepIn gives a call that runs for that long in a session.
func (r *rig) sleepIn(id, duration string) func() error {
	return func() error {
		_, err := r.Exec(r.t.Context(), id, api.ExecRequest{Command: duration, TimeoutSeconds: 600}, nil)
		return err
	}
}

func (r *rig) expectNothingLeft() {
	r.t.Helper()
	ctx := r.t.Context()
	r.hook(nil)
	r.Drain(true)
	for _, s := range r.Sessions(ctx).Sessions {
		r.check(r.Delete(ctx, s.SessionID))
	}
	snapshots, err := r.Snapshots(ctx)
	r.check(err)
	for _, s := range snapshots.Snapshots {
		r.check(r.DeleteSnapshot(ctx, s.SnapshotID))
	}
	r.pass(2 * time.Minute) // It needs no Clean.
	if left := r.machine.leftovers(); len(left) > 0 {
		r.t.Errorf("left on the machine: %v", left)
	}
	if slots, known, work := r.admitted.Load(), len(r.sessions.all()), r.shared.Work.Count(); slots != 0 || known != 0 || work != 0 {
		r.t.Errorf("%d slots are taken, %d sessions are in the registry, and %d calls are running", slots, known, work)
	}
}
