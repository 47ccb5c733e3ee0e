package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const outputCap = 1000000

func TestExitCodes(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	result := s.Exec("echo out; echo err >&2; sleep 0.05; exit 124").Ends(api.StatusExited, 124)
	equal(t, "output", result.Stdout+"|"+result.Stderr, "out\n|err\n")
	if result.DurationMS < 50 {
		t.Errorf("duration_ms is %d for a sleep of 50", result.DurationMS)
	}
	s.Exec("kill -9 $$").Ends(api.StatusSignaled, 137)
	s.Exec("kill -TERM $$").Ends(api.StatusSignaled, 143)
	s.Exec("no_such_tool").Ends(api.StatusExited, 127).Complains("no_such_tool: not found")
	s.Exec("yes | head -n 1").Prints("y\n") // SIGPIPE is not left ignored
}

func TestWorkdir(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("pwd; mkdir sub").Prints("/workspace\n")
	for workdir, want := range map[string]string{`"/etc"`: "/etc\n", `"sub"`: "/workspace/sub\n", "null": "/workspace\n"} {
		var result api.Result
		s.Do("POST /exec", `{"command":"pwd","workdir":`+workdir+`}`).OK(&result)
		equal(t, "pwd in "+workdir, result.Stdout, want)
	}
	var result api.Result
	s.Do("POST /exec", `{"command":"echo ran","workdir":"/no/where"}`).OK(&result)
	if result.ExitCode == 0 || result.Stdout != "" || !strings.Contains(result.Stderr, "/no/where") {
		t.Errorf("a missing workdir gave %+v", result)
	}
}

func TestShellSetting(t *testing.T) {
	t.Parallel()
	start(t, "SANDBOX_SHELL=bash").Session().Exec("[[ -n $BASH_VERSION ]] && echo {1..3}").Prints("1 2 3\n")
}

func TestBackgroundJobsLiveOn(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("sleep 300 & echo up").Prints("up\n")
	s.Exec("pgrep -xf 'sleep 300'").OK()

	// After its call has ended, this job prints far more than a pipe holds.
	s.Exec(`(until [ -e go ]; do sleep 0.02; done; seq 500000 && seq 500000 >&2 && touch printed) &`).Prints("")
	s.Exec("touch go").Prints("")
	s.Until("test -e printed")
}

func TestDeadline(t *testing.T) {
	s := start(t, "SANDBOX_MAX_EXEC_SECONDS=1").Session()
	s.Exec("sleep 900 &").OK()

	s.ExecFor(1, "trap '' TERM; (setsid sleep 902 &); sleep 901").Ends(api.StatusTimedOut, 137)
	s.Exec("pgrep -ax sleep | cut -d' ' -f2-").Prints("sleep 900\n")

	result := s.RunFor(1, `import time; print("one"); time.sleep(60)`).Ends(api.StatusTimedOut, 124)
	equal(t, "stdout", result.Stdout, "one\n")

	// The ceiling cuts this one short, and TERM comes first.
	result = s.ExecFor(600, "trap 'echo term; exit 0' TERM; printf partial >&2; sleep 600 & wait").Ends(api.StatusTimedOut, 124)
	equal(t, "stdout", result.Stdout, "term\n")
	own, note, _ := strings.Cut(result.Stderr, "\n")
	if own != "partial" || !strings.Contains(note, "1") || strings.Contains(strings.TrimSpace(note), "\n") {
		t.Errorf("stderr is %q, want the command's own and then one line that names the limit", result.Stderr)
	}
}

func TestHangingUpEndsTheCommand(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_MAX_CONCURRENCY=4").Session()
	for range 5 { // slots that stayed taken would block a later round
		ctx, hangUp := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() {
			_, err := s.API.Exec(ctx, api.ExecRequest{Command: "sleep 600; true", TimeoutSeconds: 600})
			ended <- err
		}()
		s.Until("pgrep -x sleep")
		hangUp()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Fatalf("the call ended with %v", err)
		}
		s.Until("! pgrep -x sleep")
	}
}

func TestOutputIsCapped(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	result := s.Exec("head -c 3000000 /dev/zero; echo small >&2; exit 3").Ends(api.StatusExited, 3)
	equal(t, "truncated", result.Truncated, true)
	equal(t, "bytes of stdout", len(result.Stdout), outputCap)
	equal(t, "stderr", result.Stderr, "small\n")

	result = s.Run(`print("€" * 400000)`).OK()
	equal(t, "truncated", result.Truncated, true)
	equal(t, "stdout is whole characters", result.Stdout == strings.Repeat("€", outputCap/3), true)
}

