package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

var sessionOrders = map[string]func(api.Session) float64{
	"age":      func(s api.Session) float64 { return -float64(s.CreatedAt.UnixMicro()) },
	"cpu":      func(s api.Session) float64 { return s.Usage.CPUsNow },
	"commands": func(s api.Session) float64 { return s.Usage.CommandsPerMinute },
	"memory":   func(s api.Session) float64 { return float64(s.Usage.MemoryBytes) },
	"disk":     func(s api.Session) float64 { return float64(s.Usage.DiskBytes) },
}

func psCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ps", Short: "List the sessions, with what they use"}
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only the ids")
	key := cmd.Flags().String("key", "", "list only the sessions of the key with this `name`, or of a removed key with this id")
	_ = cmd.RegisterFlagCompletionFunc("key", completeKeys) // The flag exists.
	orders := slices.Sorted(maps.Keys(sessionOrders))
	order := cmd.Flags().String("sort", "age", "list the largest first, by this `column`: "+strings.Join(orders, ", "))
	_ = cmd.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions(orders, cobra.ShellCompDirectiveNoFileComp))
	sessions := func(admin *client.Admin, ctx context.Context) (api.SessionList, error) {
		size := sessionOrders[*order]
		if size == nil {
			return api.SessionList{}, fmt.Errorf("--sort takes one of %s", strings.Join(orders, ", "))
		}
		if cmd.Flags().Changed("key") && *key == "" {
			return api.SessionList{}, errors.New("--key needs a key's name: `llm-sandbox key ls` lists them")
		}
		list, err := admin.Sessions(ctx)
		list.Sessions = slices.DeleteFunc(list.Sessions, func(s api.Session) bool { return *key != "" && s.Key != *key })
		slices.SortStableFunc(list.Sessions, func(a, b api.Session) int { return cmp.Compare(size(b), size(a)) })
		return list, err
	}
	return reportCommand(cmd, sessions, func(out *table, list api.SessionList) {
		if *quiet {
			for _, s := range list.Sessions {
				out.row(s.SessionID)
			}
			return
		}
		hasKeys := slices.ContainsFunc(list.Sessions, func(s api.Session) bool { return s.Key != "" })
		row := func(id, owner string, rest ...any) {
			first := []any{id}
			if hasKeys {
				first = append(first, owner)
			}
			out.row(append(first, rest...)...)
		}
		row("SESSION", "KEY", "STATE", "AGE", "LEFT", "MEMORY", "CPU", "CPU TIME", "COMMANDS", "DISK", "NETWORK", "PROFILE", "IMAGE", "LABELS")
		for _, s := range list.Sessions {
			row(s.SessionID, cmp.Or(s.Key, "-"), s.State, span(time.Since(s.CreatedAt)), span(time.Until(s.ExpiresAt)),
				share(s.Usage.MemoryBytes, s.MemoryMB), fmt.Sprintf("%.0f%%", 100*s.Usage.CPUsNow), fmt.Sprintf("%.1fs", s.Usage.CPUSeconds),
				fmt.Sprintf("%.0f/min", s.Usage.CommandsPerMinute), share(s.Usage.DiskBytes, s.DiskMB), reach(s), s.Profile, s.Image, pairs{&s.Labels})
		}
	})
}

func share(usedBytes int64, limitMB int) string {
	return fmt.Sprintf("%d/%d MB", usedBytes>>20, limitMB)
}

func reach(s api.Session) string {
	switch {
	case !s.Network:
		return "none"
	case s.AllowHosts == nil:
		return "internet"
	default:
		return "allow-list"
	}
}

func inspectCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:               "inspect SESSION",
		Short:             "Show a session as the host sees it",
		Args:              cobra.MatchAll(cobra.ExactArgs(1), sessionIDs),
		ValidArgsFunction: completeSessions,
	}, adminTimeout, func(ctx context.Context, admin *client.Admin, args []string, out *table) (any, error) {
		return shown(out, showSession)(admin.Inspect(ctx, args[0]))
	})
}

