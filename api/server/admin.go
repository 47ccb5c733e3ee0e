package server

import (
	"context"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/logs"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// importTimeout bounds the upload of an image archive, which may have any size.
const importTimeout = 30 * time.Minute

// AdminService is what the admin API needs from the daemon.
type AdminService interface {
	Status(ctx context.Context) api.HostStatus
	Config() api.Config
	Metrics() prometheus.Gatherer

	Sessions(ctx context.Context) api.SessionList
	Inspect(ctx context.Context, id string) (api.SessionDetail, error)
	Remove(ctx context.Context, id string) error

	Snapshots(ctx context.Context) (api.SnapshotList, error)
	DeleteSnapshot(ctx context.Context, id string) error

	Images(ctx context.Context) (api.ImageList, error)
	PullImage(ctx context.Context, name string) (api.ImageList, error)
	ImportImage(ctx context.Context, name string, archive io.Reader) (api.ImageList, error)

	Drain(on bool)
	Reload() (api.Reloaded, error)
	Clean(ctx context.Context) (api.Cleaned, error)
}

// lifecycleService is what the admin API needs beyond AdminService, which cannot grow.
type lifecycleService interface {
	DrainWithin(within time.Duration)
	Prepare(ctx context.Context) error
}

var _ lifecycleService = (*daemon.Daemon)(nil)

// NewAdmin gives the handler of the admin API. It refuses every request unless
// NewAdminServer serves it.
func NewAdmin(service AdminService, log *slog.Logger) http.Handler {
	// The admin API shares no budget with the public one, so it answers under any load.
	settings := &daemon.Settings{MaxRequestBytes: ingress.SmallBody, MaxReadBytes: 64 << 20}
	budget, log := ingress.NewBudget(settings), logs.Wrap(log)
	return newRouter(admin{service}.routes(), func(rt route) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			c := &call{w: w, r: r, route: rt, settings: settings, exchange: budget.Begin(w, r)}
			c.serve(log.With("admin_uid", peerOf(r).uid))
		}
	})
}

type admin struct{ service AdminService }

// routes is the whole admin API. A test holds it equal to admin.openapi.yaml.
func (a admin) routes() []route {
	return []route{
		{http.MethodGet, "/status", operator, plain(a.status)},
		{http.MethodGet, "/config", operator, plain(a.config)},
		{http.MethodGet, "/metrics", operator, plain(a.metrics)},
		{http.MethodGet, "/sessions", operator, plain(a.sessions)},
		{http.MethodGet, "/sessions/{id}", operator, a.inspect},
		{http.MethodDelete, "/sessions/{id}", operator, a.remove},
		{http.MethodGet, "/snapshots", operator, plain(a.snapshots)},
		{http.MethodDelete, "/snapshots/{snapshot_id}", operator, a.deleteSnapshot},
		{http.MethodGet, "/images", operator, plain(a.images)},
		{http.MethodDelete, "/images", operator, a.removeImage},
		{http.MethodPost, "/images/prune", operator, plain(a.pruneImages)},
		{http.MethodGet, "/disk", operator, plain(a.disk)},
		{http.MethodPost, "/images/pull", operator, a.pullImage},
		{http.MethodPost, "/images/import", operator, a.importImage},
		{http.MethodPost, "/prepare", operator, plain(a.prepare)},
		{http.MethodPost, "/drain", operator, a.drain},
		{http.MethodPost, "/undrain", operator, plain(a.undrain)},
		{http.MethodPost, "/reload", operator, plain(a.reload)},
		{http.MethodPost, "/clean", operator, plain(a.clean)},
		{http.MethodGet, "/debug/pprof/", operator, plain(profile)},
		{http.MethodGet, "/debug/pprof/{profile}", operator, plain(profile)},
	}
}

func (a admin) status(c *call) error    { return c.reply(a.service.Status(c.ctx()), nil) }
func (a admin) config(c *call) error    { return c.reply(a.service.Config(), nil) }
func (a admin) sessions(c *call) error  { return c.reply(a.service.Sessions(c.ctx()), nil) }
func (a admin) snapshots(c *call) error { return c.reply(a.service.Snapshots(c.ctx())) }
func (a admin) images(c *call) error    { return c.reply(a.service.Images(c.ctx())) }
func (a admin) reload(c *call) error    { return c.reply(a.service.Reload()) }
func (a admin) clean(c *call) error     { return c.reply(a.service.Clean(c.ctx())) }

var errNoLifecycle = api.Errorf(api.CodeBackend, "this backend can neither prepare the host nor limit a drain")

func (a admin) prepare(c *call) error {
	service, ok := a.service.(lifecycleService)
	if !ok {
		return errNoLifecycle
	}
	return c.reply(api.OK{OK: true}, service.Prepare(c.ctx()))
}

func (a admin) drain(c *call) action {
	seconds := min(c.body().optional("within_seconds").positive(), math.MaxInt32)
	return func() error {
		switch service, ok := a.service.(lifecycleService); {
		case seconds == 0:
			a.service.Drain(true)
		case ok:
			service.DrainWithin(time.Duration(seconds) * time.Second)
		default:
			return errNoLifecycle
		}
		return a.status(c)
	}
}

func (a admin) undrain(c *call) error {
	a.service.Drain(false)
	return a.status(c)
}

func (a admin) inspect(c *call) action { return onSession(c, a.service.Inspect) }
func (a admin) remove(c *call) action  { return c.remove(c.sessionID(), a.service.Remove) }

func (a admin) deleteSnapshot(c *call) action {
	return c.remove(c.param("snapshot_id").snapshotID(), a.service.DeleteSnapshot)
}

func (a admin) pullImage(c *call) action {
	name := c.body().required("image").cString(maxImageBytes)
	return func() error { return c.reply(a.service.PullImage(c.ctx(), name)) }
}

func (a admin) importImage(c *call) action {
	name := c.query().optional("name").cString(maxImageBytes)
	c.bodyTaken = true
	// This fails only for a writer with no connection behind it.
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(importTimeout))
	return func() error { return c.reply(a.service.ImportImage(c.ctx(), name, c.r.Body)) }
}

func (a admin) metrics(c *call) error {
	return c.delegate(promhttp.HandlerFor(a.service.Metrics(), promhttp.HandlerOpts{}).ServeHTTP)
}

func profile(c *call) error {
	own := map[string]http.HandlerFunc{"profile": pprof.Profile, "trace": pprof.Trace, "cmdline": pprof.Cmdline}
	if handler, ok := own[c.param("profile").text]; ok {
		return c.delegate(handler)
	}
	return c.delegate(pprof.Index)
}

// delegate has a library's handler write the reply.
func (c *call) delegate(handler http.HandlerFunc) error {
	c.status = http.StatusOK
	handler(notedWriter{c.w, &c.status}, c.r)
	return nil
}

// notedWriter notes the status of a reply, for the log.
type notedWriter struct {
	http.ResponseWriter
	status *int
}

func (w notedWriter) WriteHeader(status int) {
	*w.status = status
	w.ResponseWriter.WriteHeader(status)
}