func TestOutputCapSetting(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_MAX_OUTPUT_BYTES=4").Session()
	equal(t, "truncated at the cap", s.Exec("printf 1234; printf abcd >&2").Truncated, false)
	result := s.Exec("printf 1234; printf abcde >&2")
	equal(t, "output", result.Stdout+result.Stderr, "1234abcd")
	equal(t, "truncated", result.Truncated, true)
	s.Write("f", "12345")
	equal(t, "a read", s.ReadStart("f", 100).Content, "1234")
}

func TestEndlessOutputCostsNoMemory(t *testing.T) {
	d := start(t)
	s := d.Session()
	before := d.PeakMB()
	equal(t, "truncated", s.ExecFor(2, "yes").Ends(api.StatusTimedOut, 124).Truncated, true)
	d.ExpectPeakBelow(before + 32)
}

func TestOutputIsExact(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec(`printf '\n\np\r\nq\000s'`).Prints("\n\np\r\nq\x00s")
	s.Exec(`printf 'a\377b'`).Prints("a\uFFFDb")
}

func TestLargeCommands(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	for _, size := range []int{200 << 10, 20 << 20} {
		filler, want := strings.Repeat("x", size), strconv.Itoa(size)+"\n"
		s.Exec("v=" + filler + "\ncat\necho ${#v}").Prints(want)
		s.Run("v = '" + filler + "'\nprint(len(v))").Prints(want)
	}
	s.Do("POST /exec", `{"command":"echo a\u0000b"}`).Refused(422, api.CodeInvalidRequest, "body.command")
}

func TestStdinIsAtItsEnd(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("cat\necho after").Prints("after\n")
	s.Run("input()").Ends(api.StatusExited, 1).Complains("EOFError")
}

func TestRunIsLikeAScript(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Run("import os; print(__name__, os.getcwd(), os.listdir())").Prints("__main__ /workspace []\n")
	s.Run("1 / 0").Ends(api.StatusExited, 1).Complains("ZeroDivisionError").Complains("1 / 0")
	s.Run("def").Ends(api.StatusExited, 1).Complains("SyntaxError")
	s.Run("raise SystemExit(7)").Ends(api.StatusExited, 7)
	equal(t, "entries in /workspace", len(s.List("").Entries), 0)
	s.Write("helper.py", "answer = 42")
	s.Run("import helper; print(helper.answer)").Prints("42\n")
}

func TestParallelCallsKeepTheirAnswers(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	var calls sync.WaitGroup
	for n := range 50 {
		calls.Go(func() {
			result, err := s.API.Exec(t.Context(), api.ExecRequest{Command: fmt.Sprint("exit ", n)})
			if err != nil || result.ExitCode != n {
				t.Errorf("exit %d: %+v, %v", n, result, err)
			}
		})
		calls.Go(func() {
			result, err := s.API.Run(t.Context(), api.RunRequest{Code: fmt.Sprintf("print(%d)", n)})
			if err != nil || result.Stdout != fmt.Sprintln(n) {
				t.Errorf("print(%d): %+v, %v", n, result, err)
			}
		})
	}
	calls.Wait()
}

func TestOrphansAreReaped(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	s.Exec("for i in $(seq 1000); do (true &); done").Prints("")
	s.Until("ps -eo stat= > states && ! grep Z states")
}

func TestSessionSurvivesVandalism(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	for _, command := range []string{"rm -rf /tmp /workspace", "kill -9 -1", "kill -9 1", "kill -STOP 1", "kill -TERM 1"} {
		s.Exec(command)
		s.Exec("pwd # after " + command).Prints("/workspace\n")
		s.Run("print(1) # after " + command).Prints("1\n")
	}
}

// Many programs close their standard files just before they exit.
func TestProgramOutlivesItsTerminalsFiles(t *testing.T) {
	t.Parallel()
	d := start(t)
	c := openConsole(t, unbuffered(t, d, d.Create(lean)))
	c.types("exec sh -c 'exec <&- >&- 2>&-; sleep 0.3; exit 7'\n", "")
	given(io.ReadAll(c.screen))(t)
	equal(t, "exit code", c.ExitCode(), 7)
}
