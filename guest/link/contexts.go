package link

import (
	"context"
	"fmt"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Contexts is the answer to OpContexts.
type Contexts [api.MaxContexts]*api.Context

func checkContext(c api.Context) error {
	known := c.Kind == api.ContextPython || c.Kind == api.ContextShell || c.Kind == api.ContextJavaScript
	if !known || len(c.Name) > maxName || len(c.User) > maxName || len(c.Workdir) > 3*api.MaxPathBytes {
		return fmt.Errorf("%w: a context that cannot be", ErrProtocol)
	}
	return nil
}

// Contexts lists the contexts.
func (c *Client) Contexts(ctx context.Context) ([]api.Context, error) {
	list := []api.Context{}
	err := c.call(ctx, Request{Op: OpContexts}, func(s *Stream) error {
		var answer Contexts
		if err := s.Receive(&answer); err != nil {
			return err
		}
		for _, each := range answer {
			if each != nil {
				if err := checkContext(*each); err != nil {
					return err
				}
				list = append(list, *each)
			}
		}
		return nil
	})
	return list, err
}

// Interrupt stops what runs in a context, and describes the context.
func (c *Client) Interrupt(ctx context.Context, name string) (described api.Context, err error) {
	err = c.call(ctx, Request{Op: OpInterrupt, Command: Command{Context: name}}, func(s *Stream) error {
		if err := s.Receive(&described); err != nil {
			return err
		}
		return checkContext(described)
	})
	return described, err
}

// DeleteContext ends a context, if it exists.
func (c *Client) DeleteContext(ctx context.Context, name string) error {
	return c.ask(ctx, Request{Op: OpDeleteContext, Command: Command{Context: name}}, &struct{}{})
}

// ResetContext makes the context of a command that has a Notebook, or ends its interpreter and any cell that runs.
func (c *Client) ResetContext(ctx context.Context, cmd Command) error {
	return c.ask(ctx, Request{Op: OpResetContext, Command: cmd}, &struct{}{})
}
