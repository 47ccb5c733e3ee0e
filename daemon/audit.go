package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/internal/logs"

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
	attrs := append(d.auditAttrs(s, kind, cmd.User), slog.String("sha256", digest(text)), slog.Int("bytes", len(text)))
	if cmd.HasStdin {
		attrs = append(attrs, slog.String("stdin_sha256", digest(cmd.Stdin)), slog.Int("stdin_bytes", len(cmd.Stdin)))
	}
	if d.Settings().LogPayloads {
		start := text[:min(len(text), maxLoggedPayload)]
		attrs = append(attrs, slog.String("payload", outputText(start, len(start) < len(text))))
	}
	return auditor{Daemon: d, kind: kind, attrs: attrs}
}

// auditAttrs says who does what kind of thing, and where.
func (d *Daemon) auditAttrs(s *session.Session, kind, user string) []slog.Attr {
	attrs := []slog.Attr{slog.String("session", s.ID), slog.String("kind", kind)}
	lease := s.Lease()
	if lease.Owner != "" {
		attrs = append(attrs, slog.String("key", d.Settings().Keys.Name(lease.Owner)))
	}
	if len(lease.Labels) > 0 {
		attrs = append(attrs, slog.Any("labels", loggedLabels(lease.Labels)))
	}
	if user != "" {
		attrs = append(attrs, slog.String("user", user))
	}
	return attrs
}

// CheckLog refuses calls while their records would be lost.
func (d *Daemon) CheckLog() error { return logError(logs.Check(d.log)) }

func logError(err error) error {
	if err != nil {
		return api.Errorf(api.CodeNotReady, "the daemon cannot write its log, and takes no call without a record: %v", err)
	}
	return nil
}

// record writes what is about to be done. If that fails, it must not be.
func (d *Daemon) record(ctx context.Context, message string, attrs ...slog.Attr) error {
	return logError(logs.Record(ctx, d.log, message, attrs...))
}

func (d *Daemon) auditFile(ctx context.Context, s *session.Session, kind string, file link.File) error {
	attrs := append(d.auditAttrs(s, kind, file.User), slog.String("path", string(file.Path)))
	if file.Destination != "" {
		attrs = append(attrs, slog.String("destination", string(file.Destination)))
	}
	return d.record(ctx, "file", attrs...)
}

// loggedLabels are JSON in every format of the log, so that no value can pose as another label.
type loggedLabels map[string]string

func (l loggedLabels) String() string {
	text, _ := json.Marshal(l) // It holds only plain values.
	return string(text)
}

// started leaves a record even of a command that the daemon does not outlive.
func (a auditor) started(ctx context.Context) error {
	return a.record(ctx, "command started", a.attrs...)
}

// awaitExit records the end of a command that no call waits for: a background process, or else a spawned one.
func (a auditor) awaitExit(ctx context.Context, s *session.Session, id string, pid uint32) {
	s.OnExit(id, pid, func(exit link.Exit) {
		attrs := slices.Concat(a.attrs, []slog.Attr{slog.String("status", string(exit.Status)), slog.Int("exit_code", exit.Code)})
		a.log.LogAttrs(ctx, slog.LevelInfo, "process exited", attrs...)
	})
}

func (a auditor) ofProcess(id string) auditor {
	a.attrs = append(slices.Clip(a.attrs), slog.String("process", id))
	return a
}

// auditRecovered goes on with the background processes that an earlier daemon has started.
func (d *Daemon) auditRecovered(s *session.Session) {
	for _, id := range s.RunningProcesses() {
		auditor{Daemon: d, attrs: d.auditAttrs(s, "exec", "")}.ofProcess(id).awaitExit(context.Background(), s, id, 0)
	}
}

func (a auditor) ended(ctx context.Context, result api.Result, warm bool, err error) {
	attrs := slices.Concat(a.attrs, []slog.Attr{slog.String("status", outcome(result, err)), slog.Int64("duration_ms", result.DurationMS)})
	if err == nil {
		attrs = append(attrs, slog.Int("exit_code", result.ExitCode))
	}
	if result.PeakMemoryMB > 0 {
		attrs = append(attrs, slog.Int64("cpu_ms", result.CPUMS), slog.Int64("peak_memory_mb", result.PeakMemoryMB))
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
