//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// TestBesideTheRelease times this daemon and the released one on the same runtime and image. They take many
// short turns, so that both meet the same changes in the machine's speed.
func TestBesideTheRelease(t *testing.T) {
	old := harness.New(t, defaultPool)
	old.UseRelease()
	old.Start()
	sides := []service{serviceOf(t, harness.Start(t, defaultPool)), serviceOf(t, old)}
	row := func(what string, rounds int, turn func(service) times) {
		var all [2]times
		var won int
		awaitIdleHost(t)
		for n := range samples(rounds) {
			var round [2]times
			for _, i := range []int{n % 2, 1 - n%2} {
				round[i] = turn(sides[i])
				all[i] = append(all[i], round[i]...)
			}
			if round[0].median() < round[1].median() {
				won++
			}
		}
		now, then := all[0].median(), all[1].median()
		releases.add(what, fmt.Sprintf("%.1f | %.1f | %.2f | %d of %d", now, then, then/now, won, samples(rounds)))
	}

	sessions := map[service]sandbox{}
	for _, side := range sides {
		side.awaitPool()
		sessions[side] = side.sandbox()
		side.awaitPool()
	}
	for _, c := range calls(t) {
		rounds, each := 40, 20
		if c.between != nil {
			rounds, each = 12, 1
		} else if c.n < 100 {
			rounds, each = 12, 8
		}
		row(c.what, rounds, func(s service) times {
			time.Sleep(50 * time.Millisecond) // The other side's spare may be on its way.
			return c.measure(each, sessions[s])
		})
	}
	settled := func(s service, ts times) times {
		s.awaitPool()
		return ts
	}
	row("create, from the pool", 8, func(s service) times { return settled(s, creates(2, settle, s.sandbox)) })
	row("create, write, awk, pandas, delete", 6, func(s service) times { return settled(s, measure(1, nil, func() { story(s.sandbox) })) })
	row("create, exec, delete from 4 callers: the time between sessions", 3, func(s service) times {
		return settled(s, times{time.Duration(float64(time.Second) / jobsPerSecond(t, 5*time.Second, func(int) { s.lifetime() }))})
	})

	for _, side := range sides {
		side.daemon.Set("SANDBOX_POOL_SIZE=0")
		side.daemon.Restart()
	}
	row("create with the pool off", 16, func(s service) times { return creates(1, settle, s.sandbox) })

	sides[0].daemon.Set(harness.WithTemplates)
	sides[0].daemon.Restart()
	sides[0].daemon.AwaitTemplate()
	const copies = 8
	row("the same from a template, where the release boots", copies, func(s service) times {
		defer awaitIdleHost(t)
		return creates(1, settle, func() sandbox { return pythonUser{s.sandbox()} })
	})
	sides[0].expectRestored(samples(copies))
	row("that, then write, awk, pandas, delete", 3, func(s service) times {
		defer awaitIdleHost(t)
		return measure(1, nil, func() { story(s.sandbox) })
	})
}
