//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/dataset"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

func datasetCommand() *cobra.Command {
	return parentCommand(&cobra.Command{
		Use:   "dataset",
		Short: "Add, list and remove the data sets that sessions can read",
		Long:  "Add, list and remove the data sets that sessions can read. These commands work on the state folder, which takes root. A running daemon follows at once.",
	}, datasetAddCommand(), datasetListCommand(), datasetRemoveCommand())
}

// withDatasets needs all the settings to be right, since they say what no data set may hold.
func withDatasets(use func(*dataset.Store, *config.Settings) error) error {
	settings, err := loadSettings()
	if err == nil {
		err = use(&dataset.Store{Dir: runtime.DatasetsDir(settings.StateDir)}, settings)
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return fmt.Errorf("%w: the data sets take root, so run this with sudo", err)
	}
	return err
}

func datasetAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME FOLDER",
		Short: "Copy a folder or a file, for sessions to read at /data/NAME",
		Long: "Copy a folder or a file, for sessions to read at /data/NAME. If the name is in use, new sessions get the new copy. " +
			"Those that exist, and snapshots, keep the one that they have.",
		Args: cobra.ExactArgs(2),
	}
	return printingCommand(cmd, func(ctx context.Context, args []string, out *table) (reply any, err error) {
		err = withDatasets(func(store *dataset.Store, settings *config.Settings) error {
			_, missing := store.Current(args[0])
			set, err := addDataset(ctx, cmd, store, args[0], dataset.Source{Path: args[1], Private: privatePlaces(settings)})
			if err != nil {
				return err
			}
			verb := "Added"
			if missing == nil {
				verb = "Replaced"
				askForSweep(ctx)
			}
			reply = set
			out.row(fmt.Sprintf("%s %s (size: %s, files: %d). New sessions that ask for it have it at /data/%[2]s.", verb, set.Name, dataSize(set.SizeBytes), set.Files))
			return nil
		})
		return reply, err
	})
}

// addDataset shows the progress of the copy, and then its notices.
func addDataset(ctx context.Context, cmd *cobra.Command, store *dataset.Store, name string, from dataset.Source) (api.Dataset, error) {
	var done, total atomic.Int64
	var notices []string
	from.Progress = func(bytes, of int64) { total.Store(of); done.Store(bytes) }
	from.Notice = func(text string) { notices = append(notices, text) }
	stop := showProgress(func() string { return fmt.Sprintf("copied %s of %s", dataSize(done.Load()), dataSize(total.Load())) })
	set, err := store.Add(ctx, name, from)
	stop()
	for _, text := range notices {
		cmd.PrintErrln("llm-sandbox:", escape.Text(text))
	}
	if err != nil && ctx.Err() != nil {
		return set, errors.New("interrupted: nothing was added")
	}
	return set, err
}

func privatePlaces(s *config.Settings) []dataset.Private {
	private := []dataset.Private{
		{What: "the state folder", Path: s.StateDir},
		{What: "the run folder", Path: s.RunDir},
		{What: "the settings folder", Path: "/etc/llm-sandbox"},
		{What: "the keys file", Path: s.KeysFile},
		{What: "the token file", Path: s.TokenFile},
		{What: "the services file", Path: s.ServicesFile},
		{What: "the TLS key", Path: s.TLSKey},
		{What: "the registry credentials", Path: s.RegistryAuthFile},
	}
	if s.RegistryAuthFile == "" {
		for _, file := range runtime.DefaultAuthFiles() {
			private = append(private, dataset.Private{What: "the registry credentials", Path: file})
		}
	}
	for _, file := range config.Files() {
		if info, err := os.Stat(file); err == nil && !info.IsDir() { // .env may be a Python environment.
			private = append(private, dataset.Private{What: "the settings file", Path: file})
		}
	}
	return private
}

// askForSweep has the daemon free the disk now, since it alone knows what is in use. Otherwise its next sweep does.
func askForSweep(ctx context.Context) { peek(ctx, (*client.Admin).Clean) }

