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
	cmd := &cobra.Command{
		Use:   "create SESSION",
		Short: "Store a session's files, processes and variables, and print the snapshot's id",
		Args:  cobra.MatchAll(cobra.ExactArgs(1), sessionIDs),
	}
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, args []string) error {
		ctx, cancel := context.WithTimeout(ctx, slowCallTimeout)
		defer cancel()
		snapshot, err := service.Session(args[0]).Snapshot(ctx)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.Text(snapshot.SnapshotID))
		}
		return err
	})
}

func snapshotListCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the snapshots on this host, through the admin socket",
		Args:    cobra.NoArgs,
	}, adminTimeout, func(ctx context.Context, admin *client.Admin, _ []string, out *table) (any, error) {
		list, err := admin.Snapshots(ctx)
		if err != nil {
			return nil, err
		}
		out.row("SNAPSHOT", "SIZE", "AGE", "LEFT", "SESSION", "IMAGE")
		for _, s := range list.Snapshots {
			if s.Problem != "" {
				out.row(s.SnapshotID, megabytes(s.SizeBytes), "-", "-", "-", "damaged: "+s.Problem)
			} else {
				out.row(s.SnapshotID, megabytes(s.SizeBytes), span(time.Since(s.CreatedAt)), span(time.Until(s.ExpiresAt)), s.SessionID, s.Image)
			}
		}
		return list, nil
	})
}

func snapshotRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm SNAPSHOT...", Short: "Remove snapshots", Args: cobra.MatchAll(cobra.MinimumNArgs(1), snapshotIDs)}
	asOperator := cmd.Flags().Bool("admin", false, "use the admin socket, which needs no token")
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, ids []string) error {
		remove := service.DeleteSnapshot
		if *asOperator {
			settings, _, err := loadSettings()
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

func snapshotIDs(_ *cobra.Command, args []string) error {
	for _, arg := range args {
		if !api.ValidSnapshotID(arg) {
			return fmt.Errorf("%.60q is not a snapshot id: `llm-sandbox snapshot ls` lists them", arg)
		}
	}
	return nil
}

func hibernateCommand() *cobra.Command {
	return callerCommand(&cobra.Command{
		Use:   "hibernate SESSION",
		Short: "Move a session to disk until its next call",
		Long:  "Move a session to disk, which frees its memory. Its next call wakes it. Its timeout runs on.",
		Args:  cobra.MatchAll(cobra.ExactArgs(1), sessionIDs),
	}, func(ctx context.Context, service *client.Client, args []string) error {
		ctx, cancel := context.WithTimeout(ctx, slowCallTimeout)
		defer cancel()
		_, err := service.Session(args[0]).Hibernate(ctx)
		return err
	})
}
