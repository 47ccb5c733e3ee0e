package link

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Exec runs a command. Each writer gets at most cmd.MaxOutput bytes.
func (c *Client) Exec(ctx context.Context, cmd Command, stdout, stderr io.Writer) (exit Exit, err error) {
	used := cmd.cpuFromNow()
	var reporting sync.WaitGroup
	defer reporting.Wait()
	running, ended := context.WithCancel(ctx)
	defer ended()
	err = c.submit(ctx, Request{Op: OpExec, Command: cmd}, func(s *Stream) error {
		if cmd.CPULimit > 0 {
			if err := receiveEmpty(s); err != nil {
				return err
			}
			reporting.Go(func() { reportCPU(running, s, used, cmd.CPULimit) })
		}
		if err := receiveOutput(s, cmd.MaxOutput, stdout, stderr, &exit); err != nil {
			return err
		}
		if err := cmd.settle(&exit, used()); err != nil || cmd.Context == "" {
			return err
		}
		return receiveReport(s, cmd, &exit)
	}, cmd.inputs()...)
	if err != nil {
		exit.CPU = used() // No guest has told the call's share.
	}
	return exit, err
}

func (c Command) cpuFromNow() func() time.Duration {
	if c.SandboxCPU == nil {
		return func() time.Duration { return 0 }
	}
	before := c.SandboxCPU()
	return func() time.Duration { return max(c.SandboxCPU()-before, 0) }
}

// settle gives an exit its CPU time. Its status is cpu_limit exactly if that has reached the limit, unless another limit came first.
func (c Command) settle(exit *Exit, used time.Duration) error {
	exit.CPU = exit.Usage.Share(used)
	switch exit.Status {
	case api.StatusExited, api.StatusSignaled:
		if c.CPULimit > 0 && exit.CPU >= c.CPULimit {
			exit.Status, exit.Code = api.StatusCPULimit, CodeKilled
		}
	case api.StatusCPULimit:
		exit.CPU = max(exit.CPU, c.CPULimit) // Its share may have fallen since it was killed.
	}
	if (exit.Status == api.StatusCPULimit && c.CPULimit == 0) || (exit.Status == api.StatusOutputLimit && !c.KillAtMaxOutput) {
		return fmt.Errorf("%w: a limit that the command does not have", ErrProtocol)
	}
	return nil
}

func receiveOutput(s *Stream, limit int64, stdout, stderr io.Writer, exit *Exit) error {
	writers := map[kind]io.Writer{kindStdout: stdout, kindStderr: stderr}
	seen := map[kind]int64{}
	for {
		k, payload, err := s.read()
		if err != nil {
			return err
		}
		w, isOutput := writers[k]
		if !isOutput {
			if err := decode(k, payload, exit); err != nil {
				return err
			}
			return exit.check()
		}
		if seen[k] += int64(len(payload)); seen[k] > limit || len(payload) == 0 {
			return fmt.Errorf("%w: output beyond its cap", ErrProtocol)
		}
		if _, err := w.Write(payload); err != nil {
			return err
		}
	}
}

func (e Exit) check() error {
	switch e.Status {
	case api.StatusExited, api.StatusSignaled, api.StatusTimedOut, api.StatusOutOfMemory, api.StatusCPULimit, api.StatusOutputLimit:
		if e.Code <= 255 && min(int64(e.Code), e.StdoutDropped, e.StderrDropped, int64(e.Usage.Own), int64(e.Usage.Others), e.Usage.PeakBytes) >= 0 {
			return nil
		}
	}
	return fmt.Errorf("%w: an exit that no command has", ErrProtocol)
}
