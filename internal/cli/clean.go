package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/netns"
)

func cleanCommand(host Host) *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Remove what a crash left behind",
		Long:  "Remove what a crash left behind. Live sessions stay. It needs containerd, but works while the daemon is down.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cleaned, err := clean(cmd.Context(), host, all)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(cleaned)
			}
			for _, id := range cleaned.Removed {
				fmt.Fprintln(cmd.OutOrStdout(), "removed", id)
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Nothing is left over.")
			return nil
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "also end every session and remove the network; the daemon must be stopped")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func clean(ctx context.Context, host Host, all bool) (api.Cleaned, error) {
	settings, err := loadPlaces()
	if err != nil {
		return api.Cleaned{}, err
	}
	lock, err := config.LockState(settings.StateDir)
	if !all && (errors.Is(err, config.ErrLocked) || os.Geteuid() != 0) {
		cleaned, err := client.NewAdmin(settings.AdminSocket).Clean(ctx)
		return cleaned, explain(err, settings.AdminSocket)
	} else if err != nil {
		return api.Cleaned{}, err
	}
	defer lock.Close()
	cleaned, err := host.Clean(ctx, settings, all)
	if all {
		err = errors.Join(err, netns.Remove(ctx, config.Network(settings)))
	}
	return cleaned, err
}
