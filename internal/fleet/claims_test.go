package fleet

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// host makes one thing for each claim that finds none.
type host struct {
	claims Claims
	peers  Peers
	made   sync.Map // by key
	down   atomic.Bool
}

func (h *host) holds(key string) func() bool {
	return func() bool { _, ok := h.made.Load(key); return ok }
}

// startHosts gives the hosts 2 to 4.
func startHosts(t *testing.T) []*host {
	hosts, addresses := []*host{{}, {}, {}}, []string{}
	for i, h := range hosts {
		addresses = append(addresses, serve(t, asNode(fmt.Sprint(i+2), func(w http.ResponseWriter, r *http.Request) {
			if h.down.Load() {
				panic(http.ErrAbortHandler)
			}
			key, q := r.URL.Path[1:], Inquiry{Note: r.FormValue("note") == "true", Absent: strings.Fields(r.FormValue("absent"))}
			_ = json.NewEncoder(w).Encode(h.claims.Report(KeyOf("", key), q, h.holds(key)))
		})))
	}
	for i, h := range hosts {
		h.peers = peersAt(t, "", addresses...).Without([]string{fmt.Sprint(i + 2)})
	}
	return hosts
}

// create says what came of a request, for which the host may have no room.
func (h *host) create(t *testing.T, key string, room bool) string {
	claim, err := h.claims.Claim(t.Context(), KeyOf("", key), h.peers, h.holds(key), func(q Inquiry) Question {
		return Question{Method: http.MethodGet, Target: fmt.Sprintf("/%s?note=%t&absent=%s", key, q.Note, strings.Join(q.Absent, "+"))}
	})
	if err != nil {
		return string(api.CodeOf(err))
	}
	defer claim.Release()
	switch {
	case claim.Held:
		return "found"
	case !room:
		return "full"
	}
	h.made.Store(key, true)
	return "made"
}

func TestRacingClaimsMakeOneThing(t *testing.T) {
	hosts := startHosts(t)
	for key := range 20 {
		outcomes := make([]string, 6)
		var racing sync.WaitGroup
		for i := range outcomes {
			racing.Go(func() { outcomes[i] = hosts[i%3].create(t, fmt.Sprint(key), true) })
		}
		racing.Wait()
		if all := fmt.Sprint(outcomes); strings.Count(all, "made") != 1 || strings.Count(all, "found") != 5 {
			t.Fatal(all)
		}
	}
}

func TestAKeyWaitsOnlyForAHostThatMayHoldIt(t *testing.T) {
	hosts := startHosts(t)
	const none = -1
	for i, step := range []struct {
		down, at int
		key      string
		room     bool
		want     string
	}{
		{none, 2, "old", true, "made"},
		{2, 0, "old", true, "peer_unavailable"},
		{2, 1, "old", true, "peer_unavailable"},
		{1, 0, "old", true, "found"},
		{2, 0, "new", false, "full"},
		{2, 1, "new", true, "made"},
		{2, 0, "new", true, "found"},
		{1, 2, "new", true, "peer_unavailable"}, // Host 0 has heard of it.
		{2, 0, "late", false, "full"},
		{none, 2, "late", true, "made"},
		{2, 0, "late", true, "peer_unavailable"},
	} {
		for n, h := range hosts {
			h.down.Store(n == step.down)
		}
		if got := hosts[step.at].create(t, step.key, step.room); got != step.want {
			t.Errorf("step %d, %+v: got %s", i, step, got)
		}
	}
}

func TestNotesAreBounded(t *testing.T) {
	var n notes
	n.add(KeyOf("modest", "1"), make([]string, 100))
	for i := range maxNotes + 1 {
		n.add(KeyOf("greedy", fmt.Sprint(i)), nil)
	}
	if len(n.byKey) != maxNotes {
		t.Errorf("%d notes", len(n.byKey))
	}
	if absent, tried := n.remove(KeyOf("modest", "1")); !tried || len(absent) != maxAbsent || len(n.byOwner) != 1 {
		t.Errorf("another owner's note: kept %t, with %d hosts, and %d owners are left", tried, len(absent), len(n.byOwner))
	}
	for key, want := range map[string]bool{"1": false, "2": true} {
		if _, tried := n.remove(KeyOf("greedy", key)); tried != want {
			t.Errorf("key %s is remembered: %t", key, tried)
		}
	}
}

func TestAPeerThatAnswersOnlyProbesHoldsUpOnlyTheFirstClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stalls atomic.Bool
		peers := peersAt(t, "", "http://stalled.invalid")
		defer peers[0].transport.CloseIdleConnections()
		peers[0].transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				for requests := bufio.NewReader(far); ; {
					if r, err := http.ReadRequest(requests); err != nil {
						return
					} else if r.URL.Path == probePath || !stalls.Load() {
						fmt.Fprint(far, "HTTP/1.1 200 OK\r\nSandbox-Node: 2\r\nContent-Length: 2\r\n\r\n{}")
					}
				}
			}()
			return near, nil
		}
		h := host{peers: peers}
		for i, want := range []time.Duration{quickTimeout, recheckWait, recheckWait, 0, quickTimeout} {
			stalls.Store(want > 0)
			began := time.Now()
			if got := h.create(t, fmt.Sprint(i), true); got != "made" || time.Since(began) != want {
				t.Errorf("claim %d: %s after %v, want %v", i, got, time.Since(began), want)
			}
		}
	})
}
