package server

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
)

type (
	sessionLister interface {
		ListSessions(ctx context.Context, req api.ListRequest) (api.SessionPage, error)
	}
	snapshotLister interface {
		ListSnapshots(ctx context.Context, req api.ListRequest) (api.SnapshotPage, error)
	}
)

// For the shared token the lists do not exist, and it is refused as for any such route.
const onlyKeysList = "only a key can list, since those who share LLM_SANDBOX_TOKEN rely on secret ids"

func listSessions(c *call, service sessionLister) action {
	if c.key == nil {
		c.w.Header().Set("Allow", http.MethodPost)
		return func() error { return api.Errorf(api.CodeMethodNotAllowed, "Method Not Allowed: %s", onlyKeysList) }
	}
	req := c.listRequest()
	return func() error {
		all, missing, err := listEverywhere(c, req, service.ListSessions,
			func(p api.SessionPage) ([]api.Session, string) { return p.Sessions, p.Next },
			func(s api.Session) string { return daemon.Cursor(s.CreatedAt, s.SessionID) })
		return c.reply(api.SessionPage{Sessions: all.Items, Next: all.Next, Unreachable: missing}, err)
	}
}

func listSnapshots(c *call, service snapshotLister) action {
	if c.key == nil {
		return func() error { return api.Errorf(api.CodeRouteNotFound, "Not Found: %s", onlyKeysList) }
	}
	req := c.listRequest()
	return func() error {
		all, missing, err := listEverywhere(c, req, service.ListSnapshots,
			func(p api.SnapshotPage) ([]api.ListedSnapshot, string) { return p.Snapshots, p.Next },
			func(s api.ListedSnapshot) string { return daemon.Cursor(s.CreatedAt, s.SnapshotID) })
		return c.reply(api.SnapshotPage{Snapshots: all.Items, Next: all.Next, Unreachable: missing}, err)
	}
}

// listEverywhere merges this host's page with those of its peers, and gives the node ids of those that did not answer.
func listEverywhere[Page, Item any](
	c *call, req api.ListRequest, here func(context.Context, api.ListRequest) (Page, error), split func(Page) ([]Item, string), cursor func(Item) string,
) (_ fleet.Page[Item], missing []string, _ error) {
	limit := cmp.Or(min(req.Limit, api.MaxPageSize), api.DefaultPageSize)
	query := url.Values{"limit": {strconv.Itoa(limit)}, "cursor": {req.Cursor}}
	for name, value := range req.Labels {
		query.Add("label", name+"="+value)
	}
	answers, missing, err := fleet.Gather(c.ctx(), c.forwardTo(), c.question(http.MethodGet, c.route.pattern+"?"+query.Encode()),
		func() (Page, error) { return here(c.ctx(), req) })
	if err != nil {
		return fleet.Page[Item]{}, nil, err
	}
	pages := make([]fleet.Page[Item], len(answers))
	for i, answer := range answers {
		pages[i].Items, pages[i].Next = split(answer.Value)
	}
	c.warnOfMissing(missing, "its part of this page is missing")
	return fleet.Merge(pages, limit, cursor), missing, nil
}

func (c *call) listRequest() api.ListRequest {
	query := c.query()
	// A caller may delete all that it is given, so a filter must not be ignored.
	query.refuseNearMiss("label")
	return api.ListRequest{
		Labels: labelFilter(query.optional("label"), c.queryValues()),
		Limit:  capped(query.optional("limit"), api.MaxPageSize, "the size of a page").positive(),
		Cursor: query.optional("cursor").string(),
	}
}

// labelFilter reads each value of f, which may be repeated.
func labelFilter(f field, query url.Values) map[string]string {
	labels := map[string]string{}
	for _, text := range query[f.name] {
		name, value, ok := strings.Cut(text, "=")
		if other, repeated := labels[name]; !ok || !labelName.MatchString(name) || (repeated && other != value) {
			f.fault("value_error", "Input should be NAME=VALUE, with one value for each name")
			return nil
		}
		labels[name] = value
	}
	return labels
}
