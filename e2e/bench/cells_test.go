//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestFirstCell(t *testing.T) {
	const goal = 3
	service := serviceOf(t, harness.Start(t, defaultPool))
	service.awaitPool()
	s := service.create(api.CreateRequest{})
	s.write("sales.csv", sales)
	for _, c := range []struct{ what, code, want string }{
		{"`print(1)`", "print(1)", "1\n"},
		{"pandas", workspace["revenue.py"], pandasScripts[0].want},
	} {
		awaitIdleHost(t)
		var script, cell times
		for range samples(15) {
			script = append(script, measure(1, settle, func() { s.python(c.code, c.want) })...)
			cell = append(cell, measure(1, settle, func() {
				result, err := s.api.Run(t.Context(), api.RunRequest{Code: c.code, Context: "new"})
				s.expect(result, err, c.want)
			})...)
			check(t, s.api.DeleteContext(t.Context(), "new"))
		}
		ratio := cell.median() / script.median()
		figure("A new context's first cell beside a warm `run`, "+c.what,
			fmt.Sprintf("%.1f ms and %.1f ms: %.1f times", cell.median(), script.median(), ratio),
			fmt.Sprintf("%d times%s", goal, missed(ratio > goal)))
	}
}
