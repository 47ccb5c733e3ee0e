// Package server serves the public API and the admin API: it authenticates and validates a
// request, hands it to the daemon, and turns the outcome into a reply.
package server

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/logs"

	"github.com/julienschmidt/httprouter"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// Service is what the server needs from the daemon. An *api.Error reaches the
// caller; any other error is logged and answered with a 500.
type Service interface {
	Settings() *daemon.Settings
	Ready(ctx context.Context) error
	ObserveRequest(method, route string, status int, code api.Code, took time.Duration)

	Create(ctx context.Context, req api.CreateRequest) (api.Created, error)
	Get(ctx context.Context, id string) (api.Session, error)
	Update(ctx context.Context, id string, req api.UpdateRequest) (api.Session, error)
	Delete(ctx context.Context, id string) error

	Exec(ctx context.Context, id string, req api.ExecRequest, emit daemon.Emit) (api.Result, error)
	Run(ctx context.Context, id string, req api.RunRequest, emit daemon.Emit) (api.Result, error)
	RunOnce(ctx context.Context, req api.OneShotRequest, uploads []daemon.Upload) (api.OneShotResult, error)

	WriteFile(ctx context.Context, id, path string, content io.Reader, mode *uint32) error
	ReadFile(ctx context.Context, id, path string, maxBytes int64) (api.File, error)
	ListFiles(ctx context.Context, id, path string) (api.Listing, error)
	RemoveFile(ctx context.Context, id, path string, recursive bool) error
	UploadFile(ctx context.Context, id, path string, content io.Reader, mode *uint32) error
	DownloadFile(ctx context.Context, id, path string, offset, limit int64, use func(size int64, content io.Reader) error) error
	Unpack(ctx context.Context, id, path string, archive io.Reader) error
	Pack(ctx context.Context, id, path string, use func(io.Reader) error) error

	Snapshot(ctx context.Context, id string) (api.Snapshot, error)
	DeleteSnapshot(ctx context.Context, id string) error
	Hibernate(ctx context.Context, id string) (api.Session, error)

	DeleteContext(ctx context.Context, id, name string) error
	StartProcess(ctx context.Context, id string, req api.ExecRequest) (api.Process, error)
	Processes(ctx context.Context, id string) (api.ProcessList, error)
	PokeProcess(ctx context.Context, id, process string, poke daemon.Poke) (api.Process, error)
	ProcessOutput(ctx context.Context, id, process string, offset int64) (api.ProcessOutput, error)
	FollowProcess(ctx context.Context, id, process string, offset int64, emit func(api.Event) error) (api.Process, error)
	OpenTerminal(ctx context.Context, id string, size api.TerminalSize, use func(daemon.Terminal) error) error
	Dial(ctx context.Context, id string, port uint16, use func(net.Conn) error) error
}

type keyObserver interface {
	ObserveKey(name string, status int)
}

type route struct {
	method  string
	pattern string // as in openapi.yaml
	access  access
	handle  handler
}

// A handler reads a request, and notes its faults in the call. The action
// that it gives back answers the request, and runs only if there were none.
type (
	handler func(*call) action
	action  func() error
)

// plain makes the handler of a route that reads nothing from its request.
func plain(answer func(*call) error) handler {
	return func(c *call) action { return func() error { return answer(c) } }
}

// extended makes the handler of a route that needs more than Service, to which no method can be added.
// A service that lacks those methods lacks the route.
func extended[More any](handle func(*call, More) action) handler {
	return func(c *call) action {
		if more, ok := c.service.(More); ok {
			return handle(c, more)
		}
		return plain(noRoute)(c)
	}
}

