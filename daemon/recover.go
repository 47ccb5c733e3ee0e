package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// recover takes over the sandboxes that containerd has records of.
func (d *Daemon) recover(ctx, life context.Context) error {
	stored, err := d.host.Runtime.Records(ctx)
	if err != nil {
		return err
	}
	records, lists := map[string]session.Record{}, map[string]netns.AllowList{}
	for id, data := range stored {
		// Guessing could destroy a session that a newer release would keep.
		if records[id], err = session.ParseRecord(data); err != nil {
			return fmt.Errorf("read the record of session %s: %w: run the release that made it", id, err)
		}
		if l := records[id].Lease; l != nil {
			lists[id] = l.AllowList(d.Settings())
		}
	}
	d.host.Network.Start(life, lists, d.noteDenials)
	for id, r := range records {
		s := d.sessions.add(runtime.Sandbox{ID: id, Shape: r.Shape, Image: r.Image})
		if r.Lease == nil {
			s.End(session.Deleted)
		} else {
			d.admitted.Add(1)
			r.Lease.Charge = d.quotas.NewCharge(r.Lease.Owner)
			r.Lease.Charge.Restore(cmp.Or(r.Lease.MemoryMB, r.Shape.MemoryMB))
			s.Recover(r.Lease)
		}
		if d.host.Load == nil {
			d.recovered = append(d.recovered, s)
		} else if s.State().Live() {
			d.shared.Go(func() { d.auditRecovered(s) })
		}
	}
	return nil
}

func (d *Daemon) keepSwept(ctx context.Context) {
	for {
		d.shared.Tombstones.Prune(time.Now())
		if _, err := d.sweep(ctx); err != nil && ctx.Err() == nil {
			d.log.Warn("look for leftovers", "error", err)
		}
		if !session.Sleep(ctx, time.Duration(d.Settings().ReconcileSeconds)*time.Second) {
			return
		}
	}
}

// sweep compares the host with the registry, and ends what only one of them
// has. It gives every session that it has seen.
func (d *Daemon) sweep(ctx context.Context) ([]*session.Session, error) {
	// Whatever comes or goes while the host is being read is not judged.
	seen, live := d.sessions.all(), d.sessions.live()
	recorded, err := d.host.Runtime.Traces(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range live {
		if !recorded[s.ID] {
			s.End(api.ReasonRemoved)
		}
	}
	for id := range d.host.Network.Leases() {
		recorded[id] = true
	}
	for _, s := range seen {
		delete(recorded, s.ID)
	}
	for id := range recorded {
		if s := d.sessions.add(runtime.Sandbox{ID: id}); s != nil {
			d.log.Warn("removing a leftover", "session", id)
			s.End(session.Deleted)
			seen = append(seen, s)
		}
	}
	return append(seen, d.sessions.all()...), errors.Join(d.snapshots.Sweep(ctx), d.host.Runtime.PruneReleases(ctx))
}

// Clean removes what belongs to no session, and waits until all that has ended is gone.
func (d *Daemon) Clean(ctx context.Context) (api.Cleaned, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	seen, err := d.sweep(ctx)
	if d.host.Load == nil {
		err = errors.Join(err, d.templates.Sweep(ctx)) // It has adopted none, so all go.
	}
	if err != nil {
		return api.Cleaned{}, session.BackendError(ctx, err)
	}
	removed := []string{}
	for _, s := range append(seen, d.recovered...) {
		if s.State() != session.Ended {
			continue
		}
		select {
		case <-s.Removed():
			removed = append(removed, s.ID)
		case <-ctx.Done():
			return api.Cleaned{}, api.Errorf(api.CodeBackend, "sandbox %s is not yet removed: the log says why", s.ID)
		}
	}
	d.sweepData(ctx) // Those that are gone may have been the last to need a version.
	slices.Sort(removed)
	return api.Cleaned{Removed: slices.Compact(removed)}, nil
}
