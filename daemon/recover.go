package daemon

import (
	"context"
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
			lists[id] = d.Settings().allowList(r.Lease)
		}
	}
	d.network.Start(d.life, lists, d.noteDenials)
	for id, r := range records {
		d.adopt(d.track(runtime.Sandbox{ID: id, Shape: r.Shape, Image: r.Image}), r.Lease)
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
	d.publish(sb, l).activity.change(0, true)
	switch {
	case time.Now().After(l.ExpiresAt):
		d.retire(sb, api.ReasonExpired)
	case !d.runtime.Alive(sb.ID):
		d.retire(sb, d.causeOfDeath(sb))
	default:
		d.log.Info("session recovered", "session", sb.ID, "expires_at", l.ExpiresAt)
		d.background(func() {
			// The last daemon may have died during a loan.
			d.endLoan(sb)
			d.limitCPU(sb, sb.Shape.CPUs)
			// Flows that are open would outlast the setting.
			if !d.Settings().Network {
				if err := d.fence(sb.life, sb, l); err != nil {
					d.log.Error("cut a session off the network", "session", sb.ID, "error", err)
				}
			}
			d.keepLinked(sb)
		})
	}
}
