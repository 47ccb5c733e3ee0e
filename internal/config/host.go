package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Files gives the file beside the executable, which a package makes a
// link into /etc, or else .env. An operator's command must not obey whatever
// folder it is run in.
func Files() []string {
	if dir, err := ExecutableDir(); err == nil {
		installed := filepath.Join(dir, "settings.env")
		if _, err := os.Lstat(installed); err == nil {
			return []string{installed}
		}
	}
	return []string{".env"}
}

// Runtime gives the settings of package runtime.
func Runtime(s *Settings) runtime.Config {
	return runtime.Config{
		Address:          s.ContainerdAddress,
		StateDir:         s.StateDir,
		RunDir:           s.RunDir,
		LibDir:           s.LibDir,
		RegistryAuthFile: s.RegistryAuthFile,
	}
}

// Network gives the settings of package netns.
func Network(s *Settings) netns.Config {
	return netns.Config{
		Owner:       runtime.Owner(s.StateDir),
		RunDir:      s.RunDir,
		PluginDir:   filepath.Join(s.LibDir, "runtime/cni"),
		Subnet:      s.NetworkSubnet,
		Deny:        s.DenyCIDRs,
		DenyDomains: s.DenyDomains,
		Allow:       s.AllowCIDRs,
		DNSServers:  s.DNSServers,
		MaxFlows:    s.NetworkMaxFlows,
	}
}

// hostMemoryMB is 0 if the host does not tell.
func hostMemoryMB() int {
	info, _ := os.ReadFile("/proc/meminfo")
	var kilobytes int
	_, _ = fmt.Sscanf(string(info), "MemTotal: %d kB", &kilobytes)
	return kilobytes >> 10
}

// ErrLocked says that a daemon runs.
var ErrLocked = errors.New("another daemon is using")

// LockState keeps a second daemon away from a state folder.
func LockState(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w: run as root, or check SANDBOX_STATE_DIR", err)
	}
	f, err := os.OpenFile(filepath.Join(dir, "daemon.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("%w: run as root", err)
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("%w %s: stop it, or set another SANDBOX_STATE_DIR", ErrLocked, dir)
	}
	return f, nil
}
