package link

import "context"

// Part has the guest get ready for a checkpoint and close the link. If it has
// not when ctx ends, the link is closed from here.
func (c *Client) Part(ctx context.Context) {
	defer c.Close()
	_ = c.ask(ctx, Request{Op: OpPart}, &struct{}{}) // The link's end is the answer.
}

// Forked tells the guest that it is a copy.
func (c *Client) Forked(ctx context.Context) error {
	return c.ask(ctx, Request{Op: OpForked}, &struct{}{})
}

// Busy asks whether any background process runs.
func (c *Client) Busy(ctx context.Context, busy *bool) error {
	return c.ask(ctx, Request{Op: OpBusy}, busy)
}
