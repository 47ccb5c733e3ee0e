package main

import (
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/runtime"
)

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
			cmd, err := runtime.ContainerdCommand(runtimeConfig(settings))
			if err != nil {
				return err
			}
			return fmt.Errorf("run %s: %w", cmd.Path, syscall.Exec(cmd.Path, cmd.Args, cmd.Env))
		},
	}
}
