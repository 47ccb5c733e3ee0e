package server

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/julienschmidt/httprouter"
	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

const (
	// maxSpareConns bounds the connections that have no admitted request.
	maxSpareConns = 1024
	// minSeats is the least number of requests, running or waiting, that one session may have.
	minSeats = 256
	// bodyWait bounds the wait of a large body for its share of the budget.
	bodyWait = 20 * time.Second
)

// load is what all requests share, so that no number of them exhausts the daemon.
type load struct {
	// bodies counts the bytes of large JSON bodies. A route that streams reads
	// the request itself, and so stays outside.
	bodies     *semaphore.Weighted
	bodyBudget int64
	// replies holds those that are being sent. A reply cannot wait or be
	// refused, since it exists and its command has run.
	replies *crowd[*replyWriter]
	seats   int

	mu     sync.Mutex
	queues map[string]*queue
}

// queue is the requests of one kind, or of one session.
type queue struct {
	seated int
	// bodies is half of the load's, so that one queue cannot starve the others.
	bodies *semaphore.Weighted
}

func newLoad(s *daemon.Settings) *load {
	bodyBudget := 2 * s.MaxRequestBytes
	// There is room for two of the largest reads, and a full result of every call in flight.
	results := int64(min(s.MaxConcurrency, 1<<16)) * 2 * s.MaxOutputBytes // min, against overflow
	replyBudget := 2*max(s.MaxRequestBytes, s.MaxReadBytes) + results
	return &load{
		bodies:     semaphore.NewWeighted(bodyBudget),
		bodyBudget: bodyBudget,
		replies:    newCrowd(replyBudget, (*replyWriter).cutOff),
		seats:      max(minSeats, 2*s.MaxConcurrency),
		queues:     map[string]*queue{},
	}
}

// admit seats a request, or refuses it at once. A session can fill only half of
// the seats for calls, and creates and deletes have seats of their own.
func (c *call) admit() error {
	if c.route.access != private && c.route.access != lasting {
		return nil // It is quick, and anyone may ask.
	}
	id, seats := httprouter.ParamsFromContext(c.ctx()).ByName("id"), c.load.seats
	var seated bool
	switch {
	case c.route.access == lasting:
		seated = c.sit("streams of "+id, seats) && c.sit("streams", 8*seats)
	case c.route.pattern == "/sessions", c.route.pattern == "/sessions/{id}":
		seated = c.sit(c.r.Method+" "+c.route.pattern, seats)
	default:
		seated = c.sit("session "+id, seats) && c.sit("calls", 2*seats)
	}
	if !seated {
		return api.Errorf(api.CodeOverloaded, "too many requests are waiting: send fewer at once, and try again")
	}
	if conn, ok := c.ctx().Value(connKey{}).(spareConn); ok {
		conn.spare.shrink(conn.Conn, 1)
		c.hold(func() { conn.spare.join(conn.Conn, 1) })
	}
	return nil
}

func (c *call) sit(name string, seats int) bool {
	l := c.load
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[name]
	if q == nil {
		q = &queue{bodies: semaphore.NewWeighted(l.bodyBudget / 2)}
		l.queues[name] = q
	}
	if q.seated >= seats {
		return false
	}
	q.seated++
	c.queue = cmp.Or(c.queue, q)
	c.hold(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if q.seated--; q.seated == 0 {
			delete(l.queues, name)
		}
	})
	return true
}

// hold has giveBack called when the request's work is done.
func (c *call) hold(giveBack func()) { c.held = append(c.held, giveBack) }

func (c *call) release() {
	for _, giveBack := range c.held {
		giveBack()
	}
	c.held = nil
}

type connKey struct{}

// spareConn lets a request take its connection out of the spare ones.
type spareConn struct {
	net.Conn
	spare *crowd[net.Conn]
}

// capConns has each connection beyond the cap close the spare one that has been
// still for longest: idle, short of its headers, or refused.
func capConns(srv *http.Server, limit int64) {
	spare := newCrowd(limit, func(conn net.Conn) { _ = conn.Close() })
	srv.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, spareConn{conn, spare})
	}
	srv.ConnState = func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			spare.join(conn, 1)
		case http.StateActive, http.StateIdle:
			spare.stir(conn)
		case http.StateClosed, http.StateHijacked:
			spare.shrink(conn, 1)
		}
	}
}
