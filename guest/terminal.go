package guest

import (
	"context"
	"io"
	"math"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// terminal runs a shell on a PTY until it ends. If the daemon hangs up first,
// all that the shell has started ends with it.
func (g *guest) terminal(req link.Request, s *link.Stream) error {
	cmd := req.Command
	cmd.Timeout, cmd.MaxOutput = 0, math.MaxInt64
	c, err := g.prepare(cmd)
	if err != nil {
		return err
	}
	c.preferBash()
	c.spec.Argv = []string{c.Shell}
	if err := g.open(c, strings.NewReader(""), process.Input{Terminal: &req.Size}); err != nil {
		return err
	}
	defer c.close()
	if c.startErr != nil {
		c.wait(context.Background(), io.Discard, io.Discard)
		return c.startErr
	}
	_ = s.Send(struct{}{}) // If the daemon has gone, that is seen next.
	go s.ReadTerminal(func(typed []byte) {
		// Input that nothing reads is dropped, or a resize behind it would never be seen.
		_ = c.stdio.Stdin.SetWriteDeadline(time.Now().Add(stdinTimeout))
		_, _ = c.stdio.Stdin.Write(typed)
	}, c.stdio.Resize)
	return s.Send(c.wait(s.Context(), s.Stdout(), s.Stdout()))
}