// listedDataset has no Sessions if the daemon did not answer.
type listedDataset struct {
	api.Dataset
	Old      dataset.Old `json:"old"`
	Sessions []string    `json:"sessions,omitzero"`
}

func datasetListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the data sets, with their old versions and their sessions", Args: cobra.NoArgs}
	return printingCommand(cmd, func(ctx context.Context, _ []string, out *table) (reply any, err error) {
		err = withDatasets(func(store *dataset.Store, _ *config.Settings) error {
			sets, err := store.List()
			if err != nil && len(sets) == 0 {
				return err
			}
			replaced, removed, oldErr := store.MeasureOld(ctx)
			reply = map[string]any{"datasets": showDatasets(out, sets, replaced, peek(ctx, (*client.Admin).Sessions).Sessions), "removed": removed}
			if removed.Versions > 0 {
				out.row("(removed)", "-", "-", "-", showOld(removed), "-", "-")
			}
			return cmp.Or(err, oldErr) // Both name a damaged set.
		})
		return reply, err
	})
}

func showDatasets(out *table, sets []api.Dataset, replaced map[string]dataset.Old, sessions []api.Session) []listedDataset {
	listed := []listedDataset{}
	out.row("NAME", "SIZE", "FILES", "AGE", "OLD VERSIONS", "SESSIONS", "SOURCE")
	for _, set := range sets {
		item, count := listedDataset{Dataset: set, Old: replaced[set.Name]}, "-"
		if sessions != nil {
			item.Sessions = []string{}
			for _, s := range sessions {
				if slices.Contains(s.Datasets, set.Name) {
					item.Sessions = append(item.Sessions, s.SessionID)
				}
			}
			count = fmt.Sprint(len(item.Sessions))
		}
		listed = append(listed, item)
		out.row(set.Name, dataSize(set.SizeBytes), set.Files, span(time.Since(set.AddedAt)), showOld(item.Old), count, set.Source)
	}
	return listed
}

func showOld(old dataset.Old) string {
	if old.Versions == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%s)", old.Versions, dataSize(old.SizeBytes))
}

func dataSize(bytes int64) string {
	switch {
	case bytes < 1<<20:
		return fmt.Sprintf("%d KB", (bytes+1<<10-1)>>10)
	case bytes < 10<<30:
		return megabytes(bytes)
	}
	return fmt.Sprintf("%.0f GB", float64(bytes)/(1<<30))
}

func datasetRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME",
		Short: "Withdraw a data set, and print the sessions that still run with it",
		Long: "Withdraw a data set. Sessions that run with it keep it until they end, and their ids are printed. Hibernated sessions and snapshots that have it " +
			"can never be restored, so to publish a new version, use add alone.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeDatasets,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := withDatasets(func(store *dataset.Store, _ *config.Settings) error { return store.Remove(cmd.Context(), args[0]) })
			if err != nil {
				return err
			}
			askForSweep(cmd.Context())
			cmd.PrintErrf("Removed %s. The daemon frees its disk once no session runs with it.\n", args[0])
			return printRunningWith(cmd, args[0])
		},
	}
}

// printRunningWith prints one id a line, for `llm-sandbox rm`.
func printRunningWith(cmd *cobra.Command, name string) error {
	sessions := peek(cmd.Context(), (*client.Admin).Sessions).Sessions
	if sessions == nil {
		cmd.PrintErrln("No daemon answered, so sessions may still run with it: once one does, see `llm-sandbox ps --json`.")
	}
	var out table
	for _, s := range sessions {
		if s.State == api.StateRunning && slices.Contains(s.Datasets, name) {
			out.row(s.SessionID)
		}
	}
	return out.print(cmd.OutOrStdout())
}

func completeDatasets(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	_ = withDatasets(func(store *dataset.Store, _ *config.Settings) error { // Without them there is nothing to offer.
		sets, err := store.List()
		for _, set := range sets {
			names = append(names, set.Name)
		}
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}
