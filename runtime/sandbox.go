package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/typeurl/v2"
	"github.com/pelletier/go-toml/v2"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// stepTimeout bounds one call to containerd that should take milliseconds.
const stepTimeout = 10 * time.Second

// Sandbox describes a sandbox to make.
type Sandbox struct {
	ID    string
	Shape Shape
	Image Image
	// Owner is for Checkpoint: the id of the key that the checkpoint belongs to, if any.
	Owner string
}

// releaseFor gives the release that a sandbox runs from: a checkpoint's own, or else the newest.
func (r *Runtime) releaseFor(from *Checkpoint) string {
	if from != nil {
		return from.Release
	}
	return r.release
}

// Create records a sandbox and makes its folder and its root. It will begin as
// from, unless that is nil. Whether or not it succeeds, Destroy undoes it.
func (r *Runtime) Create(ctx context.Context, sb Sandbox, from *Checkpoint, record []byte) (err error) {
	if err := checkName(sb.ID); err != nil {
		return err
	}
	at := places{
		dir: r.dir(sb.ID), linkDir: r.LinkDir(sb.ID), disk: filepath.Join(r.disksDir(), sb.ID),
		release: filepath.Join(r.releasesDir(), r.releaseFor(from)), datasets: DatasetsDir(r.config.StateDir), cgroup: r.cgroups.specPath(sb.ID),
	}
	oci := ociSpec(sb.Shape, sb.Image, at)
	if from != nil {
		if oci, err = from.restoreSpec(oci); err != nil {
			return err
		}
	}
	spec, err := typeurl.MarshalAny(oci)
	if err != nil {
		return err
	}
	options, err := typeurl.MarshalAny(&runtimeoptions.Options{
		TypeUrl: "io.containerd.runsc.v1.options", ConfigPath: filepath.Join(at.dir, "runsc.toml"),
	})
	if err != nil {
		return err
	}
	container := containers.Container{
		ID:          sb.ID,
		Labels:      map[string]string{stateDirLabel: r.config.StateDir, releaseLabel: r.releaseFor(from)},
		Image:       sb.Image.Name,
		Runtime:     containers.RuntimeInfo{Name: runtimeName, Options: options},
		Spec:        spec,
		Snapshotter: snapshotter,
		SnapshotKey: sb.ID,
		Extensions:  recordExtensions(record),
	}
	// One that Stop has stopped has its record still.
	if _, err = r.client.ContainerService().Create(ctx, container); from != nil && errdefs.IsAlreadyExists(err) {
		_, err = r.client.ContainerService().Update(ctx, container, "spec")
	}
	if err != nil {
		return fmt.Errorf("record container %s: %w", sb.ID, err)
	}
	if err := r.writeFolder(sb, at); err != nil {
		return err
	}
	if from != nil {
		if err := errors.Join(os.Symlink(from.dir, filepath.Join(at.dir, restoreName)), copyLookups(from.dir, at.dir)); err != nil {
			return err
		}
	}
	if _, err := r.client.SnapshotService(snapshotter).Prepare(ctx, sb.ID, sb.Image.Layers); err != nil {
		return fmt.Errorf("prepare the root of %s: %w", sb.ID, err)
	}
	return nil
}

