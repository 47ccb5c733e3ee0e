//go:build !linux

package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
)

// Host is empty, since no daemon runs here.
type Host struct{}

var errNeedsLinux = errors.New("the daemon runs only on Linux: run this on its host or in its VM, as docs/install.md shows")

// addCommands has the commands of a Linux host say why they are missing.
func (Host) addCommands(root *cobra.Command) {
	for _, name := range []string{"serve", "doctor", "smoke", "verify", "image", "prepare", "dataset", "key", "clean"} {
		root.AddCommand(&cobra.Command{
			Use: name, Hidden: true, DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error { return errNeedsLinux },
		})
	}
}

// adminSocket gives the path of one that has been forwarded, as by ssh.
func adminSocket() (string, error) {
	if socket := os.Getenv("SANDBOX_ADMIN_SOCKET"); socket != "" {
		return socket, nil
	}
	return "", errNeedsLinux
}

// completeKeys offers nothing, since the keys are on the daemon's host.
var completeKeys = cobra.NoFileCompletions
