package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// maxLoggedPayload is how much of a command or script the log may hold.
const maxLoggedPayload = 2000

// auditor writes the records of one command.
type auditor struct {
	*Daemon
	kind  string
	attrs []slog.Attr
}

func (d *Daemon) audit(s *session.Session, cmd link.Command) auditor {
	text := []byte(cmd.Source + strings.Join(cmd.Argv, "\x00"))
	kind := "exec"
	if cmd.IsPython() {
		kind = "run"
	}
	attrs := []slog.Attr{
		slog.String("session", s.ID),
		slog.String("kind", kind),
		slog.String("sha256", digest(text)),
		slog.Int("bytes", len(text)),
	}
	lease := s.Lease()
	if lease.Owner != "" {
		attrs = append(attrs, slog.String("key", d.Settings().Keys.Name(lease.Owner)))
	}
	if len(lease.Labels) > 0 {
		attrs = append(attrs, slog.Any("labels", loggedLabels(lease.Labels)))
	}
	if cmd.User != "" {
		attrs = append(attrs, slog.String("user", cmd.User))
	}
	if d.Settings().LogPayloads {
		start := text[:min(len(text), maxLoggedPayload)]
		attrs = append(attrs, slog.String("payload", outputText(start, len(start) < len(text))))
	}
	return auditor{Daemon: d, kind: kind, attrs: attrs}
}

// loggedLabels are JSON in every format of the log, so that no value can pose as another label.
type loggedLabels map[string]string

func (l loggedLabels) String() string {
	text, _ := json.Marshal(l) // It holds only plain values.
	return string(text)
}

// started leaves a record even of a command that the daemon does not outlive.
func (a auditor) started(ctx context.Context) {
	a.log.LogAttrs(ctx, slog.LevelInfo, "command started", a.attrs...)
}

func (a auditor) ended(ctx context.Context, result api.Result, warm bool, err error) {
	attrs := slices.Concat(a.attrs, []slog.Attr{slog.String("status", outcome(result, err)), slog.Int64("duration_ms", result.DurationMS)})
	if err == nil {
		attrs = append(attrs, slog.Int("exit_code", result.ExitCode))
	}
	if warm {
		attrs = append(attrs, slog.Bool("warm", true))
	}
	a.metrics.commands.WithLabelValues(a.kind, outcome(result, err)).Inc()
	a.metrics.commandTime.WithLabelValues(a.kind).Observe(float64(result.DurationMS) / 1000)
	a.log.LogAttrs(ctx, slog.LevelInfo, "command", attrs...)
}

// outcome is the status of a command, or the kind of error that stood in its place.
func outcome(result api.Result, err error) string {
	if err == nil {
		return string(result.Status)
	}
	return cmp.Or(string(api.CodeOf(err)), "abandoned")
}
