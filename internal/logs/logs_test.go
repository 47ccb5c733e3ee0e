package logs

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// reader takes a log, unless it is told to fail or to wait.
type reader struct {
	mu    sync.Mutex
	text  strings.Builder
	fault error
	wait  chan struct{}
}

func (r *reader) Write(p []byte) (int, error) {
	if r.wait != nil {
		<-r.wait
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault != nil {
		return 0, r.fault
	}
	return r.text.Write(p)
}

func TestRecordsHaveTheirContextsAttributesOnce(t *testing.T) {
	r := new(reader)
	log := Wrap(Wrap(slog.New(slog.NewTextHandler(r, nil))).With("a", 1))
	log.InfoContext(With(With(t.Context(), slog.Int("b", 2)), slog.Int("c", 3)), "m")
	if got := r.text.String(); !strings.HasSuffix(got, "msg=m a=1 b=2 c=3\n") {
		t.Errorf("got %q", got)
	}
}

func TestAFailureLastsUntilAWriteSucceeds(t *testing.T) {
	r := &reader{fault: syscall.EPIPE}
	log := Wrap(slog.New(slog.NewTextHandler(r, nil)))
	log.Info("one")
	log.With("a", 1).Info("two")
	for range 2 {
		if err := Check(log); !errors.Is(err, syscall.EPIPE) {
			t.Errorf("got %v, want EPIPE", err)
		}
	}
	r.fault = nil
	if err := errors.Join(Check(log), Check(log)); err != nil || strings.Count(r.text.String(), "records_lost=2") != 1 {
		t.Errorf("got %v and %q", err, r.text.String())
	}
}

func TestAStalledReaderHoldsUpOneRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &reader{wait: make(chan struct{})}
		log, began := Wrap(slog.New(slog.NewTextHandler(r, nil))), time.Now()
		for range 100 {
			log.Info("record")
		}
		if err := Check(log); !errors.Is(err, errStalled) || time.Since(began) != writeTimeout {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		close(r.wait)
		synctest.Wait()
		if err := Check(log); err != nil {
			t.Error(err)
		}
	})
}
