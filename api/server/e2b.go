package server

import (
	"io"
	"net/http"

	"github.com/julienschmidt/httprouter"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
)

// routeOfE2B serves a route of E2B's protocol like one of our own.
func routeOfE2B(theirs *e2b.Route) route {
	rt := route{method: theirs.Method, pattern: theirs.Pattern, access: private}
	if theirs.Endless || theirs.Transfer {
		rt.access = lasting
	}
	rt.handle = func(c *call) action {
		passed := &e2b.Call{Core: c.service.(e2b.Core), Server: e2bServer{c}, Request: c.r, Header: c.w.Header()}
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
		return func() error { return theirs.Handle(passed) }
	}
	return rt
}

// withE2B puts E2B's routes before ours, if the service can serve them. Only GET /snapshots is in both.
func withE2B(service Service, ours http.Handler, serve func(route, *e2b.Route) http.HandlerFunc) http.Handler {
	if _, ok := service.(e2b.Core); !ok {
		return ours
	}
	router := httprouter.New()
	for _, theirs := range e2b.Routes() {
		router.Handler(theirs.Method, toRouter.Replace(theirs.Pattern), serve(routeOfE2B(&theirs), &theirs))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle, params, _ := router.Lookup(r.Method, r.URL.Path)
		if handle == nil || (r.URL.Path == "/snapshots" && r.Header.Get(e2b.KeyHeader) == "") {
			ours.ServeHTTP(w, r)
			return
		}
		handle(w, r, params)
	})
}

// e2bServer is a call as package e2b sees it.
type e2bServer struct{ *call }

func (s e2bServer) Param(name string) string { return s.param(name).text }

func (s e2bServer) Send(status int, contentType string, body []byte) error {
	return s.send(status, contentType, body)
}

func (s e2bServer) Begin(status int, contentType string) io.Writer {
	return s.begin(status, contentType)
}

func (s e2bServer) Place(snapshot, key string, here func() error) error {
	return s.place(snapshot, key, here)
}
