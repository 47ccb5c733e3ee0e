package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/term"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

// newLogger gives the daemon's log, and the level that a reload may change.
func newLogger(s *config.Settings) (*slog.Logger, *slog.LevelVar) {
	level := new(slog.LevelVar)
	level.Set(s.LogLevel)
	options := &slog.HandlerOptions{Level: level}
	auto := s.LogFormat == "auto"
	underSystemd, _ := journal.StderrIsJournalStream()
	switch {
	case (s.LogFormat == "journal" || (auto && underSystemd)) && journal.Enabled():
		return slog.New(journalHandler{Handler: slog.NewTextHandler(os.Stderr, options)}), level
	case s.LogFormat == "text" || (auto && term.IsTerminal(int(os.Stderr.Fd()))):
		return slog.New(slog.NewTextHandler(os.Stderr, options)), level
	}
	return slog.New(slog.NewJSONHandler(escapedJSON{os.Stderr}, options)), level
}

// escapedJSON takes whole records, which people read on terminals too.
type escapedJSON struct{ io.Writer }

func (w escapedJSON) Write(record []byte) (int, error) {
	_, err := w.Writer.Write(escape.JSON(record))
	return len(record), err
}

// journalHandler gives each record a priority, a line that people can read, and
// fields to search by. The handler within takes over if the journal fails.
type journalHandler struct {
	slog.Handler
	attrs []slog.Attr
}

func (h journalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return journalHandler{h.Handler, slices.Concat(h.attrs, attrs)}
}

func (h journalHandler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	fields := map[string]string{"SYSLOG_IDENTIFIER": "llm-sandbox", "EVENT": escape.Text(record.Message)}
	record.Attrs(func(attr slog.Attr) bool {
		fields[strings.ToUpper(attr.Key)] = escape.Text(attr.Value.String())
		return true
	})
	// The text handler quotes, so no caller's text can pose as a line or an escape.
	line := bytes.NewBufferString(fields["EVENT"] + " ")
	attrsOnly := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey || attr.Key == slog.LevelKey || attr.Key == slog.MessageKey {
			return slog.Attr{}
		}
		return attr
	}
	if err := slog.NewTextHandler(line, &slog.HandlerOptions{ReplaceAttr: attrsOnly}).Handle(ctx, record); err != nil {
		return err
	}
	priority := map[slog.Level]journal.Priority{
		slog.LevelDebug: journal.PriDebug, slog.LevelInfo: journal.PriInfo, slog.LevelWarn: journal.PriWarning, slog.LevelError: journal.PriErr,
	}[record.Level]
	if journal.Send(strings.TrimSpace(line.String()), priority, fields) != nil {
		return h.Handler.Handle(ctx, record)
	}
	return nil
}

// logVitals says what the daemon itself holds.
func (s *service) logVitals() {
	debug.FreeOSMemory()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	s.log.Info("vitals", "goroutines", runtime.NumGoroutine(), "heap_bytes", memory.HeapAlloc)
}
