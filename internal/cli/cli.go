// Package cli is the command line: the commands that use sessions, and those that operate a host.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

// Run runs the command that the program's arguments name, and gives the exit code.
func Run(ctx context.Context, version string, host Host) int {
	err := rootCommand(version, host).ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	fmt.Fprintln(os.Stderr, "llm-sandbox:", spell(err))
	return 1
}

// spell gives a line to each error that err joins. Any other line break may come from a file's
// name, a registry or a sandbox, and is escaped.
func spell(err error) string {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return escape.Text(strings.TrimSpace(err.Error()))
	}
	var lines []string
	for _, part := range joined.Unwrap() {
		lines = append(lines, spell(part))
	}
	return strings.Join(lines, "\n")
}

func rootCommand(version string, host Host) *cobra.Command {
	root := &cobra.Command{
		Use:   "llm-sandbox",
		Short: "Run code written by language models in gVisor sandboxes",
		Long: "llm-sandbox runs code written by language models in gVisor sandboxes, behind an HTTP API.\n" +
			"The commands that use sessions find it by LLM_SANDBOX_URL and LLM_SANDBOX_TOKEN, which holds the token or a key.\n" +
			"Those that operate it reach the daemon through the admin socket, which takes root or the group llm-sandbox.",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	// cobra's own message for a misspelt command has several lines.
	root.SuggestionsMinimumDistance = 2
	root.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		return fmt.Errorf("unknown command %q: try %s", args[0], strings.Join(append(root.SuggestionsFor(args[0]), "--help"), " or "))
	}
	root.RunE = func(*cobra.Command, []string) error { return root.Help() }
	cobra.EnableCommandSorting = false
	addGroup(root, "Use sessions", runCommand(), shellCommand(), createCommand(), execCommand(), cpCommand(), contextCommand(), previewCommand(),
		growCommand(), snapshotCommand(), hibernateCommand(), deleteCommand(), mcpCommand())
	addGroup(root, "Operate", statusCommand(), psCommand(), inspectCommand(), rmCommand(), drainCommand(), undrainCommand(), reloadCommand(), dfCommand())
	host.addCommands(root)
	root.AddCommand(versionCommand(), manCommand())
	return root
}

// addGroup lists commands under a title of the help, which it adds if that is new.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	if !root.ContainsGroup(title) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	}
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// parentCommand completes cmd as one that only holds others.
func parentCommand(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	// Without these two, a misspelt subcommand would print the help and succeed.
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(children...)
	return cmd
}
