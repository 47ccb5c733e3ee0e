package client_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// playing gives a client whose calls get these replies and then a 500, and a function that gives its requests so far.
func playing(t *testing.T, replies ...string) (_ *client.Client, requests func() string) {
	t.Helper()
	seen := make(chan string, 100)
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Method + " " + r.URL.RequestURI()
		if n := len(seen); n <= len(replies) {
			_, _ = io.WriteString(w, replies[n-1])
		} else {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(srv.Close)
	c, err := client.New(srv.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	return c, func() string {
		var all []string
		for len(seen) > 0 {
			all = append(all, <-seen)
		}
		return strings.Join(all, ", ")
	}
}

func sessionPage(id, next string) string {
	return fmt.Sprintf(`{"sessions":[{"session_id":%q}],"next":%q}`, id, next)
}

func TestAListEndsWithItsError(t *testing.T) {
	for _, tt := range []struct {
		req       api.ListRequest
		pages     []string
		ids, text string
	}{
		{pages: []string{sessionPage("1", "a"), sessionPage("1", "a")}, ids: "1", text: "cursor twice"},
		{pages: []string{sessionPage("1", "a"), sessionPage("2", "b"), sessionPage("1", "a")}, ids: "12", text: "cursor twice"},
		{req: api.ListRequest{Cursor: "a"}, pages: []string{sessionPage("1", "a")}, text: "cursor twice"},
		{pages: []string{sessionPage("1", "a")}, ids: "1", text: "HTTP 500"},
		{pages: []string{`{"sessions":[{"session_id":"1"}],"next":"a","unreachable":["3"]}`, sessionPage("2", "")}, ids: "12", text: `not whole, since host "3"`},
		{req: api.ListRequest{Labels: map[string]string{"a=b": "c"}}, text: "cannot hold '='"},
	} {
		c, _ := playing(t, tt.pages...)
		var ids []string
		var errs []error
		for s, err := range c.Sessions(t.Context(), tt.req) {
			ids = append(ids, s.SessionID)
			if err != nil {
				errs = append(errs, err)
			}
		}
		if strings.Join(ids, "") != tt.ids || len(errs) != 1 || !strings.Contains(errs[0].Error(), tt.text) {
			t.Errorf("%+v: got %q, %v", tt, ids, errs)
		}
	}
}

func TestAListFetchesOnlyWhatTheLoopReaches(t *testing.T) {
	c, requests := playing(t, sessionPage("1", "b"), sessionPage("2", "c"))
	for s, err := range c.Sessions(t.Context(), api.ListRequest{Labels: map[string]string{"k": "v&"}, Limit: 1, Cursor: "a"}) {
		if err != nil || s.SessionID == "2" {
			break
		}
	}
	if got := requests(); got != "GET /sessions?cursor=a&label=k%3Dv%26&limit=1, GET /sessions?cursor=b&label=k%3Dv%26&limit=1" {
		t.Error(got)
	}
}

func TestAnUnnamedSnapshotThatCannotBeDeletedIsReported(t *testing.T) {
	c, requests := playing(t, `{"snapshot_id":"abc"}`)
	_, err := c.Session("s").SnapshotWith(t.Context(), api.SnapshotRequest{Name: "base"})
	if !errors.Is(err, client.ErrNameIgnored) || !strings.Contains(err.Error(), "abc is left") {
		t.Errorf("got %v", err)
	}
	if got := requests(); got != "POST /sessions/s/snapshots, DELETE /snapshots/abc" {
		t.Error(got)
	}
}

func TestOnlyAnIDRoutesARun(t *testing.T) {
	id := strings.Repeat("1", 33)
	for snapshot, want := range map[string]string{"1st": "POST /run", id: "POST /run?near=" + id} {
		c, requests := playing(t, "{}")
		_, err := c.RunOnce(t.Context(), api.OneShotRequest{Snapshot: snapshot})
		if got := requests(); err != nil || got != want {
			t.Errorf("%s: %s, %v", snapshot, got, err)
		}
	}
}
