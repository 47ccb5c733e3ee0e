package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// defaultUser is the account of an envd call that names none.
const defaultUser = "user"

const jsonType = "application/json"

// Call is a request that has been authenticated and admitted, on the host that is to answer it.
type Call struct {
	Core    *daemon.Daemon
	Server  Server
	Request *http.Request
	// Header is that of the reply.
	Header http.Header
	// Session is the id of the sandbox that the request is about, if there is one.
	Session string
	// Body is the whole body, unless the route is a Transfer. That has Upload.
	Body   []byte
	Upload *ingress.Body
}

// Server is what a call needs of the server that has received it.
type Server interface {
	// Param gives a part of the path.
	Param(name string) string
	// PreviewHost gives the domain of previews with its port, or "".
	PreviewHost() string
	// Status gives the status that our own API has for a kind of error.
	Status(code api.Code) int
	// Send sends a whole reply.
	Send(status int, contentType string, body []byte) error
	// Begin starts a reply whose body follows as it comes. An error of the handler after that cuts the connection.
	Begin(status int, contentType string) io.Writer
	// SendFile replies with a file of the sandbox, or the range that is asked for.
	SendFile(ctx context.Context, path string) error

	// Place finds the host for a request that makes a sandbox. here answers it on this one.
	Place(snapshot, idempotencyKey string, here func() error) error
	// AtSnapshot has the host answer that has the snapshot of that id or name.
	AtSnapshot(snapshot string, here func() error) error
	// TakeName has the other hosts give up a snapshot's name.
	TakeName(name string)
	// AskPeers gives what each other host lists at target. It fails if one does not answer.
	AskPeers(target string) ([]json.RawMessage, error)
}

func (c *Call) ctx() context.Context { return c.Request.Context() }

// user gives the account that an envd call acts as. A signature covers only the one in the query.
func (c *Call) user() (string, error) {
	name, _, _ := c.Request.BasicAuth()
	if c.Request.URL.Path == filesPath {
		name = c.Request.URL.Query().Get("username")
	}
	name = cmp.Or(name, defaultUser)
	return name, checkUser(name)
}

// asUser gives the context of a file call. As in envd, that has root's rights whoever its user is.
func (c *Call) asUser() (context.Context, error) {
	name, err := c.user()
	return daemon.WithPrivilegedUser(c.ctx(), name), err
}

func (c *Call) reply(status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode the reply: %w", err)
	}
	return c.Server.Send(status, jsonType, body)
}

// replyEmpty ends a handler with the outcome of a call that gives nothing back.
func (c *Call) replyEmpty(err error) error {
	if err == nil {
		c.Server.Begin(http.StatusNoContent, jsonType)
	}
	return err
}
