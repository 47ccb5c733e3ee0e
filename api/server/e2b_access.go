package server

import (
	"net/http"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
)

const signaturePath = "/fleet/signature"

// bearsSandboxToken reports whether the request's credential is one that only its session's host can check.
func (c *call) bearsSandboxToken() bool { return c.e2b != nil && c.e2b.Plane != e2b.Control }

// subject gives what the request names as its session, which may be any text.
func (c *call) subject() string {
	if !c.bearsSandboxToken() {
		return c.param("id").text
	}
	if c.signer.id != "" {
		return c.signer.id
	}
	return c.r.Header.Get(e2b.SandboxHeader)
}

// authenticateE2B lets a request with a sandbox's token go on to a peer unchecked, as a visit does.
func (c *call) authenticateE2B() (err error) {
	if !c.bearsSandboxToken() {
		c.key, c.keyLife, err = e2b.AuthenticateKey(c.r, c.settings.Keys)
		return err
	}
	if c.misdirected != nil {
		return c.misdirected
	}
	if signature, isSigned := c.e2b.Signature(c.r); isSigned {
		if err := c.findSigner(signature); err != nil {
			return err
		}
	}
	if owner, _ := c.owner(); owner != nil {
		return nil
	}
	id := c.subject()
	if !api.ValidSessionID(id) {
		return api.Errorf(api.CodeSessionNotFound, "the header %s should have its id", e2b.SandboxHeader)
	}
	if c.key, c.keyLife, err = c.e2b.AuthenticateToken(c.r, c.daemon(), id); err == nil {
		c.session = id
	}
	return err
}

// signer is where the sandbox is that has signed a URL: here under an id, or on a peer.
type signer struct {
	id   string
	peer *fleet.Peer
}

// search looks for the signer on this host. Anyone can send a signature, so searches have a queue of their own.
func (c *call) search(signature e2b.Signature) (id string, _ error) {
	if err := c.exchange.AdmitApart("signatures"); err != nil {
		return "", err
	}
	return signature.Search(c.ctx(), c.daemon())
}

func (c *call) findSigner(signature e2b.Signature) (err error) {
	defer c.exchange.Release()
	if c.signer.id, err = c.search(signature); err != nil || c.signer.id != "" {
		return err
	}
	answers, missing, err := fleet.Gather(c.ctx(), c.forwardTo(), fleet.Question{Method: http.MethodGet, Target: signaturePath + "?" + signature.Query()},
		func() (api.OK, error) { return api.OK{}, nil })
	for _, answer := range answers {
		if answer.Value.OK {
			c.signer.peer = answer.Peer
			return nil
		}
	}
	if err != nil {
		return err
	}
	if missing != nil {
		return api.Errorf(api.CodePeerUnavailable, "a host of the fleet cannot be reached, and may have this URL's sandbox: try again")
	}
	return e2b.ErrSignature
}

// reportSignature says whether the signer is on this host. It keeps the id, which would open the sandbox's ports.
func reportSignature(c *call) error {
	if c.daemon() == nil {
		return noRoute(c)
	}
	id, err := c.search(e2b.ParseSignature(c.r.URL.Query()))
	return c.reply(api.OK{OK: id != ""}, err)
}
