package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// Reload reads the settings again, and applies those that can change while the
// daemon runs. If any is bad, nothing changes.
func (d *Daemon) Reload() (api.Reloaded, error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	var changes api.Reloaded
	next, err := d.host.Load()
	if err == nil {
		next, changes, err = config.Reload(d.Settings(), next)
	}
	if err == nil && next.Image != d.Settings().Image {
		err = d.checkDefaultImage(next.Image)
	}
	if err == nil {
		err = d.host.Apply(next)
	}
	if err != nil {
		d.log.Error("reload refused", "error", err)
		return api.Reloaded{}, api.Errorf(api.CodeInvalidSettings, "nothing was reloaded: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	d.settings.Store(next)
	d.pool.Forget()
	d.templates.Check()
	d.log.Info("reloaded", "applied", changes.Applied, "need_restart", changes.NeedRestart, "warnings", changes.Warnings)
	return changes, nil
}

// checkDefaultImage fetches an image that is to become the default. A pull that takes long goes on.
func (d *Daemon) checkDefaultImage(name string) error {
	if d.isBundled(name) {
		return nil // The reload itself imports it.
	}
	// systemd's watchdog is not fed meanwhile.
	ctx, cancel := context.WithTimeoutCause(context.Background(), 10*time.Second, errors.New("it is still being fetched: wait for `llm-sandbox image pull`, and reload again"))
	defer cancel()
	if _, err := d.host.Runtime.Image(ctx, name); err != nil {
		return fmt.Errorf("SANDBOX_IMAGE=%q: %w", name, err)
	}
	return nil
}

// Config gives the settings in force. An empty one has a default that depends on others.
func (d *Daemon) Config() api.Config { return config.Describe(d.Settings()) }
