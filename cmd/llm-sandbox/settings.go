package main

import (
	"os"
	"path/filepath"

	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// loadSettings reads the environment, then .env, then the file beside the
// executable, which a package makes a link into /etc.
func loadSettings() (settings *daemon.Settings, warnings []string, err error) {
	dir, err := daemon.ExecutableDir()
	if err != nil {
		return nil, nil, err
	}
	return daemon.LoadSettings(os.Environ(), ".env", filepath.Join(dir, "settings.env"))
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
