// Package ingress is what any protocol needs between a connection and its handlers: authentication,
// and the budgets by which no number of requests, and no slow caller, exhausts the daemon.
package ingress

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

const (
	// MaxSpareConns bounds the connections that have no admitted request.
	MaxSpareConns = 1024
	// MinRequests is the least number of requests, running or waiting, that one session may have.
	MinRequests = 256
	// BodyWait bounds the wait of a large body for its share of the budget.
	BodyWait = 20 * time.Second
	// MaxVisits is how many requests to a session's previews are served at once.
	MaxVisits = 64
	// VisitWait bounds the wait of the others.
	VisitWait = 10 * time.Second
)

// Budget is what all requests share, so that no number of them exhausts the daemon.
type Budget struct {
	// bodies counts the bytes of large JSON bodies. A route that streams reads
	// the request itself, and so stays outside.
	bodies     *semaphore.Weighted
	bodyBudget int64
	// replies holds those that are being sent. A reply cannot wait or be
	// refused, since it exists and its command has run.
	replies    *lru[*Reply]
	perSession int

	mu     sync.Mutex
	queues map[string]*queue
}

// queue is the requests of one kind, or of one session.
type queue struct {
	requests tenant.Places
	// bodies is half of the Budget's, so that one queue cannot starve the others.
	bodies *semaphore.Weighted
	// visits holds those of its requests that are being served, if they are visits.
	visits *semaphore.Weighted
}

// NewBudget sizes a Budget by the settings.
func NewBudget(s *config.Settings) *Budget {
	bodyBudget := 2 * s.MaxRequestBytes
	// There is room for two of the largest reads, and a full result of every call in flight.
	results := int64(min(s.MaxConcurrency, 1<<16)) * 2 * s.MaxOutputBytes // min, against overflow
	replyBudget := 2*max(s.MaxRequestBytes, s.MaxReadBytes) + results
	return &Budget{
		bodies:     semaphore.NewWeighted(bodyBudget),
		bodyBudget: bodyBudget,
		replies:    newLRU(replyBudget, (*Reply).cutOff),
		perSession: max(MinRequests, 2*s.MaxConcurrency),
		queues:     map[string]*queue{},
	}
}

// Exchange is one request and its reply, with what they have taken of a Budget.
type Exchange struct {
	Reply *Reply
	// Owner is whose request it is. It must be set before the request is admitted.
	Owner string

	r      *http.Request
	budget *Budget
	held   []func() // gives back what has been taken
	queue  *queue   // the first that it has a place in
}

// Begin takes nothing yet.
func (b *Budget) Begin(w http.ResponseWriter, r *http.Request) *Exchange {
	return &Exchange{Reply: &Reply{ResponseWriter: w, budget: b.replies}, r: r, budget: b}
}

// AdmitCall counts a call on a session, or refuses it at once. One session can have only half of all calls.
func (x *Exchange) AdmitCall(session string) error {
	return x.admit(x.enter("session "+session, 1) && x.enter("calls", 2))
}

// AdmitStream is AdmitCall for what may stay open for long.
func (x *Exchange) AdmitStream(session string) error {
	return x.admit(x.enter("streams of "+session, 1) && x.enter("streams", 8))
}

// AdmitApart is AdmitCall for a kind of request, such as a create, that no calls may keep out.
func (x *Exchange) AdmitApart(kind string) error { return x.admit(x.enter(kind, 1)) }

// AdmitForPeer counts a request that another host is to answer, apart from other kinds and from all that
// this host answers. subject is what it is about, such as a session.
func (x *Exchange) AdmitForPeer(kind, node, subject string) error {
	all := "forwarded " + kind
	toPeer := all + " to " + node
	return x.admit(x.enter(toPeer+" of "+x.Owner+" "+subject, 1) && x.enter(toPeer, 8) && x.enter(all, 32))
}

// AdmitVisit counts a request to a preview, apart from all that have a token, and waits for its turn:
// a page may ask for hundreds of files at once.
func (x *Exchange) AdmitVisit(session string) error {
	if err := x.admit(x.enter("visits to "+session, 1) && x.enter("visits", 4)); err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(x.r.Context(), VisitWait)
	defer cancel()
	if x.queue.visits.Acquire(wait, 1) != nil {
		return x.admit(false)
	}
	x.hold(func() { x.queue.visits.Release(1) })
	return nil
}

// Abort closes the caller's connection, even one that a handler has taken over. Any goroutine may call it.
func (x *Exchange) Abort() {
	if conn, ok := x.r.Context().Value(connKey{}).(spareConn); ok {
		_ = conn.Close()
	}
}

func (x *Exchange) admit(entered bool) error {
	if !entered {
		return api.Errorf(api.CodeOverloaded, "too many requests are waiting: send fewer at once, and try again")
	}
	if conn, ok := x.r.Context().Value(connKey{}).(spareConn); ok {
		conn.spare.add(conn.Conn, -1)
		x.hold(func() { conn.spare.add(conn.Conn, 1) })
	}
	return nil
}

// enter takes a place in a queue that holds as many requests as that many sessions may have.
func (x *Exchange) enter(name string, sessions int) bool {
	b := x.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[name]
	if q == nil {
		q = &queue{bodies: semaphore.NewWeighted(b.bodyBudget / 2), visits: semaphore.NewWeighted(MaxVisits)}
		q.requests.Limit = sessions * b.perSession
		b.queues[name] = q
	}
	owner := x.Owner
	if q.requests.Free() <= 0 && !q.requests.Assured(owner) {
		return false
	}
	q.requests.Take(owner)
	x.queue = cmp.Or(x.queue, q)
	x.hold(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if q.requests.Return(owner); q.requests.Free() == q.requests.Limit {
			delete(b.queues, name)
		}
	})
	return true
}

// hold has giveBack called when the request's work is done.
func (x *Exchange) hold(giveBack func()) { x.held = append(x.held, giveBack) }

// Release gives back all but what the reply holds.
func (x *Exchange) Release() {
	for _, giveBack := range x.held {
		giveBack()
	}
	x.held = nil
}

type connKey struct{}

// spareConn lets a request take its connection out of the spare ones.
type spareConn struct {
	net.Conn
	spare *lru[net.Conn]
}

// CapConns has each connection beyond the cap close the spare one that has been
// idle for longest: between requests, short of its headers, or refused.
func CapConns(srv *http.Server) {
	spare := newLRU(MaxSpareConns, func(conn net.Conn) { _ = conn.Close() })
	srv.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, spareConn{conn, spare})
	}
	srv.ConnState = func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			spare.add(conn, 1)
		case http.StateActive, http.StateIdle:
			spare.touch(conn)
		case http.StateClosed, http.StateHijacked:
			spare.add(conn, -1)
		}
	}
}
