package server

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

const (
	idempotencyHeader = "Idempotency-Key"
	claimsPath        = "/fleet/claim"
)

// place finds the host for a request that makes a sandbox. snapshot and key are the request's, or empty.
// here answers it on this host, and sends nothing if it fails.
func (c *call) place(snapshot, key string, here func() error) error {
	if c.member == nil || (len(c.peers) == 0 && !c.hopped) {
		return here()
	}
	if c.hopped {
		if key != "" {
			defer c.member.Claims.Begin(c.claimKey(key))() // The first host's mark goes with a caller that hangs up.
		}
		err := c.tryHere(here)
		c.countedElsewhere = c.movesOn(err) // It is a refusal only if the first host finds no other.
		return err
	}
	var claim fleet.Claim
	var err error
	if key != "" {
		if claim, err = c.claim(key); err != nil {
			return err
		}
		defer claim.Release()
	}
	host := claim.Holder
	switch {
	case claim.Held:
	case snapshot == "":
		return c.placeAnywhere(c.peers.Without(claim.Absent), here)
	default:
		if host, err = c.hostOfSnapshot(snapshot); err != nil {
			return err
		}
		if host != nil && slices.Contains(claim.Absent, host.Node) {
			return api.Errorf(api.CodePeerUnavailable, "host %s of the fleet has this snapshot, and cannot be reached: try again", host.Node)
		}
	}
	if host == nil {
		return here()
	}
	return c.passRead(host, c.holdBackRefusal)
}

// placeAnywhere tries this host, and then one peer after another until one takes the request.
func (c *call) placeAnywhere(peers fleet.Peers, here func() error) error {
	refusal := c.tryHere(here)
	if !c.movesOn(refusal) {
		return refusal
	}
	for _, peer := range peers.Shuffled() {
		err := c.passRead(peer, c.holdBackRefusal)
		if !c.movesOn(err) {
			return err
		}
		if hopeOf(err) > hopeOf(refusal) {
			refusal = err
		}
	}
	c.peer = ""
	return refusal
}

// tryHere lets a create move on from a host whose backend is broken. A failed run cannot, since it may have run.
func (c *call) tryHere(here func() error) error {
	err := here()
	if api.CodeOf(err) == api.CodeBackend && c.makesSession() {
		return cmp.Or(c.service.Ready(c.ctx()), err)
	}
	return err
}

func (c *call) makesSession() bool { return c.route.pattern == "/sessions" }

// movesOn reports whether err says that nothing was done, and another host may do it.
func (c *call) movesOn(err error) bool {
	// A run can be refused a slot after its script, for reading its outputs.
	return hopeOf(err) > 0 && (c.makesSession() || api.CodeOf(err) != api.CodeOverloaded)
}

// hopeOf ranks the refusals that do nothing by how soon a retry may succeed. It is 0 for any other error.
func hopeOf(err error) int {
	ranked := []api.Code{api.CodeNotReady, api.CodeDraining, api.CodePeerUnavailable, api.CodeOverloaded, api.CodeQuotaExceeded, api.CodeTooManySessions}
	return slices.Index(ranked, api.CodeOf(err)) + 1
}

// holdBackRefusal turns a peer's 429 or 503 into an error, so that the caller is not sent it yet.
func (c *call) holdBackRefusal(reply *http.Response) error {
	if reply.StatusCode != http.StatusTooManyRequests && reply.StatusCode != http.StatusServiceUnavailable {
		return nil
	}
	refusal := new(api.Error)
	if err := json.NewDecoder(io.LimitReader(reply.Body, ingress.SmallBody)).Decode(refusal); err != nil {
		return err
	}
	c.countedElsewhere = !c.movesOn(refusal) // Any other, the peer has counted.
	return refusal
}

func (c *call) claimKey(key string) fleet.Key { return fleet.KeyOf(tenant.OwnerOf(c.ctx()), key) }

func (c *call) holds(key string) func() bool {
	return func() bool { return c.member.HoldsIdempotencyKey(c.ctx(), key) }
}

func (c *call) claim(key string) (fleet.Claim, error) {
	return c.member.Claims.Claim(c.ctx(), c.claimKey(key), c.peers, c.holds(key), func(inquiry fleet.Inquiry) fleet.Question {
		q := c.question(http.MethodGet, claimsPath)
		if inquiry.Note {
			q.Target += "?" + url.Values{"note": {"1"}, "absent": {strings.Join(inquiry.Absent, " ")}}.Encode()
		}
		q.Header.Set(idempotencyHeader, key)
		return q
	})
}

var nodeIDs = regexp.MustCompile(`^([0-9a-f]{1,4}( |$))*$`)

func reportClaim(c *call) action {
	key, query := c.r.Header.Get(idempotencyHeader), c.query()
	inquiry := fleet.Inquiry{
		Note:   query.optional("note").boolean(),
		Absent: strings.Fields(query.optional("absent").matching(nodeIDs.MatchString, "Input should be node ids")),
	}
	return func() error { return c.reply(c.member.Claims.Report(c.claimKey(key), inquiry, c.holds(key)), nil) }
}
