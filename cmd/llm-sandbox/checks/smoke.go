package checks

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// Smoke creates a session, runs Python in it and deletes it.
func Smoke(ctx context.Context, public *client.Client, to Reporter) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	timed := func(name string, step func() (string, error)) Outcome {
		return report(to, name, func() Finding {
			began := time.Now()
			detail, err := step()
			return judged(detail+" in "+time.Since(began).Round(time.Millisecond).String(), err)
		})
	}
	s := new(subject)
	if timed("create", func() (_ string, err error) {
		if s.Session, err = public.Create(ctx, api.CreateRequest{}); err != nil {
			return "", err
		}
		return "session " + s.ID, nil
	}) != Passed {
		return
	}
	timed("run Python", func() (string, error) {
		result, err := s.python(ctx, "print(6 * 7)")
		if err == nil && (result.ExitCode != 0 || result.Stdout != "42\n") {
			err = unexpected(result)
		}
		return "6 * 7 gave 42", err
	})
	timed("delete", func() (string, error) { return "done", discard(ctx, s.Session) })
}
