package daemon

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// session is a sandbox that a caller holds.
type session struct {
	*sandbox
	lease atomic.Pointer[lease]
	// renewed tells of a new lease, or of use that renews it.
	renewed chan struct{}
	// calls is this session's share of the daemon's.
	calls    *semaphore.Weighted
	activity *activity
	streams  *semaphore.Weighted
	contexts queues
	// gate keeps calls and checkpoints apart.
	gate       *semaphore.Weighted
	hibernated atomic.Bool
	// lastUse is when a call last began or ended, in Unix nanoseconds.
	lastUse atomic.Int64

	diskUsed                         atomic.Int64
	deniedConnections, deniedLookups atomic.Uint64

	// borrowing is held by the call that has the session's CPU limit raised.
	borrowing chan struct{}
	cpuCredit *rate.Limiter
}

// order is what a caller asks of a new session.
type order struct {
	api.CreateRequest
	lifetime time.Duration
	// from is the snapshot that the order names.
	from *runtime.Checkpoint
	mark retryMark
	// oneShot leaves the lease out of the record, so the session does not
	// outlive the daemon: its caller could not come back to it.
	oneShot bool
}

// Create starts a session.
func (d *Daemon) Create(ctx context.Context, req api.CreateRequest) (api.Created, error) {
	lifetime := clampSeconds(req.TimeoutSeconds, api.DefaultSessionSeconds, d.Settings().MaxSessionSeconds)
	s, err := d.openOnce(ctx, order{CreateRequest: req, lifetime: lifetime, mark: markOf(req)})
	if err != nil {
		return api.Created{}, err
	}
	return api.Created{SessionID: s.ID, Provider: api.Provider}, nil
}

// open checks an order, admits it, and fills it.
func (d *Daemon) open(ctx context.Context, o order) (*session, error) {
	if err := d.checkDraining(); err != nil {
		return nil, err
	}
	if o.Snapshot != "" {
		if err := d.inherit(&o); err != nil {
			return nil, err
		}
	}
	settings := d.Settings()
	o.Image = cmp.Or(o.Image, settings.Image)
	if !allows(settings, o.Image) {
		return nil, api.Errorf(api.CodeImageNotAllowed, "image %.200q is not allowed: add it to SANDBOX_ALLOWED_IMAGES", o.Image)
	}
	if err := checkNetwork(settings, o.Network, o.AllowHosts); err != nil {
		return nil, err
	}
	if err := d.admit(); err != nil {
		return nil, err
	}
	s, err := d.fill(ctx, o)
	if err != nil {
		d.mu.Lock()
		d.admitted--
		d.mu.Unlock()
		return nil, backendError(ctx, err)
	}
	d.metrics.created.Inc()
	d.log.Info("session created", "session", s.ID, "image", o.Image, "memory_mb", s.Shape.MemoryMB, "cpus", s.Shape.CPUs,
		"strict", s.Shape.Strict, "network", s.Shape.Network, "expires_at", s.lease.Load().ExpiresAt)
	return s, nil
}

// admit takes a slot, which the end of the session gives back.
func (d *Daemon) admit() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if limit := d.Settings().MaxSessions; limit > 0 && d.admitted >= limit {
		return api.Errorf(api.CodeTooManySessions, "all %d sessions are in use: delete one, try again, or raise SANDBOX_MAX_SESSIONS", limit)
	}
	d.admitted++
	return nil
}

func allows(s *Settings, image string) bool {
	return image == s.Image || slices.Contains(s.AllowedImages, image)
}

// minWarmMemoryMB is the least memory in which a warm Python leaves room for work.
const minWarmMemoryMB = 256

func shapeOf(s *Settings, req api.CreateRequest) runtime.Shape {
	shape := runtime.Shape{
		MemoryMB: max(min(cmp.Or(req.MemoryMB, api.DefaultMemoryMB), s.MaxMemoryMB), api.MinMemoryMB),
		CPUs:     max(min(cmp.Or(req.CPUs, api.DefaultCPUs), s.MaxCPUs), api.MinCPUs),
		DiskMB:   min(cmp.Or(req.DiskMB, s.DiskMB), max(s.MaxDiskMB, s.DiskMB)),
		Pids:     s.MaxPids,
		Strict:   req.Profile == api.ProfileStrict,
		Network:  req.Network,
	}
	if shape.MemoryMB >= minWarmMemoryMB {
		shape.Preload = strings.Join(s.Preload, " ")
	}
	return shape
}

// clampSeconds applies a default and a ceiling to a caller's timeout.
func clampSeconds(asked, fallback, ceiling int) time.Duration {
	return time.Duration(min(cmp.Or(asked, fallback), ceiling)) * time.Second
}

