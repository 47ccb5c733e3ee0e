package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/julienschmidt/httprouter"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
)

// routeOfE2B serves a route of E2B's protocol like one of our own.
func routeOfE2B(theirs *e2b.Route) route {
	rt := route{method: theirs.Method, pattern: theirs.Pattern, access: private}
	if theirs.Endless || theirs.Transfer {
		rt.access = lasting
	}
	rt.handle = func(c *call) action {
		passed := &e2b.Call{Core: c.daemon(), Server: e2bServer{c}, Request: c.r, Header: c.w.Header()}
		if c.queryTaken = true; theirs.Transfer {
			passed.Upload = c.streamBody()
		} else {
			passed.Body = c.takeBody()
		}
		if id := c.param("id").text; api.ValidSessionID(id) {
			c.session = id
		} else if id != "" {
			return func() error { return api.Errorf(api.CodeSessionNotFound, "no sandbox has the id %.40q", id) }
		}
		passed.Session = c.session
		return func() error {
			defer func() { c.session = passed.Session }()
			return theirs.Handle(passed)
		}
	}
	return rt
}

// daemon gives nil if the service is another, which serves no route of E2B's.
func (c *call) daemon() *daemon.Daemon {
	d, _ := c.service.(*daemon.Daemon)
	return d
}

// awaitsInput reports whether the request's body is a stream that may pause for long.
func (c *call) awaitsInput() bool { return c.e2b != nil && c.e2b.Endless && c.e2b.Transfer }

// withE2B puts E2B's routes before ours. Only GET /snapshots is in both.
func withE2B(service Service, ours http.Handler, serve func(route, *e2b.Route) http.HandlerFunc) http.Handler {
	if _, ok := service.(*daemon.Daemon); !ok {
		return ours
	}
	router := httprouter.New()
	for _, theirs := range e2b.Routes() {
		router.Handler(theirs.Method, toRouter.Replace(theirs.Pattern), serve(routeOfE2B(&theirs), &theirs))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle, params, _ := router.Lookup(r.Method, r.URL.Path)
		if handle != nil && (r.URL.Path != "/snapshots" || r.Header.Get(e2b.KeyHeader) != "") {
			handle(w, r, params)
		} else if refused := e2b.Unsupported(r.URL.Path); refused != nil {
			serve(route{access: anyone, handle: plain(func(*call) error { return refused.Handle(nil) })}, refused)(w, r)
		} else {
			ours.ServeHTTP(w, r)
		}
	})
}

// e2bServer is a call as package e2b sees it.
type e2bServer struct{ *call }

func (s e2bServer) Param(name string) string { return s.param(name).text }
func (s e2bServer) Status(code api.Code) int { return statuses[code] }
func (s e2bServer) TakeName(name string)     { s.takeName(name) }

func (s e2bServer) PreviewHost() string {
	if base, err := s.previewBase(); err == nil {
		return base.Host
	}
	return ""
}

func (s e2bServer) Send(status int, contentType string, body []byte) error {
	return s.send(status, contentType, body)
}

func (s e2bServer) Begin(status int, contentType string) io.Writer {
	return s.begin(status, contentType)
}

func (s e2bServer) SendFile(ctx context.Context, path string) error {
	return s.sendFile(ctx, s.session, path, rangeOf(s.r.Header))
}

func (s e2bServer) Place(snapshot, key string, here func() error) error {
	return s.place(snapshot, key, here)
}

func (s e2bServer) AtSnapshot(snapshot string, here func() error) error {
	return s.atSnapshot(snapshot, here)
}

func (s e2bServer) AskPeers(target string) (lists []json.RawMessage, _ error) {
	answers, missing, err := fleet.Gather(s.ctx(), s.forwardTo(), s.question(http.MethodGet, target), func() (json.RawMessage, error) { return nil, nil })
	if err == nil && missing != nil {
		err = api.Errorf(api.CodePeerUnavailable, "host %s of the fleet did not answer, so the list would lack its part: try again", strings.Join(missing, " and "))
	}
	for _, answer := range answers {
		if answer.Peer != nil {
			lists = append(lists, answer.Value)
		}
	}
	return lists, err
}
