// Command llm-sandbox is the daemon, and the commands that use and operate it.
// On other systems than Linux it has only the commands that call a daemon.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/internal/cli"
)

// version is set by the Makefile and the packages. `go install` leaves the module's in the build info.
var version = "dev"

func main() {
	if build, ok := debug.ReadBuildInfo(); ok && version == "dev" && build.Main.Sum != "" {
		version = build.Main.Version
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, version, host))
}
