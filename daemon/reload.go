package daemon

import (
	"strings"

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
	d.log.Info("reloaded", "applied", changes.Applied, "need_restart", changes.NeedRestart)
	return changes, nil
}

// Config gives the settings in force. An empty one has a default that depends on others.
func (d *Daemon) Config() api.Config { return config.Describe(d.Settings()) }
