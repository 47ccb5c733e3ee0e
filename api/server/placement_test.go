package server

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func keyedCreate(key int) string {
	return withHeader(head("POST /sessions", 0), fmt.Sprintf("%s: %032d", idempotencyHeader, key))
}

func refuseWith(w http.ResponseWriter, code api.Code) {
	w.WriteHeader(statuses[code])
	_ = json.NewEncoder(w).Encode(api.Errorf(code, "there"))
}

func TestAKeyedCreateIsToldToWaitForAnAbsentPeer(t *testing.T) {
	h := startFirstHost(t, refusing(api.CodeDraining), func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != claimsPath {
			t.Error("a host that missed the claim was sent the create")
		}
		panic(http.ErrAbortHandler)
	})
	if got := h.ask(keyedCreate(1)); !strings.Contains(got.text, "peer_unavailable") || got.Header.Get("Retry-After") == "" {
		t.Errorf("got %s with %v", got.text, got.Header)
	}
}

func TestAKeyThatMadeNothingWaitsForNoHost(t *testing.T) {
	var down, dies atomic.Bool
	// The other peer keeps notes as a daemon does.
	other := startFirstHost(t, refusing(api.CodeTooManySessions), nil)
	noter := New(other, slog.New(slog.DiscardHandler))
	h := startFirstHost(t, refusing(api.CodeTooManySessions),
		func(w http.ResponseWriter, r *http.Request) {
			switch {
			case down.Load(), dies.Load() && r.URL.Path != claimsPath:
				panic(http.ErrAbortHandler)
			case r.URL.Path == claimsPath:
				fmt.Fprint(w, "{}")
			default:
				refuseWith(w, api.CodeTooManySessions)
			}
		},
		func(w http.ResponseWriter, r *http.Request) {
			r.Header.Set("Sandbox-Hop", "0")
			reply := httptest.NewRecorder()
			noter.ServeHTTP(reply, r)
			w.WriteHeader(reply.Code)
			_, _ = reply.Body.WriteTo(w)
		})
	h.expect(keyedCreate(1), 429, "too_many_sessions")
	dies.Store(true)
	h.expect(keyedCreate(2), 502, "may have run")
	down.Store(true)
	h.expect(keyedCreate(1), 429, "too_many_sessions")
	h.expect(keyedCreate(2), 503, "may have what this Idempotency-Key made")
}

func TestACreateFollowsANameThatMoves(t *testing.T) {
	var holder, moves atomic.Int32
	peer := func(node int32) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodGet && holder.Load() == node:
				fmt.Fprintf(w, `{"snapshot_id":%q}`, remoteLongID)
			case r.Method == http.MethodGet:
				fmt.Fprint(w, "{}")
			case moves.Add(-1) >= 0:
				holder.Store(5 - node)
				refuseWith(w, api.CodeSnapshotNotFound)
			default:
				fmt.Fprint(w, "made on ", node)
			}
		}
	}
	s := newRecorder()
	secret, _ := giveKey(t, s)
	h := startFirstHost(t, s, peer(2), peer(3))
	const body = `{"snapshot":"base"}`
	fromName := strings.Replace(head("POST /sessions", len(body)), testToken, secret, 1) + body
	holder.Store(2)
	moves.Store(1)
	h.expect(fromName, 200, "made on 3")
	moves.Store(2)
	h.expect(fromName, 404, "snapshot_not_found")
}

// namer makes a snapshot whose caller hangs up just then.
type namer struct {
	firstHost
	hangUp func()
}

func (n namer) SnapshotWith(ctx context.Context, _ string, req api.SnapshotRequest) (api.Snapshot, error) {
	n.hangUp()
	return n.NamedSnapshot(ctx, req.Name)
}

func (namer) NamedSnapshot(_ context.Context, name string) (api.Snapshot, error) {
	return api.Snapshot{SnapshotID: "0" + testID + testID, Name: name, CreatedAt: time.Now()}, nil
}

func TestANameIsTakenEvenIfItsCallerHangsUp(t *testing.T) {
	var taken atomic.Bool
	s := newRecorder()
	secret, _ := giveKey(t, s)
	h := startFirstHost(t, s, func(w http.ResponseWriter, r *http.Request) {
		taken.Store(r.Method == http.MethodDelete)
		fmt.Fprintf(w, `{"snapshot_id":%q}`, remoteLongID)
	})
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	r := request(t, "POST "+session+"/snapshots", `{"name":"base"}`).WithContext(ctx)
	r.Header.Set("Authorization", "Bearer "+secret)
	if New(namer{h, hangUp}, slog.New(slog.DiscardHandler)).ServeHTTP(httptest.NewRecorder(), r); !taken.Load() {
		t.Error("the older snapshot keeps the name")
	}
}
