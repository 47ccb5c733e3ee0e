package daemon

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// keepSwept runs for as long as the daemon does.
func (d *Daemon) keepSwept() {
	for {
		d.ended.prune(time.Now())
		if _, err := d.sweep(d.life); err != nil && d.life.Err() == nil {
			d.log.Warn("look for leftovers", "error", err)
		}
		if !sleep(d.life, time.Duration(d.Settings().ReconcileSeconds)*time.Second) {
			return
		}
	}
}

// sweep holds the host against the daemon's own list. It destroys the sandboxes
// that belong to nothing. It gives those, and the ones that it knew of.
func (d *Daemon) sweep(ctx context.Context) (map[string]*sandbox, error) {
	d.sweeping.Lock()
	defer d.sweeping.Unlock()
	// Whatever comes or goes while the host is being read is not judged.
	d.mu.Lock()
	known, sessions := maps.Clone(d.sandboxes), maps.Clone(d.sessions)
	d.mu.Unlock()
	recorded, err := d.runtime.Traces(ctx)
	if err != nil {
		return nil, err
	}
	for id, s := range sessions {
		if !recorded[id] {
			d.retire(s.sandbox, api.ReasonRemoved)
		}
	}
	for id := range d.network.Leases() {
		recorded[id] = true
	}
	for id := range recorded {
		d.mu.Lock()
		_, tracked := d.sandboxes[id]
		d.mu.Unlock()
		if !tracked && known[id] == nil {
			d.log.Warn("removing a leftover", "session", id)
			known[id] = d.track(runtime.Sandbox{ID: id})
			d.retire(known[id], deleted)
		}
	}
	return known, errors.Join(d.sweepCheckpoints(ctx), d.runtime.PruneReleases(ctx))
}
