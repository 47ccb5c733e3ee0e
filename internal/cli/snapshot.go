package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

func snapshotCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "snapshot", Short: "Create, list and remove snapshots"},
		snapshotCreateCommand(), snapshotListCommand(), snapshotRemoveCommand())
}

func snapshotCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create SESSION", Short: "Store a session's files, processes and variables, and print the snapshot's id"}
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		snapshot, err := session.Snapshot(ctx)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.Text(snapshot.SnapshotID))
		}
		return err
	})
}

func snapshotListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the snapshots on this host, through the admin socket"}
	return reportCommand(cmd, (*client.Admin).Snapshots, func(out *table, list api.SnapshotList) {
		out.row("SNAPSHOT", "SIZE", "AGE", "LEFT", "SESSION", "IMAGE")
		for _, s := range list.Snapshots {
			if s.Problem != "" {
				out.row(s.SnapshotID, megabytes(s.SizeBytes), "-", "-", "-", "damaged: "+s.Problem)
			} else {
				out.row(s.SnapshotID, megabytes(s.SizeBytes), span(time.Since(s.CreatedAt)), span(time.Until(s.ExpiresAt)), s.SessionID, s.Image)
			}
		}
	})
}

func snapshotRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm SNAPSHOT...", Short: "Remove snapshots", Args: cobra.MatchAll(cobra.MinimumNArgs(1), snapshotIDs)}
	asOperator := cmd.Flags().Bool("admin", false, "use the admin socket, which needs no token")
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, ids []string) error {
		remove := service.DeleteSnapshot
		if *asOperator {
			settings, err := loadSettings()
			if err != nil {
				return err
			}
			remove = func(ctx context.Context, id string) error {
				_, err := client.NewAdmin(settings.AdminSocket).DeleteSnapshot(ctx, id)
				return explain(err, settings.AdminSocket)
			}
		}
		ctx, cancel := context.WithTimeout(ctx, slowCallTimeout)
		defer cancel()
		for _, id := range ids {
			if err := remove(ctx, id); err != nil {
				return fmt.Errorf("remove snapshot %s: %w", id, err)
			}
		}
		return nil
	})
}

func hibernateCommand() *cobra.Command {
	return sessionCommand(&cobra.Command{
		Use:   "hibernate SESSION",
		Short: "Move a session to disk until its next call",
		Long:  "Move a session to disk, which frees its memory. Its next call wakes it. Its timeout runs on.",
	}, func(session *client.Session, ctx context.Context) error {
		_, err := session.Hibernate(ctx)
		return err
	})
}
