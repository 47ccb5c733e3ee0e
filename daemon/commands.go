package daemon

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Emit takes a command's output as it comes. It must not block. It may be nil.
type Emit func(api.Event)

// Exec runs a shell command, or a program.
func (d *Daemon) Exec(ctx context.Context, id string, req api.ExecRequest, emit Emit) (api.Result, error) {
	return d.command(ctx, id, d.shellCommand(req), req.TimeoutSeconds, req.CallOptions, emit)
}

func (d *Daemon) shellCommand(req api.ExecRequest) link.Command {
	return link.Command{Shell: d.Settings().Shell, Source: req.Command, Argv: req.Argv, Workdir: req.Workdir}
}

// Run runs a Python script.
func (d *Daemon) Run(ctx context.Context, id string, req api.RunRequest, emit Emit) (api.Result, error) {
	return d.command(ctx, id, link.Command{Source: req.Code, Workdir: req.Workdir, Context: req.Context}, req.TimeoutSeconds, req.CallOptions, emit)
}

// DeleteContext forgets a context. That it does not exist is no error.
func (d *Daemon) DeleteContext(ctx context.Context, id, name string) error {
	return d.shortCall(ctx, id, func(ctx context.Context, guest *link.Client) error { return guest.DeleteContext(ctx, name) })
}

func pairs(env map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// equip gives a command its environment and its input.
func (s *session) equip(cmd *link.Command, options api.CallOptions) (err error) {
	cmd.Env, cmd.CallEnv = pairs(s.lease.Load().Env), pairs(options.Env)
	if cmd.Stdin, err = options.StdinEncoding.Decode(options.Stdin); err != nil {
		return api.Invalid(api.FieldError{Loc: []string{"body", "stdin"}, Type: "base64_decode", Msg: "Input should be valid base64, with its padding"})
	}
	cmd.HasStdin = len(cmd.Stdin) > 0
	return nil
}

func (d *Daemon) command(ctx context.Context, id string, cmd link.Command, seconds int, options api.CallOptions, emit Emit) (api.Result, error) {
	s, err := d.find(id)
	if err == nil {
		err = s.equip(&cmd, options)
	}
	if err != nil {
		return api.Result{}, err
	}
	settings := d.Settings()
	cmd.Timeout = clampSeconds(seconds, api.DefaultCallSeconds, settings.MaxExecSeconds)
	cmd.MaxOutput = min(cmp.Or(options.MaxOutputBytes, settings.MaxOutputBytes), settings.MaxOutputBytes)
	if options.Truncate == api.TruncateMiddle {
		cmd.KeepTail = cmd.MaxOutput / 2
	}
	limit := s.uploadTime(len(cmd.Source)+len(cmd.Stdin)) + cmd.Timeout
	if cmd.Context != "" {
		// Before the call takes a turn, and before its clock starts.
		leave, err := s.contexts.enter(ctx, cmd.Context)
		if err != nil {
			return api.Result{}, err
		}
		defer leave()
		limit += link.InterruptGrace
	}

	var result api.Result
	audit := d.audit(id, cmd)
	err = d.call(ctx, s, limit, func(ctx context.Context, guest *link.Client) error {
		stdout, stderr := newOutput(api.Stdout, cmd, emit), newOutput(api.Stderr, cmd, emit)
		audit.started(ctx)
		began := time.Now()
		exit, err := guest.Exec(ctx, cmd, stdout, stderr)
		result.DurationMS = time.Since(began).Milliseconds()
		audit.warm = exit.Warm
		s.activity.change(0, exit.Background || err != nil)
		if err != nil {
			return err
		}
		stdout.finish(exit.StdoutDropped)
		stderr.finish(exit.StderrDropped)
		if exit.ContextReset {
			stderr.addLine("llm-sandbox: the context was restarted, and its earlier variables are gone\n")
		}
		stderr.addLine(s.limitNotice(exit.Status, cmd.Timeout))
		result.Stdout, result.Stderr, result.ExitCode, result.Status = stdout.text.String(), stderr.text.String(), exit.Code, exit.Status
		result.Truncated = exit.StdoutDropped > 0 || exit.StderrDropped > 0
		if cmd.Context != "" {
			addCell(&result, exit)
		}
		return nil
	})
	audit.ended(ctx, result, err)
	return result, err
}

// limitNotice names the limit that ended a command, if one did. Older callers
// show a model nothing but the text.
func (s *session) limitNotice(status api.Status, timeout time.Duration) string {
	switch status {
	case api.StatusTimedOut:
		return fmt.Sprintf("llm-sandbox: timed out after %.0f s (timeout_seconds)\n", timeout.Seconds())
	case api.StatusOutOfMemory:
		return fmt.Sprintf("llm-sandbox: killed: out of memory, the limit is %d MB (memory_mb)\n", s.Shape.MemoryMB)
	}
	return ""
}

// commandText is what the audit log knows a command by.
func commandText(cmd link.Command) string { return cmd.Source + strings.Join(cmd.Argv, "\x00") }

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
