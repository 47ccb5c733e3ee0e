//go:build bench

package bench

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// probedAfter is a silence after which a peer is probed before it is sent anything.
const probedAfter = 1200 * time.Millisecond

func TestForwardedExec(t *testing.T) {
	const goal = 1.3
	nodes := harness.StartPeers(t, 2)
	atOwner := serviceOf(t, nodes[0]).create(api.CreateRequest{})
	atPeer := session{t, serviceOf(t, nodes[1]).client.Session(atOwner.api.ID)}
	awaitIdleHost(t)
	calls := 0
	for _, row := range []struct {
		how   string
		n     int
		pause time.Duration
	}{{"", 400, 0}, {", 1.2 s apart", 20, probedAfter}} {
		var direct, forwarded times
		pause := func() { time.Sleep(row.pause) }
		for range samples(row.n) { // They take turns, so that a change in the machine's load meets both.
			direct = append(direct, measure(1, pause, func() { atOwner.exec("true", "") })...)
			forwarded = append(forwarded, measure(1, pause, func() { atPeer.exec("true", "") })...)
		}
		calls += len(forwarded)
		if n := nodes[1].Metric(`forwarded_total{peer="1",status="200"}`); n < float64(calls-1) { // The last may be uncounted yet.
			t.Errorf("%g of %d calls were forwarded", n, calls)
		}
		figure("exec `true` through a peer beside a direct one"+row.how, beside(forwarded, direct),
			fmt.Sprintf("%g times%s", goal, missed(forwarded.median()/direct.median() > goal)))
	}
}

func TestKeyedCreateInAFleet(t *testing.T) {
	s := serviceOf(t, harness.StartPeers(t, 2, defaultPool)[0])
	create := func(key string) times {
		return creates(1, func() { s.awaitPool(); time.Sleep(probedAfter) }, func() sandbox { return s.create(api.CreateRequest{IdempotencyKey: key}) })
	}
	var plain, keyed times
	for range samples(20) {
		plain, keyed = append(plain, create("")...), append(keyed, create(rand.Text()+rand.Text())...)
	}
	figure("create from the pool with an `Idempotency-Key` beside one without, with one idle peer", beside(keyed, plain), "")
}

func beside(a, b times) string {
	return fmt.Sprintf("%.1f ms and %.1f ms: %.2f times", a.median(), b.median(), a.median()/b.median())
}
