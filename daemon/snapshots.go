package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Snapshot stores a session, which goes on.
func (d *Daemon) Snapshot(ctx context.Context, id string) (api.Snapshot, error) {
	return d.SnapshotWith(ctx, id, api.SnapshotRequest{})
}

// SnapshotWith is Snapshot, with a name or a lifetime. For a session of the shared token req is ignored.
func (d *Daemon) SnapshotWith(ctx context.Context, id string, req api.SnapshotRequest) (api.Snapshot, error) {
	return d.snapshot(ctx, id, req, (*session.Session).Snapshot)
}

// SnapshotNow is SnapshotWith, but ends the session's calls and streams where that would wait for them.
func (d *Daemon) SnapshotNow(ctx context.Context, id string, req api.SnapshotRequest) (api.Snapshot, error) {
	return d.snapshot(ctx, id, req, (*session.Session).SnapshotNow)
}

func (d *Daemon) snapshot(
	ctx context.Context, id string, req api.SnapshotRequest, store func(*session.Session, context.Context, string, time.Duration) error,
) (api.Snapshot, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return api.Snapshot{}, err
	}
	owner := s.Lease().Owner
	if owner == "" {
		req = api.SnapshotRequest{}
	}
	if req.Name != "" && !api.ValidSnapshotName(req.Name) {
		return api.Snapshot{}, invalid("string_pattern_mismatch", api.SnapshotNameRule, "name")
	}
	snapshotID := d.newID(len(d.Settings().NodeID) + api.SnapshotRandomDigits)
	var made []snapshot.Entry
	if err = store(s, ctx, snapshotID, d.snapshots.Lifetime(owner, req.TimeoutSeconds)); err == nil {
		if made, err = d.snapshots.List(snapshotID); err == nil && len(made) == 0 {
			err = fmt.Errorf("snapshot %s went as soon as it was made", snapshotID)
		}
	}
	// A caller that has hung up would never learn the id. The name moves last, so that a failure leaves it where it was.
	named := false
	if err = cmp.Or(err, ctx.Err()); err == nil && req.Name != "" {
		named, err = d.snapshots.SetName(owner, req.Name, snapshotID)
	}
	if err != nil {
		if !named {
			err = errors.Join(err, d.snapshots.Remove(context.WithoutCancel(ctx), owner, snapshotID))
		}
		return api.Snapshot{}, session.BackendError(ctx, err)
	}
	log := s.Log()
	if named {
		made[0].Name, log = req.Name, log.With("name", req.Name)
	}
	log.InfoContext(ctx, "snapshot made", "snapshot", snapshotID, "bytes", made[0].SizeBytes)
	return made[0].Snapshot, nil
}

// Snapshots lists the snapshots of the host.
func (d *Daemon) Snapshots(ctx context.Context) (api.SnapshotList, error) {
	d.refreshKeys()
	all, err := d.snapshots.List()
	list := make([]api.SnapshotDetail, len(all))
	for i, e := range all {
		list[i] = e.SnapshotDetail
		if err := d.checkDataExists(e.Shape); err != nil {
			list[i].Problem = cmp.Or(e.Problem, err.Error())
		}
	}
	return api.SnapshotList{Snapshots: list}, session.BackendError(ctx, err)
}

// ListSnapshots gives a page of the caller's snapshots. It leaves out those that have expired or cannot be read.
func (d *Daemon) ListSnapshots(ctx context.Context, req api.ListRequest) (api.SnapshotPage, error) {
	all, err := d.snapshots.ListOf(tenant.OwnerOf(ctx))
	if err != nil {
		return api.SnapshotPage{}, session.BackendError(ctx, err)
	}
	all = slices.DeleteFunc(all, func(e snapshot.Entry) bool { return e.Expired() || e.Problem != "" })
	own, next, err := page(ctx, req, all, func(e snapshot.Entry) listed {
		return listed{id: e.SnapshotID, owner: e.Owner, created: e.CreatedAt, labels: e.Labels}
	})
	list := make([]api.ListedSnapshot, len(own))
	for i, e := range own {
		list[i] = api.ListedSnapshot{Snapshot: e.Snapshot, SessionID: e.SessionID, Image: e.Image, Labels: e.Labels}
	}
	return api.SnapshotPage{Snapshots: list, Next: next}, err
}

// DeleteSnapshot removes a snapshot by its id, or a key's by its name. That it is gone already is no error, and sessions made from it go on.
func (d *Daemon) DeleteSnapshot(ctx context.Context, id string) error {
	return session.BackendError(ctx, d.snapshots.Delete(ctx, id))
}

// checkCanHibernate refuses to promise a hibernation where not even an empty session could be stored.
func (d *Daemon) checkCanHibernate(ctx context.Context, settings *Settings) error {
	const emptySessionBytes = 16 << 20
	if settings.SnapshotQuotaMB == 0 {
		return invalid("value_error", "This host stores no sessions: leave out on_timeout, or raise SANDBOX_SNAPSHOT_QUOTA_MB from 0", "on_timeout")
	}
	return d.snapshots.CheckRoom(ctx, tenant.OwnerOf(ctx), emptySessionBytes)
}

// inherit opens the snapshot that a request names, and fills in the request from
// it. What was fixed when the source booted stays; the network is never inherited.
func (d *Daemon) inherit(ctx context.Context, req *api.CreateRequest) (snapshot.Checkpoint, error) {
	from, err := d.snapshots.Find(ctx, req.Snapshot)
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
	fixed("default_user", req.DefaultUser == "" || req.DefaultUser == from.Shape.User)
	fixed("disk_mb", req.DiskMB == 0 || req.DiskMB == from.Shape.DiskMB)
	fixed("datasets", len(req.Datasets) == 0 || slices.Equal(distinct(req.Datasets), from.Shape.DatasetNames()))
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
