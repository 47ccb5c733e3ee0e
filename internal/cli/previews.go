package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

func previewCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "preview", Short: "Open a session's web server to browsers"},
		previewCreateCommand(), previewListCommand(), previewRemoveCommand())
}

func previewCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create SESSION PORT", Short: "Print a URL for a port, which anyone who knows it can use"}
	wake := cmd.Flags().Bool("wake", false, "let a visit wake the session, as a call does")
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		port, err := strconv.Atoi(cmd.Flags().Arg(1))
		if err != nil {
			return fmt.Errorf("%.60q is not a port number", cmd.Flags().Arg(1))
		}
		preview, err := session.CreatePreview(ctx, api.PreviewRequest{Port: port, Wake: *wake})
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.Text(preview.URL))
		}
		return err
	})
}

func previewListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls SESSION", Short: "List a session's previews"}
	return listCommand(cmd, (*client.Session).Previews, []any{"PREVIEW", "PORT", "WAKE", "URL"}, func(p api.Preview) []any {
		return []any{p.PreviewID, p.Port, p.Wake, p.URL}
	})
}

func previewRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm SESSION PREVIEW", Short: "Revoke a preview"}
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		return session.DeletePreview(ctx, cmd.Flags().Arg(1))
	})
}
