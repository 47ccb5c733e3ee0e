package daemon

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// ListSessions gives a page of the caller's sessions.
func (d *Daemon) ListSessions(ctx context.Context, req api.ListRequest) (api.SessionPage, error) {
	own, next, err := page(ctx, req, d.sessions.live(), func(s *session.Session) listed {
		l := s.Lease()
		return listed{id: s.ID, owner: l.Owner, created: l.CreatedAt, labels: l.Labels}
	})
	return api.SessionPage{Sessions: describeAll(ctx, own), Next: next}, err
}

// listed is what a list needs to know of an item.
type listed struct {
	id, owner string
	created   time.Time
	labels    map[string]string
}

func (l listed) cursor() string { return Cursor(l.created, l.id) }

// Cursor is an item's place in a list, which stays when others come and go, and is the same on every host.
func Cursor(created time.Time, id string) string {
	return fmt.Sprintf("%016x%s", created.UnixNano(), id)
}

var cursorForm = regexp.MustCompile(`^([0-9a-f]{32,64})?$`)

// page gives those of the caller's items that req asks for, oldest first, and the cursor for the rest.
func page[Item any](ctx context.Context, req api.ListRequest, all []Item, describe func(Item) listed) (items []Item, next string, err error) {
	if tenant.KeyOf(ctx) == nil {
		return nil, "", api.Errorf(api.CodeNotAllowed, "only a key can list")
	}
	if !cursorForm.MatchString(req.Cursor) {
		return nil, "", api.Invalid(api.FieldError{Loc: []string{"query", "cursor"}, Type: "value_error", Msg: "Input should be the next of an earlier page"})
	}
	type placed struct {
		item   Item
		cursor string
	}
	var found []placed
	for _, item := range all {
		if l := describe(item); tenant.MayUse(ctx, l.owner) && hasLabels(l.labels, req.Labels) && l.cursor() > req.Cursor {
			found = append(found, placed{item, l.cursor()})
		}
	}
	slices.SortFunc(found, func(a, b placed) int { return strings.Compare(a.cursor, b.cursor) })
	limit := min(req.Limit, api.MaxPageSize)
	if limit <= 0 {
		limit = api.DefaultPageSize
	}
	if len(found) > limit {
		found, next = found[:limit], found[limit-1].cursor
	}
	items = make([]Item, len(found))
	for i, p := range found {
		items[i] = p.item
	}
	return items, next, nil
}

func hasLabels(has, wanted map[string]string) bool {
	for name, value := range wanted {
		if got, ok := has[name]; !ok || got != value {
			return false
		}
	}
	return true
}
