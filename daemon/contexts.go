package daemon

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Contexts lists a session's contexts.
func (d *Daemon) Contexts(ctx context.Context, id string) (list api.ContextList, err error) {
	err = d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		list.Contexts, err = guest.Contexts(ctx)
		return err
	})
	return list, err
}

// Interrupt is Ctrl-C for what runs in a context. It describes the context once that has stopped, or has had time to.
func (d *Daemon) Interrupt(ctx context.Context, id, name string) (described api.Context, err error) {
	err = d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) (err error) {
		described, err = guest.Interrupt(ctx, name)
		return err
	})
	return described, err
}

// DeleteContext forgets a context. That it does not exist is no error.
func (d *Daemon) DeleteContext(ctx context.Context, id, name string) error {
	return d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) error { return guest.DeleteContext(ctx, name) })
}

// Kernel names a context that behaves as a notebook's does: see link.Notebook.
type Kernel struct {
	link.Notebook
	Name, User string
	// Program is the shell or the Node.js that runs its cells, or empty for Python.
	Program string
}

func (k Kernel) command(source string) link.Command {
	return link.Command{Context: k.Name, User: k.User, Shell: k.Program, Notebook: &k.Notebook, Source: source}
}

// RunCell runs a cell for as long as the host allows. It calls accepted if the kernel exists and the cell takes a while.
func (d *Daemon) RunCell(ctx context.Context, id string, k Kernel, source string, env map[string]string, accepted func(), emit Emit) (link.Exit, error) {
	options := api.CallOptions{User: k.User, Env: env}
	_, exit, err := d.commandWithExit(link.WithProgress(ctx, accepted), id, k.command(source), d.Settings().MaxExecSeconds, options, emit)
	return exit, err
}

// ResetKernel makes a kernel, or has one forget its variables.
func (d *Daemon) ResetKernel(ctx context.Context, id string, k Kernel) error {
	cmd := k.command("")
	s, err := d.prepare(ctx, id, &cmd, api.CallOptions{User: k.User})
	if err != nil {
		return err
	}
	return s.Call(ctx, 0, func(ctx context.Context, guest *link.Client) error { return guest.ResetContext(ctx, cmd) })
}