// obtain gives a sandbox that knows its deadline: from the pool, or else a new one.
func (d *Daemon) obtain(ctx context.Context, o order) (*sandbox, *lease, error) {
	if o.from != nil {
		return d.fork(ctx, o)
	}
	image, err := d.runtime.Image(ctx, o.Image)
	if err != nil {
		return nil, nil, err
	}
	k := kind{o.Image, shapeOf(d.Settings(), o.CreateRequest)}
	if sb := d.pool.take(k, image); sb != nil {
		// One that has died or hangs must cost the caller little, and nothing more.
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		l := o.lease()
		if err = d.runtime.Yield(sb.ID, false); err == nil {
			err = d.setDeadline(brief, sb, l)
		}
		if err == nil {
			d.metrics.obtained.WithLabelValues("pool").Inc()
			return sb, l, nil
		}
		d.destroy(sb, err)
	}
	sb, err := d.boot(ctx, k.shape, image, nil)
	if err != nil {
		return nil, nil, err
	}
	l := o.lease()
	if err := d.setDeadline(ctx, sb, l); err != nil {
		d.destroy(sb, err)
		return nil, nil, err
	}
	d.metrics.obtained.WithLabelValues("boot").Inc()
	return sb, l, nil
}

func (o order) lease() *lease {
	now := time.Now()
	l := &lease{CreatedAt: now, ExpiresAt: now.Add(o.lifetime), Image: o.Image, AllowHosts: o.AllowHosts, Env: o.Env, Labels: o.Labels, Mark: o.mark}
	if o.RenewOnUse {
		l.RenewFor = o.lifetime
	}
	return l
}

// fill leases a sandbox.
func (d *Daemon) fill(ctx context.Context, o order) (*session, error) {
	d.creating.Add(1)
	defer d.creating.Add(-1)
	defer d.pool.noteBusy()
	sb, l, err := d.obtain(ctx, o)
	if err != nil {
		return nil, err
	}
	err = d.fence(ctx, sb, l)
	if err == nil && !o.oneShot {
		err = d.runtime.SaveRecord(context.WithoutCancel(ctx), sb.ID, sb.record(l))
	}
	// A caller that has hung up would never learn the id.
	if err := cmp.Or(err, ctx.Err()); err != nil {
		d.destroy(sb, err)
		return nil, err
	}
	s := d.newSession(sb, l)
	s.activity.change(0, o.from != nil)
	d.publish(s)
	return s, nil
}

func (d *Daemon) newSession(sb *sandbox, l *lease) *session {
	// Half, so that one session cannot keep the others waiting.
	share := max(1, d.Settings().MaxConcurrency/2)
	s := &session{
		sandbox: sb, renewed: make(chan struct{}, 1), calls: semaphore.NewWeighted(int64(share)), activity: newActivity(),
		borrowing: make(chan struct{}, 1), cpuCredit: newCPUCredit(), streams: semaphore.NewWeighted(api.MaxStreams),
	}
	s.gate = semaphore.NewWeighted(gateWidth)
	s.lease.Store(l)
	return s
}

// publish lets calls find a session that has been admitted.
func (d *Daemon) publish(s *session) {
	d.mu.Lock()
	d.sessions[s.ID] = s
	d.mu.Unlock()
	d.background(func() { d.watchMemory(s) })
	d.background(func() { d.expire(s) })
	if idle := time.Duration(d.Settings().HibernateSeconds) * time.Second; idle > 0 {
		d.background(func() { d.hibernateWhenIdle(s, idle) })
	}
}

// Get describes a session.
func (d *Daemon) Get(ctx context.Context, id string) (api.Session, error) {
	s, err := d.find(id)
	if err != nil {
		return api.Session{}, err
	}
	return d.describe(ctx, s), nil
}

// Delete ends a session. That it is gone already is no error.
func (d *Daemon) Delete(_ context.Context, id string) error {
	d.mu.Lock()
	d.ended.forget(id)
	sb, live := d.sandboxes[id], d.sessions[id] != nil
	d.mu.Unlock()
	// One that is ending already is waited for. One in the pool is not a caller's.
	if live || (sb != nil && sb.life.Err() != nil) {
		d.retire(sb, deleted)
	}
	return nil
}

// deleted is the reason of a session that its own caller ended.
const deleted api.Reason = ""

// retire destroys a sandbox, and ends its session if it has one.
func (d *Daemon) retire(sb *sandbox, reason api.Reason) {
	d.mu.Lock()
	_, live := d.sessions[sb.ID]
	if live {
		delete(d.sessions, sb.ID)
		d.admitted--
		if reason != deleted {
			if err := d.ended.add(sb.ID, reason); err != nil {
				d.log.Warn("note why a session ended", "session", sb.ID, "error", err)
			}
		}
	}
	cause := d.ended.explain(sb.ID)
	d.mu.Unlock()
	d.destroy(sb, cause)
	if live {
		d.metrics.ended.WithLabelValues(string(cmp.Or(reason, "deleted"))).Inc()
		d.log.Info("session ended", "session", sb.ID, "reason", cmp.Or(reason, "deleted"))
	}
}

func (d *Daemon) find(id string) (*session, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s, ok := d.sessions[id]; ok {
		return s, nil
	}
	return nil, d.ended.explain(id)
}

// backendError gives an error of the runtime the kind that callers know.
func backendError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if api.CodeOf(err) != "" {
		return err
	}
	return api.Errorf(api.CodeBackend, "%v", err)
}
