package daemon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"log/slog"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// maxLoggedPayload is how much of a command or script the log may hold.
const maxLoggedPayload = 2000

// audit writes the record of a command, whatever its outcome.
func (d *Daemon) audit(ctx context.Context, id string, cmd link.Command, result api.Result, err error) {
	hash := sha256.New()
	_, _ = io.WriteString(hash, cmd.Source) // A hash takes everything.
	kind := "exec"
	if cmd.Shell == "" {
		kind = "run"
	}
	attrs := []slog.Attr{
		slog.String("session", id),
		slog.String("kind", kind),
		slog.String("sha256", hex.EncodeToString(hash.Sum(nil))),
		slog.Int("bytes", len(cmd.Source)),
		slog.String("status", outcome(result, err)),
		slog.Int64("duration_ms", result.DurationMS),
	}
	if err == nil {
		attrs = append(attrs, slog.Int("exit_code", result.ExitCode))
	}
	if d.Settings().LogPayloads {
		start := cmd.Source[:min(len(cmd.Source), maxLoggedPayload)]
		attrs = append(attrs, slog.String("payload", outputText([]byte(start), len(start) < len(cmd.Source))))
	}
	d.log.LogAttrs(ctx, slog.LevelInfo, "command", attrs...)
}

// outcome is the status of a command, or the kind of error that stood in its place.
func outcome(result api.Result, err error) string {
	if err == nil {
		return string(result.Status)
	}
	return cmp.Or(string(api.CodeOf(err)), "abandoned")
}
