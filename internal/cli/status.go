package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func statusCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "status",
		Short: "Show the daemon's state",
		Long:  "Show the daemon's state. It fails if the daemon is down or cannot start sandboxes, but not because it is draining.",
		Args:  cobra.NoArgs,
	}, adminTimeout, func(ctx context.Context, admin *client.Admin, _ []string, out *table) (any, error) {
		status, err := admin.Status(ctx)
		if err != nil {
			return nil, err
		}
		state := "ready"
		if status.Draining {
			state = "draining"
		} else if !status.Ready {
			state, err = "not ready", errors.New(status.Detail)
		}
		out.row("State:", state)
		out.row("Version:", status.Version)
		if status.NodeID != "" {
			out.row("Node:", status.NodeID)
		}
		out.row("Up for:", span(time.Since(status.StartedAt)))
		if status.MaxSessions > 0 {
			out.row("Sessions:", fmt.Sprintf("%d of %d", status.Sessions, status.MaxSessions))
		} else {
			out.row("Sessions:", status.Sessions)
		}
		out.row("Pool:", fmt.Sprintf("%d ready, %d with a warm Python", status.PoolReady, status.PoolWarm))
		out.row("Templates:", status.Templates)
		out.row("Calls in flight:", status.CallsInFlight)
		out.row("Listening on:", strings.Join(status.Listeners, ", "))
		return status, err
	})
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Refuse new sessions, and let those that exist go on",
		Long:  "Refuse new sessions, and let those that exist go on. This outlasts a restart of the daemon, and ends with undrain or a reboot.",
		Args:  cobra.NoArgs,
	}
	wait := cmd.Flags().Bool("wait", false, "wait until every session has ended or is hibernated")
	within := cmd.Flags().Int("within", 0, "let no session be renewed beyond this many `seconds` from now")
	return adminCommand(cmd, noTimeout, func(ctx context.Context, admin *client.Admin, _ []string, out *table) (any, error) {
		status, err := ask(ctx, func(ctx context.Context) (api.HostStatus, error) {
			if cmd.Flags().Changed("within") {
				return admin.DrainWith(ctx, api.DrainRequest{WithinSeconds: *within})
			}
			return admin.Drain(ctx)
		})
		if err == nil && *wait {
			status, err = awaitEmpty(ctx, admin, status)
		}
		if err != nil {
			return nil, err
		}
		out.row(fmt.Sprintf("Draining. Sessions left: %d. Undo it with `llm-sandbox undrain`.", status.Sessions))
		if stored := status.HibernatedSessions + status.TimedOutSessions; stored > 0 {
			out.row(fmt.Sprintf("Sessions that are hibernated on this host's disk, and outlast a reboot: %d.", stored))
		}
		return status, nil
	})
}

// ask bounds one call of a command that has no bound of its own.
func ask[Reply any](ctx context.Context, call func(context.Context) (Reply, error)) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	return call(ctx)
}

func awaitEmpty(ctx context.Context, admin *client.Admin, status api.HostStatus) (_ api.HostStatus, err error) {
	var left atomic.Int64
	left.Store(int64(status.Sessions - status.HibernatedSessions))
	defer showProgress(func() string { return fmt.Sprintf("Waiting for sessions to end: %d left", left.Load()) })()
	for left.Load() > 0 || status.CallsInFlight > 0 {
		select {
		case <-ctx.Done():
			return status, errors.New("stopped waiting: the host is still draining")
		case <-time.After(250 * time.Millisecond):
		}
		if status, err = ask(ctx, admin.Status); err != nil {
			return status, err
		}
		if !status.Draining {
			return status, errors.New("the host takes sessions again, after an undrain or a restart: drain it anew")
		}
		left.Store(int64(status.Sessions - status.HibernatedSessions))
	}
	return status, nil
}

func undrainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "undrain", Short: "Take new sessions again"}
	return reportCommand(cmd, (*client.Admin).Undrain, func(out *table, _ api.HostStatus) { out.row("Taking new sessions.") })
}

func reloadCommand() *cobra.Command {
	return reportCommand(&cobra.Command{
		Use:   "reload",
		Short: "Apply changed settings, tokens and the TLS certificate",
		Long:  "Apply changed settings, tokens and the TLS certificate. If any is bad, nothing changes.",
	}, (*client.Admin).Reload, func(out *table, reloaded api.Reloaded) {
		out.row("Applied:", cmp.Or(strings.Join(reloaded.Applied, ", "), "no setting has a new value"))
		if len(reloaded.NeedRestart) > 0 {
			out.row("Need a restart:", strings.Join(reloaded.NeedRestart, ", "))
		}
		for _, warning := range reloaded.Warnings {
			out.row("Warning:", warning)
		}
	})
}

// versions is the reply of the version command. Daemon is empty if none answers.
type versions struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Daemon   string `json:"daemon,omitempty"`
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Show the version of this program and of the running daemon", Args: cobra.NoArgs}
	return printingCommand(cmd, func(ctx context.Context, _ []string, out *table) (any, error) {
		v := versions{Version: cmd.Root().Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
		v.Daemon = peek(ctx, (*client.Admin).Status).Version
		out.row("llm-sandbox:", fmt.Sprintf("%s (%s, %s)", v.Version, v.Go, v.Platform))
		out.row("Daemon:", cmp.Or(v.Daemon, "not reached"))
		return v, nil
	})
}
