package daemon

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// Emit takes a command's output as it comes. It must not block. It may be nil.
type Emit func(api.Event)

// Exec runs a shell command, or a program.
func (d *Daemon) Exec(ctx context.Context, id string, req api.ExecRequest, emit Emit) (api.Result, error) {
	return d.command(ctx, id, shellCommand(req), req.TimeoutSeconds, req.CallOptions, emit)
}

func shellCommand(req api.ExecRequest) link.Command {
	return link.Command{Shell: req.Shell, SessionShell: req.Shell == "", Source: req.Command, Argv: req.Argv, Workdir: req.Workdir, Context: req.Context}
}

// Run runs a Python script.
func (d *Daemon) Run(ctx context.Context, id string, req api.RunRequest, emit Emit) (api.Result, error) {
	return d.command(ctx, id, link.Command{Source: req.Code, Workdir: req.Workdir, Context: req.Context}, req.TimeoutSeconds, req.CallOptions, emit)
}

func pairs(env map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// prepare finds a command's session, and gives the command its shell, user, environment and input.
func (d *Daemon) prepare(ctx context.Context, id string, cmd *link.Command, options api.CallOptions) (*session.Session, error) {
	s, err := d.findAs(ctx, id, options.User)
	if err != nil {
		return nil, err
	}
	lease := s.Lease()
	if cmd.SessionShell {
		cmd.Shell, cmd.PreferBash = cmp.Or(lease.Shell, d.Settings().Shell), lease.Shell == ""
	}
	cmd.User, cmd.ServiceEnv, cmd.Env, cmd.CallEnv = options.User, pairs(lease.ServiceEnv), pairs(lease.CallerEnv()), pairs(options.Env)
	if cmd.Stdin, err = options.StdinEncoding.Decode(options.Stdin); err != nil {
		return nil, invalid("base64_decode", "Input should be valid base64, with its padding", "stdin")
	}
	cmd.HasStdin = len(cmd.Stdin) > 0
	return s, nil
}

func (d *Daemon) command(ctx context.Context, id string, cmd link.Command, seconds int, options api.CallOptions, emit Emit) (api.Result, error) {
	result, _, err := d.commandWithExit(ctx, id, cmd, seconds, options, emit)
	return result, err
}

func (d *Daemon) commandWithExit(
	ctx context.Context, id string, cmd link.Command, seconds int, options api.CallOptions, emit Emit,
) (result api.Result, exit link.Exit, err error) {
	s, err := d.prepare(ctx, id, &cmd, options)
	if err != nil {
		return result, exit, err
	}
	if options.KillDescendants && cmd.Context != "" {
		return result, exit, invalid("value_error", "A context outlives its calls: leave out one of the two, and delete the context to end it all", "kill_descendants")
	}
	d.limit(&cmd, seconds, options)

	var began time.Time
	audit := d.audit(s, cmd)
	stdout, stderr := newOutput(api.Stdout, cmd, emit), newOutput(api.Stderr, cmd, emit)
	exit, err = s.Exec(ctx, cmd, stdout, stderr, func() error {
		defer func() { began = time.Now() }()
		return audit.started(ctx)
	})
	if !began.IsZero() {
		result.DurationMS = time.Since(began).Milliseconds()
	}
	if errors.Is(err, session.ErrContextBusy) {
		stderr.addLine("llm-sandbox: the cell never started, because an earlier one was still running in its context\n")
		exit, err = link.Exit{Status: api.StatusTimedOut, Code: link.CodeTimedOut}, nil
	}
	if status, notice := verdictOf(err); status != "" && s.Lease().OneShot && !began.IsZero() {
		stderr.addLine(notice)
		exit, err = link.Exit{Status: status, Code: link.CodeKilled, CPU: exit.CPU}, nil
	}
	if err == nil {
		fillResult(&result, s, cmd, exit, stdout, stderr)
	}
	audit.ended(ctx, result, exit.Warm, err)
	return result, exit, err
}

// limit gives a command the limits that its caller has asked for, within the host's.
func (d *Daemon) limit(cmd *link.Command, seconds int, options api.CallOptions) {
	settings := d.Settings()
	cmd.Timeout = clampSeconds(seconds, api.DefaultCallSeconds, settings.MaxExecSeconds)
	cmd.MaxOutput = min(cmp.Or(options.MaxOutputBytes, settings.MaxOutputBytes), settings.MaxOutputBytes)
	if options.Truncate == api.TruncateMiddle {
		cmd.KeepTail = cmd.MaxOutput / 2
	}
	if options.CPUSeconds > 0 {
		cmd.CPULimit = time.Duration(max(math.Round(min(options.CPUSeconds, math.MaxInt32)*1000), 1)) * time.Millisecond
	}
	cmd.KillAtMaxOutput, cmd.KillDescendants = options.OnOutputLimit == api.OutputLimitKill, options.KillDescendants
}

func fillResult(result *api.Result, s *session.Session, cmd link.Command, exit link.Exit, stdout, stderr *output) {
	stdout.finish(exit.StdoutDropped)
	stderr.finish(exit.StderrDropped)
	if exit.ContextReset {
		stderr.addLine("llm-sandbox: the context was restarted, and its earlier variables are gone\n")
	}
	if !s.Shape.Network {
		failed := exit.Code != 0 || (exit.Cell != nil && exit.Cell.ExitCode != 0)
		stderr.addLine(offlineNotice(stdout.text.String(), stderr.text.String(), failed, s.Lease().Services))
	}
	stderr.addLine(limitNotice(exit.Status, cmd, s.LiveShape().MemoryMB))
	result.Stdout, result.Stderr, result.ExitCode, result.Status = stdout.text.String(), stderr.text.String(), exit.Code, exit.Status
	result.StdoutTruncated, result.StderrTruncated = exit.StdoutDropped > 0, exit.StderrDropped > 0
	result.Truncated = result.StdoutTruncated || result.StderrTruncated
	result.CPUMS, result.PeakMemoryMB = exit.CPU.Milliseconds(), int64(math.Ceil(float64(exit.Usage.PeakBytes)/mb))
	if cmd.Context != "" {
		addCell(result, exit)
	}
}

// addCell adds to a result what its context has reported.
func addCell(result *api.Result, exit link.Exit) {
	result.ContextResult = &api.ContextResult{Results: []api.Display{}, ContextReset: exit.ContextReset}
	if exit.Cell == nil {
		return
	}
	for _, display := range exit.Cell.Results {
		if display != nil {
			result.Results = append(result.Results, *display)
		}
	}
	result.Error, result.Truncated = exit.Cell.Error, result.Truncated || exit.Cell.Truncated
	if exit.Status == api.StatusExited {
		result.ExitCode = int(exit.Cell.ExitCode)
	}
}
