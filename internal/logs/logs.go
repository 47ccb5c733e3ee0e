// Package logs adds a call's attributes to each of its records, and keeps a log that has stopped from stopping its writers.
package logs

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

// writeTimeout is how long a record may wait for the log's reader.
const writeTimeout = 2 * time.Second

var errStalled = errors.New("its reader has stopped reading")

type attrsKey struct{}

// With gives a context whose records have these attributes too.
func With(ctx context.Context, attrs ...slog.Attr) context.Context {
	return context.WithValue(ctx, attrsKey{}, slices.Concat(attrsOf(ctx), attrs))
}

func attrsOf(ctx context.Context) []slog.Attr {
	attrs, _ := ctx.Value(attrsKey{}).([]slog.Attr)
	return attrs
}

// Wrap gives a log that serves With and Check. One that does already is given back.
func Wrap(log *slog.Logger) *slog.Logger {
	if _, ok := log.Handler().(handler); ok {
		return log
	}
	return slog.New(handler{log.Handler(), new(health)})
}

// Check says why a wrapped log cannot be written now, if it cannot. After a failure it tries again.
func Check(log *slog.Logger) error {
	h, ok := log.Handler().(handler)
	if !ok || (h.overdue.Load() == 0 && h.lost.Load() == 0) {
		return nil
	}
	lost := h.lost.Load()
	record := slog.NewRecord(time.Now(), slog.LevelError, "the log is written again", 0)
	record.AddAttrs(slog.Int64("records_lost", lost))
	err := h.write(context.Background(), record)
	if err == nil {
		h.lost.CompareAndSwap(lost, 0)
	}
	return err
}

// Record logs at the level info, and says why that has failed, if it has.
func Record(ctx context.Context, log *slog.Logger, message string, attrs ...slog.Attr) error {
	if !log.Enabled(ctx, slog.LevelInfo) {
		return nil
	}
	record := slog.NewRecord(time.Now(), slog.LevelInfo, message, 0)
	record.AddAttrs(attrs...)
	return log.Handler().Handle(ctx, record)
}

// health is shared by a log and all that derive from it.
type health struct {
	// overdue counts the writes that have passed writeTimeout, and have yet to return.
	overdue atomic.Int64
	// lost counts the records that have failed since the log last said so.
	lost atomic.Int64
}

type handler struct {
	slog.Handler
	*health
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.health}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.health}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	record.AddAttrs(attrsOf(ctx)...)
	err := h.write(ctx, record)
	if err != nil {
		h.lost.Add(1)
	}
	return err
}

// write returns when the record is written, so that it outlasts a crash. Only a goroutine can
// bound that wait, since neither an inherited stderr nor the journal's client has deadlines.
func (h handler) write(ctx context.Context, record slog.Record) error {
	if h.overdue.Load() > 0 {
		return errStalled
	}
	written := make(chan error, 1)
	go func() { written <- h.Handler.Handle(ctx, record) }()
	select {
	case err := <-written:
		return err
	case <-time.After(writeTimeout):
	}
	h.overdue.Add(1)
	go func() {
		<-written //nolint:errcheck // It has been counted as lost.
		h.overdue.Add(-1)
	}()
	return errStalled
}
