package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/runtime"
)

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
			killed, err := runtime.Expire(runtimeConfig(settings), time.Now().Add(-expireGrace))
			for _, id := range killed {
				fmt.Fprintln(cmd.OutOrStdout(), "killed the expired session", id)
			}
			return err
		},
	}
}
