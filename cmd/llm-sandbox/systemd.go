//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// notify tells systemd, if it is there to hear.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }

// notifyBusy keeps systemd waiting for a start that is slow but bounded.
func notifyBusy(what string, limit time.Duration) {
	notify(fmt.Sprintf("STATUS=%s\nEXTEND_TIMEOUT_USEC=%d", what, limit.Microseconds()))
}

// supervise reports to systemd and reloads at each SIGHUP, until ctx ends.
func supervise(ctx context.Context, d *daemon.Daemon, hangUps <-chan os.Signal) {
	interval := 2 * time.Second
	if watchdog, _ := systemd.SdWatchdogEnabled(false); watchdog > 0 {
		interval = min(interval, watchdog/3)
	}
	notify(systemd.SdNotifyReady)
	for {
		// This takes the daemon's lock, so a daemon that is stuck misses the watchdog.
		status := d.Counts()
		line := fmt.Sprintf("%d sessions, %d calls in flight", status.Sessions, status.CallsInFlight)
		if status.Draining {
			line = "Draining: " + line
		}
		notify("STATUS=" + line + "\n" + systemd.SdNotifyWatchdog)
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		case <-hangUps:
			notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
			_, _ = d.Reload() // It logs its outcome.
			notify(systemd.SdNotifyReady)
		}
	}
}
