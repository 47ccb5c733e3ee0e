//go:build stress

package stress

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// inContext is a session whose variables must outlast every fault.
func inContext(ctx context.Context, r *run, rng *rand.Rand) error {
	return r.with(ctx, api.CreateRequest{}, func(s *session) error {
		s.variables = map[string]int{}
		for range 2 {
			if err := s.work(ctx, rng); err != nil {
				return err
			}
		}
		return nil
	})
}

// anyContext gives half of the sessions a context.
func anyContext(rng *rand.Rand) map[string]int {
	if rng.IntN(2) == 0 {
		return nil
	}
	return map[string]int{}
}

// useContext sets new variables, and reads all that were acknowledged. A cell takes a while, so
// that some are running when the daemon is killed.
func (s *session) useContext(ctx context.Context, rng *rand.Rand) error {
	if s.variables == nil {
		return nil
	}
	for range 1 + rng.IntN(3) {
		name, value := fmt.Sprint("v", len(s.variables)), rng.IntN(1<<30)
		terms, sum := name, value
		for earlier, n := range s.variables {
			terms, sum = terms+" + "+earlier, sum+n
		}
		code := fmt.Sprintf("import time; time.sleep(%.2f); %s = %d; print(%s)", rng.Float64()/4, name, value, terms)
		err := s.do(ctx, call{name: "cell " + code, deadline: commandDeadline(callSeconds, s.cpus), send: func(ctx context.Context) error {
			return prints(fmt.Sprintln(sum)).of(s.api.Run(ctx, api.RunRequest{Context: "main", Code: code, TimeoutSeconds: callSeconds}))
		}})
		if err != nil {
			return err
		}
		s.variables[name] = value
		s.cells.Add(1)
	}
	return nil
}
