//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestForwardedExec(t *testing.T) {
	const goal = 1.3
	nodes := harness.StartPeers(t, 2)
	atOwner := serviceOf(t, nodes[0]).create(api.CreateRequest{})
	atPeer := session{t, serviceOf(t, nodes[1]).client.Session(atOwner.api.ID)}
	awaitIdleHost(t)
	var direct, forwarded times
	for range samples(400) { // They take turns, so that a change in the machine's load meets both.
		direct = append(direct, measure(1, nil, func() { atOwner.exec("true", "") })...)
		forwarded = append(forwarded, measure(1, nil, func() { atPeer.exec("true", "") })...)
	}
	if n := nodes[1].Metric(`forwarded_total{peer="1",status="200"}`); n < float64(len(forwarded)-1) { // The last may be uncounted yet.
		t.Errorf("%g of %d calls were forwarded", n, len(forwarded))
	}
	ratio := forwarded.median() / direct.median()
	figure("exec `true` through a peer beside a direct one",
		fmt.Sprintf("%.1f ms and %.1f ms: %.2f times", forwarded.median(), direct.median(), ratio),
		fmt.Sprintf("%g times%s", goal, missed(ratio > goal)))
}
