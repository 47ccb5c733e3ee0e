package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Snapshot stores a session, which goes on.
func (d *Daemon) Snapshot(ctx context.Context, id string) (api.Snapshot, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return api.Snapshot{}, err
	}
	name := d.newID(len(d.Settings().NodeID) + api.SnapshotRandomDigits)
	var made []api.SnapshotDetail
	if err = s.Snapshot(ctx, name); err == nil {
		if made, err = d.snapshots.List(name); err == nil && len(made) == 0 {
			err = fmt.Errorf("snapshot %s went as soon as it was made", name)
		}
	}
	// A caller that has hung up would never learn the id.
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return api.Snapshot{}, session.BackendError(ctx, errors.Join(err, d.snapshots.Delete(context.WithoutCancel(ctx), name)))
	}
	d.log.Info("snapshot made", "session", id, "snapshot", name, "bytes", made[0].SizeBytes)
	return made[0].Snapshot, nil
}

// Snapshots lists the snapshots of the host.
func (d *Daemon) Snapshots(ctx context.Context) (api.SnapshotList, error) {
	list, err := d.snapshots.List()
	return api.SnapshotList{Snapshots: list}, session.BackendError(ctx, err)
}

// DeleteSnapshot removes a snapshot. That it is gone already is no error, and sessions made from it go on.
func (d *Daemon) DeleteSnapshot(ctx context.Context, id string) error {
	return session.BackendError(ctx, d.snapshots.Delete(ctx, id))
}

// checkCanHibernate refuses to promise a hibernation where not even an empty session could be stored.
func (d *Daemon) checkCanHibernate(settings *Settings) error {
	const emptySessionBytes = 16 << 20
	if settings.SnapshotQuotaMB == 0 {
		return invalid("value_error", "This host stores no sessions: leave out on_timeout, or raise SANDBOX_SNAPSHOT_QUOTA_MB from 0", "on_timeout")
	}
	return d.snapshots.CheckRoom(emptySessionBytes)
}

// inherit opens the snapshot that a request names, and fills in the request from
// it. What was fixed when the source booted stays; the network is never inherited.
func (d *Daemon) inherit(_ context.Context, req *api.CreateRequest) (snapshot.Checkpoint, error) {
	from, err := d.snapshots.Find(req.Snapshot)
	if err != nil {
		return from, err
	}
	var faults []api.FieldError
	fixed := func(field string, same bool) {
		if !same {
			faults = append(faults, api.FieldError{Loc: []string{"body", field}, Type: "value_error", Msg: "Input should be the snapshot's own, or be left out"})
		}
	}
	fixed("image", req.Image == "" || runtime.SameImage(req.Image, from.Note.Image))
	fixed("profile", req.Profile == "" || req.Profile == session.Profile(from.Shape))
	fixed("disk_mb", req.DiskMB == 0 || req.DiskMB == from.Shape.DiskMB)
	if faults != nil {
		return from, api.Invalid(faults...)
	}
	env := map[string]string{}
	maps.Copy(env, from.Note.Env)
	maps.Copy(env, req.Env)
	req.Image, req.Env, req.Profile, req.Shell = from.Note.Image, env, session.Profile(from.Shape), cmp.Or(req.Shell, from.Note.Shell)
	req.MemoryMB, req.CPUs = cmp.Or(req.MemoryMB, from.Shape.MemoryMB), cmp.Or(req.CPUs, from.Shape.CPUs)
	// Memory is restored in the background, so the create would succeed and the session then die.
	if need := min(from.HeldMB, from.Shape.MemoryMB); shapeOf(d.Settings(), *req).MemoryMB < need {
		return from, invalid("value_error",
			fmt.Sprintf("Input should be at least the %d MB that the snapshot holds, and SANDBOX_MAX_MEMORY_MB must allow that", need), "memory_mb")
	}
	return from, nil
}
