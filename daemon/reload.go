package daemon

import (
	"errors"
	"maps"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// Reload reads the settings again, and applies those that can change while the
// daemon runs. If any is bad, nothing changes.
func (d *Daemon) Reload() (api.Reloaded, error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	next, changes, err := d.reread()
	if err == nil {
		err = d.host.Apply(next)
	}
	if err != nil {
		d.log.Error("reload refused", "error", err)
		return api.Reloaded{}, api.Errorf(api.CodeInvalidSettings, "nothing was reloaded: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	d.settings.Store(next)
	d.pool.forget()
	d.log.Info("reloaded", "applied", changes.Applied, "need_restart", changes.NeedRestart)
	return changes, nil
}

func (d *Daemon) reread() (*Settings, api.Reloaded, error) {
	fresh, err := d.host.Load()
	if err != nil {
		return nil, api.Reloaded{}, err
	}
	return d.Settings().reloaded(fresh)
}

// reloaded gives s with the reloadable settings of fresh.
func (s *Settings) reloaded(fresh *Settings) (*Settings, api.Reloaded, error) {
	changes := api.Reloaded{Applied: []string{}, NeedRestart: []string{}}
	changes.Warnings = append(config.TokenWarnings(fresh.Token, fresh.PreviousToken), fresh.warnings...)
	if s.Token != "" && fresh.Token == "" {
		return nil, changes, errors.New("the token would be empty, which turns auth off: restart the daemon if that is meant")
	}
	values := maps.Clone(s.values)
	for _, row := range s.table() {
		switch {
		case s.values[row.name] == fresh.values[row.name]:
		case row.reloads:
			values[row.name] = fresh.values[row.name]
			changes.Applied = append(changes.Applied, row.name)
		default:
			changes.NeedRestart = append(changes.NeedRestart, row.name)
		}
	}
	next, err := parseSettings(values)
	return next, changes, err
}

// Config gives the settings in force. An empty one has a default that depends on others.
func (d *Daemon) Config() api.Config {
	s := d.Settings()
	var config api.Config
	for _, row := range s.table() {
		value := s.values[row.name]
		if row.secret && value != "" {
			value = "(hidden)"
		}
		if row.help != retired {
			config.Settings = append(config.Settings, api.Setting{Name: row.name, Value: value})
		}
	}
	return config
}
