package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Snapshot stores a session, which goes on.
func (d *Daemon) Snapshot(ctx context.Context, id string) (api.Snapshot, error) {
	s, err := d.find(id)
	if err != nil {
		return api.Snapshot{}, err
	}
	settings := d.Settings()
	name := d.newID(len(settings.NodeID) + api.SnapshotRandomDigits)
	s.noteUse()
	err = s.alone(ctx, func() error {
		if err := d.wake(s); err != nil {
			return err
		}
		defer d.relink(s)
		return d.checkpoint(s, name, time.Now().UTC().Add(time.Duration(settings.SnapshotSeconds)*time.Second))
	})
	// A caller that has hung up would never learn the id.
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return api.Snapshot{}, backendError(ctx, errors.Join(err, d.runtime.RemoveCheckpoint(d.life, name)))
	}
	list, err := d.snapshots(func(stored runtime.Stored) bool { return stored.Name == name })
	if err != nil || len(list) == 0 {
		return api.Snapshot{}, api.Errorf(api.CodeBackend, "snapshot %s went as soon as it was made (%v)", name, err)
	}
	d.log.Info("snapshot made", "session", id, "snapshot", name, "bytes", list[0].SizeBytes)
	return list[0].Snapshot, nil
}

// Snapshots lists the snapshots of the host.
func (d *Daemon) Snapshots(ctx context.Context) (api.SnapshotList, error) {
	list, err := d.snapshots(func(runtime.Stored) bool { return true })
	if err != nil {
		return api.SnapshotList{}, backendError(ctx, err)
	}
	return api.SnapshotList{Snapshots: list}, nil
}

func (d *Daemon) snapshots(wanted func(runtime.Stored) bool) ([]api.SnapshotDetail, error) {
	all, err := d.runtime.Checkpoints()
	list := []api.SnapshotDetail{}
	for _, stored := range all {
		if stored.Partial || !api.ValidSnapshotID(stored.Name) || !wanted(stored) {
			continue
		}
		// One that cannot be read still expires.
		n := note{CreatedAt: stored.Written.UTC(), ExpiresAt: stored.Written.UTC().Add(time.Duration(d.Settings().SnapshotSeconds) * time.Second)}
		var detail api.SnapshotDetail
		c, err := d.runtime.ReadCheckpoint(stored.Name)
		if err == nil {
			err = json.Unmarshal(c.Note, &n)
		}
		if err != nil {
			detail.Problem = err.Error()
		}
		detail.SessionID, detail.Image = n.SessionID, n.Image
		detail.Snapshot = api.Snapshot{SnapshotID: stored.Name, SizeBytes: stored.Bytes, CreatedAt: n.CreatedAt, ExpiresAt: n.ExpiresAt}
		list = append(list, detail)
	}
	slices.SortFunc(list, func(a, b api.SnapshotDetail) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list, err
}

// DeleteSnapshot removes a snapshot. That it is gone already is no error, and sessions made from it go on.
func (d *Daemon) DeleteSnapshot(ctx context.Context, id string) error {
	d.storage.mu.Lock()
	defer d.storage.mu.Unlock()
	if !d.runtime.HasCheckpoint(id) {
		return nil
	}
	// Once it is dropped, a sweep finishes whatever fails here.
	if err := d.runtime.RemoveCheckpoint(context.WithoutCancel(ctx), id); err != nil && d.runtime.HasCheckpoint(id) {
		return backendError(ctx, err)
	}
	d.log.Info("snapshot removed", "snapshot", id)
	return nil
}

// sweepCheckpoints removes the snapshots that have expired, and what a crash left of any checkpoint.
func (d *Daemon) sweepCheckpoints(ctx context.Context) error {
	list, err := d.Snapshots(ctx)
	for _, snapshot := range list.Snapshots {
		if time.Now().After(snapshot.ExpiresAt) {
			err = errors.Join(err, d.DeleteSnapshot(ctx, snapshot.SnapshotID))
		}
	}
	pins, pinsErr := d.runtime.Pins(ctx)
	d.storage.mu.Lock()
	defer d.storage.mu.Unlock()
	abandoned := func(name string) bool {
		_, writing := d.storage.writing[name]
		return !writing && !d.runtime.HasCheckpoint(name)
	}
	all, listErr := d.runtime.Checkpoints()
	for _, stored := range all {
		if stored.Partial && abandoned(stored.Name) {
			err = errors.Join(err, d.runtime.RemoveCheckpoint(ctx, stored.Name))
		}
	}
	for _, name := range pins {
		if abandoned(name) {
			err = errors.Join(err, d.runtime.Unpin(ctx, name))
		}
	}
	return errors.Join(err, pinsErr, listErr)
}

// inherit fills in an order from the snapshot that it names. What was fixed when
// the source booted stays; the network is never inherited.
func (d *Daemon) inherit(o *order) error {
	c, n, err := d.load(o.Snapshot, "snapshot")
	if err == nil && time.Now().After(n.ExpiresAt) {
		err = api.Errorf(api.CodeSnapshotNotFound, "no such snapshot: %s", o.Snapshot)
	}
	if err != nil {
		return err
	}
	var faults []api.FieldError
	for _, fixed := range []struct {
		field   string
		differs bool
	}{
		{"image", o.Image != "" && o.Image != n.Image},
		{"profile", o.Profile != "" && o.Profile != profileOf(c.Shape)},
		{"disk_mb", o.DiskMB != 0 && o.DiskMB != c.Shape.DiskMB},
	} {
		if fixed.differs {
			faults = append(faults, api.FieldError{Loc: []string{"body", fixed.field}, Type: "value_error", Msg: "Input should be the snapshot's own, or be left out"})
		}
	}
	if faults != nil {
		return api.Invalid(faults...)
	}
	env := map[string]string{}
	maps.Copy(env, n.Env)
	maps.Copy(env, o.Env)
	o.from, o.Image, o.Env = c, n.Image, env
	o.MemoryMB, o.CPUs = cmp.Or(o.MemoryMB, c.Shape.MemoryMB), cmp.Or(o.CPUs, c.Shape.CPUs)
	// Memory is restored in the background, so the create would succeed and the session then die.
	if need := min(n.HeldMB, c.Shape.MemoryMB); shapeOf(d.Settings(), o.CreateRequest).MemoryMB < need {
		return api.Invalid(api.FieldError{
			Loc: []string{"body", "memory_mb"}, Type: "value_error",
			Msg: fmt.Sprintf("Input should be at least the %d MB that the snapshot holds, and SANDBOX_MAX_MEMORY_MB must allow that", need),
		})
	}
	return nil
}

// fork boots the sandbox of an order that names a snapshot.
func (d *Daemon) fork(ctx context.Context, o order) (*sandbox, *lease, error) {
	shape, asked := o.from.Shape, shapeOf(d.Settings(), o.CreateRequest)
	shape.MemoryMB, shape.CPUs, shape.Network = asked.MemoryMB, asked.CPUs, asked.Network
	sb, err := d.boot(ctx, shape, o.from.Image, o.from)
	if err != nil && !d.runtime.HasCheckpoint(o.Snapshot) {
		return nil, nil, api.Errorf(api.CodeSnapshotNotFound, "no such snapshot: %s", o.Snapshot)
	} else if err != nil {
		return nil, nil, err
	}
	l := o.lease()
	if err := errors.Join(sb.reseed(ctx), d.setDeadline(ctx, sb, l)); err != nil {
		d.destroy(sb, err)
		return nil, nil, err
	}
	d.metrics.obtained.WithLabelValues("snapshot").Inc()
	return sb, l, nil
}
