//go:build linux

package main

import (
	"context"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/internal/logs"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/term"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

// newLogger gives the daemon's log. A reload may change level.
func newLogger(s *config.Settings, level slog.Leveler) *slog.Logger {
	log.SetOutput(io.Discard) // net/http would quote there what a sandbox's server has sent.
	// Otherwise Go ends the program when the reader of stderr has gone. To ignore the signal would be inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return logs.Wrap(slog.New(newHandler(s, level)))
}

func newHandler(s *config.Settings, level slog.Leveler) slog.Handler {
	options := &slog.HandlerOptions{Level: level}
	auto := s.LogFormat == "auto"
	underSystemd, _ := journal.StderrIsJournalStream()
	switch {
	case (s.LogFormat == "journal" || (auto && underSystemd)) && journal.Enabled():
		return journalHandler{Handler: slog.NewTextHandler(os.Stderr, options)}
	case s.LogFormat == "text" || (auto && term.IsTerminal(int(os.Stderr.Fd()))):
		return slog.NewTextHandler(os.Stderr, options)
	}
	return slog.NewJSONHandler(escapedJSON{os.Stderr}, options)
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
	line, fields := journalEntry(record)
	priority := map[slog.Level]journal.Priority{
		slog.LevelDebug: journal.PriDebug, slog.LevelInfo: journal.PriInfo, slog.LevelWarn: journal.PriWarning, slog.LevelError: journal.PriErr,
	}[record.Level]
	if journal.Send(line, priority, fields) != nil {
		return h.Handler.Handle(ctx, record)
	}
	return nil
}

// journalEntry escapes and quotes, so that no caller's text can pose as a line, a field or an escape.
func journalEntry(record slog.Record) (line string, fields map[string]string) {
	line = escape.Text(record.Message)
	fields = map[string]string{"SYSLOG_IDENTIFIER": "llm-sandbox", "EVENT": line}
	for attr := range record.Attrs {
		value := attr.Value.Resolve().String()
		safe := escape.Text(value)
		fields[strings.ToUpper(attr.Key)] = safe
		if value == "" || value != safe || strings.ContainsAny(value, ` ="`) {
			value = strconv.Quote(value)
		}
		line += " " + attr.Key + "=" + value
	}
	return line, fields
}

// logVitals says what the daemon itself holds.
func (s *service) logVitals() {
	debug.FreeOSMemory()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	s.log.Info("vitals", "goroutines", runtime.NumGoroutine(), "heap_bytes", memory.HeapAlloc)
}
