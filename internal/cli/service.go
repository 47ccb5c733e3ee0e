//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

func serveCommand(host Host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon in the foreground",
		Long:  "Run the daemon in the foreground. Settings come from the environment, then from .env, then from the package's file.",
		Args:  cobra.NoArgs,
	}
	dev := cmd.Flags().Bool("dev", false, "start the private containerd, make up a token if none is set, and print a curl line")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return host.Serve(cmd.Context(), *dev) }
	return cmd
}

func podCommand(host Host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pod",
		Short: "Run containerd and the daemon in a pod of the Helm chart",
		Args:  cobra.NoArgs,
	}
	peers := cmd.Flags().String("peers", "", "full DNS `name` of the StatefulSet's headless Service")
	drain := cmd.Flags().Duration("drain", time.Hour, "how long sessions may go on after a scale-in")
	_ = cmd.MarkFlagRequired("peers") // It fails only for a flag that does not exist.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return host.Pod(cmd.Context(), *peers, *drain) }
	return cmd
}

// hostCommand completes cmd as one that needs only the daemon's folders, and so works when a typo has stopped the daemon.
func hostCommand(cmd *cobra.Command, action func(context.Context, *config.Settings) error) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := config.LoadPlaces(os.Environ(), config.Files()...)
		if err != nil {
			return err
		}
		return action(cmd.Context(), settings)
	}
	return cmd
}

func containerdCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "containerd", Short: "Run the private containerd in the foreground"}
	return hostCommand(cmd, func(_ context.Context, settings *config.Settings) error {
		program, err := runtime.ContainerdCommand(config.Runtime(settings))
		if err != nil {
			return err
		}
		syscall.Umask(runtime.ContainerdUmask)
		return fmt.Errorf("run %s: %w", program.Path, syscall.Exec(program.Path, program.Args, program.Env))
	})
}

func networkCommand() *cobra.Command {
	pin := &cobra.Command{Use: "pin", Short: "Make the empty gateway namespace, for a daemon whose own mounts would not last"}
	remove := &cobra.Command{Use: "remove", Short: "Remove the gateway, its link and its rules; the daemon must be stopped"}
	return parentCommand(&cobra.Command{Use: "network", Short: "Manage what sessions' networking keeps on the host"},
		hostCommand(pin, func(_ context.Context, settings *config.Settings) error {
			if err := os.MkdirAll(settings.RunDir, 0o755); err != nil {
				return err
			}
			return netns.Pin(config.Network(settings))
		}),
		hostCommand(remove, func(ctx context.Context, settings *config.Settings) error {
			lock, err := config.LockState(settings.StateDir)
			if err != nil {
				return err
			}
			defer lock.Close()
			return netns.Remove(ctx, config.Network(settings))
		}))
}

func cleanCommand(host Host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Remove what a crash left behind",
		Long:  "Remove what a crash left behind. Live sessions and data sets stay. It needs containerd, but works while the daemon is down.",
	}
	all, asJSON := cmd.Flags().Bool("all", false, "also end every session and remove the network; the daemon must be stopped"), jsonFlag(cmd)
	return hostCommand(cmd, func(ctx context.Context, settings *config.Settings) error {
		cleaned, err := clean(ctx, host, settings, *all)
		if err != nil {
			return err
		} else if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(cleaned)
		}
		for _, id := range cleaned.Removed {
			fmt.Fprintln(cmd.OutOrStdout(), "removed", id)
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Nothing is left over.")
		return nil
	})
}

func clean(ctx context.Context, host Host, settings *config.Settings, all bool) (api.Cleaned, error) {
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
