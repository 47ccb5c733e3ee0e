package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
)

// shimPatience is how long a shim has to delete its task before it is killed.
const shimPatience = 5 * time.Second

// Kill stops a sandbox from running any more code. It needs neither containerd nor the
// shim, either of which may be stuck.
func (r *Runtime) Kill(id string) error { return r.cgroups.of(id).kill() }

// Alive reports whether a sandbox has any process. If that cannot be told, it may have.
func (r *Runtime) Alive(id string) bool {
	pids, err := r.cgroups.of(id).pids()
	return len(pids) > 0 || err != nil
}

// OutOfMemory reports whether the host has killed in a sandbox for its memory.
func (r *Runtime) OutOfMemory(id string) bool { return r.cgroups.of(id).oomKills() > 0 }

// Destroy removes whatever exists of a sandbox, and its record last. After an
// error it can be called again.
func (r *Runtime) Destroy(ctx context.Context, id string) error {
	if err := errors.Join(r.Stop(ctx, id), r.RemoveCheckpoint(ctx, id)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := r.client.ContainerService().Delete(ctx, id); err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("delete container %s: %w", id, err)
	}
	return nil
}

// Stop is Destroy that leaves the record, and a checkpoint under the sandbox's id.
func (r *Runtime) Stop(ctx context.Context, id string) error {
	if err := r.cgroups.of(id).empty(); err != nil {
		return err
	}
	if err := r.deleteTask(ctx, id); err != nil {
		return fmt.Errorf("delete task %s: %w", id, err)
	}
	if err := r.cgroups.of(id).remove(); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(r.dir(id)), os.RemoveAll(filepath.Join(r.disksDir(), id))); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := r.client.SnapshotService(snapshotter).Remove(ctx, id); err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("remove the root of %s: %w", id, err)
	}
	return nil
}

// deleteTask has containerd delete a task whose processes are dead. A shim that
// does not manage it, or that containerd has lost, is killed; containerd cleans
// up after a dead shim.
func (r *Runtime) deleteTask(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, shimPatience)
	defer cancel()
	// The shim refuses until it has noticed the deaths, which it never does for
	// a task that was not started. Delete reports whatever is wrong.
	noticed, stop := context.WithTimeout(ctx, shimPatience/2)
	defer stop()
	_, _ = r.client.TaskService().Wait(noticed, &tasks.WaitRequest{ContainerID: id})

	_, err := r.client.TaskService().Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: id})
	if err = errgrpc.ToNative(err); err == nil || errdefs.IsUnavailable(err) {
		return err
	}
	if r.killHelpers(id) {
		r.awaitCleanup(id)
	}
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// killHelpers kills the shim of a sandbox, and any runsc that works on it. It
// reports whether there were any.
func (r *Runtime) killHelpers(id string) bool {
	pids := r.helpersOf(id)
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended by itself.
	}
	return len(pids) > 0
}

// awaitCleanup gives containerd time for its clean-up after a dead shim, which
// would make the sandbox's folder anew. If it comes later, the sweep mends that.
func (r *Runtime) awaitCleanup(id string) {
	const quiet = 500 * time.Millisecond
	began := time.Now()
	for seen := began; time.Since(seen) < quiet && time.Since(began) < shimPatience; time.Sleep(quiet / 20) {
		if len(r.helpersOf(id)) > 0 {
			seen = time.Now()
		}
	}
}

func (r *Runtime) helpersOf(id string) (pids []int) {
	for pid, args := range r.helpers() {
		if bytes.Contains(args, []byte("\x00"+id+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// helpers gives the command line of each process that runs from a release.
func (r *Runtime) helpers() map[int][]byte {
	found := map[int][]byte{}
	releases, err := filepath.EvalSymlinks(r.releasesDir())
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		dir := "/proc/" + entry.Name()
		// A command line can claim anything; the program's path cannot.
		if program, _ := os.Readlink(dir + "/exe"); strings.HasPrefix(program, releases+"/") {
			found[pid], _ = os.ReadFile(dir + "/cmdline")
		}
	}
	return found
}
