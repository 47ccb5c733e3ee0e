//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// TestBesideTheRelease times this daemon and the released one on the same runtime and image. They take many
// short turns, so that both meet the same changes in the machine's speed. A process or a sandbox can be a
// little faster than its twin for all its life, so each side has two daemons and several sessions.
func TestBesideTheRelease(t *testing.T) {
	var rows pairedRows
	for _, first := range []int{today, released} {
		t.Run([]string{"today's starts first", "the release starts first"}[first], func(t *testing.T) {
			p := &pair{t: t, rows: &rows}
			for _, side := range bothSides(first) {
				d := harness.New(t, defaultPool)
				if side == released {
					d.UseRelease()
				}
				d.Start()
				p.sides[side] = serviceOf(t, d)
			}
			for n := range samples(sessionsOfADaemon) {
				p.calls(first + n)
			}
			p.lifetimes()
			p.boots()
		})
	}
	for _, row := range rows {
		now, then := row.all[today].median(), row.all[released].median()
		releases.add(row.what, fmt.Sprintf("%.1f | %.1f | %.2f | %d of %d", now, then, then/now, row.won, row.turns))
	}
}

// The two sides.
const today, released = 0, 1

const sessionsOfADaemon = 4

// bothSides gives both sides, with another one first for each n.
func bothSides(n int) []int { return []int{n % 2, 1 - n%2} }

type pairedRow struct {
	what string
	all  [2]times
	// won counts the turns in which today's side had the lower median.
	won, turns int
}

type pairedRows []*pairedRow

func (rows *pairedRows) named(what string) *pairedRow {
	at := slices.IndexFunc(*rows, func(row *pairedRow) bool { return row.what == what })
	if at < 0 {
		at, *rows = len(*rows), append(*rows, &pairedRow{what: what})
	}
	return (*rows)[at]
}

// pair is a daemon of each side.
type pair struct {
	t     *testing.T
	sides [2]service
	rows  *pairedRows
}

// take adds that many turns to a row.
func (p *pair) take(what string, turns int, turn func(service) times) {
	row := p.rows.named(what)
	awaitIdleHost(p.t)
	for range samples(turns) {
		var taken [2]times
		for _, side := range bothSides(row.turns) {
			taken[side] = turn(p.sides[side])
			row.all[side] = append(row.all[side], taken[side]...)
		}
		if row.turns++; taken[today].median() < taken[released].median() {
			row.won++
		}
	}
}

// calls times the single calls in a new session of each side.
func (p *pair) calls(n int) {
	sessions := map[service]sandbox{}
	for _, side := range bothSides(n) {
		s := p.sides[side]
		s.awaitPool()
		sessions[s] = s.sandbox()
		defer sessions[s].delete()
	}
	for _, s := range p.sides {
		s.awaitPool()
	}
	for _, c := range calls(p.t) {
		turns, each := 8, 15
		if c.between != nil {
			turns, each = 3, 1
		} else if c.n < 100 {
			turns, each = 2, 6
		}
		p.take(c.what, turns, func(s service) times {
			time.Sleep(50 * time.Millisecond) // The other side's spare may be on its way.
			return c.measure(each, sessions[s])
		})
	}
}

func (p *pair) lifetimes() {
	settled := func(s service, ts times) times {
		s.awaitPool()
		return ts
	}
	p.take("create, from the pool", 4, func(s service) times { return settled(s, creates(2, settle, s.sandbox)) })
	p.take("create, write, awk, pandas, delete", 3, func(s service) times { return settled(s, measure(1, nil, func() { story(s.sandbox) })) })
	p.take("create, exec, delete from 4 callers: the time between sessions", 2, func(s service) times {
		return settled(s, times{time.Duration(float64(time.Second) / jobsPerSecond(p.t, 4*time.Second, func(int) { s.lifetime() }))})
	})
}

func (p *pair) boots() {
	for _, s := range p.sides {
		s.daemon.Set("SANDBOX_POOL_SIZE=0")
		s.daemon.Restart()
	}
	p.take("create with the pool off", 12, func(s service) times { return creates(1, settle, s.sandbox) })

	ours := p.sides[today]
	ours.daemon.Set(harness.WithTemplates)
	ours.daemon.Restart()
	ours.daemon.AwaitTemplate()
	const copies = 4
	p.take("the same from a template, where the release boots", copies, func(s service) times {
		defer awaitIdleHost(p.t)
		return creates(1, settle, func() sandbox { return pythonUser{s.sandbox()} })
	})
	ours.expectRestored(samples(copies))
	p.take("that, then write, awk, pandas, delete", 2, func(s service) times {
		defer awaitIdleHost(p.t)
		return measure(1, nil, func() { story(s.sandbox) })
	})
}
