package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/netns"
)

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
			return netns.Pin(networkConfig(settings))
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
			lock, err := lockState(settings.StateDir)
			if err != nil {
				return err
			}
			defer lock.Close()
			return netns.Remove(cmd.Context(), networkConfig(settings))
		},
	})
}
