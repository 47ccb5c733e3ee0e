// Command llm-sandbox is the daemon, and the commands that operate it.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the build.
var version = "dev"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		// An error may quote a registry, an archive or a sandbox.
		lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(err.Error(), "\t", " ")), "\n")
		for i, line := range lines {
			lines[i] = printable(line)
		}
		fmt.Fprintln(os.Stderr, "llm-sandbox:", strings.Join(lines, "\n"))
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "llm-sandbox",
		Short: "Run code written by language models in gVisor sandboxes",
		Long: "llm-sandbox runs code written by language models in gVisor sandboxes, behind an HTTP API.\n" +
			"Its commands reach the daemon through the admin socket, which takes root or the group llm-sandbox.",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Operate", statusCommand(), psCommand(), inspectCommand(), rmCommand(), drainCommand(), undrainCommand(), reloadCommand(), imageCommand(), cleanCommand())
	group("Check", doctorCommand(), smokeCommand(), verifyCommand())
	group("Run", serveCommand(), containerdCommand(), networkCommand(), expireCommand())
	root.AddCommand(versionCommand(), manCommand())
	return root
}
