package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// fleetService is what a host with peers needs beyond Service.
type fleetService interface {
	HoldsIdempotencyKey(ctx context.Context, key string) bool
	NamedSnapshot(ctx context.Context, name string) (api.Snapshot, error)
	UnnameSnapshot(ctx context.Context, name, id string) error
	Serving() context.Context
	ObserveForward(peer string, status int)
}

// member is this host as one of a fleet.
type member struct {
	fleetService
	*fleet.Fleet
}

// newMember gives nil for a service that cannot be one.
func newMember(service Service, log *slog.Logger) *member {
	more, ok := service.(fleetService)
	if !ok {
		return nil
	}
	return &member{more, fleet.New(service.Settings, log)}
}

func (m *member) peers() fleet.Peers {
	if m == nil {
		return nil
	}
	return m.Peers()
}

// questionRoutes are what hosts ask each other on a caller's behalf. They exist only on a host with peers, for a
// request that has made its hop. A caller can pretend to that, and then learns and changes only what is its own.
var questionRoutes = []route{
	{http.MethodGet, claimsPath, question, reportClaim},
	{http.MethodGet, namesPath + "{name}", question, reportName},
	{http.MethodDelete, namesPath + "{name}", question, dropName},
	{http.MethodGet, signaturePath, anyone, plain(reportSignature)},
}

// question words a request to a peer, with the caller's credentials.
func (c *call) question(method, target string) fleet.Question {
	header := http.Header{"Authorization": c.r.Header["Authorization"]}
	if c.e2b != nil {
		header = http.Header{"Authorization": {"Bearer " + e2b.Secret(c.r)}, e2b.KeyHeader: c.r.Header[e2b.KeyHeader]}
	}
	return fleet.Question{Method: method, Target: target, Header: header}
}

// warnOfMissing tells the caller which peers did not answer, and what follows from that.
func (c *call) warnOfMissing(nodes []string, consequence string) {
	warning := "host " + strings.Join(nodes, " and ") + " of the fleet did not answer: " + consequence
	if len(nodes) > 0 && !slices.Contains(c.w.Header().Values(api.WarningHeader), warning) {
		c.warn("%s", warning)
	}
}

// forwardTo gives the peers that may be sent the request itself.
func (c *call) forwardTo() fleet.Peers {
	if c.hopped {
		return nil
	}
	return c.peers
}

// owner gives the peer that has what the request's path or host names, or nil if this host answers.
// It goes by the names of the path's parameters, so a new route cannot forget it.
func (c *call) owner() (_ *fleet.Peer, id string) {
	peers := c.forwardTo()
	if len(peers) == 0 || c.signer.peer != nil {
		return c.signer.peer, ""
	}
	if id = c.subject(); api.ValidSessionID(id) {
		c.session = id
		return peers.Owner(id), id
	}
	if id = c.param("snapshot_id").text; c.route.access == visitor {
		id, _ = previewName(c.r.Host, c.settings.PreviewDomain.Name)
		if session, _, ok := e2b.ParsePortName(id); ok {
			return peers.Owner(session), session
		}
	}
	return c.ownerOfLongID(id), id
}

// ownerOfLongID is for a snapshot's id and a preview's name, which have one form.
func (c *call) ownerOfLongID(id string) *fleet.Peer {
	if !api.ValidSnapshotID(id) || len(id) != len(c.settings.NodeID)+api.SnapshotRandomDigits {
		return nil
	}
	return c.peers.Owner(id)
}

