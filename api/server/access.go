package server

import (
	"context"
	"slices"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// access says who may use a route.
type access int

const (
	private       access = iota // needs the token or a key
	lasting                     // likewise, and may stay open for long
	question                    // like private, and is asked by a peer
	probe                       // needs no token
	documentation               // open to all if the operator exposes it
	operator                    // needs root or the group, on the admin socket
	visitor                     // needs the name of a preview, and is admitted once that is found
	anyone
)

// public reports whether a route may be used without credentials. Such a route takes none of the API's budget.
func (a access) public() bool { return a == probe || a == documentation || a == visitor || a == anyone }

func (a access) check(c *call) error {
	switch {
	case c.e2b != nil && a != anyone:
		return c.authenticateE2B()
	case a == operator:
		return peerOf(c.r).check()
	case a == documentation && !c.settings.ExposeDocs:
		return noRoute(c)
	case a == documentation, a == visitor, a == anyone:
		return nil
	case c.authIsOff():
		return ingress.RefuseBrowser(c.r)
	case a == probe, ingress.HasToken(c.r, c.settings.Token), ingress.HasToken(c.r, c.settings.PreviousToken):
		return nil
	}
	if c.key, c.keyLife = c.settings.Keys.Authenticate(ingress.Bearer(c.r)); c.key != nil {
		return nil
	}
	if c.settings.Keys.Required() {
		return api.Errorf(api.CodeUnauthorized, "missing or wrong token: send the header Authorization: Bearer <key or LLM_SANDBOX_TOKEN>")
	}
	return api.Errorf(api.CodeUnauthorized, "missing or wrong token: send the header Authorization: Bearer <LLM_SANDBOX_TOKEN>")
}

func (c *call) authIsOff() bool { return c.settings.Token == "" && !c.settings.Keys.Required() }

// revocationGrace is the time that a request has to say that its key is gone, before its connection is closed.
const revocationGrace = 250 * time.Millisecond

// actAsCaller tells the daemon whose request this is, and ends it when its key stops working.
func (c *call) actAsCaller() (done func()) {
	if c.route.access == operator {
		c.r = c.r.WithContext(tenant.AsOperator(c.r.Context()))
	}
	if c.key == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancelCause(tenant.WithKey(c.r.Context(), c.key))
	c.r = c.r.WithContext(ctx)
	answered := make(chan struct{})
	unbind := context.AfterFunc(c.keyLife, func() {
		cancel(tenant.ErrRevoked)
		select {
		case <-answered:
		case <-time.After(revocationGrace): // It may be blocked on a caller that neither reads nor writes.
			c.exchange.Abort()
		}
	})
	return func() { unbind(); close(answered); cancel(nil) }
}

// apart reports whether the route has queues of its own, since no number of calls may keep it out.
func (rt route) apart() bool {
	return rt.access == question || slices.Contains([]string{"/sessions", "/sessions/{id}", "/sandboxes", "/v2/sandboxes", "/sandboxes/{id}"}, rt.pattern)
}

// admit counts a request in the budget, or refuses it at once.
func (c *call) admit() error {
	// Each key has queues of its own, so that it takes no place in those of a session that it does not own.
	owner := tenant.OwnerOf(c.ctx()) + " "
	switch id := owner + c.subject(); {
	case c.route.access.public(), c.route.access == operator:
		return nil
	case c.route.access == lasting:
		return c.exchange.AdmitStream(id)
	case c.route.apart():
		return c.exchange.AdmitApart(owner + c.r.Method + " " + c.route.pattern)
	default:
		return c.exchange.AdmitCall(id)
	}
}
