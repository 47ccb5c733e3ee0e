package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// minFreeMB is room on the state disk for containerd's records and a sandbox's folders.
	minFreeMB = 16
	// bootRetry is how often a host that cannot start sandboxes tries again by itself.
	bootRetry = 2 * time.Second
)

// Ready reports why a create would fail now, if it would.
func (d *Daemon) Ready(ctx context.Context) error {
	if err := d.checkDraining(); err != nil {
		return err
	}
	settings := d.Settings()
	var disk syscall.Statfs_t
	if syscall.Statfs(settings.StateDir, &disk) == nil && (int64(disk.Bavail)*int64(disk.Bsize) < minFreeMB<<20 || (disk.Files > 0 && disk.Ffree == 0)) { //nolint:unconvert // Its type differs between systems.
		return api.Errorf(api.CodeNotReady, "the state disk is full: free at least %d MB in SANDBOX_STATE_DIR", minFreeMB)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if err := d.host.Runtime.Ready(ctx); err != nil {
		return api.Errorf(api.CodeNotReady, "%v", err)
	}
	if _, err := d.host.Runtime.Image(ctx, settings.Image); err != nil {
		return api.Errorf(api.CodeNotReady, "the image %s is not ready: %v", settings.Image, err)
	}
	if fault := d.bootFault.Load(); fault != nil {
		return api.Errorf(api.CodeNotReady, "sandboxes fail to start: %v", *fault)
	}
	return nil
}

// noteBoot keeps a failure for Ready, unless what a caller asked for could be its cause.
func (d *Daemon) noteBoot(ctx context.Context, s *session.Session, err error) {
	switch {
	case !runtime.SameImage(s.Image.Name, d.Settings().Image):
	case err == nil:
		d.bootFault.Store(nil)
	case ctx.Err() == nil && !s.Shape.Network && s.Shape.Datasets == "" && !errors.Is(err, session.ErrBootMemory):
		d.bootFault.Store(&err)
	}
}

// retryBoots finds out when sandboxes start again, since a host that is not ready gets no creates.
func (d *Daemon) retryBoots(ctx context.Context) {
	for session.Sleep(ctx, bootRetry) {
		if d.bootFault.Load() == nil {
			continue
		}
		kind := d.wantInPool().Standard
		if image, err := d.host.Runtime.Image(ctx, kind.Image); err == nil {
			s, _ := d.boot(ctx, kind.Shape, image, snapshot.Checkpoint{})
			s.End(session.Deleted)
			select {
			case <-s.Removed():
			case <-ctx.Done():
			}
		}
	}
}

// drainMarker keeps a drain in force across a restart, until the next boot.
func (d *Daemon) drainMarker() string { return filepath.Join(d.Settings().RunDir, "draining") }

// Drain has the daemon refuse new sessions, or take them again. Those that exist go on.
func (d *Daemon) Drain(on bool) {
	if d.draining.Swap(on) != on {
		d.pool.Check()
		d.templates.Check()
		d.log.Info("drain", "draining", on)
	}
	err := os.RemoveAll(d.drainMarker())
	if on {
		err = os.WriteFile(d.drainMarker(), nil, 0o600)
	}
	if err != nil {
		d.log.Warn("note the drain for the next start", "error", err)
	}
}

// AwaitIdle refuses new sessions, and returns when no call is running or ctx ends.
// Then it ends the streams that would never end by themselves.
func (d *Daemon) AwaitIdle(ctx context.Context) {
	defer d.shared.EndStreams()
	d.stopTemplates() // A drain would remove them, and the next daemon can use them.
	d.draining.Store(true)
	for d.shared.Work.Count() > 0 {
		if !session.Sleep(ctx, 10*time.Millisecond) {
			return
		}
	}
}

func (d *Daemon) checkDraining() error {
	if d.draining.Load() {
		return api.Errorf(api.CodeDraining, "this host is draining: use another, or run `llm-sandbox undrain` on it")
	}
	return nil
}
