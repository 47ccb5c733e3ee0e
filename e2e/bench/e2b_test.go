//go:build bench

package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// startCaller runs a program that does a step for each line of its input, checks the answer, and
// prints the milliseconds that the step took.
func startCaller(t *testing.T, env []string, argv ...string) func(step string) time.Duration {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(harness.Checkout(), "e2e", "bench", "testdata"), env, os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test has killed it.
	lines := bufio.NewReader(out)
	return func(step string) time.Duration {
		var ms float64
		_, _ = fmt.Fprintln(in, step) // If it has ended, the read says so.
		_, err := fmt.Fscanln(lines, &ms)
		check(t, err)
		return time.Duration(ms * float64(time.Millisecond))
	}
}

// TestE2B has E2B's SDK and our Python client take turns, with sessions of the same kind.
func TestE2B(t *testing.T) {
	const goal = 1.5
	d := harness.Start(t, defaultPool).Key("team")
	defer d.AdoptAll()
	callers := []func(string) time.Duration{
		startCaller(t, append(d.E2BEnv(), "SDK="+harness.E2BSDK(t, "current")), "node", "sdk_steps.mjs"),
		startCaller(t, []string{
			"LLM_SANDBOX_URL=http://" + d.Address, "LLM_SANDBOX_TOKEN=" + d.Token,
			"PYTHONPATH=" + filepath.Join(harness.Checkout(), "api", "python"), "PYTHONDONTWRITEBYTECODE=1",
		}, "/usr/bin/python3", "client_steps.py"),
	}
	row := func(what, step string, n int, between func()) {
		var all [2]times
		for round := -2; round < samples(n); round++ { // The first two fill the pool, and load each caller's code.
			for i, caller := range callers {
				if between(); round < 0 {
					caller(step)
				} else {
					all[i] = append(all[i], caller(step))
				}
			}
		}
		ratio := all[0].median() / all[1].median()
		figure(what+", through E2B's SDK and through our Python client",
			fmt.Sprintf("%.1f ms and %.1f ms: %.2f times", all[0].median(), all[1].median(), ratio),
			fmt.Sprintf("%g times%s", goal, missed(ratio > goal)))
	}
	row("A create from the pool with a first command", "create", 10, func() {
		harness.Eventually(t, "a warm pool", func() bool { s := d.Status(); return s.PoolWarm == s.PoolReady })
		awaitIdleHost(t)
	})
	row("A cell that prints a sum", "cell", 100, func() { time.Sleep(20 * time.Millisecond) })
	row("A cell that gives a DataFrame", "frame", 40, func() { time.Sleep(20 * time.Millisecond) })
}
