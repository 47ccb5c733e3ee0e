package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

type snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
	// CreatedAt is ours, for the order of a fleet's list.
	CreatedAt time.Time `json:"createdAt"`
}

func snapshotOf(s api.Snapshot) snapshot {
	if s.Name == "" {
		return snapshot{s.SnapshotID, []string{}, s.CreatedAt}
	}
	return snapshot{s.SnapshotID, []string{s.Name}, s.CreatedAt}
}

func (s snapshot) cursor() string { return daemon.Cursor(s.CreatedAt, s.SnapshotID) }

func (s snapshot) isCalled(name string) bool {
	return s.SnapshotID == name || slices.Contains(s.Names, name)
}

type snapshotRequest struct {
	memoryField
	Name string `json:"name"`
}

// makeSnapshot keeps it for as long as the host allows, since E2B's do not expire.
func makeSnapshot(c *Call, s daemon.E2BSession, body snapshotRequest) error {
	if err := checkMemory(body.Memory); err != nil {
		return err
	}
	if body.Name == baseTemplate || body.Name == interpreterTemplate {
		return invalid("the name %s stands for the default image: choose another", body.Name)
	}
	settings := c.Core.Settings()
	made, err := c.Core.SnapshotNow(c.ctx(), s.SessionID, api.SnapshotRequest{Name: body.Name, TimeoutSeconds: max(settings.MaxSnapshotSeconds, settings.SnapshotSeconds)})
	if err != nil {
		return err
	}
	c.Server.TakeName(made.Name)
	return c.reply(http.StatusCreated, snapshotOf(made))
}

// ownSnapshots gives the caller's on this host that have the name or id and come from the sandbox, unless those are "".
func (c *Call) ownSnapshots(name, sandbox string) (found []snapshot, _ error) {
	for req := (api.ListRequest{Limit: api.MaxPageSize}); ; {
		page, err := c.Core.ListSnapshots(c.ctx(), req)
		for _, listed := range page.Snapshots {
			if s := snapshotOf(listed.Snapshot); (name == "" || s.isCalled(name)) && (sandbox == "" || listed.SessionID == sandbox) {
				found = append(found, s)
			}
		}
		if req.Cursor = page.Next; err != nil || page.Next == "" {
			return found, err
		}
	}
}

func (c *Call) snapshotPage(query url.Values) (_ []snapshot, next string, _ error) {
	l, errListing := listingOf(query, "sandboxID", "name")
	own, err := c.ownSnapshots(query.Get("name"), query.Get("sandboxID"))
	if err = cmp.Or(errListing, err); err != nil {
		return nil, "", err
	}
	return pageOf(c, "/snapshots", l, own, snapshot.cursor)
}

func listSnapshots(c *Call) error {
	query, err := c.query()
	if err != nil {
		return err
	}
	return c.replyPage(c.snapshotPage(query))
}

func deleteSnapshot(c *Call) error {
	name := c.Server.Param("snapshot_id")
	if name == "tags" && len(c.Body) > 0 {
		return Unsupported(c.Request.URL.Path).Handle(c)
	}
	if !namesSnapshot(name) {
		return noTemplate(name)
	}
	return c.Server.AtSnapshot(name, func() error {
		found, err := c.ownSnapshots(name, "")
		if err != nil || len(found) == 0 {
			return cmp.Or(err, noTemplate(name))
		}
		return c.replyEmpty(c.Core.DeleteSnapshot(c.ctx(), found[0].SnapshotID))
	})
}

// findTemplate says whether a create could name a template.
func findTemplate(c *Call) error {
	name := c.Server.Param("alias")
	if name != baseTemplate && name != interpreterTemplate && !c.Core.OffersImage(name) {
		if found, _, err := c.snapshotPage(url.Values{"name": {name}}); err != nil || len(found) == 0 {
			return cmp.Or(err, noTemplate(name))
		}
	}
	return c.reply(http.StatusOK, object{"templateID": name, "public": false})
}

type forkRequest struct {
	timeoutField
	Count *int `json:"count"`
}

// fork makes copies of a snapshot that lasts only for that. They have their source's rules, and are on its host.
func fork(c *Call, s daemon.E2BSession, body forkRequest) error {
	// The snapshot's timeout is for a daemon that dies meanwhile.
	const maxCount, snapshotSeconds = 20, 600
	count := *cmp.Or(body.Count, new(1))
	seconds, err := body.seconds(c.Core.Settings())
	if err != nil || count < 1 || count > maxCount {
		return cmp.Or(err, invalid("count should be from 1 to %d", maxCount))
	}
	made, err := c.Core.SnapshotNow(c.ctx(), s.SessionID, api.SnapshotRequest{TimeoutSeconds: snapshotSeconds})
	if err != nil {
		return err
	}
	req := api.CreateRequest{Snapshot: made.SnapshotID, TimeoutSeconds: seconds, Labels: s.Labels, Network: s.Network, AllowHosts: s.AllowHosts}
	if s.AutoPause {
		req.OnTimeout = api.OnTimeoutHibernate
	}
	outcomes := make([]object, count)
	var forking sync.WaitGroup
	for i := range outcomes {
		forking.Go(func() { outcomes[i] = c.outcomeOf(c.Core.CreateE2B(c.ctx(), req, s.E2B)) })
	}
	forking.Wait()
	_ = c.Core.DeleteSnapshot(context.WithoutCancel(c.ctx()), made.SnapshotID) // Else it expires.
	return c.reply(http.StatusCreated, outcomes)
}

func (c *Call) outcomeOf(copied daemon.E2BSession, err error) object {
	if err == nil {
		return object{"sandbox": c.accessTo(copied)}
	}
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		refusal = api.Errorf(api.CodeInternal, "the copy was not made")
	}
	return object{"error": httpErrorOf(Control, refusal, c.Server.Status(refusal.Code))}
}
