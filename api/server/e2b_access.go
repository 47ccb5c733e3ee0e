package server

import (
	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
)

// bearsSandboxToken reports whether the request's credential is one that only its session's host can check.
func (c *call) bearsSandboxToken() bool { return c.e2b != nil && c.e2b.Plane != e2b.Control }

// subject gives what the request names as its session, which may be any text.
func (c *call) subject() string {
	if c.bearsSandboxToken() {
		return c.r.Header.Get(e2b.SandboxHeader)
	}
	return c.param("id").text
}

// authenticateE2B lets a request with a sandbox's token go on to a peer unchecked, as a visit does.
func (c *call) authenticateE2B() (err error) {
	if !c.bearsSandboxToken() {
		c.key, c.keyLife, err = e2b.AuthenticateKey(c.r, c.settings.Keys)
		return err
	}
	if owner, _ := c.owner(); owner != nil {
		return nil
	}
	id := c.subject()
	if !api.ValidSessionID(id) {
		return api.Errorf(api.CodeSessionNotFound, "the header %s should have its id", e2b.SandboxHeader)
	}
	if c.misdirected != nil {
		return c.misdirected
	}
	if c.key, c.keyLife, err = c.e2b.AuthenticateToken(c.r, c.service.(e2b.Core), id); err == nil {
		c.session = id
	}
	return err
}
