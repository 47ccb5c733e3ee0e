package daemon

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// bootRetry is how often a host that cannot start sandboxes tries again by itself.
const bootRetry = 2 * time.Second

// Ready reports why a create would fail now, if it would.
func (d *Daemon) Ready(ctx context.Context) error {
	if err := d.checkDraining(); err != nil {
		return err
	}
	settings := d.Settings()
	if err := cmp.Or(d.checkDisk(0), d.CheckLog()); err != nil {
		return err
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

// Prepare fetches each allowed image that the host lacks, and then starts one sandbox and ends it. That
// has a network if sessions may, and takes no slot, so a host that is full passes too.
func (d *Daemon) Prepare(ctx context.Context) error {
	settings := d.Settings()
	var image runtime.Image
	for _, name := range append(slices.Clone(settings.AllowedImages), settings.Image) {
		var err error
		if image, err = d.host.Runtime.Image(ctx, name); err != nil {
			return session.BackendError(ctx, err)
		}
	}
	s, err := d.boot(ctx, shapeOf(settings, api.CreateRequest{Network: settings.Network}), image, snapshot.Checkpoint{})
	s.End(session.Deleted)
	return session.BackendError(ctx, err)
}
