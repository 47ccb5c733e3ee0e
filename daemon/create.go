package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/pool"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// order is what a caller asks of a new session.
type order struct {
	api.CreateRequest
	lifetime    time.Duration
	idempotency session.Idempotency
	oneShot     bool
	e2b         *E2B
	owner       string
	charge      *tenant.Charge
}

// Create starts a session. A retry with the same idempotency key gets the same one, while that lives.
func (d *Daemon) Create(ctx context.Context, req api.CreateRequest) (api.Created, error) {
	return d.createOnce(ctx, order{CreateRequest: req})
}

func (d *Daemon) createOnce(ctx context.Context, o order) (api.Created, error) {
	o.lifetime = clampSeconds(o.TimeoutSeconds, api.DefaultSessionSeconds, d.Settings().MaxSessionSeconds)
	if o.IdempotencyKey != "" {
		o.idempotency = session.Idempotency{Key: digest([]byte(o.IdempotencyKey)), Request: digest(o.asAsked())}
		release, err := d.retries.Acquire(ctx, tenant.OwnerOf(ctx)+o.idempotency.Key)
		if err != nil {
			return api.Created{}, err
		}
		defer release()
		for _, s := range d.sessions.live() {
			if !tenant.MayUse(ctx, s.Lease().Owner) {
				continue
			}
			if made := s.Lease().Idempotency; made == o.idempotency {
				return api.Created{SessionID: s.ID, Provider: api.Provider}, nil
			} else if made.Key == o.idempotency.Key {
				return api.Created{}, api.Errorf(api.CodeKeyReused, "this Idempotency-Key has made a session from another request: send the same body, or a new key")
			}
		}
	}
	s, err := d.create(ctx, o)
	if err != nil {
		return api.Created{}, err
	}
	return api.Created{SessionID: s.ID, Provider: api.Provider}, nil
}

// asAsked gives what a retry must repeat.
func (o order) asAsked() []byte {
	var asked any = o.CreateRequest
	if o.e2b != nil {
		o.Snapshot, o.Image, o.DefaultUser = "", "", "" // Its template has been tried as each.
		asked = []any{o.CreateRequest, o.e2b}
	}
	text, _ := json.Marshal(asked) // It holds only plain values.
	return text
}

// create checks an order, admits it, and gives it a sandbox.
func (d *Daemon) create(ctx context.Context, o order) (_ *session.Session, err error) {
	if err := cmp.Or(d.checkDraining(), d.CheckLog()); err != nil {
		return nil, err
	}
	var from snapshot.Checkpoint
	if o.Snapshot != "" {
		if from, err = d.inherit(ctx, &o.CreateRequest); err != nil {
			return nil, err
		}
	}
	settings := d.Settings()
	o.Image = cmp.Or(o.Image, settings.Image)
	image, allowed := allowedImage(settings, o.Image)
	if !allowed {
		return nil, api.Errorf(api.CodeImageNotAllowed, "image %.200q is not allowed: add it to SANDBOX_ALLOWED_IMAGES", o.Image)
	}
	if err := checkProfile(settings, o); err != nil {
		return nil, err
	}
	if err := checkNetwork(settings, tenant.OwnerOf(ctx), o.Network, o.AllowHosts); err != nil {
		return nil, err
	}
	if o.OnTimeout == api.OnTimeoutHibernate {
		if err := d.checkCanHibernate(ctx, settings); err != nil {
			return nil, err
		}
	}
	shape := shapeOf(settings, o.CreateRequest)
	if err := checkUser(session.Profile(shape), "default_user", shape.User); err != nil {
		return nil, err
	}
	o.owner = tenant.OwnerOf(ctx)
	if err := d.checkRights(o.owner, image, session.Profile(shape), shape.Network); err != nil {
		return nil, err
	}
	if err := d.checkServices(o.owner, o.Services); err != nil {
		return nil, err
	}
	if from.Checkpoint != nil {
		shape.DiskMB = from.Shape.DiskMB
	}
	if err := d.checkDisk(shape.DiskMB); err != nil {
		return nil, err
	}
	release, err := d.holdDatasets(o, from, &shape)
	if err != nil {
		return nil, session.BackendError(ctx, err)
	}
	defer release()
	o.charge = d.quotas.NewCharge(o.owner)
	if err := o.charge.Hold(shape.MemoryMB); err != nil {
		return nil, err
	}
	if err := d.admit(settings.MaxSessions); err != nil {
		o.charge.Release()
		return nil, err
	}
	defer d.creates.Begin()()
	s, source, err := d.obtain(ctx, o, pool.Kind{Image: image, Shape: shape}, from)
	if err != nil {
		o.charge.Release()
		d.freeSlot()
		// A set may have been removed meanwhile, or the disk have filled.
		return nil, session.BackendError(ctx, cmp.Or(d.checkDataExists(shape), d.checkDisk(0), err))
	}
	d.metrics.obtained.WithLabelValues(source).Inc()
	d.metrics.created.Inc()
	s.Log().InfoContext(ctx, "session created", "image", o.Image, "memory_mb", s.Shape.MemoryMB, "cpus", s.Shape.CPUs,
		"strict", s.Shape.Strict, "profile", session.Profile(s.Shape), "network", s.Shape.Network, "expires_at", s.Lease().ExpiresAt)
	// `dataset rm` lists the live sessions after its removal. So it finds this one, or this finds the set gone.
	if err := d.checkDataExists(shape); err != nil {
		s.End(session.Deleted)
		return nil, session.BackendError(ctx, err)
	}
	return s, nil
}

