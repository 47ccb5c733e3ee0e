package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

const (
	// slowCallTimeout bounds a call that may have to start, store or wake a sandbox.
	slowCallTimeout = 5 * time.Minute
	// borrowSeconds is how long a borrowed session outlives a command that was killed.
	borrowSeconds = 600
)

// sandboxFlags describe a new session. A limit left at 0 is the service's default.
type sandboxFlags struct {
	set *pflag.FlagSet
	req api.CreateRequest
	// services are names alone, since a header on a command line would show in ps.
	services []string
}

// pairs is a map as a repeated flag NAME=VALUE. Unlike pflag's own, it leaves commas and quotes in a value alone.
type pairs struct{ values *map[string]string }

func (p pairs) Type() string { return "NAME=VALUE" }

func (p pairs) Set(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return errors.New("write it as NAME=VALUE")
	}
	if *p.values == nil {
		*p.values = map[string]string{}
	}
	(*p.values)[name] = value
	return nil
}

func (p pairs) String() string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(*p.values)) {
		list = append(list, name+"="+(*p.values)[name])
	}
	return strings.Join(list, ",")
}

func addSandboxFlags(cmd *cobra.Command) *sandboxFlags {
	f := &sandboxFlags{set: pflag.NewFlagSet("sandbox", pflag.ContinueOnError)}
	f.set.StringVar(&f.req.Image, "image", "", "the `image` to start from")
	f.set.StringVar(&f.req.Snapshot, "snapshot", "", "start as a copy of the snapshot with this `id` or name")
	f.set.IntVar(&f.req.MemoryMB, "memory", 0, "memory in `MB`")
	f.set.Float64Var(&f.req.CPUs, "cpus", 0, "`number` of CPUs")
	f.set.IntVar(&f.req.DiskMB, "disk", 0, "writable disk in `MB`")
	f.set.BoolVar(&f.req.Network, "network", false, "allow the public internet")
	f.set.StringSliceVar(&f.req.AllowHosts, "allow-hosts", nil, "allow only these `hosts`, separated by commas")
	f.set.StringSliceVar(&f.req.Datasets, "datasets", nil, "the `names` of data sets to have under /data, separated by commas")
	f.set.StringSliceVar(&f.services, "services", nil, "the `names` of services that code may call, separated by commas")
	f.set.StringVar((*string)(&f.req.Profile), "profile", "", "the `profile`: default, strict or full")
	f.set.StringVar(&f.req.DefaultUser, "default-user", "", "the `account` of calls that name none, in the full profile")
	f.set.StringVar(&f.req.Shell, "shell", "", "the `program` that runs the session's commands")
	f.set.Var(pairs{&f.req.Env}, "env", "set a variable for every call; may be repeated")
	f.set.Var(pairs{&f.req.Labels}, "label", "label the session for operators; may be repeated")
	cmd.Flags().AddFlagSet(f.set)
	return f
}

func (f *sandboxFlags) request() api.CreateRequest {
	req := f.req
	req.Network = req.Network || req.AllowHosts != nil
	for _, name := range f.services {
		req.Services = append(req.Services, api.Service{Name: name})
	}
	return req
}

// open gives the session with that id, or else borrows a new one.
func (f *sandboxFlags) open(ctx context.Context, service *client.Client, id string) (_ *client.Session, release func(), err error) {
	if id == "" {
		return borrow(ctx, service, f.request())
	}
	err = sessionIDs(nil, []string{id})
	f.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s is for a new session: leave out either it or the session's id", flag.Name)
		}
	})
	return service.Session(id), func() {}, err
}

func createCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create", Short: "Create a session, and print its id", Args: cobra.NoArgs}
	flags := addSandboxFlags(cmd)
	cmd.Flags().IntVar(&flags.req.TimeoutSeconds, "timeout", api.DefaultSessionSeconds, "`seconds` until the session ends")
	cmd.Flags().BoolVar(&flags.req.RenewOnUse, "renew-on-use", false, "restart the timeout at each call")
	cmd.Flags().StringVar((*string)(&flags.req.OnTimeout), "on-timeout", "", "the `action` at the timeout: delete, or hibernate until the next call")
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, _ []string) error {
		if !cmd.Flags().Changed("timeout") {
			ctx = withOwnTimeout(ctx)
		}
		session, err := create(ctx, service, flags.request())
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.Text(session.ID))
		}
		return err
	})
}

func growCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "grow SESSION", Short: "Give a session more memory or CPUs"}
	var req api.UpdateRequest
	cmd.Flags().IntVar(&req.MemoryMB, "memory", 0, "memory in `MB`")
	cmd.Flags().Float64Var(&req.CPUs, "cpus", 0, "`number` of CPUs")
	return sessionCommand(cmd, func(session *client.Session, ctx context.Context) error {
		if req.MemoryMB == 0 && req.CPUs == 0 {
			return errors.New("say how much the session is to have, with --memory or --cpus")
		}
		grown, err := session.Update(ctx, req)
		if err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%d MB, %g CPU\n", grown.MemoryMB, grown.CPUs)
		}
		return err
	})
}

func deleteCommand() *cobra.Command {
	return sessionCommand(&cobra.Command{Use: "delete SESSION", Short: "Delete a session as its caller"}, (*client.Session).Delete)
}

func create(ctx context.Context, service *client.Client, req api.CreateRequest) (*client.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, slowCallTimeout)
	defer cancel()
	return service.Create(ctx, req)
}

// borrow creates a session that is renewed until release deletes it. ctx bounds only the create.
func borrow(ctx context.Context, service *client.Client, req api.CreateRequest) (_ *client.Session, release func(), _ error) {
	ctx, req.TimeoutSeconds = withOwnTimeout(ctx), borrowSeconds
	session, err := create(ctx, service, req)
	if err != nil {
		return nil, nil, err
	}
	detached := context.WithoutCancel(ctx)
	held, stop := context.WithCancel(detached)
	var renewing sync.WaitGroup
	renewing.Go(func() { renew(held, session) })
	return session, func() {
		stop()
		renewing.Wait()
		ctx, cancel := context.WithTimeout(detached, adminTimeout)
		defer cancel()
		if err := session.Delete(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "llm-sandbox:", escape.Text(fmt.Sprintf("session %s is left to expire: %v", session.ID, err)))
		}
	}, nil
}

// renew goes by the time that the service grants, since its ceiling may be below what is asked.
func renew(ctx context.Context, session *client.Session) {
	for {
		granted, err := ask(ctx, func(ctx context.Context) (api.Session, error) {
			return session.Update(ctx, api.UpdateRequest{TimeoutSeconds: borrowSeconds})
		})
		if code := api.CodeOf(err); code == api.CodeSessionEnded || code == api.CodeSessionNotFound {
			return
		}
		// After any other error, such as a restart of the daemon, this is the shortest wait.
		wait := min(max(time.Until(granted.ExpiresAt)/3, time.Second), time.Minute)
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}
