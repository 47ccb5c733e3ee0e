package cli

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

func serveCommand(host Host) *cobra.Command {
	var dev bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon in the foreground",
		Long:  "Run the daemon in the foreground. Settings come from the environment, then from .env, then from the package's file.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return host.Serve(cmd.Context(), dev) },
	}
	cmd.Flags().BoolVar(&dev, "dev", false, "start the private containerd, make up a token if none is set, and print a curl line")
	return cmd
}

func containerdCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "containerd",
		Short: "Run the private containerd in the foreground",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			settings, err := loadPlaces()
			if err != nil {
				return err
			}
			cmd, err := runtime.ContainerdCommand(config.Runtime(settings))
			if err != nil {
				return err
			}
			return fmt.Errorf("run %s: %w", cmd.Path, syscall.Exec(cmd.Path, cmd.Args, cmd.Env))
		},
	}
}

func networkCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "network", Short: "Manage what sessions' networking keeps on the host"}, &cobra.Command{
		Use:   "pin",
		Short: "Make the empty gateway namespace, for a daemon whose own mounts would not last",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			settings, err := loadPlaces()
			if err != nil {
				return err
			}
			if err := os.MkdirAll(settings.RunDir, 0o755); err != nil {
				return err
			}
			return netns.Pin(config.Network(settings))
		},
	}, &cobra.Command{
		Use:   "remove",
		Short: "Remove the gateway, its link and its rules; the daemon must be stopped",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := loadPlaces()
			if err != nil {
				return err
			}
			lock, err := config.LockState(settings.StateDir)
			if err != nil {
				return err
			}
			defer lock.Close()
			return netns.Remove(cmd.Context(), config.Network(settings))
		},
	})
}

// expireGrace leaves a daemon that is running the first go.
const expireGrace = 2 * time.Second

func expireCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "expire",
		Short: "Kill the sandboxes whose time has ended; a timer runs this in case the daemon is down",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := loadPlaces()
			if err != nil {
				return err
			}
			killed, err := runtime.Expire(config.Runtime(settings), time.Now().Add(-expireGrace))
			for _, id := range killed {
				fmt.Fprintln(cmd.OutOrStdout(), "killed the expired session", id)
			}
			return err
		},
	}
}
