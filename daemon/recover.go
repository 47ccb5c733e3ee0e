package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// recover takes over the sandboxes that containerd has records of.
func (d *Daemon) recover(ctx context.Context) error {
	stored, err := d.runtime.Records(ctx)
	if err != nil {
		return err
	}
	records := map[string]record{}
	for id, data := range stored {
		// Guessing could destroy a session that a newer release would keep.
		if records[id], err = parseRecord(data); err != nil {
			return fmt.Errorf("read the record of session %s: %w: run the release that made it", id, err)
		}
	}
	lists := map[string]netns.AllowList{}
	for id, r := range records {
		if r.Lease != nil {
			lists[id] = allowList(d.Settings(), r.Lease)
		}
	}
	d.network.Start(d.life, lists, d.noteDenials)
	for id, r := range records {
		sb := d.track(runtime.Sandbox{ID: id, Shape: r.Shape, Image: r.Image})
		if d.host.Load == nil {
			d.inherited = append(d.inherited, sb)
		}
		d.adopt(sb, r.Lease)
	}
	return nil
}

func (d *Daemon) adopt(sb *sandbox, l *lease) {
	if l == nil {
		d.retire(sb, deleted)
		return
	}
	d.mu.Lock()
	d.admitted++
	d.mu.Unlock()
	s := d.newSession(sb, l)
	s.hibernated.Store(d.runtime.HasCheckpoint(sb.ID))
	s.activity.change(0, !s.hibernated.Load())
	alive := !s.hibernated.Load() && d.runtime.Alive(sb.ID)
	if alive {
		d.keep(sb)
	}
	d.publish(s)
	switch {
	case time.Now().After(l.ExpiresAt):
		d.retire(sb, api.ReasonExpired)
	case alive || s.hibernated.Load():
		d.log.Info("session recovered", "session", sb.ID, "expires_at", l.ExpiresAt, "hibernated", s.hibernated.Load())
		d.background(func() {
			if err := s.change(func() error { return d.settle(s) }); err != nil && s.life.Err() == nil {
				d.log.Error("take over a session", "session", s.ID, "error", err)
			}
		})
	default:
		d.retire(sb, d.causeOfDeath(sb))
	}
}

// settle finishes what the last daemon may have died in the middle of.
func (d *Daemon) settle(s *session) error {
	if s.hibernated.Load() {
		return d.halt(s.sandbox)
	}
	d.endLoan(s.sandbox)
	d.limitCPU(s.sandbox, s.Shape.CPUs)
	var err error
	// Flows that are open would outlast the setting.
	if !d.Settings().Network {
		err = d.fence(s.life, s.sandbox, s.lease.Load())
	}
	// A checkpoint takes the guest's deadline away for a moment.
	return errors.Join(err, d.setDeadline(s.life, s.sandbox, s.lease.Load()))
}
