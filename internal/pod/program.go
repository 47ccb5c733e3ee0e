package pod

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

const (
	restartPause = time.Second
	// stuckAfter is how long a program may give no answer before it is killed.
	stuckAfter = time.Minute
)

// program is a child that is started again in place, since a restart of the container would end every session.
type program struct {
	name    string
	command func() (*exec.Cmd, error)
	// ask fails unless the program answers.
	ask func(context.Context) error
	log *slog.Logger
}

// start keeps the program running. stop sends it SIGTERM and waits, and gives nil only if it took that well.
func (p program) start(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- p.keep(ctx) }()
	return func() error {
		cancel()
		return <-ended
	}
}

func (p program) keep(ctx context.Context) error {
	for {
		err := p.run(ctx)
		if ctx.Err() != nil {
			return err
		}
		err = cmp.Or(err, errors.New("it has exited"))
		p.log.Error("restarting "+p.name, "error", err)
		if !session.Sleep(ctx, restartPause) {
			return err
		}
	}
}

func (p program) run(ctx context.Context) error {
	cmd, err := p.command()
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	// A signal fails only if the process has ended.
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	running, ended := context.WithCancel(context.WithoutCancel(ctx))
	defer ended()
	go func() {
		if p.awaitStuck(running) {
			p.log.Error("killing "+p.name+", which does not answer", "seconds", int(stuckAfter.Seconds()))
			_ = cmd.Process.Kill()
		}
	}()
	return cmd.Wait()
}

// awaitStuck returns false when ctx ends. A program that refuses questions from its start is not stuck: the
// daemon may be importing its image.
func (p program) awaitStuck(ctx context.Context) bool {
	for heard := (time.Time{}); session.Sleep(ctx, pollInterval); {
		asked := time.Now()
		question, cancel := context.WithTimeout(ctx, stuckAfter)
		err := p.ask(question)
		cancel()
		if err == nil {
			heard = time.Now()
		} else if time.Since(cmp.Or(heard, asked)) >= stuckAfter {
			return true
		}
	}
	return false
}
