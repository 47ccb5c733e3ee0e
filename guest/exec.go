package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/python"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// command is what an exec, a script, a cell, a background process and a terminal
// all are: start makes one, wait gives its exit, and close detaches what it has left.
type command struct {
	link.Command
	process *process.Process
	script  script
	stdio   *process.Stdio
	// startErr says why it never ran, which a caller learns as from a shell.
	startErr error
}

func (g *guest) specOf(cmd link.Command) process.Spec {
	return process.Spec{Argv: cmd.Argv, Dir: resolve(link.Path(cmd.Workdir)), Env: g.python.Environ(slices.Concat(cmd.Env, cmd.CallEnv))}
}

// inputOf gives the input that follows a command's source, if it has any.
func inputOf(cmd link.Command, s *link.Stream, otherwise process.Input) process.Input {
	if cmd.HasStdin {
		return process.Input{Data: s.Data()}
	}
	return otherwise
}

func (g *guest) start(cmd link.Command, source io.Reader, input process.Input) (c *command, err error) {
	c = &command{Command: cmd}
	if c.process, err = g.table.New(); err != nil {
		return nil, err
	}
	g.python.SetSessionEnv(cmd.Env)
	if c.script, err = receive(c.process.ID, cmd.IsPython(), source); err == nil {
		c.stdio, err = g.table.Open(input)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	if cmd.Context == "" {
		c.startErr = g.launch(c, g.specOf(cmd))
	}
	return c, nil
}

func (g *guest) launch(c *command, spec process.Spec) error {
	if err := g.table.CheckDir(spec.Dir); err != nil {
		return err
	}
	g.table.MakeRoom()
	if c.IsPython() {
		spec.Argv = []string{c.script.file}
		return g.python.Start(c.process, spec, c.stdio)
	}
	if spec.Argv == nil {
		spec.Argv = c.script.shell(c.Shell)
	}
	return c.process.Start(spec, c.stdio)
}

// wait passes on the command's output until its exit, its deadline, or the end of ctx.
func (c *command) wait(ctx context.Context, stdout, stderr io.Writer) link.Exit {
	c.stdio.Relay(stdout, stderr, c.Command)
	if c.startErr != nil {
		return c.stdio.Finish(process.NotStarted(c.startErr))
	}
	exit := c.process.Wait(ctx, c.Timeout)
	return c.stdio.Finish(exit, c.process.Note())
}

func (c *command) close() {
	c.script.remove()
	c.process.Detach()
}

func (g *guest) exec(cmd link.Command, s *link.Stream, conn net.Conn) error {
	c, err := g.start(cmd, s.Data(), inputOf(cmd, s, process.Input{}))
	if err != nil {
		return err
	}
	defer g.python.Refill() // Only at the end, so that it takes no CPU from the command.
	defer c.close()
	if cmd.Context != "" {
		return g.runCell(c, s, conn)
	}
	return s.Send(c.wait(s.Context(), s.Stdout(), s.Stderr()))
}

// warmShell runs a pipeline, since the first programs after a boot or a restore start more slowly than later ones.
func (g *guest) warmShell(shell string) {
	cmd := link.Command{Shell: shell, Timeout: 10 * time.Second}
	if c, err := g.start(cmd, strings.NewReader("ls -l / | cat"), process.Input{}); err == nil {
		defer c.close()
		c.wait(context.Background(), io.Discard, io.Discard)
	}
}

// runCell has the command's context run it, in place of a process of its own.
func (g *guest) runCell(c *command, s *link.Stream, conn net.Conn) error {
	exit, report, err := g.contexts.Run(s.Context(), python.Cell{
		Command: c.Command, File: c.script.file, Dir: resolve(link.Path(c.Workdir)), Stdio: c.stdio, Stdout: s.Stdout(), Stderr: s.Stderr(),
		LinkLost: func() bool { return errors.Is(conn.SetDeadline(time.Time{}), net.ErrClosed) },
	})
	if err != nil {
		return err
	}
	return errors.Join(s.Send(exit), s.SendData(bytes.NewReader(report)))
}
