package checks

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/netns"
)

// answerTimeout bounds the wait for the daemon or containerd.
const answerTimeout = 30 * time.Second

// Setup is what a daemon would start with.
type Setup struct {
	// Settings is nil if Err says why they cannot be loaded.
	Settings *config.Settings
	Warnings []string
	Err      error
	Network  netns.Config
}

// Doctor says what this host can provide, and the fix for what it cannot. It
// changes nothing, and needs no daemon.
func Doctor(ctx context.Context, setup Setup, to Reporter) {
	report(to, "root", root)
	report(to, "kernel", kernel)
	report(to, "architecture", architecture)
	report(to, "cgroups", cgroups)
	report(to, "SELinux", func() Finding {
		return seLinux(words("/sys/fs/selinux/enforce"), labelOf(serviceProgram), tryRing(), tryExecutableMemory())
	})
	if report(to, "settings", setup.settings) == Failed {
		return // All else depends on them.
	}
	d := &doctor{Settings: setup.Settings}
	report(to, "overlayfs", overlayfs)
	report(to, "user namespaces", func() Finding { return d.userNamespaces("/proc/sys/user/max_user_namespaces") })
	report(to, "state folder", d.stateFolder)
	report(to, "runtime files", d.runtimeFiles)
	report(to, "shim", shim)
	report(to, "huge pages", func() Finding { return hugePages("/sys/kernel/mm/transparent_hugepage") })
	report(to, "token", d.token)
	report(to, "keys", d.keys)
	report(to, "services", d.services)
	reportWithin(ctx, answerTimeout, to, "daemon", d.daemon)
	reportWithin(ctx, answerTimeout, to, "containerd", d.containerd)
	reportWithin(ctx, answerTimeout, to, "image", d.image)
	report(to, "listeners", d.listeners)
	setup.network(ctx, to)
}

func (s Setup) settings() Finding {
	const where = "the environment, .env or /etc/llm-sandbox/llm-sandbox.env"
	switch {
	case s.Err != nil:
		return failed("%v", s.Err).fix("correct them in %s, and run doctor again for the other checks", where)
	case len(s.Warnings) > 0:
		return warning("%s", strings.Join(s.Warnings, "; ")).fix("correct them in %s", where)
	}
	return passed("all are valid")
}

func (s Setup) network(ctx context.Context, to Reporter) {
	if !s.Settings.Network {
		report(to, "network", func() Finding { return skipped("networking is off") })
		return
	}
	if os.Geteuid() != 0 {
		report(to, "network", func() Finding { return skipped("only root can read the firewall") })
		return
	}
	hasNftables := report(to, "nftables", func() Finding { return judged(netns.CheckNftables(ctx)) }) == Passed
	report(to, "CNI", func() Finding { return judged(netns.CheckPlugins(s.Network)) })
	report(to, "subnet", func() Finding { return judged(netns.CheckSubnet(s.Network)) })
	report(to, "forwarding", func() Finding {
		detail, err := s.Network.CheckForwarding()
		if errors.Is(err, netns.ErrNoWayOut) {
			return warning("%v", err).fix("give the host a default route, or set SANDBOX_NETWORK=0")
		}
		return judged(detail, err)
	})
	if hasNftables {
		report(to, "firewalls", func() Finding { return judged(netns.CheckFirewalls(ctx, s.Network)) })
	}
}
