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
)

const restartPause = time.Second

// program is a child that is started again in place, since a restart of the container would end every session.
type program struct {
	name    string
	command func() (*exec.Cmd, error)
	// watch, unless it is nil, runs beside each process. An error has that killed.
	watch func(context.Context) error
	log   *slog.Logger
}

// keep runs the program until ctx ends, and then sends it SIGTERM and waits. It gives nil only if the program took that well.
func (p program) keep(ctx context.Context) error {
	for {
		err := p.run(ctx)
		if ctx.Err() != nil {
			return err
		}
		err = cmp.Or(err, errors.New("it has exited"))
		p.log.Error("restarting "+p.name, "error", err)
		if !sleep(ctx, restartPause) {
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
	if p.watch != nil {
		go func() {
			if err := p.watch(running); err != nil {
				p.log.Error("killing "+p.name, "error", err)
				_ = cmd.Process.Kill()
			}
		}()
	}
	return cmd.Wait()
}
