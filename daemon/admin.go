package daemon

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/runtime"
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
	d.mu.Lock()
	defer d.mu.Unlock()
	return api.HostStatus{
		Version: d.host.Version, NodeID: d.Settings().NodeID, StartedAt: d.started.UTC(), Draining: d.draining.Load(),
		Sessions: len(d.sessions), MaxSessions: d.Settings().MaxSessions, CallsInFlight: int(d.inFlight.Load()),
		PoolReady: d.pool.count(func(*pooled) bool { return true }), PoolWarm: d.pool.count(func(sb *pooled) bool { return sb.warm.Load() }),
		Listeners: d.host.Listeners,
	}
}

// drainMarker keeps a drain in force across a restart, until the next boot.
func (d *Daemon) drainMarker() string { return filepath.Join(d.Settings().RunDir, "draining") }

// Drain has the daemon refuse new sessions, or take them again. Those that exist go on.
func (d *Daemon) Drain(on bool) {
	if d.draining.Swap(on) != on {
		d.pool.nudge()
		d.log.Info("drain", "draining", on)
	}
	err := os.RemoveAll(d.drainMarker())
	if on {
		err = os.WriteFile(d.drainMarker(), nil, 0o600)
	}
	if err != nil {
		d.log.Warn("note the drain for the next start", "error", err)
	}
}

// AwaitIdle refuses new sessions, and returns when no call is running or ctx ends.
// Then it ends the streams that would never end by themselves.
func (d *Daemon) AwaitIdle(ctx context.Context) {
	defer d.stopServing()
	d.draining.Store(true)
	for d.inFlight.Load() > 0 {
		if !sleep(ctx, 10*time.Millisecond) {
			return
		}
	}
}

func (d *Daemon) checkDraining() error {
	if d.draining.Load() {
		return api.Errorf(api.CodeDraining, "this host is draining: use another, or run `llm-sandbox undrain` on it")
	}
	return nil
}

// Sessions lists every session, with its usage.
func (d *Daemon) Sessions(ctx context.Context) api.SessionList {
	d.mu.Lock()
	all := slices.Collect(maps.Values(d.sessions))
	d.mu.Unlock()
	slices.SortFunc(all, func(a, b *session) int { return a.lease.Load().CreatedAt.Compare(b.lease.Load().CreatedAt) })

	ctx, cancel := context.WithTimeout(ctx, 3*usageTimeout)
	defer cancel()
	list := api.SessionList{Sessions: make([]api.Session, len(all))}
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, s := range all {
		asking.Go(func() error {
			list.Sessions[i] = d.describe(ctx, s)
			return nil
		})
	}
	_ = asking.Wait() // None fails.
	return list
}

// usageTimeout bounds the wait for a guest to say how much disk it uses.
const usageTimeout = time.Second

func (d *Daemon) describe(ctx context.Context, s *session) api.Session {
	l := s.lease.Load()
	state := api.StateHibernated
	if !s.hibernated.Load() {
		state = api.StateRunning
		// A guest that is too busy to answer is described by its last answer.
		ctx, cancel := context.WithTimeout(ctx, usageTimeout)
		defer cancel()
		_ = s.tell(ctx, func(ctx context.Context, guest *link.Client) error {
			used, err := guest.DiskUsed(ctx)
			if err == nil {
				s.diskUsed.Store(used)
			}
			return err
		})
	}
	return api.Session{
		SessionID: s.ID, State: state, Image: l.Image, Profile: profileOf(s.Shape),
		Network: s.Shape.Network, AllowHosts: l.AllowHosts,
		MemoryMB: s.Shape.MemoryMB, CPUs: s.Shape.CPUs, DiskMB: s.Shape.DiskMB, MaxPids: s.Shape.Pids,
		CreatedAt: l.CreatedAt.UTC(), ExpiresAt: s.deadline().UTC(), Labels: l.Labels, RenewOnUse: l.RenewFor > 0,
		Usage: api.Usage{
			MemoryBytes: d.runtime.MemoryHeld(s.ID, 0), CPUSeconds: d.runtime.CPUUsed(s.ID).Seconds(), DiskBytes: s.diskUsed.Load(),
		},
	}
}

func profileOf(shape runtime.Shape) api.Profile {
	if shape.Strict {
		return api.ProfileStrict
	}
	return api.ProfileDefault
}

// Inspect describes a session as the host sees it.
func (d *Daemon) Inspect(ctx context.Context, id string) (api.SessionDetail, error) {
	s, err := d.find(id)
	if err != nil {
		return api.SessionDetail{}, err
	}
	detail := api.SessionDetail{
		Session: d.describe(ctx, s), ImageDigest: s.Image.Digest,
		DeniedConnections: s.deniedConnections.Load(), DeniedLookups: s.deniedLookups.Load(),
	}
	detail.Cgroup, detail.HostLimits = d.runtime.Cgroup(id)
	if address, ok := d.network.Leases()[id]; ok {
		detail.Address = address.String()
	}
	return detail, nil
}

// Remove ends a session on an operator's word.
func (d *Daemon) Remove(_ context.Context, id string) error {
	s, err := d.find(id)
	if err == nil {
		d.retire(s.sandbox, api.ReasonRemoved)
	}
	return err
}

// RemoveAll ends every session.
func (d *Daemon) RemoveAll() {
	d.mu.Lock()
	all := maps.Clone(d.sandboxes)
	d.mu.Unlock()
	for _, sb := range all {
		d.retire(sb, api.ReasonRemoved)
	}
}

// Clean removes what belongs to no session, and waits until all that has ended is gone.
func (d *Daemon) Clean(ctx context.Context) (api.Cleaned, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	all, err := d.sweep(ctx)
	if err != nil {
		return api.Cleaned{}, backendError(ctx, err)
	}
	for _, sb := range d.inherited {
		all[sb.ID] = sb
	}
	cleaned := api.Cleaned{Removed: []string{}}
	for _, id := range slices.Sorted(maps.Keys(all)) {
		if all[id].life.Err() == nil {
			continue
		}
		select {
		case <-all[id].removed:
			cleaned.Removed = append(cleaned.Removed, id)
		case <-ctx.Done():
			return cleaned, api.Errorf(api.CodeBackend, "sandbox %s is not yet removed: the log says why", id)
		}
	}
	return cleaned, nil
}