// routes is the whole public API. A test holds it equal to openapi.yaml.
var routes = []route{
	{http.MethodPost, "/sessions", private, createSession},
	{http.MethodGet, "/sessions", private, extended(listSessions)},
	{http.MethodGet, "/sessions/{id}", private, getSession},
	{http.MethodPatch, "/sessions/{id}", private, updateSession},
	{http.MethodDelete, "/sessions/{id}", private, deleteSession},
	{http.MethodPost, "/sessions/{id}/exec", private, execCommand},
	{http.MethodPost, "/sessions/{id}/run", private, runScript},
	{http.MethodPut, "/sessions/{id}/files", private, writeFile},
	{http.MethodGet, "/sessions/{id}/files", private, readFile},
	{http.MethodGet, "/sessions/{id}/files/list", private, listFiles},
	{http.MethodDelete, "/sessions/{id}/files", private, removeFile},
	{http.MethodGet, "/sessions/{id}/files/stat", private, extended(statFile)},
	{http.MethodPost, "/sessions/{id}/files/mkdir", private, extended(makeFolder)},
	{http.MethodPost, "/sessions/{id}/files/move", private, extended(moveFile)},
	{http.MethodGet, "/sessions/{id}/files/watch", lasting, extended(watchFolder)},
	{http.MethodPut, "/sessions/{id}/files/raw", lasting, uploadFile},
	{http.MethodGet, "/sessions/{id}/files/raw", lasting, downloadFile},
	{http.MethodPut, "/sessions/{id}/archive", lasting, uploadArchive},
	{http.MethodGet, "/sessions/{id}/archive", lasting, downloadArchive},
	{http.MethodGet, "/sessions/{id}/contexts", private, extended(listContexts)},
	{http.MethodPost, "/sessions/{id}/contexts/{name}/interrupt", private, extended(interruptContext)},
	{http.MethodDelete, "/sessions/{id}/contexts/{name}", private, deleteContext},
	{http.MethodPost, "/sessions/{id}/processes", private, startProcess},
	{http.MethodGet, "/sessions/{id}/processes", private, listProcesses},
	{http.MethodGet, "/sessions/{id}/processes/{process_id}", private, pokeProcess(noPoke)},
	{http.MethodGet, "/sessions/{id}/processes/{process_id}/output", lasting, processOutput},
	{http.MethodPost, "/sessions/{id}/processes/{process_id}/stdin", private, pokeProcess(object.input)},
	{http.MethodPost, "/sessions/{id}/processes/{process_id}/signal", private, pokeProcess(object.signal)},
	{http.MethodGet, "/sessions/{id}/terminal", lasting, openTerminal},
	{http.MethodGet, portPattern, lasting, proxyPort},
	{http.MethodHead, portPattern, lasting, proxyPort},
	{http.MethodPost, portPattern, lasting, proxyPort},
	{http.MethodPut, portPattern, lasting, proxyPort},
	{http.MethodPatch, portPattern, lasting, proxyPort},
	{http.MethodDelete, portPattern, lasting, proxyPort},
	{http.MethodOptions, portPattern, lasting, proxyPort},
	{http.MethodPost, "/sessions/{id}/previews", private, extended(createPreview)},
	{http.MethodGet, "/sessions/{id}/previews", private, extended(listPreviews)},
	{http.MethodDelete, "/sessions/{id}/previews/{preview_id}", private, extended(deletePreview)},
	{http.MethodPost, "/sessions/{id}/snapshots", private, makeSnapshot},
	{http.MethodPost, "/sessions/{id}/hibernate", private, hibernate},
	{http.MethodGet, "/snapshots", private, extended(listSnapshots)},
	{http.MethodDelete, "/snapshots/{snapshot_id}", private, deleteSnapshot},
	{http.MethodPost, "/run", private, runOnce},
	{http.MethodGet, "/healthz", probe, plain(health)},
	{http.MethodGet, "/readyz", probe, plain(ready)},
	{http.MethodGet, "/docs", documentation, document("text/html; charset=utf-8", specHTML)},
	{http.MethodGet, "/openapi.json", documentation, document("application/json", specJSON)},
}

// New gives the handler of the public API, of E2B's protocol and of previews.
func New(service Service, log *slog.Logger) http.Handler {
	log = logs.Wrap(log)
	budget, self := ingress.NewBudget(service.Settings()), newMember(service, log)
	serveEither := func(rt route, theirs *e2b.Route) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			c := &call{w: w, r: r, route: rt, e2b: theirs, service: service, settings: service.Settings(), exchange: budget.Begin(w, r), member: self}
			if c.peers = self.peers(); len(c.peers) > 0 { // To a host that stands alone, the hop's header is like any other.
				c.hopped, c.misdirected = fleet.Arrive(w, r, c.settings.NodeID)
			}
			c.observe(c.serve(log))
			if c.brokeOff {
				panic(http.ErrAbortHandler) // A reply that ended properly would pass for whole.
			}
		}
	}
	serve := func(rt route) http.HandlerFunc { return serveEither(rt, nil) }
	router, visits := withE2B(service, newRouter(routes, serve), serveEither), serve(visitRoute)
	afterHop := router
	if self != nil {
		afterHop = withE2B(service, newRouter(slices.Concat(routes, questionRoutes), serve), serveEither)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case isVisit(r, service.Settings().PreviewDomain.Name):
			visits(w, r)
		case r.Header[fleet.HopHeader] != nil && len(self.peers()) > 0:
			afterHop.ServeHTTP(w, r)
		default:
			router.ServeHTTP(w, r)
		}
	})
}

// observe counts a request. What a peer has answered, the peer has counted.
func (c *call) observe(code api.Code, took time.Duration) {
	if c.peer != "" {
		c.member.ObserveForward(c.peer, c.status)
	}
	if c.relayed {
		return
	}
	// Alerts count refusals, and neither a visitor nor a made-up hop may set them off.
	if c.route.access == visitor || c.misdirected != nil || c.countedElsewhere {
		code = ""
	}
	c.service.ObserveRequest(c.method(), c.route.pattern, c.status, code, took)
	if observer, ok := c.service.(keyObserver); ok && c.key != nil && c.route.access != question {
		observer.ObserveKey(c.key.Name, c.status)
	}
}

var toRouter = strings.NewReplacer("{path}", "*path", "{", ":", "}", "")

func newRouter(routes []route, serve func(route) http.HandlerFunc) http.Handler {
	router := &httprouter.Router{
		RedirectTrailingSlash:  true,
		HandleMethodNotAllowed: true,
		NotFound:               serve(route{access: anyone, handle: plain(noRoute)}),
		MethodNotAllowed:       serve(route{access: anyone, handle: plain(wrongMethod)}),
	}
	for _, rt := range routes {
		router.Handler(rt.method, toRouter.Replace(rt.pattern), serve(rt))
	}
	return router
}

func noRoute(*call) error { return api.Errorf(api.CodeRouteNotFound, "Not Found") }

func wrongMethod(c *call) error {
	// The router always lists OPTIONS, which no route takes.
	header := c.w.Header()
	header.Set("Allow", strings.NewReplacer("OPTIONS, ", "", ", OPTIONS", "").Replace(header.Get("Allow")))
	return api.Errorf(api.CodeMethodNotAllowed, "Method Not Allowed")
}

var healthy = api.Health{OK: true, Provider: api.Provider}

func health(c *call) error { return c.reply(healthy, nil) }
func ready(c *call) error  { return c.reply(healthy, c.service.Ready(c.ctx())) }
