package cli

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// Host is the work that takes a daemon in this process, which package main wires.
type Host struct {
	// Serve runs the daemon until ctx ends.
	Serve func(ctx context.Context, dev bool) error
	// Pod runs containerd and the daemon as a replica behind that headless Service, until ctx ends and it has left.
	Pod func(ctx context.Context, peers string, drain time.Duration) error
	// Clean removes leftovers, or with all every session, while no daemon runs.
	Clean func(ctx context.Context, settings *config.Settings, all bool) (api.Cleaned, error)
}

// addCommands adds those that need the daemon's files, or Linux.
func (h Host) addCommands(root *cobra.Command) {
	addGroup(root, "Operate", imageCommand(), prepareCommand(), datasetCommand(), keyCommand(), cleanCommand(h))
	addGroup(root, "Check", doctorCommand(), smokeCommand(), verifyCommand())
	addGroup(root, "Run the service", serveCommand(h), podCommand(h), containerdCommand(), networkCommand(), expireCommand())
}

func loadSettings() (*config.Settings, error) {
	settings, _, err := config.Load(os.Environ(), config.Files()...)
	return settings, err
}

// adminSocket gives the path of this host's.
func adminSocket() (string, error) {
	settings, err := loadSettings()
	if err != nil {
		return "", err
	}
	return settings.AdminSocket, nil
}
