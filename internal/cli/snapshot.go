package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	var req api.SnapshotRequest
	cmd.Flags().StringVar(&req.Name, "name", "", "a `name` that stands for the id, and moves here from any earlier snapshot; needs a key")
	cmd.Flags().IntVar(&req.TimeoutSeconds, "timeout", 0, "`seconds` for which it is kept; needs a key")
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		if cmd.Flags().Changed("name") && !api.ValidSnapshotName(req.Name) {
			return fmt.Errorf("--name %.70q: %s", req.Name, api.SnapshotNameRule)
		}
		if cmd.Flags().Changed("timeout") && req.TimeoutSeconds < 1 {
			return errors.New("--timeout must be at least 1 second")
		}
		snapshot, err := session.SnapshotWith(ctx, req)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.Text(snapshot.SnapshotID))
		}
		return err
	})
}

func snapshotListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the snapshots on this host, through the admin socket"}
	return reportCommand(cmd, (*client.Admin).Snapshots, showSnapshots)
}

func showSnapshots(out *table, list api.SnapshotList) {
	named := slices.ContainsFunc(list.Snapshots, func(s api.SnapshotDetail) bool { return s.Name != "" })
	owned := slices.ContainsFunc(list.Snapshots, func(s api.SnapshotDetail) bool { return s.Key != "" })
	withData := slices.ContainsFunc(list.Snapshots, func(s api.SnapshotDetail) bool { return s.Datasets != "" })
	row := func(id, name, key, datasets string, rest ...any) {
		cells := []any{id}
		if named {
			cells = append(cells, cmp.Or(name, "-"))
		}
		if owned {
			cells = append(cells, cmp.Or(key, "-"))
		}
		if withData {
			cells = append(cells, cmp.Or(strings.ReplaceAll(datasets, " ", ","), "-"))
		}
		out.row(append(cells, rest...)...)
	}
	row("SNAPSHOT", "NAME", "KEY", "DATASETS", "SIZE", "AGE", "LEFT", "SESSION", "IMAGE")
	for _, s := range list.Snapshots {
		age, left, source, image := span(time.Since(s.CreatedAt)), span(time.Until(s.ExpiresAt)), s.SessionID, s.Image
		if s.Problem != "" && source == "" {
			age, left, source, image = "-", "-", "-", "damaged: "+s.Problem
		} else if s.Problem != "" {
			image = "unusable: " + s.Problem
		}
		row(s.SnapshotID, s.Name, s.Key, s.Datasets, megabytes(s.SizeBytes), age, left, source, image)
	}
}

func snapshotRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm SNAPSHOT...", Short: "Remove snapshots by id, or with a key also by name"}
	asOperator := cmd.Flags().Bool("admin", false, "use the admin socket, which needs no token and takes only ids")
	cmd.Args = cobra.MatchAll(cobra.MinimumNArgs(1), func(cmd *cobra.Command, args []string) error {
		if !*asOperator { // A name means something only to its key.
			args = slices.DeleteFunc(slices.Clone(args), api.ValidSnapshotName)
		}
		return snapshotIDs(cmd, args)
	})
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, ids []string) error {
		remove := service.DeleteSnapshot
		if *asOperator {
			socket, err := adminSocket()
			if err != nil {
				return err
			}
			remove = func(ctx context.Context, id string) error {
				_, err := client.NewAdmin(socket).DeleteSnapshot(ctx, id)
				return explain(err, socket)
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
