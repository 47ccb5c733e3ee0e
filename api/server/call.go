package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// call is one request on its way through the server.
type call struct {
	w        http.ResponseWriter
	r        *http.Request
	route    route
	e2b      *e2b.Route // nil in our own protocol
	service  Service    // nil on the admin socket
	settings *daemon.Settings
	exchange *ingress.Exchange

	faults                []api.FieldError // what is wrong with the request so far
	rejected              error            // takes the place of faults
	objects               []object         // those whose unread fields draw a warning
	bodyTaken, queryTaken bool
	stream                *ingress.Body // the body, of a route that passes it on as it comes

	key     *tenant.Key     // nil for the shared token
	keyLife context.Context // ends when the secret that was sent stops working
	user    string          // the account that a file call or a terminal acts as
	signer  signer          // of a signed URL of E2B's

	member      *member     // nil on the admin socket
	peers       fleet.Peers // the other hosts, if there are any
	hopped      bool        // a peer has sent it, so it goes no further
	misdirected error       // that peer has taken this host for another
	read        []byte      // the body, kept in case the request is passed on

	brokeOff bool // the reply has begun, and cannot be finished

	// For the log and the metrics.
	id               string
	session          string
	status           int    // 0 until the reply has begun
	peer             string // the node id of the host that it was passed to
	relayed          bool   // the reply is that host's
	countedElsewhere bool   // another host counts its refusal
}

func (c *call) ctx() context.Context {
	if c.user != "" {
		return daemon.WithUser(c.r.Context(), c.user)
	}
	return c.r.Context()
}

// method is for the log and the metrics. A visitor's could be any text.
func (c *call) method() string {
	if c.route.access == visitor {
		return ""
	}
	return c.r.Method
}

// serve answers the request and logs one line about it. code is that of a refusal.
func (c *call) serve(log *slog.Logger) (code api.Code, took time.Duration) {
	start := time.Now()
	c.identify()
	err := c.authenticate()
	if err == nil {
		c.noteToken()
		defer c.actAsCaller()()
		err = c.handle()
	}
	if err != nil && errors.Is(context.Cause(c.ctx()), tenant.ErrRevoked) {
		err = tenant.ErrRevoked
	} else if err != nil && c.ctx().Err() != nil && c.stream != nil {
		err = cmp.Or(c.stream.Failure(), err) // To net/http, a body that stalls is a caller that has left.
	}
	c.brokeOff = err != nil && c.status != 0
	if err != nil && c.status == 0 {
		c.refuse(err)
	}

	code, took = api.CodeOf(err), time.Since(start)
	attrs := []slog.Attr{
		slog.String("method", c.method()),
		slog.String("route", c.route.pattern),
		slog.Int("status", c.status),
		slog.Duration("duration", took),
	}
	if c.session != "" {
		attrs = append(attrs, slog.String("session", c.session))
	}
	if c.key != nil {
		attrs = append(attrs, slog.String("key", c.key.Name))
	}
	if c.peer != "" {
		attrs = append(attrs, slog.String("peer", c.peer))
	}
	if c.hopped {
		attrs = append(attrs, slog.Bool("from_peer", true))
	}
	if code != "" {
		attrs = append(attrs, slog.String("code", string(code)))
	}
	// The text of a plain refusal may quote the caller, and its code says enough.
	if err != nil && (code == "" || c.status >= http.StatusInternalServerError) {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	log.LogAttrs(c.ctx(), c.logLevel(err), "request", attrs...)
	return code, took
}

func (c *call) authenticate() (err error) {
	defer catch(&err)
	return c.route.access.check(c)
}

func (c *call) handle() (err error) {
	defer catch(&err)
	defer c.exchange.Release()
	c.exchange.Owner = tenant.OwnerOf(c.ctx())
	if c.misdirected != nil && (c.route.access == visitor || !c.route.access.public()) {
		return c.misdirected
	}
	if owner, id := c.owner(); owner != nil {
		return c.passToOwner(owner, id)
	}
	if err := c.checkLog(); err != nil {
		return err
	}
	if err := c.admit(); err != nil {
		return err
	}
	defer c.time()()
	act := c.route.handle(c)
	if c.r.Body != http.NoBody && !c.bodyTaken && !c.route.access.public() {
		c.skipBody() // net/http looks for a hang-up only once the body has been read.
	}
	if c.route.access == private && !c.queryTaken && c.r.URL.RawQuery != "" {
		c.skipQuery()
	}
	c.warnOfIgnored()
	if err := c.invalid(); err != nil {
		return err
	}
	return act()
}

// catch, when deferred, turns a panic into an error.
func catch(err *error) {
	if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // It is a sentinel for panics.
		*err = http.ErrAbortHandler
	} else if cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}

func (c *call) logLevel(err error) slog.Level {
	switch {
	case c.route.access == visitor && (err == nil || c.brokeOff || c.status != http.StatusInternalServerError):
		return slog.LevelDebug // Visitors must not crowd the owners' records out of the log.
	case c.status == http.StatusInternalServerError:
		return slog.LevelError
	case c.route.access == probe, c.route.access == question && err == nil, c.route.access == operator && c.r.Method == http.MethodGet && c.status == http.StatusOK:
		return slog.LevelDebug
	case c.status == http.StatusBadGateway && c.bearsSandboxToken(): // There it stands for a 404.
		return slog.LevelInfo
	case c.status > http.StatusInternalServerError:
		return slog.LevelWarn
	default:
		return slog.LevelInfo
	}
}

// reply ends a handler with the outcome of a call to the service.
func (c *call) reply(value any, err error) error {
	if err != nil {
		return err
	}
	return c.sendJSON(http.StatusOK, value)
}

// replyOK is reply for a call that gives nothing back.
func (c *call) replyOK(err error) error { return c.reply(api.OK{OK: true}, err) }

func (c *call) sendJSON(status int, value any) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Errorf("encode the reply: %w", err)
	}
	return c.send(status, "application/json", body.Bytes())
}

func (c *call) send(status int, contentType string, body []byte) error {
	c.exchange.Release() // A slow reader holds nothing but its reply.
	c.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	c.begin(status, contentType)
	// The clock starts here, since a command may run for long before its reply.
	return c.exchange.Reply.Send(body, ingress.TransferTimeout)
}