// obtain gives a running session: a copy of a snapshot, one from the pool, a copy of a template, or else a new one.
func (d *Daemon) obtain(ctx context.Context, o order, kind pool.Kind, from snapshot.Checkpoint) (s *session.Session, source string, err error) {
	if from.Checkpoint != nil {
		// The rest of its shape was fixed when the source booted.
		shape := from.Shape
		shape.MemoryMB, shape.CPUs, shape.Network = kind.Shape.MemoryMB, kind.Shape.CPUs, kind.Shape.Network
		s = d.newSession(shape, from.Image)
		if err = s.Boot(ctx, from); err == nil {
			err = s.Grant(ctx, o.lease(d.Settings()))
		} else if !d.host.Runtime.HasCheckpoint(from.ID) {
			err = snapshot.NotFound(o.Snapshot)
		}
		return s, "snapshot", err
	}
	image, err := d.host.Runtime.Image(ctx, kind.Image)
	if err != nil {
		return nil, "", err
	}
	if s = d.pool.Take(kind, image); s != nil {
		// If it has died or hangs, a new one takes its place.
		if err = s.Grant(ctx, o.lease(d.Settings())); err == nil || ctx.Err() != nil {
			return s, "pool", err
		}
	}
	if d.pool.NoteMiss(kind) {
		if s, err = d.templates.Boot(ctx, kind.Shape, image); err == nil {
			err = s.Grant(ctx, o.lease(d.Settings()))
		}
		if !s.FromTemplate() {
			return s, "boot", err
		} else if err == nil || ctx.Err() != nil {
			return s, "template", err
		}
	}
	if s, err = d.boot(ctx, kind.Shape, image, snapshot.Checkpoint{}); err == nil {
		err = s.Grant(ctx, o.lease(d.Settings()))
	}
	return s, "boot", err
}

// boot starts a sandbox from a template, or plainly if from is the zero value.
// It gives it also after a failure, which has ended it.
func (d *Daemon) boot(ctx context.Context, shape runtime.Shape, image runtime.Image, from snapshot.Checkpoint) (*session.Session, error) {
	s := d.newSession(shape, image)
	err := s.Boot(ctx, from)
	if err == nil || !from.Template {
		d.noteBoot(ctx, s, err)
	}
	return s, err
}

func (d *Daemon) newSession(shape runtime.Shape, image runtime.Image) *session.Session {
	for {
		if s := d.sessions.add(runtime.Sandbox{ID: d.newID(api.SessionIDLength), Shape: shape, Image: image}); s != nil {
			return s
		}
	}
}

// newID begins with the node's digits, by which a proxy finds the host.
func (d *Daemon) newID(length int) string {
	random := make([]byte, length)
	rand.Read(random)
	return (d.Settings().NodeID + hex.EncodeToString(random))[:length]
}

// lease begins now.
func (o order) lease(settings *Settings) *session.Lease {
	now := time.Now()
	l := &session.Lease{
		Owner: o.owner, Charge: o.charge,
		CreatedAt: now, ExpiresAt: now.Add(o.lifetime), Image: o.Image, AllowHosts: o.AllowHosts, Env: o.Env, Labels: o.Labels,
		Shell: o.Shell, Services: o.Services, Idempotency: o.idempotency, OneShot: o.oneShot, E2B: withSecret(o.e2b),
	}
	if o.RenewOnUse {
		l.RenewFor = o.lifetime
	}
	if o.OnTimeout == api.OnTimeoutHibernate {
		l.HibernateAfter(o.lifetime, settings)
	}
	return l
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
