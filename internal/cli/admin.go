package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// adminTimeout bounds a call that has no long work to do.
const adminTimeout = 30 * time.Second

// noTimeout is for a command that bounds each of its calls instead.
const noTimeout time.Duration = math.MaxInt64

// adminAction does a command's work, and gives its reply, which it has also put in a table.
type adminAction func(ctx context.Context, admin *client.Admin, args []string, out *table) (reply any, err error)

// adminCommand is [printingCommand] for one that calls the admin API.
func adminCommand(cmd *cobra.Command, timeout time.Duration, action adminAction) *cobra.Command {
	socket := cmd.Flags().String("socket", "", "`path` of the admin socket (default: from the settings)")
	return printingCommand(cmd, func(ctx context.Context, args []string, out *table) (any, error) {
		if *socket == "" {
			var err error
			if *socket, err = adminSocket(); err != nil {
				return nil, errors.Join(err, errors.New("fix that, or name the admin socket with --socket"))
			}
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		reply, err := action(ctx, client.NewAdmin(*socket), args, out)
		return reply, explain(err, *socket)
	})
}

// reportCommand is [adminCommand] for one quick call that takes no argument.
func reportCommand[Reply any](cmd *cobra.Command, call func(*client.Admin, context.Context) (Reply, error), show func(*table, Reply)) *cobra.Command {
	cmd.Args = cobra.NoArgs
	return adminCommand(cmd, adminTimeout, func(ctx context.Context, admin *client.Admin, _ []string, out *table) (any, error) {
		return shown(out, show)(call(admin, ctx))
	})
}

// shown turns what a call gives into what an [adminAction] gives.
func shown[Reply any](out *table, show func(*table, Reply)) func(Reply, error) (any, error) {
	return func(reply Reply, err error) (any, error) {
		if err != nil {
			return nil, err
		}
		show(out, reply)
		return reply, nil
	}
}

// peek makes a call that a command can do without. If the daemon is not reached, the reply is empty.
func peek[Reply any](ctx context.Context, call func(*client.Admin, context.Context) (Reply, error)) (reply Reply) {
	if socket, err := adminSocket(); err == nil {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		reply, _ = call(client.NewAdmin(socket), ctx)
	}
	return reply
}

// explain says the fix for a call that did not get through to the admin API.
func explain(err error, socket string) error {
	refusal, _ := errors.AsType[*api.Error](err)
	switch onSocket := isNetworkError(err); {
	case refusal != nil && refusal.Reason != "":
		return explainPublic(err)
	case onSocket && errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use %s: run this with sudo, or join the group llm-sandbox", socket)
	case onSocket && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)):
		return fmt.Errorf("the daemon is not running at %s: start it with `systemctl start llm-sandbox`, or ask `llm-sandbox doctor`", socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the daemon at %s did not answer in time: see `journalctl -u llm-sandbox`", socket)
	}
	return err
}
