package server

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"regexp"

	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/logs"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

var plainRequestID = regexp.MustCompile(`^[A-Za-z0-9._:/+=-]{1,128}$`)

// identify gives the request the id that its reply and its log records have. A visit's reply is the sandbox's alone.
func (c *call) identify() {
	if c.route.access == visitor {
		return
	}
	if c.id = c.r.Header.Get(api.RequestIDHeader); !plainRequestID.MatchString(c.id) || tenant.MayHoldSecret(c.id) {
		c.id = fmt.Sprintf("%016x", rand.Uint64()) //nolint:gosec // It is no secret.
	}
	c.w.Header().Set(api.RequestIDHeader, c.id)
	c.addToLog(slog.String("request_id", c.id))
}

func (c *call) addToLog(attr slog.Attr) { c.r = c.r.WithContext(logs.With(c.r.Context(), attr)) }

// keepOneID lets a reply that is passed on keep an id of its own, in place of this host's.
func (c *call) keepOneID(reply *http.Response) {
	if reply.Header.Get(api.RequestIDHeader) != "" {
		c.w.Header().Del(api.RequestIDHeader)
	}
}

// noteToken logs whether the request bears the current secret or the one that is being replaced, be that the token or a key's.
func (c *call) noteToken() {
	secret := ingress.Bearer(c.r)
	if c.e2b != nil {
		secret = e2b.Secret(c.r)
	}
	var current bool
	switch {
	case c.route.access.public(), c.route.access == operator, c.bearsSandboxToken(), c.authIsOff():
		return
	case c.key != nil:
		current = c.key.IsCurrent(secret)
	default:
		current = c.settings.PreviousToken == "" || ingress.HasToken(c.r, c.settings.Token)
	}
	c.addToLog(slog.String("token", map[bool]string{true: "current", false: "previous"}[current]))
}

// callObserver is what the audit and the metrics need beyond Service.
type callObserver interface {
	CheckLog() error
	TimeCall(ctx context.Context) (_ context.Context, ended func())
}

var _ callObserver = (*daemon.Daemon)(nil)

// checkLog refuses a call on a session that would leave no record, but for its delete.
// The daemon itself refuses a create, which a peer may then take.
func (c *call) checkLog() error {
	observer, ok := c.service.(callObserver)
	if !ok || c.subject() == "" || (c.route.apart() && c.r.Method == http.MethodDelete) {
		return nil
	}
	return observer.CheckLog()
}

// time measures the daemon's share of a call on a session that exists.
func (c *call) time() (ended func()) {
	observer, ok := c.service.(callObserver)
	if !ok || c.subject() == "" {
		return func() {}
	}
	ctx, ended := observer.TimeCall(c.r.Context())
	c.r = c.r.WithContext(ctx)
	return ended
}
