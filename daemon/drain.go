package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// maxSuspends bounds the sessions that are stored at a stop, or woken after it, at once.
const maxSuspends = 4

// drainMarker keeps a drain in force across a restart, until the next boot. It holds the limit of renewals, if there is one.
func (d *Daemon) drainMarker() string { return filepath.Join(d.Settings().RunDir, "draining") }

// resumeDrain goes on with an earlier daemon's.
func (d *Daemon) resumeDrain() {
	text, err := os.ReadFile(d.drainMarker())
	d.draining.Store(err == nil)
	if limit, err := time.Parse(time.RFC3339Nano, string(text)); err == nil {
		d.shared.LimitRenewals(&limit)
	}
}

// Drain has the daemon refuse new sessions, or take them again. Those that exist go on.
func (d *Daemon) Drain(on bool) {
	if d.draining.Swap(on) != on {
		d.pool.Check()
		d.templates.Check()
		d.log.Info("drain", "draining", on)
	}
	if !on {
		d.shared.LimitRenewals(nil)
		d.noteDrain(os.RemoveAll(d.drainMarker()))
	} else if _, err := os.Stat(d.drainMarker()); err != nil {
		d.noteDrain(os.WriteFile(d.drainMarker(), nil, 0o600))
	}
}

// DrainWithin is Drain, and until that ends lets no session be renewed beyond that time from now.
func (d *Daemon) DrainWithin(within time.Duration) {
	limit := time.Now().Add(within)
	d.shared.LimitRenewals(&limit)
	d.Drain(true)
	d.noteDrain(os.WriteFile(d.drainMarker(), []byte(limit.Format(time.RFC3339Nano)), 0o600))
	d.log.Info("renewals are limited", "until", limit)
}

func (d *Daemon) noteDrain(err error) {
	if err != nil {
		d.log.Warn("note the drain for the next start", "error", err)
	}
}

func (d *Daemon) checkDraining() error {
	if d.draining.Load() {
		return api.Errorf(api.CodeDraining, "this host is draining: use another, or run `llm-sandbox undrain` on it")
	}
	return nil
}

// AwaitIdle refuses new sessions, and returns when no call is running or ctx ends.
// Then it ends the streams that would never end by themselves.
func (d *Daemon) AwaitIdle(ctx context.Context) {
	defer d.shared.EndStreams()
	d.stopTemplates() // A drain would remove them, and the next daemon can use them.
	d.stopWaking()
	d.draining.Store(true)
	for d.shared.Work.Count() > 0 {
		if !session.Sleep(ctx, 10*time.Millisecond) {
			return
		}
	}
}

// Suspend ends every call and hibernates every session, for the next daemon to wake. It may be
// repeated. A session that it cannot store runs on.
func (d *Daemon) Suspend(ctx context.Context) error {
	d.shared.BeginSuspend()
	return d.eachLive(func(s *session.Session) error { return s.Suspend(ctx) })
}

func (d *Daemon) wakeSuspended(ctx context.Context) {
	_ = d.eachLive(func(s *session.Session) error {
		s.WakeIfSuspended(ctx) // It logs a failure, and the next call tries again.
		return nil
	})
}

func (d *Daemon) eachLive(f func(*session.Session) error) error {
	live := d.sessions.live()
	errs := make([]error, len(live))
	var each errgroup.Group
	each.SetLimit(maxSuspends)
	for i, s := range live {
		each.Go(func() error {
			if err := f(s); err != nil {
				errs[i] = fmt.Errorf("session %s: %w", s.ID, err)
			}
			return nil
		})
	}
	_ = each.Wait() // None fails.
	return errors.Join(errs...)
}
