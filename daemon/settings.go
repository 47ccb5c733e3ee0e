package daemon

import "github.com/llm-sandbox/llm-sandbox/internal/config"

// Settings is the daemon's configuration. docs/settings.md describes each field.
type Settings = config.Settings

// LoadSettings reads the settings from environ and then from envFiles. See [config.Load].
func LoadSettings(environ []string, envFiles ...string) (s *Settings, warnings []string, err error) {
	return config.Load(environ, envFiles...)
}

// LoadPlaces is [LoadSettings] for a command that needs only to find the daemon's things.
func LoadPlaces(environ []string, envFiles ...string) (*Settings, error) {
	return config.LoadPlaces(environ, envFiles...)
}

// ExecutableDir is the folder that the program was started from, with links resolved.
var ExecutableDir = config.ExecutableDir
