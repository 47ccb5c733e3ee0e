package guest

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// limit gives a context that ends with the call, or with a process.Limit as its cause when the command passes one.
func (c *command) limit(s *link.Stream) (context.Context, context.CancelCauseFunc) {
	ctx, stop := context.WithCancelCause(s.Context())
	if c.KillAtMaxOutput {
		c.stdio.OnOverflow(func() { stop(process.Limit(api.StatusOutputLimit)) })
	}
	if c.CPULimit > 0 {
		s.ReadCPU(func(used time.Duration) {
			if c.meter.Usage().Share(used) >= c.CPULimit {
				stop(process.Limit(api.StatusCPULimit))
			}
		})
	}
	return ctx, stop
}

// judge adds the usage to an exit. A command that has passed a limit counts as ended by it, even if it was first to exit.
func (c *command) judge(ctx context.Context, exit link.Exit) link.Exit {
	if limit, passed := process.PassedLimit(ctx); passed && exit.Status != api.StatusOutOfMemory {
		exit.Status, exit.Code = api.Status(limit), link.CodeKilled
	}
	exit.Usage = c.meter.Usage()
	return exit
}