func (r *Runtime) writeFolder(sb Sandbox, at places) error {
	if err := errors.Join(os.MkdirAll(at.linkDir, 0o700), os.MkdirAll(at.disk, 0o700)); err != nil {
		return err
	}
	if sb.Shape.Strict {
		for _, dir := range strictDirs {
			if err := errors.Join(os.MkdirAll(at.disk+dir, 0o700), os.Chmod(at.disk+dir, os.ModeSticky|0o777)); err != nil {
				return err
			}
		}
	}
	shim, err := toml.Marshal(map[string]any{
		"binary_name": filepath.Join(at.release, wrapperProgram),
		"root":        at.dir,
		// The shim logs an error for each sandbox that Kill ends. Those that
		// matter also come back from its calls.
		"log_level":    "fatal",
		"runsc_config": runscFlags(sb.Shape, at.disk, r.cgroups.systemd),
	})
	if err != nil {
		return err
	}
	for name, content := range map[string]string{"runsc.toml": string(shim), "hosts": hostsFile, "resolv.conf": "", "boot_id": bootID(sb.ID)} {
		file := filepath.Join(at.dir, name)
		// Every user of the sandbox must read these, whatever the daemon's umask.
		if err := errors.Join(os.WriteFile(file, []byte(content), 0o644), os.Chmod(file, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// Start boots a sandbox that Create made, and checks that its limits are in force.
// For one with a network, connect is given a process in its network namespace.
func (r *Runtime) Start(ctx context.Context, sb Sandbox, from *Checkpoint, connect func(pid int) (resolvConf string, err error)) error {
	root, err := r.client.SnapshotService(snapshotter).Mounts(ctx, sb.ID)
	if err != nil {
		return fmt.Errorf("find the root of %s: %w", sb.ID, err)
	}
	task, err := r.client.TaskService().Create(ctx, &tasks.CreateTaskRequest{
		ContainerID: sb.ID,
		Rootfs:      mount.ToProto(root),
		RuntimePath: filepath.Join(r.releasesDir(), r.releaseFor(from), shimProgram),
	})
	if err != nil {
		return fmt.Errorf("create task %s: %w", sb.ID, errgrpc.ToNative(err))
	}
	// gVisor copies the namespace's links at its start, and never looks again.
	if sb.Shape.Network {
		resolvConf, err := connect(int(task.GetPid()))
		if err == nil {
			err = os.WriteFile(filepath.Join(r.dir(sb.ID), "resolv.conf"), []byte(resolvConf), 0o644)
		}
		if err != nil {
			return err
		}
	}
	if _, err := r.client.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: sb.ID}); err != nil {
		// Only its text crosses runsc and the shim.
		if _, cause, found := strings.Cut(err.Error(), "incompatible FeatureSet: "); found && from != nil {
			cause, _, _ = strings.Cut(strings.NewReplacer("map[", "", ":{}]", "", ":{}", "").Replace(cause), "\n")
			return api.Errorf(api.CodeCPUMismatch, "it was stored on another kind of CPU, and gVisor cannot restore it on this one (%.300s): "+
				"move the host back to its earlier instance type, or delete what was stored", cause)
		}
		return fmt.Errorf("start task %s: %w", sb.ID, errgrpc.ToNative(err))
	}
	return r.cgroups.of(sb.ID).check(sb.Shape.Limits())
}

func recordExtensions(record []byte) map[string]typeurl.Any {
	return map[string]typeurl.Any{recordExtension: &anypb.Any{TypeUrl: recordExtension, Value: record}}
}

// SaveRecord replaces the record of a sandbox.
func (r *Runtime) SaveRecord(ctx context.Context, id string, record []byte) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := r.client.ContainerService().Update(ctx, containers.Container{ID: id, Extensions: recordExtensions(record)}, "extensions")
	if err != nil {
		return fmt.Errorf("save the record of %s: %w", id, err)
	}
	return nil
}

// Records gives the record of each sandbox, by its id.
func (r *Runtime) Records(ctx context.Context) (map[string][]byte, error) {
	own, err := r.containers(ctx)
	records := make(map[string][]byte, len(own))
	for _, c := range own {
		records[c.ID] = typeurl.MarshalProto(c.Extensions[recordExtension]).GetValue()
	}
	return records, err
}

func (r *Runtime) containers(ctx context.Context) ([]containers.Container, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	own, err := r.client.ContainerService().List(ctx, fmt.Sprintf("labels.%q==%q", stateDirLabel, r.config.StateDir))
	if err != nil {
		return nil, r.unreachable(err)
	}
	return own, nil
}
