package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func background(t *testing.T, s *client.Session, command string) *client.Process {
	t.Helper()
	return given(s.Start(t.Context(), api.ExecRequest{Command: command}))(t)
}

// awaitEnd gives the status and exit code of a process, as in "exited 0".
func awaitEnd(t *testing.T, p *client.Process) string {
	t.Helper()
	var state api.Process
	eventually(t, "the process to end", func() bool {
		state = given(p.Get(t.Context()))(t)
		return !state.Running
	})
	return fmt.Sprint(state.Status, " ", *state.ExitCode)
}

func TestProcessTakesInputAndSignals(t *testing.T) {
	t.Parallel()
	s, ctx := start(t).Session(), t.Context()
	timed := given(s.API.Start(ctx, api.ExecRequest{Argv: []string{"sleep", "600"}, TimeoutSeconds: 1}))(t)

	p := background(t, s.API, "cat; echo bye >&2; exit 4")
	check(t, p.WriteStdin(ctx, []byte("one "), false))
	check(t, p.WriteStdin(ctx, []byte("two"), false))
	// Offsets count both pipes, which have no order between them, so stderr waits for stdout.
	eventually(t, "its stdout", func() bool { return given(p.Output(ctx, 0))(t).Stdout == "one two" })
	check(t, p.WriteStdin(ctx, nil, true))
	equal(t, "its end", awaitEnd(t, p), "exited 4")
	output := given(p.Output(ctx, 0))(t)
	equal(t, "its output", fmt.Sprint(output.Stdout, "|", output.Stderr, output.NextOffset, output.Truncated), "one two|bye\n11 false")
	equal(t, "from an offset", given(p.Output(ctx, 4))(t).Stdout, "two")
	refusedAs(t, "input after the end", p.WriteStdin(ctx, []byte("x"), false), api.CodeStdinClosed)
	check(t, p.Signal(ctx, "KILL"))

	family := background(t, s.API, "setsid sleep 901 & sleep 902")
	s.Until("pgrep -fx 'sleep 901' && pgrep -fx 'sleep 902'")
	refusedAs(t, "an unknown signal", family.Signal(ctx, "NOPE"), api.CodeInvalidRequest)
	check(t, family.Signal(ctx, "TERM"))
	equal(t, "its end", awaitEnd(t, family), "signaled 143")
	s.Until("! pgrep -f '^sleep 90'")

	equal(t, "a missing program", awaitEnd(t, given(s.API.Start(ctx, api.ExecRequest{Argv: []string{"no_such_tool"}}))(t)), "exited 127")
	equal(t, "one with a deadline", awaitEnd(t, timed), "timed_out 124")
	equal(t, "the oldest", given(s.API.Processes(ctx))(t)[0].Command, "sleep 600")
	refusedAs(t, "an unknown process", errorOf(s.API.Process("0123456789abcdef").Get(ctx)), api.CodeProcessNotFound)
	refusedAs(t, "its output", errorOf(s.API.Process("0123456789abcdef").Output(ctx, 0)), api.CodeProcessNotFound)
}

func TestProcessKeepsABoundedTail(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	p := background(t, s.API, "yes | head -c 3000000; echo last")
	equal(t, "its end", awaitEnd(t, p), "exited 0")
	output := given(p.Output(t.Context(), 0))(t)
	equal(t, "next offset and truncated", fmt.Sprint(output.NextOffset, output.Truncated), "3000005 true")
	if kept := len(output.Stdout); kept > api.ProcessTailBytes || kept < api.ProcessTailBytes/2 || !strings.HasSuffix(output.Stdout, "y\nlast\n") {
		t.Errorf("%d bytes are kept, which end in %q", kept, output.Stdout[max(0, kept-20):])
	}
}

func TestProcessesAreCapped(t *testing.T) {
	t.Parallel()
	s, ctx := start(t).Session(), t.Context()
	first := background(t, s.API, "exec sleep 600")
	for range api.MaxProcesses - 1 {
		background(t, s.API, "exec sleep 600")
	}
	s.Do("POST /processes", `{"command":"true"}`).Refused(429, api.CodeLimitReached, "32 background processes")
	check(t, first.Signal(ctx, "KILL"))
	equal(t, "its end", awaitEnd(t, first), "signaled 137")
	background(t, s.API, "true")
	refusedAs(t, "the one that made room", errorOf(first.Get(ctx)), api.CodeProcessNotFound)
}

func TestProcessIsRejoinedAfterARestart(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	p := background(t, unbuffered(t, d, s), `echo before; read word; echo "$word"; exit 5`)

	var seen string
	var offset int64
	follow := func(then func()) (api.Process, error) {
		return p.Follow(patiently(t), offset, func(event api.Event) error {
			seen, offset = seen+event.Data, event.NextOffset
			then()
			return nil
		})
	}
	refusedAs(t, "following through a stop", errorOf(follow(d.Stop)), api.CodeDraining)
	check(t, d.TryStart()) // so that the kill may come during recovery
	d.Kill()
	d.Start()
	equal(t, "the listed process", given(s.API.Processes(t.Context()))(t)[0].ProcessID, p.ID)
	check(t, p.WriteStdin(t.Context(), []byte("after\n"), false))
	equal(t, "exit code", *given(follow(func() {}))(t).ExitCode, 5)
	equal(t, "all output, once", seen, "before\nafter\n")
}
