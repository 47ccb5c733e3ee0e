//go:build linux

package cli

import (
	"context"
	"fmt"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// expireGrace lets a running daemon end a session first.
const expireGrace = 2 * time.Second

func expireCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "expire", Short: "Kill the sandboxes whose time has ended; systemd runs this in case the daemon is down"}
	every := cmd.Flags().Duration("every", 0, "repeat after this `interval`, until stopped")
	hostCommand(cmd, func(_ context.Context, settings *config.Settings) error {
		killed, err := runtime.Expire(config.Runtime(settings), time.Now().Add(-expireGrace))
		for _, id := range killed {
			fmt.Fprintln(cmd.OutOrStdout(), "killed the expired session", id)
		}
		return err
	})
	once := cmd.RunE // It reads the settings, so each round follows a change of the daemon's folders.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for {
			if err := once(cmd, args); err != nil || *every <= 0 {
				return err
			}
			_, _ = systemd.SdNotify(false, systemd.SdNotifyWatchdog) // Without systemd nobody listens.
			select {
			case <-cmd.Context().Done():
				return nil
			case <-time.After(*every):
			}
		}
	}
	return cmd
}
