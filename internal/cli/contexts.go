package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func contextCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "context", Short: "List, interrupt and remove a session's contexts"},
		contextListCommand(), contextInterruptCommand(), contextRemoveCommand())
}

func contextListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls SESSION", Short: "List the Pythons and shells that keep their state"}
	return listCommand(cmd, (*client.Session).Contexts, []any{"CONTEXT", "KIND", "USER", "RUNNING"}, func(c api.Context) []any {
		return []any{c.Name, c.Kind, cmp.Or(c.User, "-"), c.Running}
	})
}

func contextInterruptCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "interrupt SESSION CONTEXT", Short: "Stop what runs in a context, and keep its state"}
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		after, err := session.Interrupt(ctx, cmd.Flags().Arg(1))
		if after.Running {
			return fmt.Errorf("the code in %q has not stopped: `llm-sandbox context rm` ends it, and drops its state", after.Name)
		}
		return err
	})
}

func contextRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm SESSION CONTEXT", Short: "End a context, and drop its state"}
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		return session.DeleteContext(ctx, cmd.Flags().Arg(1))
	})
}
