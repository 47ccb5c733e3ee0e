package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/contexts"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// command is what an exec, a script, a cell, a background process and a terminal
// all are: start makes one, wait gives its exit, and close detaches what it has left.
type command struct {
	link.Command
	user    process.User
	process *process.Process
	spec    process.Spec
	script  script
	label   string
	stdio   *process.Stdio
	// meter is nil unless a call waits for the command.
	meter *process.Meter
	// startErr says why it never ran, which a caller learns as from a shell.
	startErr error
}

// prepare gives a command its user, and the folder, environment and shell that follow from that.
func (g *guest) prepare(cmd link.Command) (*command, error) {
	user, err := g.table.User(cmd.User)
	if err != nil {
		return nil, err
	}
	c := &command{Command: cmd, user: user}
	c.spec = process.Spec{Argv: cmd.Argv, Env: g.python.Environ(slices.Concat(user.Environ(), cmd.ServiceEnv, cmd.Env, cmd.CallEnv))}
	c.spec.Dir = resolve(expandHome(link.Path(cmd.Workdir), process.Getenv(c.spec.Env, "HOME")))
	if g.boot.Full {
		c.preferBash()
	}
	return c, nil
}

// preferBash has bash run the command, unless a caller has chosen a shell or the image has no bash.
func (c *command) preferBash() {
	if c.PreferBash {
		if _, err := c.spec.Find("bash"); err == nil {
			c.Shell = "bash"
		}
	}
}

// inputOf gives the input that follows a command's source, if it has any.
func inputOf(cmd link.Command, s *link.Stream, otherwise process.Input) process.Input {
	if cmd.HasStdin {
		return process.Input{Data: s.Data()}
	}
	return otherwise
}

// start prepares a command and opens it.
func (g *guest) start(cmd link.Command, source io.Reader, input process.Input) (*command, error) {
	c, err := g.prepare(cmd)
	if err != nil {
		return nil, err
	}
	return c, g.open(c, source, input)
}

// open takes in a command's source, and launches it unless a context is to run it. After an error c is closed.
func (g *guest) open(c *command, source io.Reader, input process.Input) (err error) {
	g.python.SetSessionEnv(slices.Concat(c.ServiceEnv, c.Env))
	start, err := io.ReadAll(io.LimitReader(source, maxArgument))
	if err != nil {
		return err
	}
	c.label = link.Command{Source: string(start), Argv: c.Argv}.Label()
	if c.process, err = g.table.New(c.user, c.label); err != nil {
		return err
	}
	if c.script, err = receive(c.process.ID, c.Command, start, source); err == nil {
		if c.Context != "" && !c.IsPython() {
			c.stdio, err = process.OpenNamed(path.Dir(c.script.file), input)
		} else {
			c.stdio, err = c.user.Open(input)
		}
	}
	if err != nil {
		c.close()
		return scratchError(err)
	}
	if c.Context != "" {
		return nil
	}
	if c.meter != nil {
		c.meter.Follow(c.process)
	}
	c.startErr = g.launch(c, c.spec)
	return nil
}

func (g *guest) launch(c *command, spec process.Spec) error {
	if err := g.table.CheckDir(c.user, spec.Dir); err != nil {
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
	var exit link.Exit
	if c.meter != nil {
		defer func() { c.meter.Stop(exit.Background) }()
	}
	if c.startErr != nil {
		return c.stdio.Finish(process.NotStarted(c.startErr))
	}
	if exit = c.process.Wait(ctx, c.Timeout); c.KillDescendants {
		c.process.Kill("")
		exit.Background = false
	}
	return c.stdio.Finish(exit, c.process.Explain(exit))
}

func (c *command) close() {
	c.script.remove()
	c.process.Detach()
}

func (g *guest) exec(cmd link.Command, s *link.Stream, conn net.Conn) error {
	c, err := g.prepare(cmd)
	if err != nil {
		return err
	}
	c.meter = process.NewMeter()
	if err := g.open(c, s.Data(), inputOf(cmd, s, process.Input{})); err != nil {
		return err
	}
	defer g.python.Refill() // Only at the end, so that it takes no CPU from the command.
	defer c.close()
	ctx, stop := c.limit(s)
	defer stop(nil)
	if cmd.Context != "" {
		return g.runStep(ctx, c, s, conn)
	}
	return s.Send(c.judge(ctx, c.wait(ctx, s.Stdout(), s.Stderr())))
}

// warmUp reports whether the default user has a warm Python, once that is known. It first runs a
// pipeline, since the first programs after a boot or a restore start more slowly than later ones.
func (g *guest) warmUp(shell string) bool {
	cmd := link.Command{Shell: shell, PreferBash: true, Timeout: 10 * time.Second}
	c, err := g.start(cmd, strings.NewReader("ls -l / | cat"), process.Input{})
	if err != nil {
		return false
	}
	c.wait(context.Background(), io.Discard, io.Discard)
	c.close()
	return g.python.WarmUp(c.user)
}

// runStep has the command's context run it, in place of a process of its own.
func (g *guest) runStep(ctx context.Context, c *command, s *link.Stream, conn net.Conn) error {
	// A quick cell is spared the frame.
	const reportAfter = 50 * time.Millisecond
	exit, report, err := g.contexts.Run(ctx, contexts.Step{
		Command: c.Command, User: c.user, File: c.script.file, Dir: c.spec.Dir, Stdio: c.stdio, Stdout: s.Stdout(), Stderr: s.Stderr(),
		Meter:    c.meter,
		Accepted: func() func() bool { return s.ProgressAfter(reportAfter) },
		LinkLost: func() bool { return errors.Is(conn.SetDeadline(time.Time{}), net.ErrClosed) },
	})
	if err != nil {
		return err
	}
	return s.Gather(func() error { return errors.Join(s.Send(c.judge(ctx, exit)), s.SendData(bytes.NewReader(report))) })
}

func (g *guest) resetContext(cmd link.Command, s *link.Stream) error {
	user, err := g.table.User(cmd.User)
	if err != nil {
		return err
	}
	if err := g.contexts.Reset(contexts.Step{Command: cmd, User: user}); err != nil {
		return err
	}
	return s.Send(struct{}{})
}
