package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestBusySessionsKeepNoOtherWaiting(t *testing.T) {
	t.Parallel()
	d := start(t)
	ctx, hangUp := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	defer calls.Wait()
	defer hangUp()
	sleep := func(s *harness.Session) {
		calls.Go(func() { _, _ = s.API.Exec(ctx, api.ExecRequest{Command: "sleep 600", TimeoutSeconds: 600}) })
	}
	first, second, quiet := d.Create(lean), d.Create(lean), d.Create(lean)
	for range 16 {
		sleep(first)
		sleep(second)
	}
	eventually(t, "the commands to run", func() bool { return d.Status().CallsInFlight >= 28 })
	first.Write("beside its own commands", "")
	quiet.Exec("echo served").Prints("served\n")
}

func TestABusyKeyKeepsNoOtherWaiting(t *testing.T) {
	t.Parallel()
	const slots, requests = 4, 256 // of one session, running or waiting
	d := start(t, fmt.Sprint("SANDBOX_MAX_CONCURRENCY=", slots))
	busy, quiet := d.Key("busy"), d.Key("quiet").Create(lean)
	ctx, hangUp := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	defer calls.Wait()
	defer hangUp()
	var refused atomic.Int64
	for _, s := range []*harness.Session{busy.Create(lean), busy.Create(lean)} {
		for range requests + 1 {
			calls.Go(func() {
				if _, err := s.API.Exec(ctx, api.ExecRequest{Command: "sleep 600", TimeoutSeconds: 600}); api.CodeOf(err) == api.CodeOverloaded {
					refused.Add(1)
				}
			})
		}
	}
	eventually(t, "the slots and the queue to be full", func() bool { return refused.Load() == 2 && d.Status().CallsInFlight == slots })
	busy.Create(lean).Do("POST /exec", `{"command":"true"}`).Refused(503, api.CodeOverloaded)
	quiet.Exec("echo served").Prints("served\n")
}

func TestABusyKeysSessionsWeighLess(t *testing.T) {
	t.Parallel()
	d := start(t)
	busy, quiet := d.Create(lean), d.Key("quiet").Create(lean)
	goesFirst := func(s *harness.Session) bool { return s.CPUWeight() > 8000 }
	eventually(t, "idle sessions to go first", func() bool { return goesFirst(busy) && goesFirst(quiet) })
	spinning := given(busy.API.Start(t.Context(), api.ExecRequest{Command: "while :; do :; done", TimeoutSeconds: 60}))(t)
	eventually(t, "the busy session to weigh less", func() bool { return !goesFirst(busy) && goesFirst(quiet) })
	busy.Do("POST /processes/"+spinning.ID+"/signal", `{"signal":"KILL"}`).OK()
	eventually(t, "it to go first again", func() bool { return goesFirst(busy) })

	d.Stop()
	check(t, errors.Join(os.Remove(d.KeysFile()), os.Remove(filepath.Join(d.StateDir, "keys-required"))))
	d.Start()
	busy.Do("GET ", "").OK() // The daemon listens before it has recovered its sessions, and answers after.
	equal(t, "the weight once keys are turned off", busy.CPUWeight(), 100)
}

func TestACellsWaitCountsAgainstItsTimeout(t *testing.T) {
	t.Parallel()
	s := start(t).Create(lean)
	evaluate(t, s, "import os, time; n = 1")
	first := make(chan error, 1)
	go func() {
		first <- errorOf(s.API.Run(t.Context(), api.RunRequest{
			Code: "open('begun', 'w').close()\nwhile not os.path.exists('done'): time.sleep(0.05)", Context: "main", TimeoutSeconds: 600,
		}))
	}()
	s.Until("test -e begun")
	second := given(s.API.Run(patiently(t), api.RunRequest{Code: "n = 2", Context: "main", TimeoutSeconds: 1}))(t)
	equal(t, "its status", second.Status, api.StatusTimedOut)
	contains(t, "its stderr", second.Stderr, "never started", "timed out after 1 s")
	s.Write("done", "")
	check(t, <-first)
	equal(t, "a variable that it would have changed", evaluate(t, s, "print(n)"), "1")
}
