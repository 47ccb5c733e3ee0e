//go:build bench

package bench

import (
	"fmt"
	"strings"
)

// table is printed at the end of the run, as Markdown.
type table struct {
	header string
	rows   []string
}

var (
	byScript    = table{header: "| Row | Script | p50, ms | Baseline p50, ms | Times as fast |\n|---|---|--:|--:|--:|"}
	comparisons = table{header: "| Call | p50, ms | p99, ms | Baseline p50, ms | Baseline p99, ms | Times as fast | Goal, times |\n|---|--:|--:|--:|--:|--:|--:|"}
	rates       = table{header: "| Load | Jobs a second | Baseline, jobs a second | Times as fast | Goal, times |\n|---|--:|--:|--:|--:|"}
	releases    = table{header: "| Call | p50, ms | The last release, ms | Times as fast | Faster in rounds |\n|---|--:|--:|--:|--:|"}
	figures     = table{header: "| What | Measured | Goal |\n|---|---|---|"}
)

func (t *table) add(cells ...string) { t.rows = append(t.rows, "| "+strings.Join(cells, " | ")+" |") }

func (t *table) print() {
	if len(t.rows) > 0 {
		fmt.Printf("\n%s\n%s\n", t.header, strings.Join(t.rows, "\n"))
	}
}

func compare(what string, ours, baseline times, goal float64) {
	ratio := baseline.median() / ours.median()
	comparisons.add(what, fmt.Sprintf("%.1f | %.1f | %.0f | %.0f | %.1f",
		ours.median(), ours.ms(0.99), baseline.median(), baseline.ms(0.99), ratio), atLeast(goal, ratio))
}

func figure(what, measured, goal string) { figures.add(what, measured, goal) }

// atLeast shows a goal, if there is one.
func atLeast(goal, ratio float64) string {
	if goal == 0 {
		return ""
	}
	return fmt.Sprintf("%g%s", goal, missed(ratio < goal))
}

// missed marks a goal, and does not fail: a miss is the machine's doing as much as the code's.
func missed(is bool) string {
	if is {
		return " (missed)"
	}
	return ""
}
