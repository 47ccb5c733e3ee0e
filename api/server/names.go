package server

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
)

// A snapshot's name is a key's own across the fleet. Whenever a name is given or used, the newest snapshot
// that has it takes it from the others, so that its removal uncovers no older one.

const (
	namesPath = "/fleet/names/"
	// takeTimeout bounds taking a name from the other hosts, which outlasts a caller that hangs up.
	takeTimeout = 15 * time.Second
)

// naming is where a name leads in the fleet.
type naming struct {
	found bool
	host  *fleet.Peer // nil for this one
	// missing has the node ids of the peers that may still have the name too.
	missing []string
}

// settleName leaves a name to the newest snapshot that has it.
func (c *call) settleName(ctx context.Context, name string) (n naming, err error) {
	holders, missing, err := fleet.Gather(ctx, c.peers, c.question(http.MethodGet, namesPath+name),
		func() (api.Snapshot, error) { return c.member.NamedSnapshot(ctx, name) })
	holders = slices.DeleteFunc(holders, func(a fleet.Answer[api.Snapshot]) bool { return !api.ValidSnapshotID(a.Value.SnapshotID) })
	if n.missing = missing; err != nil || len(holders) == 0 {
		return n, err
	}
	slices.SortFunc(holders, func(a, b fleet.Answer[api.Snapshot]) int {
		return cmp.Or(b.Value.CreatedAt.Compare(a.Value.CreatedAt), strings.Compare(b.Value.SnapshotID, a.Value.SnapshotID))
	})
	n.found, n.host = true, holders[0].Peer
	for _, older := range holders[1:] {
		if id := older.Value.SnapshotID; older.Peer == nil {
			err = c.member.UnnameSnapshot(ctx, name, id)
		} else if older.Peer.Ask(ctx, c.question(http.MethodDelete, namesPath+name+"?snapshot="+id), new(api.OK)) != nil {
			n.missing = append(n.missing, older.Peer.Node)
		}
	}
	return n, err
}

func (n naming) unavailable() error {
	return api.Errorf(api.CodePeerUnavailable, "host %s of the fleet cannot be reached, and may have a snapshot of this name: try again, or use a snapshot's id",
		strings.Join(n.missing, " and "))
}

// hostOfName gives the peer that has the snapshot of that name, or nil if this host answers.
func (c *call) hostOfName(name string) (*fleet.Peer, error) {
	n, err := c.settleName(c.ctx(), name)
	if err != nil {
		return nil, err
	}
	if !n.found && n.missing != nil {
		return nil, n.unavailable()
	}
	c.warnOfMissing(n.missing, "it may have a newer snapshot of this name")
	return n.host, nil
}

// takeName has the other hosts give up a name that a new snapshot has. That snapshot exists, whatever they say.
func (c *call) takeName(name string) {
	if name == "" || len(c.peers) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx()), takeTimeout)
	defer cancel()
	n, err := c.settleName(ctx, name)
	if err != nil {
		c.warn("an older snapshot may keep this name too")
	}
	c.warnOfMissing(n.missing, "an older snapshot there may keep this name until the name is next used")
}

// atSnapshot has the host of a snapshot remove it. An id has found that already. A name needs every
// host, since one that is away could bring it back.
func (c *call) atSnapshot(ref string, here action) error {
	if len(c.forwardTo()) == 0 || api.ValidSnapshotID(ref) {
		return here()
	}
	switch n, err := c.settleName(c.ctx(), ref); {
	case err != nil:
		return err
	case n.missing != nil:
		return n.unavailable()
	case n.host == nil:
		return here()
	default:
		return c.passRead(n.host, nil)
	}
}

func (c *call) snapshotName() string {
	return c.param("name").matching(api.ValidSnapshotName, api.SnapshotNameRule)
}

func reportName(c *call) action {
	name := c.snapshotName()
	return func() error { return c.reply(c.member.NamedSnapshot(c.ctx(), name)) }
}

func dropName(c *call) action {
	name, id := c.snapshotName(), c.query().required("snapshot").snapshotID()
	return func() error { return c.replyOK(c.member.UnnameSnapshot(c.ctx(), name, id)) }
}
