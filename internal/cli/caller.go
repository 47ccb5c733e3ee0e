package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// callerAction does the work of a command that uses the public API.
type callerAction func(ctx context.Context, service *client.Client, args []string) error

// callerCommand completes cmd as one that finds the service as any caller does, and so needs no root.
func callerCommand(cmd *cobra.Command, action callerAction) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		service, err := client.FromEnv(client.WithWarnings(showWarnings()))
		if err != nil {
			return err
		}
		// A closed terminal or pipe must leave time to delete a session.
		signal.Ignore(syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		switch err := action(ctx, service, args); {
		case err != nil && ctx.Err() != nil:
			return exitCode(128 + syscall.SIGINT)
		case errors.Is(err, syscall.EPIPE) && !isNetworkError(err):
			return exitCode(128 + syscall.SIGPIPE)
		default:
			return explainPublic(err)
		}
	}
	return cmd
}

// sessionCommand is [callerCommand] for one call on the session that the first argument names.
// It takes the arguments that cmd.Use lists.
func sessionCommand(cmd *cobra.Command, call func(*client.Session, context.Context) error) *cobra.Command {
	cmd.Args = cobra.MatchAll(cobra.ExactArgs(len(strings.Fields(cmd.Use))-1), sessionFirst)
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, args []string) error {
		ctx, cancel := context.WithTimeout(ctx, slowCallTimeout)
		defer cancel()
		return call(service.Session(args[0]), ctx)
	})
}

// listCommand is [sessionCommand] for one that prints a list, as a table or as JSON.
func listCommand[Item any](cmd *cobra.Command, list func(*client.Session, context.Context) ([]Item, error), head []any, row func(Item) []any) *cobra.Command {
	cmd.Aliases = []string{"list"}
	asJSON := jsonFlag(cmd)
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		items, err := list(session, ctx)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), items)
		}
		var out table
		out.row(head...)
		for _, item := range items {
			out.row(row(item)...)
		}
		return out.print(cmd.OutOrStdout())
	})
}

func sessionFirst(cmd *cobra.Command, args []string) error { return sessionIDs(cmd, args[:1]) }

// userFlag gives what [client.Client.As] takes.
func userFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("user", "", "act as this `account`, in the full profile")
}

func isNetworkError(err error) bool {
	_, is := errors.AsType[*net.OpError](err)
	return is
}

// explainPublic says the fix for a call that did not get through to the public API.
func explainPublic(err error) error {
	switch refusal, ok := errors.AsType[*api.Error](err); {
	case ok && refusal.Reason != "":
		return fmt.Errorf("%w: it has ended (%s)", err, refusal.Reason)
	case api.CodeOf(err) == api.CodeUnauthorized:
		return fmt.Errorf("%w: set LLM_SANDBOX_TOKEN to the daemon's token, or to a key", err)
	case isNetworkError(err):
		return fmt.Errorf("%w: check that the daemon runs, and that LLM_SANDBOX_URL names it", err)
	}
	return err
}

// exitCode ends the program with that code, and no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func exitWith(code int) error {
	if code == 0 {
		return nil
	} else if code < 0 || code > 255 {
		code = 255 // The kernel would keep the low byte, which may be 0.
	}
	return exitCode(code)
}
