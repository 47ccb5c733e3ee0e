package ingress

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

func TestNoCallerLaneOrPeerKeepsAnotherOut(t *testing.T) {
	b, r := NewBudget(&config.Settings{}), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	var all []*Exchange
	fill := func(owner, kind, node string) (n int) {
		for ; n < 100*MinRequests; n++ {
			x := b.Begin(nil, r)
			x.Owner, all = owner, append(all, x)
			if x.AdmitForPeer(kind, node, fmt.Sprint(n)) != nil {
				break
			}
		}
		return n
	}
	got := []int{fill("a", "calls", "2"), fill("b", "calls", "2"), fill("c", "calls", "2"), fill("a", "streams", "2"), fill("a", "calls", "3")}
	if fmt.Sprint(got) != "[2048 256 256 2048 2048]" {
		t.Errorf("admitted %v", got)
	}
	for _, x := range all {
		x.Release()
	}
	if len(b.queues) > 0 {
		t.Errorf("%d queues are left", len(b.queues))
	}
}
