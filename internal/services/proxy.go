// Package services passes a sandbox's HTTP requests to the upstreams that the operator
// has named, and adds the credentials. It dials from the host, where no session's network
// rules apply, so nothing in a request has a say in where it goes.
package services

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

const (
	maxHeaderBytes = 64 << 10
	// headerTimeout is for a request's headers, and for the next request on a connection.
	headerTimeout = 30 * time.Second
	// dialTimeout is for the connection to an upstream, with its TLS.
	dialTimeout = 10 * time.Second
	// replyTimeout is how long the SDKs wait for a model that thinks before it answers.
	replyTimeout = 10 * time.Minute
	// stallTimeout ends a connection on which nothing moves. It leaves time to tell of replyTimeout.
	stallTimeout = replyTimeout + time.Minute
	// logInterval spaces the records of a service's failures, of which a sandbox can cause any number.
	logInterval = 10 * time.Second
)

// Proxy serves all the sessions of a daemon.
type Proxy struct {
	// Observe hears of each reply as it begins.
	Observe func(service string, status int)

	// These two grow only with what the operator writes.
	transports sync.Map // of transport, by pool
	failures   sync.Map // of *rate.Sometimes, by service
}

// Route is one session's way to one service.
type Route struct {
	Name string
	// Owner is the session's key.
	Owner string
	// Origin is where the sandbox finds the service, such as http://127.0.0.1:15400.
	Origin string
	// Headers are the caller's.
	Headers map[string]string
	// Requests paces the requests of the session, on all its connections.
	Requests *rate.Limiter
	// Admit is asked for each request. It gives the service as it is now, and a context whose
	// end cuts the request. The sandbox is shown its error.
	Admit func() (*config.Service, context.Context, error)
	Log   *slog.Logger
}

var silent = log.New(io.Discard, "", 0)

// Serve answers the requests on conn, until that is closed or ctx ends.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn, route Route) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	stall := time.AfterFunc(stallTimeout, hangUp)
	defer stall.Stop()

	listener := &oneConn{conn: movingConn{conn, stall}, done: make(chan struct{})}
	server := http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.answer(w, r, route, hangUp) }),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(listener.done)
			}
		},
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: headerTimeout,
		DisableGeneralOptionsHandler: true, ErrorLog: silent,
	}
	_ = server.Serve(listener) // It fails when the one connection has ended.
}

// TurnAway answers a connection for which the host has no room.
func (p *Proxy) TurnAway(conn net.Conn, route Route) {
	const why = "the host has no room for another connection to a service"
	p.Observe(route.Name, http.StatusServiceUnavailable)
	p.logFailure(route, why)
	link.TurnAway(conn, route.Name, why+": try again")
}

func (p *Proxy) answer(w http.ResponseWriter, r *http.Request, route Route, hangUp func()) {
	refuse := func(why *refusal) {
		p.Observe(route.Name, why.status)
		why.send(w, route.Name)
	}
	if route.Requests.Wait(r.Context()) != nil {
		refuse(hungUp)
		return
	}
	service, right, err := route.Admit()
	if err != nil {
		// At a 401 pip would ask for a password, and a 404 it would take for a missing package.
		refuse(&refusal{http.StatusForbidden, err.Error()})
		return
	}
	if why := checkRequest(r, service); why != nil {
		refuse(why)
		return
	}
	r.Header.Del("Upgrade") // None is passed on, and ReverseProxy would fail at one that is malformed.
	defer context.AfterFunc(right, hangUp)()
	// An upstream may answer while it still reads. Then net/http leaves the rest of the body to us.
	_ = http.NewResponseController(w).EnableFullDuplex()
	defer r.Body.Close()

	added := addedHeaders(route, service)
	proxy := httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { direct(r, service, added) },
		Transport: p.transport(pool{route.Owner, route.Name, service.CA}),
		ModifyResponse: func(reply *http.Response) error {
			if reply.StatusCode < http.StatusOK || reply.StatusCode > 599 {
				return errors.New("the reply has no final status")
			}
			confine(reply, service, route.Origin, added)
			p.Observe(route.Name, reply.StatusCode)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			switch {
			case r.Context().Err() != nil:
				refuse(hungUp)
			case errors.Is(err, errBadBody):
				refuse(&refusal{http.StatusBadRequest, errBadBody.Error()})
			default:
				p.logFailure(route, describe(err))
				refuse(failure(err))
			}
		},
		FlushInterval: -1, ErrorLog: silent,
	}
	proxy.ServeHTTP(w, r)
	clear(w.Header()) // Trailers wait there until the handler returns.
}

func (p *Proxy) logFailure(route Route, cause string) {
	sometimes, _ := p.failures.LoadOrStore(route.Name, &rate.Sometimes{Interval: logInterval})
	sometimes.(*rate.Sometimes).Do(func() { route.Log.Warn("call a service", "service", route.Name, "error", cause) })
}

// oneConn is a listener that has one connection, and fails once done is closed.
type oneConn struct {
	conn  net.Conn
	taken bool
	done  chan struct{}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.taken {
		<-l.done
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }

// movingConn puts stall off whenever bytes have moved.
type movingConn struct {
	net.Conn
	stall *time.Timer
}

func (c movingConn) Read(p []byte) (int, error)  { return c.moved(c.Conn.Read(p)) }
func (c movingConn) Write(p []byte) (int, error) { return c.moved(c.Conn.Write(p)) }

func (c movingConn) moved(n int, err error) (int, error) {
	if n > 0 {
		c.stall.Reset(stallTimeout)
	}
	return n, err
}
