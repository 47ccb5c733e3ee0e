//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// turns is how often each side is measured for a row, so that both meet the same changes in the machine's speed.
const turns = 3

// TestBesideTheRelease times this daemon and the released one in turn, on the same runtime and image.
func TestBesideTheRelease(t *testing.T) {
	old := harness.New(t, defaultPool)
	old.UseRelease()
	old.Start()
	sides := []service{serviceOf(t, harness.Start(t, defaultPool)), serviceOf(t, old)}
	row := func(what string, turn func(service) times) {
		var all [2]times
		for n := range samples(turns) {
			for _, i := range []int{n % 2, 1 - n%2} {
				awaitIdleHost(t)
				all[i] = append(all[i], turn(sides[i])...)
			}
		}
		now, then := all[0].median(), all[1].median()
		releases.add(what, fmt.Sprintf("%.1f | %.1f | %.2f", now, then, then/now))
	}

	sessions := map[service]sandbox{}
	for _, side := range sides {
		side.awaitPool()
		sessions[side] = side.sandbox()
		side.awaitPool()
	}
	for _, c := range calls(t) {
		row(c.what, func(s service) times { return c.measure(c.n/turns, sessions[s]) })
	}
	row("create, from the pool", func(s service) times { return creates(2, s.awaitPool, s.sandbox) })
	row("create, write, awk, pandas, delete", func(s service) times { return measure(2, s.awaitPool, func() { story(s.sandbox) }) })
	row("create, exec, delete from 4 callers: the time between sessions", func(s service) times {
		s.awaitPool()
		return times{time.Duration(float64(time.Second) / jobsPerSecond(t, 5*time.Second, func(int) { s.lifetime() }))}
	})

	for _, side := range sides {
		side.daemon.Set("SANDBOX_POOL_SIZE=0")
		side.daemon.Restart()
	}
	row("create with the pool off", func(s service) times { return creates(3, settle, s.sandbox) })

	sides[0].daemon.Set(harness.WithTemplates)
	sides[0].daemon.Restart()
	sides[0].daemon.AwaitTemplate()
	row("the same from a template, where the release boots", func(s service) times { return creates(3, settle, s.sandbox) })
	sides[0].expectRestored(samples(turns) * samples(3))
	row("that, then write, awk, pandas, delete", func(s service) times { return measure(1, nil, func() { story(s.sandbox) }) })
}
