package client

import (
	"cmp"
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
// reaches it, so req.Limit is the size of a page and no total. An error is the last item. If a host of a
// fleet has not answered, the others' items are followed by an error of kind [api.CodePeerUnavailable].
func (c *Client) Sessions(ctx context.Context, req api.ListRequest) iter.Seq2[api.Session, error] {
	return list(ctx, c, "/sessions", req, func(p api.SessionPage) ([]api.Session, string, []string) {
		return p.Sessions, p.Next, p.Unreachable
	})
}

// Snapshots is like [Client.Sessions], for the key's snapshots. Each has the labels of its session.
func (c *Client) Snapshots(ctx context.Context, req api.ListRequest) iter.Seq2[api.ListedSnapshot, error] {
	return list(ctx, c, "/snapshots", req, func(p api.SnapshotPage) ([]api.ListedSnapshot, string, []string) {
		return p.Snapshots, p.Next, p.Unreachable
	})
}

func list[Page, Item any](
	ctx context.Context, c *Client, route string, req api.ListRequest, split func(Page) (items []Item, next string, unreachable []string),
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		query, err := listQuery(req)
		if err != nil {
			yield(none, err)
			return
		}
		used := map[string]bool{req.Cursor: true}
		var missed string
		for {
			page, err := call[Page](ctx, c, http.MethodGet, route+"?"+query.Encode(), nil)
			items, next, unreachable := split(page)
			missed = cmp.Or(missed, strings.Join(unreachable, " and "))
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
				break
			}
			used[next] = true
			query.Set("cursor", next)
		}
		if missed != "" {
			yield(none, api.Errorf(api.CodePeerUnavailable, "the list is not whole, since host %.200q of the fleet did not answer: try again", missed))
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
