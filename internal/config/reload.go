package config

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Reload gives s with the reloadable settings of fresh.
func Reload(s, fresh *Settings) (*Settings, api.Reloaded, error) {
	changes := api.Reloaded{Applied: []string{}, NeedRestart: []string{}, Warnings: slices.Concat(Warnings(fresh), fresh.overridden)}
	if s.Token != "" && fresh.Token == "" && !s.Keys.Required() {
		return nil, changes, errors.New("the token would be empty, which turns auth off: restart the daemon if that is meant")
	}
	if _, err := s.Keys.Refresh(); err != nil {
		return nil, changes, err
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
	if !slices.Contains(changes.Applied, servicesFileSetting) && !reflect.DeepEqual(s.Services, fresh.Services) {
		changes.Applied = append(changes.Applied, servicesFileSetting)
	}
	next, err := parseSettings(values)
	next.Keys, next.Services = s.Keys, fresh.Services
	return next, changes, err
}

// Describe lists the settings as they were written, with the secrets hidden.
func Describe(s *Settings) api.Config {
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
