package daemon

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/netns"
)

// Status describes the daemon.
func (d *Daemon) Status(ctx context.Context) api.HostStatus {
	status := d.Counts()
	err := d.Ready(ctx)
	if status.Ready = err == nil; err != nil {
		status.Detail = err.Error()
	}
	return status
}

// Counts is Status without the question to containerd. It blocks only if the daemon is stuck.
func (d *Daemon) Counts() api.HostStatus {
	ready, warm := d.pool.Counts()
	status := api.HostStatus{
		Version: d.host.Version, NodeID: d.Settings().NodeID, StartedAt: d.started.UTC(), Draining: d.draining.Load(),
		MaxSessions: d.Settings().MaxSessions, CallsInFlight: d.shared.Work.Count(),
		PoolReady: ready, PoolWarm: warm, Templates: d.templates.Count(), Listeners: d.host.Listeners,
	}
	for _, s := range d.sessions.live() {
		if s.HasSlot() {
			if status.Sessions++; s.State() == session.Hibernated {
				status.HibernatedSessions++
			}
		} else if s.State().Live() {
			status.TimedOutSessions++
		}
	}
	return status
}

// Sessions lists every session, with its usage.
func (d *Daemon) Sessions(ctx context.Context) api.SessionList {
	d.refreshKeys()
	list := describeAll(ctx, d.sessions.live())
	slices.SortFunc(list, func(a, b api.Session) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return api.SessionList{Sessions: list}
}

func describeAll(ctx context.Context, live []*session.Session) []api.Session {
	ctx, cancel := context.WithTimeout(ctx, 3*session.UsageTimeout)
	defer cancel()
	list := make([]api.Session, len(live))
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, s := range live {
		asking.Go(func() error {
			list[i] = s.Describe(ctx)
			return nil
		})
	}
	_ = asking.Wait() // None fails.
	return list
}

// Inspect describes a session as the host sees it.
func (d *Daemon) Inspect(ctx context.Context, id string) (api.SessionDetail, error) {
	s, err := d.find(tenant.AsOperator(ctx), id)
	if err != nil {
		return api.SessionDetail{}, err
	}
	detail := api.SessionDetail{
		Session: s.Describe(ctx), ImageDigest: s.Image.Digest, Commands: s.Commands(ctx),
		DeniedConnections: s.DeniedConnections.Load(), DeniedLookups: s.DeniedLookups.Load(),
	}
	detail.Cgroup, detail.HostLimits = d.host.Runtime.Cgroup(id)
	if address := d.host.Network.Leases()[id]; address.IsValid() {
		detail.Address = address.String()
	}
	return detail, nil
}

func (d *Daemon) noteDenials(id string, denials netns.Denials) {
	log := d.log.With("session", id)
	if s := d.sessions.get(id); s != nil {
		log = s.Log()
		s.DeniedConnections.Add(denials.Connections)
		s.DeniedLookups.Add(denials.Lookups)
	}
	d.metrics.denied.WithLabelValues("connection").Add(float64(denials.Connections))
	d.metrics.denied.WithLabelValues("lookup").Add(float64(denials.Lookups))
	log.Warn("network denied", "connections", denials.Connections, "lookups", denials.Lookups)
}

// Remove ends a session on an operator's word.
func (d *Daemon) Remove(ctx context.Context, id string) error {
	s, err := d.find(tenant.AsOperator(ctx), id)
	if err != nil {
		return err
	}
	return session.BackendError(ctx, s.Delete(ctx, api.ReasonRemoved))
}

// RemoveAll ends every session.
func (d *Daemon) RemoveAll() {
	for _, s := range d.sessions.all() {
		s.End(api.ReasonRemoved)
	}
}
