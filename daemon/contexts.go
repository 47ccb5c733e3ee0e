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
