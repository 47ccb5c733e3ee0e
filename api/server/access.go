package server

import (
	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// access says who may use a route.
type access int

const (
	private       access = iota // needs the token
	lasting                     // likewise, and may stay open for long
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
	case a == operator:
		return peerOf(c.r).check()
	case a == documentation && !c.settings.ExposeDocs:
		return noRoute(c)
	case a == documentation, a == visitor, a == anyone:
		return nil
	case c.settings.Token == "":
		return ingress.RefuseBrowser(c.r)
	case a == probe, ingress.HasToken(c.r, c.settings.Token), ingress.HasToken(c.r, c.settings.PreviousToken):
		return nil
	default:
		return api.Errorf(api.CodeUnauthorized, "missing or wrong token: send the header Authorization: Bearer <LLM_SANDBOX_TOKEN>")
	}
}

// admit counts a request in the budget, or refuses it at once.
func (c *call) admit() error {
	switch id := c.param("id").text; {
	case c.route.access.public(), c.route.access == operator:
		return nil
	case c.route.access == lasting:
		return c.exchange.AdmitStream(id)
	case c.route.pattern == "/sessions", c.route.pattern == "/sessions/{id}":
		return c.exchange.AdmitApart(c.r.Method + " " + c.route.pattern)
	default:
		return c.exchange.AdmitCall(id)
	}
}
