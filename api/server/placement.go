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
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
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
	if len(c.peers) == 0 {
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
	if key == "" {
		return c.placeNew(snapshot, nil, here)
	}
	claim, err := c.claim(key)
	if err != nil {
		return err
	}
	defer claim.Release()
	if claim.Held {
		return c.placeAt(claim.Holder, nil, here)
	}
	if err = c.placeNew(snapshot, claim.Absent, here); c.movesOn(err) {
		claim.Forget()
	}
	return err
}

// placeNew is for a request that has made nothing so far. The hosts in absent must not be sent it.
func (c *call) placeNew(snapshot string, absent []string, here func() error) error {
	if snapshot == "" {
		return c.placeAnywhere(absent, here)
	}
	if api.ValidSnapshotID(snapshot) {
		return c.placeAt(c.ownerOfLongID(snapshot), absent, here)
	}
	// The name may move to another host meanwhile. Its id cannot be sent in its place: a repeat would then differ.
	for again := true; ; again = false {
		host, err := c.hostOfName(snapshot)
		if err == nil {
			err = c.placeAt(host, absent, here)
		}
		if !again || api.CodeOf(err) != api.CodeSnapshotNotFound {
			return err
		}
		c.peer, c.countedElsewhere = "", false
	}
}

// placeAt has one host answer, which is this one if host is nil.
func (c *call) placeAt(host *fleet.Peer, absent []string, here func() error) error {
	switch {
	case host == nil:
		return here()
	case slices.Contains(absent, host.Node):
		return api.Errorf(api.CodePeerUnavailable, "host %s of the fleet cannot be reached, and nothing was done: try again", host.Node)
	default:
		return c.passRead(host, c.holdBackRefusal)
	}
}

// placeAnywhere tries this host, and then one peer after another until one takes the request.
func (c *call) placeAnywhere(absent []string, here func() error) error {
	refusal := c.tryHere(here)
	if !c.movesOn(refusal) {
		return refusal
	}
	for _, peer := range c.peers.Shuffled() {
		err := c.placeAt(peer, absent, here)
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

func (c *call) makesSession() bool {
	return c.route.pattern == "/sessions" || (c.e2b != nil && c.e2b.Creates)
}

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

// holdBackRefusal turns a peer's 404, 429 or 503 into an error, so that the caller is not sent it yet.
func (c *call) holdBackRefusal(reply *http.Response) error {
	if !slices.Contains([]int{http.StatusNotFound, http.StatusTooManyRequests, http.StatusServiceUnavailable}, reply.StatusCode) {
		return nil
	}
	refusal, err := c.parseRefusal(io.LimitReader(reply.Body, ingress.SmallBody))
	if err != nil {
		return err
	}
	c.countedElsewhere = !c.movesOn(refusal) // Any other, the peer has counted.
	return refusal
}

func (c *call) parseRefusal(body io.Reader) (*api.Error, error) {
	if c.e2b != nil {
		return e2b.ParseRefusal(body)
	}
	refusal := new(api.Error)
	return refusal, json.NewDecoder(body).Decode(refusal)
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
		} else if inquiry.Forget {
			q.Target += "?forget=1"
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
		Forget: query.optional("forget").boolean(),
		Absent: strings.Fields(query.optional("absent").matching(nodeIDs.MatchString, "Input should be node ids")),
	}
	return func() error { return c.reply(c.member.Claims.Report(c.claimKey(key), inquiry, c.holds(key)), nil) }
}
