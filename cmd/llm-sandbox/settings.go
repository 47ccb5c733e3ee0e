package main

import (
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/term"

	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

func loadSettings() (settings *daemon.Settings, warnings []string, err error) {
	return daemon.LoadSettings(os.Environ(), ".env")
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

func newLogger(s *daemon.Settings) *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	if s.LogFormat == "text" || (s.LogFormat == "auto" && term.IsTerminal(int(os.Stderr.Fd()))) {
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options))
}