// passToOwner has a peer answer a request of which nothing has been read.
func (c *call) passToOwner(owner *fleet.Peer, id string) (err error) {
	if err := c.admitFor(owner, id); err != nil {
		return err
	}
	var how fleet.Forwarding
	switch size := c.r.ContentLength; {
	case size == 0:
	case size > 0 && size <= ingress.SmallBody && c.route.access == private && !c.bearsSandboxToken():
		if how.Body, err = c.exchange.ReadBody(c.settings.MaxRequestBytes); err != nil {
			return err
		}
	default: // The owner bounds its size and its pace.
		c.r.Body = c.streamBody()
	}
	if c.endless() {
		defer context.AfterFunc(c.member.Serving(), c.exchange.Abort)()
	}
	if c.route.access == visitor {
		how.Header = http.Header{visitorHeader: {"1"}} // An owner with another domain would serve its API.
	}
	if c.route.access == visitor || c.bearsSandboxToken() {
		how.Accept = c.dismissIfRefused
	}
	err = c.pass(owner, how)
	switch {
	case err == nil:
	case c.route.access == visitor && api.CodeOf(err) == api.CodeBackend: // Its text may quote the visitor.
		return api.Errorf(api.CodeBackend, "host %s of the fleet gave no reply", owner.Node)
	case c.route.access != visitor && c.stream != nil && c.r.Header.Get("Expect") == "":
		c.stream.Discard()
		return cmp.Or(c.stream.Failure(), err)
	}
	return err
}

// dismissIfRefused gives a visit's places back before the visitor is sent a refusal. Anyone can make up a name,
// and then neither send its body nor read.
func (c *call) dismissIfRefused(reply *http.Response) error {
	if reply.StatusCode >= http.StatusBadRequest {
		if c.exchange.Release(); reply.Close {
			c.awaitNoBody()
		}
	}
	return nil
}

// endless reports whether a stop cuts the request, since that may never end by itself.
func (c *call) endless() bool {
	if c.e2b != nil {
		return c.e2b.Endless
	}
	rt := c.route
	transfer := strings.HasSuffix(rt.pattern, "/files/raw") || strings.HasSuffix(rt.pattern, "/archive")
	return rt.access == visitor || (rt.access == lasting && !transfer)
}

// admitFor counts a request for a peer, apart from those that this host answers. id is what it is about.
func (c *call) admitFor(peer *fleet.Peer, id string) error {
	kind := "calls"
	switch {
	case c.bearsSandboxToken() && c.route.access == lasting:
		kind = "streams with a sandbox's token"
	case c.bearsSandboxToken():
		kind = "calls with a sandbox's token"
	case c.route.apart():
		kind = c.r.Method + " " + c.route.pattern
	case c.route.access == lasting:
		kind = "streams"
	case c.route.access == visitor:
		kind = "visits"
	}
	c.peer = peer.Node
	return c.exchange.AdmitForPeer(kind, peer.Node, id)
}

// pass sends the request to a peer, and its reply to the caller unless how.Accept refuses that.
func (c *call) pass(peer *fleet.Peer, how fleet.Forwarding) error {
	accept := how.Accept
	how.Accept = func(reply *http.Response) error {
		if accept != nil {
			if err := accept(reply); err != nil {
				return err
			}
		}
		if own := c.w.Header().Values(api.WarningHeader); own != nil { // Both hosts have read the request.
			reply.Header[api.WarningHeader] = slices.DeleteFunc(reply.Header[api.WarningHeader], func(w string) bool { return slices.Contains(own, w) })
		}
		c.keepOneID(reply)
		c.status, c.relayed = reply.StatusCode, true
		return nil
	}
	if c.id != "" {
		how.Header = http.Header{api.RequestIDHeader: {c.id}} // Only a visit has other headers.
	}
	r := c.r
	if _, overUnix := c.ctx().Value(http.LocalAddrContextKey).(*net.UnixAddr); overUnix && c.route.access != visitor {
		r = r.WithContext(r.Context())
		r.Host = "" // It is made up, and the owner would take a preview's port from it.
	}
	err := peer.Forward(c.exchange.Reply, r, how)
	if err != nil {
		c.status, c.relayed = 0, false
	}
	return err
}

// passRead is pass for a request that this host has admitted and read.
func (c *call) passRead(peer *fleet.Peer, accept func(*http.Response) error) error {
	if len(c.read) <= ingress.SmallBody { // A large one keeps its share of the budget for as long as it is in memory.
		c.exchange.Release()
	}
	if err := c.admitFor(peer, ""); err != nil {
		return err
	}
	if c.read == nil {
		c.read = []byte{}
	}
	return c.pass(peer, fleet.Forwarding{Body: c.read, Accept: accept})
}
