package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// defaultUser is the account of an envd call that names none.
const defaultUser = "user"

// Call is a request that has been authenticated and admitted, on the host that is to answer it.
type Call struct {
	Core    Core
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
	fleet
	// Param gives a part of the path.
	Param(name string) string
	// Send sends a whole reply.
	Send(status int, contentType string, body []byte) error
	// Begin starts a reply whose body follows as it comes. An error of the handler after that cuts the connection.
	Begin(status int, contentType string) io.Writer
}

func (c *Call) ctx() context.Context { return c.Request.Context() }

// user gives the account that an envd call acts as.
func (c *Call) user() string {
	name, _, _ := c.Request.BasicAuth()
	return cmp.Or(c.Request.URL.Query().Get("username"), name, defaultUser)
}

func (c *Call) reply(status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode the reply: %w", err)
	}
	return c.Server.Send(status, "application/json", body)
}

func (c *Call) replyEmpty() error {
	c.Server.Begin(http.StatusNoContent, "application/json")
	return nil
}

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, format, args...)
}

func unsupported(what string) error {
	return api.Errorf(api.CodeNotSupported, "llm-sandbox does not support %s: see docs/e2b.md", what)
}

// decode reads a JSON object. It refuses a field that into lacks, since a newer SDK would count on its effect.
func decode(data []byte, into any) error {
	switch data = bytes.TrimSpace(data); {
	case len(data) == 0:
		return nil
	case !utf8.Valid(data): // encoding/json would replace such bytes in silence.
		return invalid("the body should be UTF-8")
	case ingress.TooManyValues(data):
		return invalid("the body should have at most %d fields and items", ingress.MaxValues)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%.100s has the wrong type: %.40s", cmp.Or(wrong.Field, "the body"), wrong.Value)
	}
	switch {
	case err == nil && decoder.InputOffset() < int64(len(data)):
		return invalid("the body should be one JSON object")
	case err == nil, api.CodeOf(err) != "":
		return err
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return unsupported(fmt.Sprintf("the field %.100s", name))
	}
	return invalid("the body is not valid: %.200v", err)
}
