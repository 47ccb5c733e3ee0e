package server

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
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
	return func() error { return c.reply(service.ListSessions(c.ctx(), req)) }
}

func listSnapshots(c *call, service snapshotLister) action {
	if c.key == nil {
		return func() error { return api.Errorf(api.CodeRouteNotFound, "Not Found: %s", onlyKeysList) }
	}
	req := c.listRequest()
	return func() error { return c.reply(service.ListSnapshots(c.ctx(), req)) }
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
