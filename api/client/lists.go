package client

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Sessions gives the key's sessions, oldest first. It fetches each page when the loop
// reaches it, so req.Limit is the size of a page and no total. An error is the last item.
func (c *Client) Sessions(ctx context.Context, req api.ListRequest) iter.Seq2[api.Session, error] {
	return list(ctx, c, "/sessions", req, func(p api.SessionPage) ([]api.Session, string) { return p.Sessions, p.Next })
}

// Snapshots is like [Client.Sessions], for the key's snapshots. Each has the labels of its session.
func (c *Client) Snapshots(ctx context.Context, req api.ListRequest) iter.Seq2[api.ListedSnapshot, error] {
	return list(ctx, c, "/snapshots", req, func(p api.SnapshotPage) ([]api.ListedSnapshot, string) { return p.Snapshots, p.Next })
}

func list[Page, Item any](ctx context.Context, c *Client, route string, req api.ListRequest, split func(Page) ([]Item, string)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		query, err := listQuery(req)
		if err != nil {
			yield(none, err)
			return
		}
		used := map[string]bool{req.Cursor: true}
		for {
			page, err := call[Page](ctx, c, http.MethodGet, route+"?"+query.Encode(), nil)
			items, next := split(page)
			if err == nil && next != "" && used[next] {
				err = fmt.Errorf("GET %s gave the same cursor twice: check that a proxy passes the query on", route)
			}
			if err != nil {
				yield(none, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			used[next] = true
			query.Set("cursor", next)
		}
	}
}

func listQuery(req api.ListRequest) (url.Values, error) {
	query := url.Values{}
	for name, value := range req.Labels {
		// The daemon would read it as another label.
		if strings.Contains(name, "=") {
			return nil, fmt.Errorf("label %.60q: a name cannot hold '='", name)
		}
		query.Add("label", name+"="+value)
	}
	if req.Limit != 0 {
		query.Set("limit", strconv.Itoa(req.Limit))
	}
	if req.Cursor != "" {
		query.Set("cursor", req.Cursor)
	}
	return query, nil
}
