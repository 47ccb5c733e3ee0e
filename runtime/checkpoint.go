package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/continuity/fs"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
)

const (
	// checkpointTimeout bounds the writing of one checkpoint.
	checkpointTimeout = 5 * time.Minute
	// partialSuffix marks a checkpoint that is not yet whole, or no longer.
	partialSuffix = ".partial"
	// restoreName is the link in a sandbox's folder that has the runsc wrapper restore instead of start.
	restoreName = "restore"
	// lookupsName is the file in a sandbox's folder where package netns notes the
	// addresses that the sandbox has learned. A checkpoint carries it along.
	lookupsName = "lookups"
)

func (r *Runtime) checkpointsDir() string { return filepath.Join(r.config.StateDir, "snapshots") }

func (r *Runtime) checkpointDir(name string) string {
	if isTemplate(name) {
		return filepath.Join(r.templatesDir(), name)
	}
	return filepath.Join(r.checkpointsDir(), name)
}

func (r *Runtime) leaseOf(name string) leases.Lease {
	return leases.Lease{ID: r.cgroups.prefix + "-" + name}
}

// Checkpoint stores a running sandbox under name, with the daemon's note, and
// lets it run on. The link must be closed. The checkpoint appears whole, or not at all.
func (r *Runtime) Checkpoint(ctx context.Context, sb Sandbox, name string, note []byte) (err error) {
	if err := checkName(name); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkpointTimeout)
	defer cancel()
	defer func() {
		if err != nil {
			err = errors.Join(err, r.RemoveCheckpoint(context.WithoutCancel(ctx), name))
		}
	}()
	container, err := r.client.ContainerService().Get(ctx, sb.ID)
	if err != nil {
		return r.unreachable(err)
	}
	c := Checkpoint{Shape: sb.Shape, Image: sb.Image, Release: container.Labels[releaseLabel], Spec: container.Spec.GetValue(), Note: note}
	partial := r.checkpointDir(name) + partialSuffix
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(partial, 0o700)); err != nil {
		return err
	}
	if err := r.pinImage(ctx, name, sb.Image); err != nil {
		return err
	}
	runsc := exec.CommandContext(ctx, filepath.Join(r.releasesDir(), c.Release, "runsc"),
		"--root="+filepath.Join(r.dir(sb.ID), Namespace), "checkpoint", "--leave-running", "--compression=none", "--image-path="+partial, sb.ID)
	runsc.Env, runsc.WaitDelay = []string{}, time.Second
	// One that outlived the daemon would meet the next daemon's link, and write into its folders.
	runsc.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	goruntime.LockOSThread() // The signal follows the thread.
	defer goruntime.UnlockOSThread()
	if output, err := runsc.CombinedOutput(); err != nil {
		if r.FreeBytes() < mb {
			err = syscall.ENOSPC
		}
		return fmt.Errorf("checkpoint %s: %w: %.500q", sb.ID, err, output)
	}
	// Only now has a sandbox that was just restored loaded all of its memory.
	c.HeldMB = int(r.MemoryHeld(sb.ID, 0) / mb)
	if err := errors.Join(copyLookups(r.dir(sb.ID), partial), c.seal(partial, sb.Owner)); err != nil {
		return err
	}
	return errors.Join(os.Rename(partial, r.checkpointDir(name)), fsync.Path(filepath.Dir(partial)))
}

func copyLookups(fromDir, toDir string) error {
	return ignoreMissing(fs.CopyFile(filepath.Join(toDir, lookupsName), filepath.Join(fromDir, lookupsName)))
}

// pinImage keeps containerd from collecting the layers that a checkpoint needs.
func (r *Runtime) pinImage(ctx context.Context, name string, image Image) error {
	// A call that is cancelled may still take effect, after the clean-up that follows it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	store, lease := r.client.LeasesService(), r.leaseOf(name)
	_, err := store.Create(ctx, leases.WithID(lease.ID))
	if err == nil || errdefs.IsAlreadyExists(err) {
		err = store.AddResource(ctx, lease, leases.Resource{Type: "snapshots/" + snapshotter, ID: image.Layers})
	}
	if err != nil {
		return fmt.Errorf("pin the image of %s: %w", name, err)
	}
	return nil
}

// Pins names the checkpoints for which containerd keeps an image, whether or not they exist.
func (r *Runtime) Pins(ctx context.Context) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	all, err := r.client.LeasesService().List(ctx)
	for _, lease := range all {
		if name, own := strings.CutPrefix(lease.ID, r.leaseOf("").ID); own {
			names = append(names, name)
		}
	}
	return names, err
}

// Unpin lets go of the image of a checkpoint.
func (r *Runtime) Unpin(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := r.client.LeasesService().Delete(ctx, r.leaseOf(name)); ignoreMissing(err) != nil {
		return fmt.Errorf("unpin the image of %s: %w", name, err)
	}
	return nil
}

// FreeBytes gives the room that the host has for checkpoints.
func (r *Runtime) FreeBytes() int64 {
	var stat syscall.Statfs_t
	if syscall.Statfs(r.checkpointsDir(), &stat) != nil {
		return 0
	}
	return int64(stat.Bavail) * stat.Bsize
}

// HasCheckpoint reports whether there is a checkpoint of that name, in whatever state.
func (r *Runtime) HasCheckpoint(name string) bool {
	return checkName(name) == nil && exists(r.checkpointDir(name))
}

// DropCheckpoint ends a checkpoint in one lasting step, and leaves its files for
// RemoveCheckpoint. Calls may overlap, for one name too.
func (r *Runtime) DropCheckpoint(name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	dir, partial := r.checkpointDir(name), r.checkpointDir(name)+partialSuffix
	if exists(dir) {
		// A failure is no matter if another call has done it.
		if err := errors.Join(os.RemoveAll(partial), os.Rename(dir, partial)); err != nil && exists(dir) {
			return err
		}
	} else if !exists(partial) {
		return nil
	}
	return fsync.Path(filepath.Dir(dir))
}

// RemoveCheckpoint removes whatever exists of a checkpoint.
func (r *Runtime) RemoveCheckpoint(ctx context.Context, name string) error {
	partial := r.checkpointDir(name) + partialSuffix
	if err := r.DropCheckpoint(name); err != nil || !exists(partial) {
		return err
	}
	// The disk gets its room back even while containerd is away. A sweep finds the pin.
	return errors.Join(os.RemoveAll(partial), r.Unpin(ctx, name))
}

// restoreSpec gives the spec that a checkpoint was made with, which gVisor
// insists on, with the host's paths and limits of fresh.
func (c *Checkpoint) restoreSpec(fresh *specs.Spec) (*specs.Spec, error) {
	var spec specs.Spec
	if err := json.Unmarshal(c.Spec, &spec); err != nil || spec.Linux == nil {
		return nil, ErrDamaged
	}
	spec.Linux.CgroupsPath, spec.Linux.Resources = fresh.Linux.CgroupsPath, fresh.Linux.Resources
	for i, m := range spec.Mounts {
		if at := slices.IndexFunc(fresh.Mounts, func(f specs.Mount) bool { return f.Destination == m.Destination }); at >= 0 {
			spec.Mounts[i].Source = fresh.Mounts[at].Source
		} else if strings.HasPrefix(m.Destination, dataDir) {
			// Its old path would get round the checks of the shape's data sets.
			return nil, fmt.Errorf("%w: it mounts %s, which its shape lacks", ErrDamaged, m.Destination)
		}
	}
	return &spec, nil
}
