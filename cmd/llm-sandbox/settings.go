package main

import (
	"os"
	"path/filepath"

	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// settingsFiles gives the file beside the executable, which a package makes a
// link into /etc, or else .env. An operator's command must not obey whatever
// folder it is run in.
func settingsFiles() []string {
	if dir, err := daemon.ExecutableDir(); err == nil {
		installed := filepath.Join(dir, "settings.env")
		if _, err := os.Lstat(installed); err == nil {
			return []string{installed}
		}
	}
	return []string{".env"}
}

func loadSettings() (settings *daemon.Settings, warnings []string, err error) {
	return daemon.LoadSettings(os.Environ(), settingsFiles()...)
}

// loadPlaces is for the commands that must work when a typo has stopped the daemon.
func loadPlaces() (*daemon.Settings, error) {
	return daemon.LoadPlaces(os.Environ(), settingsFiles()...)
}

func runtimeConfig(s *daemon.Settings) runtime.Config {
	return runtime.Config{
		Address:          s.ContainerdAddress,
		StateDir:         s.StateDir,
		RunDir:           s.RunDir,
		LibDir:           s.LibDir,
		RegistryAuthFile: s.RegistryAuthFile,
	}
}

func networkConfig(s *daemon.Settings) netns.Config {
	return netns.Config{
		Owner:      runtime.Owner(s.StateDir),
		RunDir:     s.RunDir,
		PluginDir:  filepath.Join(s.LibDir, "runtime/cni"),
		Subnet:     s.NetworkSubnet,
		Deny:       s.DenyCIDRs,
		DNSServers: s.DNSServers,
		MaxFlows:   s.NetworkMaxFlows,
	}
}
