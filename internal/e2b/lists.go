package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

const maxPage = 100

// listing is a request for one page of a list.
type listing struct {
	query       url.Values
	limit       int
	oldestFirst bool
}

// listingOf refuses a parameter that is not among filters, since a caller may kill all that it is given.
func listingOf(query url.Values, filters ...string) (l listing, err error) {
	for name := range query {
		if !slices.Contains(filters, name) && name != "limit" && name != "nextToken" && name != "order" {
			return l, unsupported(fmt.Sprintf("the parameter %.40q", name))
		}
	}
	order := query.Get("order")
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	// A peer asks for one more, to learn whether there is a next page.
	if err != nil || limit < 1 || limit > maxPage+1 || !slices.Contains([]string{"", "asc", "desc"}, order) {
		return l, invalid("limit should be from 1 to %d, and order asc or desc", maxPage)
	}
	return listing{query, limit, order == "asc"}, nil
}

// pageOf merges this host's items with those of its peers at path, and gives a page of them and the token of the next.
func pageOf[Item any](c *Call, path string, l listing, items []Item, cursor func(Item) string) (_ []Item, next string, _ error) {
	query := maps.Clone(l.query)
	query.Set("limit", strconv.Itoa(min(l.limit, maxPage)+1))
	answers, err := c.Server.AskPeers(path + "?" + query.Encode())
	if err != nil {
		return nil, "", err
	}
	for _, answer := range answers {
		var more []Item
		if err := json.Unmarshal(answer, &more); err != nil {
			return nil, "", fmt.Errorf("read a peer's list: %w", err)
		}
		items = append(items, more...)
	}
	if len(answers) > 0 {
		l.limit = min(l.limit, maxPage)
	}
	compare := func(a, b string) int { return strings.Compare(b, a) }
	if l.oldestFirst {
		compare = strings.Compare
	}
	after := l.query.Get("nextToken")
	items = slices.DeleteFunc(items, func(item Item) bool { return after != "" && compare(cursor(item), after) <= 0 })
	slices.SortFunc(items, func(a, b Item) int { return compare(cursor(a), cursor(b)) })
	if len(items) > l.limit {
		items, next = items[:l.limit], cursor(items[l.limit-1])
	}
	return append([]Item{}, items...), next, nil
}

func (c *Call) replyPage(items any, next string, err error) error {
	if err != nil {
		return err
	}
	if next != "" {
		c.Header.Set("X-Next-Token", next)
	}
	return c.reply(http.StatusOK, items)
}

// query refuses what url.URL.Query would drop in silence.
func (c *Call) query() (url.Values, error) {
	query, err := url.ParseQuery(c.Request.URL.RawQuery)
	if err != nil {
		return nil, invalid("the query is not valid: %.100v", err)
	}
	return query, nil
}

func listSandboxes(c *Call) error {
	query, errQuery := c.query()
	l, errListing := listingOf(query, "metadata", "state", "template", "startedAfter")
	wanted, errFilter := filterOf(query)
	if err := cmp.Or(errQuery, errListing, errFilter); err != nil {
		return err
	}
	var own []detail
	for _, s := range c.Core.ListE2B(c.ctx()) {
		if d := c.detailOf(s); wanted(d) {
			own = append(own, d)
		}
	}
	return c.replyPage(pageOf(c, "/v2/sandboxes", l, own, func(d detail) string { return daemon.Cursor(d.StartedAt, d.SandboxID) }))
}

func filterOf(query url.Values) (func(detail) bool, error) {
	states := strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(states, func(state string) bool { return state != running && state != paused }) {
		return nil, invalid("state should be %s or %s", running, paused)
	}
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && after.UnmarshalText([]byte(text)) != nil {
		return nil, invalid("startedAfter should be a time such as 2026-01-31T12:00:00Z")
	}
	metadata, err := metadataFilter(query.Get("metadata"))
	template := query.Get("template")
	return func(d detail) bool {
		for name, value := range metadata {
			if got, has := d.Metadata[name]; !has || got != value {
				return false
			}
		}
		return (len(states) == 0 || slices.Contains(states, d.State)) && (template == "" || template == d.TemplateID) && !d.StartedAt.Before(after)
	}, err
}

// metadataFilter reads a query within the query, whose names and values are encoded once more.
func metadataFilter(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	wanted := map[string]string{}
	for name, values := range pairs {
		name, errName := url.PathUnescape(name)
		value, errValue := url.PathUnescape(values[0])
		if wanted[name] = value; len(values) > 1 {
			errValue = api.Errorf(api.CodeInvalidRequest, "a name comes twice")
		}
		err = cmp.Or(err, errName, errValue)
	}
	if err != nil {
		return nil, invalid("metadata should be a query string with encoded names and values: %.100v", err)
	}
	return wanted, nil
}
