package daemon

import (
	"context"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// Sessions' disks are limits and not reservations, so together they may be promised more than the state disk
// has. A floor of free space keeps that from stopping containerd and every session at once.
const (
	mb = 1 << 20
	// leastFreeMB is room for containerd's records and a sandbox's folders, whatever the floor.
	leastFreeMB = 16
)

// diskSpace is that of the state disk. known is false if the host does not tell.
func (d *Daemon) diskSpace() (size, free int64, known bool) {
	var disk syscall.Statfs_t
	if syscall.Statfs(d.Settings().StateDir, &disk) != nil {
		return 0, 0, false
	}
	if disk.Files > 0 && disk.Ffree == 0 {
		disk.Bavail = 0
	}
	block := int64(disk.Bsize) //nolint:unconvert // Its type differs between systems.
	return int64(disk.Blocks) * block, int64(disk.Bavail) * block, true
}

// checkDisk refuses a session that may write diskMB, if the state disk is below its floor or has not that much free.
func (d *Daemon) checkDisk(diskMB int) error {
	floorMB := d.Settings().MinFreeMB
	_, free, known := d.diskSpace()
	switch freeMB, least := int(free/mb), max(floorMB, leastFreeMB); {
	case !known:
	case freeMB < least:
		return api.Errorf(api.CodeNotReady, "the state disk is full: it has %d MB free, and needs %d (SANDBOX_MIN_FREE_MB): "+
			"see what takes SANDBOX_STATE_DIR with `llm-sandbox df`", freeMB, least)
	case floorMB > 0 && freeMB < diskMB:
		return api.Errorf(api.CodeNotReady, "the state disk has %d MB free, and this session may write %d: ask for less disk_mb, "+
			"or see what takes SANDBOX_STATE_DIR with `llm-sandbox df`", freeMB, diskMB)
	}
	return nil
}

// diskReporter is a Runtime that can tell what its own files take.
type diskReporter interface {
	DiskUsage(ctx context.Context) (api.DiskUsage, error)
}

// DiskUsage says what takes the state disk.
func (d *Daemon) DiskUsage(ctx context.Context) (usage api.DiskUsage, err error) {
	if reporter, ok := d.host.Runtime.(diskReporter); ok {
		if usage, err = reporter.DiskUsage(ctx); err != nil {
			return usage, session.BackendError(ctx, err)
		}
	}
	usage.Path, usage.MinFreeBytes = d.Settings().StateDir, int64(d.Settings().MinFreeMB)*mb
	usage.SizeBytes, usage.FreeBytes, _ = d.diskSpace()
	for _, s := range d.sessions.all() {
		if held, known := s.DiskHeld(); known && s.State().Live() {
			usage.Sessions.Add(held)
		}
	}
	stored, err := d.host.Runtime.Checkpoints()
	for _, c := range stored {
		if api.ValidSessionID(c.Name) {
			usage.Hibernated.Add(c.Bytes)
		} else {
			usage.Snapshots.Add(c.Bytes)
		}
	}
	return usage, session.BackendError(ctx, err)
}