func showSession(out *table, s api.SessionDetail) {
	out.row("Session:", s.SessionID)
	if s.Key != "" {
		out.row("Key:", s.Key)
	}
	out.row("State:", s.State)
	out.row("Image:", s.Image+" ("+s.ImageDigest+")")
	out.row("Profile:", s.Profile)
	if len(s.Labels) > 0 {
		out.row("Labels:", pairs{&s.Labels})
	}
	out.row("Created:", fmt.Sprintf("%s (%s ago)", s.CreatedAt.Format(time.RFC3339), span(time.Since(s.CreatedAt))))
	out.row("Expires:", fmt.Sprintf("%s (in %s)", s.ExpiresAt.Format(time.RFC3339), span(time.Until(s.ExpiresAt))))
	if s.OnTimeout == api.OnTimeoutHibernate {
		out.row("On timeout:", s.OnTimeout)
	}
	out.row("Memory:", share(s.Usage.MemoryBytes, s.MemoryMB))
	out.row("CPU:", fmt.Sprintf("%.0f%% now, %.1fs used, %g at a time", 100*s.Usage.CPUsNow, s.Usage.CPUSeconds, s.CPUs))
	out.row("Disk:", share(s.Usage.DiskBytes, s.DiskMB))
	out.row("Processes:", fmt.Sprintf("at most %d", s.MaxPids))
	out.row("Cgroup:", s.Cgroup)
	out.row("Host limits:", fmt.Sprintf("%s, %g CPU, %d threads", megabytes(s.HostLimits.MemoryBytes), s.HostLimits.CPUs, s.HostLimits.Threads))
	if len(s.Datasets) > 0 {
		out.row("Data sets:", strings.Join(s.Datasets, ", "))
	}
	if len(s.Services) > 0 {
		out.row("Services:", strings.Join(s.Services, ", "))
	}
	out.row("Network:", reach(s.Session))
	if len(s.AllowHosts) > 0 {
		out.row("Allowed:", strings.Join(s.AllowHosts, ", "))
	}
	if s.Network {
		out.row("Address:", s.Address)
		out.row("Denied:", fmt.Sprintf("%d connections, %d lookups", s.DeniedConnections, s.DeniedLookups))
	}
	for _, denied := range s.Denied {
		out.row("", strings.TrimSuffix(fmt.Sprintf("%s:%d", denied.Host, denied.Port), ":0"))
	}
	for _, command := range s.Commands {
		where := map[bool]string{false: "Running:", true: "Background:"}[command.Background]
		out.row(where, fmt.Sprintf("for %s: %s", span(time.Since(command.StartedAt)), command.Command))
	}
}

func rmCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:               "rm SESSION...",
		Short:             "End sessions",
		Long:              "End sessions. Their callers get session_ended with the reason removed.",
		Args:              cobra.MatchAll(cobra.MinimumNArgs(1), sessionIDs),
		ValidArgsFunction: completeSessions,
	}, noTimeout, func(ctx context.Context, admin *client.Admin, ids []string, out *table) (any, error) {
		removed := api.Cleaned{Removed: []string{}}
		var refusals error
		for _, id := range ids {
			_, err := ask(ctx, func(ctx context.Context) (api.OK, error) { return admin.Remove(ctx, id) })
			switch {
			case err == nil:
				removed.Removed = append(removed.Removed, id)
				out.row("removed", id)
			case api.CodeOf(err) == "":
				return removed, err
			default:
				refusals = errors.Join(refusals, err)
			}
		}
		return removed, refusals
	})
}

var (
	sessionIDs  = validIDs(api.ValidSessionID, "session", "ps")
	snapshotIDs = validIDs(api.ValidSnapshotID, "snapshot", "snapshot ls")
)

func validIDs(valid func(string) bool, kind, lister string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		for _, arg := range args {
			if !valid(arg) {
				return fmt.Errorf("%.60q is not a %s id: `llm-sandbox %s` lists them", arg, kind, lister)
			}
		}
		return nil
	}
}

func completeSessions(cmd *cobra.Command, _ []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	for _, s := range peek(cmd.Context(), (*client.Admin).Sessions).Sessions {
		ids = append(ids, s.SessionID)
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
