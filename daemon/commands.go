package daemon

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Exec runs a shell command.
func (d *Daemon) Exec(ctx context.Context, id string, req api.ExecRequest) (api.Result, error) {
	return d.command(ctx, id, req.TimeoutSeconds, link.Command{Shell: d.Settings().Shell, Source: req.Command, Workdir: req.Workdir})
}

// Run runs a Python script.
func (d *Daemon) Run(ctx context.Context, id string, req api.RunRequest) (api.Result, error) {
	return d.command(ctx, id, req.TimeoutSeconds, link.Command{Source: req.Code})
}

func (d *Daemon) command(ctx context.Context, id string, seconds int, cmd link.Command) (api.Result, error) {
	s, err := d.find(id)
	if err != nil {
		return api.Result{}, err
	}
	settings := d.Settings()
	cmd.Timeout = clampSeconds(seconds, api.DefaultCallSeconds, settings.MaxExecSeconds)
	cmd.MaxOutput = settings.MaxOutputBytes

	var result api.Result
	audit := d.audit(id, cmd)
	err = d.call(ctx, s, s.uploadTime(len(cmd.Source))+cmd.Timeout, func(ctx context.Context, guest *link.Client) error {
		var stdout, stderr bytes.Buffer
		audit.started(ctx)
		began := time.Now()
		exit, err := guest.Exec(ctx, cmd, &stdout, &stderr)
		result.DurationMS = time.Since(began).Milliseconds()
		audit.warm = exit.Warm
		s.activity.change(0, exit.Background || err != nil)
		if err != nil {
			return err
		}
		result.Stdout = outputText(stdout.Bytes(), exit.StdoutDropped > 0)
		result.Stderr = appendLine(outputText(stderr.Bytes(), exit.StderrDropped > 0), s.limitNotice(exit.Status, cmd.Timeout))
		result.ExitCode, result.Status = exit.Code, exit.Status
		result.Truncated = exit.StdoutDropped > 0 || exit.StderrDropped > 0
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

func appendLine(text, line string) string {
	if line != "" && text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text + line
}
