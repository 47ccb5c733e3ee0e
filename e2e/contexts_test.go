package e2e

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"image/png"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// notebook runs cells in one context.
type notebook struct {
	t       *testing.T
	session *harness.Session
	name    string
}

func (n notebook) send(req api.RunRequest) api.Result {
	n.t.Helper()
	req.Context = n.name
	result := given(n.session.API.Run(n.t.Context(), req))(n.t)
	if result.ContextResult == nil {
		n.t.Fatalf("%q: not the result of a context: %+v", req.Code, result)
	}
	return result
}

func (n notebook) run(code string) api.Result {
	n.t.Helper()
	return n.send(api.RunRequest{Code: code})
}

// gives expects a clean run, with results of exactly those plain texts.
func (n notebook) gives(code string, want ...string) api.Result {
	n.t.Helper()
	result := n.run(code)
	var got []string
	for _, display := range result.Results {
		got = append(got, display.Text)
	}
	equal(n.t, "results of "+code, fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
	if result.ExitCode != 0 || result.Stderr != "" || result.Error != nil || result.ContextReset || result.Truncated {
		n.t.Errorf("%q: not a clean run: %+v %+v", code, result, result.ContextResult)
	}
	return result
}

func TestContextKeepsVariables(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	n := notebook{t, s, "main"}
	n.gives("x = 20")
	equal(t, "stdout", n.gives("print('hi')\nx + 1", "21").Stdout, "hi\n")
	n.gives("x;")
	n.gives("display(1, 'a'); _", "1", "'a'", "21")
	notebook{t, s, "other"}.gives("'x' in globals()", "False")

	failed := n.run("x = 30\ndef f():\n    1 / 0\nf()")
	equal(t, "exit code", failed.ExitCode, 1)
	equal(t, "error", *failed.Error, api.ScriptError{Name: "ZeroDivisionError", Message: "division by zero", Traceback: failed.Stderr})
	contains(t, "traceback", failed.Stderr, "line 3, in f", "1 / 0")
	lacks(t, "traceback", failed.Stderr, ".py")
	equal(t, "error", n.run("def (").Error.Name, "SyntaxError")
	equal(t, "exit code", n.run("import os, sys; sys.exit(3)").ExitCode, 3)

	options := api.CallOptions{Env: map[string]string{"ONCE": "1"}, Stdin: "typed\n"}
	once := n.send(api.RunRequest{Code: "print(input(), os.environ['ONCE'], os.getcwd())", Workdir: "/tmp", CallOptions: options})
	equal(t, "stdout", once.Stdout, "typed 1 /tmp\n")
	n.gives("'ONCE' in os.environ, sys.stdin.read()", "(False, '')")

	d.Restart()
	n.gives("x", "30")
	check(t, s.API.DeleteContext(t.Context(), "main"))
	check(t, s.API.DeleteContext(t.Context(), "main"))
	n.gives("'x' in globals()", "False")
}

func TestContextResults(t *testing.T) {
	t.Parallel()
	n := notebook{t, start(t, oneCPU(t)).Session(), "main"}
	table := n.gives("import pandas; pandas.DataFrame({'a': [7]})", "   a\n0  7")
	contains(t, "the table", table.Results[0].HTML, "<table", "<td>7</td>")

	plots := n.run("import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1)); plt.plot([1, 2]); plt.show()\nplt.figure(figsize=(1, 1)); plt.plot([2, 1]);")
	equal(t, "stderr", plots.Stderr, "")
	equal(t, "figures, shown or left open", len(plots.Results), 2)
	for _, figure := range plots.Results {
		given(png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(figure.PNG))))(t)
	}
	n.gives("plt.get_fignums()", "[]")

	large := n.run("display('small', 'x' * 2_000_000, 'after')")
	equal(t, "results around one too large", fmt.Sprint(large.Results), fmt.Sprint([]api.Display{{Text: "'small'"}, {Text: "'after'"}}))
	equal(t, "truncated", large.Truncated, true)
	many := n.run("display(*range(100))")
	equal(t, "results kept, and truncated", fmt.Sprint(len(many.Results), many.Truncated), "64 true")

	// The longest report of an error, since JSON spends 12 bytes on each of these.
	equal(t, "error", n.run("raise ValueError('😀' * 200_000)").Error.Name, "ValueError")
	n.gives("1", "1")
}

func TestContextDeadlineInterruptsBeforeItKills(t *testing.T) {
	n := notebook{t, start(t).Session(), "main"}
	n.gives("import os, signal, time; x = 1")
	ends := func(r api.Result) string { return fmt.Sprint(r.Status, " ", r.ExitCode, r.ContextReset) }

	interrupted := n.send(api.RunRequest{Code: "print('one'); time.sleep(60)", TimeoutSeconds: 1})
	equal(t, "an interrupted cell", ends(interrupted), "timed_out 124 false")
	equal(t, "stdout", interrupted.Stdout, "one\n")
	contains(t, "stderr", interrupted.Stderr, "KeyboardInterrupt", "timed out after 1 s")
	n.gives("x", "1")

	killed := n.send(api.RunRequest{Code: "signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: time.sleep(1)", TimeoutSeconds: 1})
	equal(t, "a cell that ignores SIGINT", ends(killed), "timed_out 137 true")
	contains(t, "stderr", killed.Stderr, "variables are gone")
	n.gives("'x' in globals()", "False")
}

func TestContextTellsOfLostVariables(t *testing.T) {
	t.Parallel()
	s := start(t).Create(api.CreateRequest{MemoryMB: 128})
	n := notebook{t, s, "main"}
	left := n.run("import os; x = 1; os._exit(0)")
	equal(t, "exit code and context_reset", fmt.Sprint(left.ExitCode, left.ContextReset), "0 true")
	n.gives("'x' in globals()", "False")

	pid := strings.TrimSpace(n.gives("import os; print(os.getpid())").Stdout)
	s.Exec("kill -9 " + pid).OK()
	s.Until("! test -e /proc/" + pid)
	next := n.run("print(1)")
	equal(t, "stdout and context_reset after a death between cells", fmt.Sprint(next.Stdout, next.ContextReset), "1\ntrue")

	greedy := n.run("import time\nheld = []\nfor _ in range(200): held.append(b'x' * 2**22); time.sleep(0.005)")
	equal(t, "status", greedy.Status, api.StatusOutOfMemory)
	equal(t, "context_reset", greedy.ContextReset, true)
	n.gives("1", "1")
}

func TestContextSurvivesWhatACellLeaves(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Create(lean)
	n := notebook{t, s, "main"}
	pid := n.gives("import json, os, resource, signal, socket, sys, time; x = 1; print(os.getpid(), end='')").Stdout
	const useUp = "held = []\nwhile True: held.append(os.open('/dev/null', 0))"
	for _, c := range []struct{ code, fails, meanwhile, fix string }{
		{code: "open(0).read()"},
		{code: "os.closerange(0, 256)"},
		{code: useUp, fails: "OSError", fix: "for fd in held: os.close(fd)"},
		{code: "resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))\n" + useUp, fails: "OSError", fix: "for fd in held: os.close(fd)"},
		{code: "sys.stderr = None; 1 / 0", fails: "ZeroDivisionError"},
		{code: "sys.stdout = None; del sys.stderr, sys.stdin; 1 / 0", fails: "ZeroDivisionError"},
		{code: "sys.stdout.detach()"},
		{code: "class Odd(Exception):\n    def __getattribute__(self, name): raise SystemError\nraise Odd", fails: "Odd"},
		{code: "socket.setdefaulttimeout(0); json.dumps = json.loads = None"},
		{code: "signal.setitimer(signal.ITIMER_REAL, 0.5)", fix: "time.sleep(0.5)"},
		{code: "signal.signal(signal.SIGTERM, lambda *_: (os.mkdir('handled'), sys.exit(1)))", meanwhile: "test -e handled || ! kill " + pid},
	} {
		result := n.run(c.code)
		if result.ContextReset || cmp.Or(result.Error, new(api.ScriptError)).Name != c.fails {
			t.Fatalf("%q: %+v %+v", c.code, result, result.ContextResult)
		}
		if c.meanwhile != "" {
			s.Until(c.meanwhile)
		}
		next := n.send(api.RunRequest{Code: c.fix + "\nprint(x, input()); print(x, file=sys.stderr)", CallOptions: api.CallOptions{Stdin: "typed"}})
		if next.Stdout != "1 typed\n" || next.Stderr != "1\n" {
			t.Fatalf("after %q: %+v", c.code, next)
		}
	}
}

func TestCellHasTheThreadsOfAScript(t *testing.T) {
	t.Parallel()
	s := start(t).Create(lean)
	n := notebook{t, s, "main"}
	n.gives(`import threading, time
def spawn(count, until):
    threads = [threading.Thread(target=until.wait) for _ in range(count)]
    for thread in threads: thread.start()
    return threads
spawn(215, threading.Event());`)
	s.Exec("true").OK()
	// The daemon has the guest look for a fork bomb twice a second.
	n.gives("done = threading.Event(); more = spawn(25, done); time.sleep(1); done.set()\nfor thread in more: thread.join()")
	s.Exec("true").OK()

	n.gives("spawn(25, threading.Event());")
	s.Exec("true").OK()
	next := n.run("1")
	equal(t, "context_reset after it left too little for other calls", next.ContextReset, true)
	contains(t, "stderr", next.Stderr, "the context was killed", "256 processes and threads")
}

func TestContextKilledBetweenCellsSaysWhy(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), lean)
	n := notebook{t, s, "main"}
	pid := n.gives(`import os, threading, time
def grow(held=[]):
    while not os.path.exists("go"): time.sleep(0.01)
    for _ in range(200): held.append(b"x" * 2**22); time.sleep(0.005)
threading.Thread(target=grow).start(); print(os.getpid())`).Stdout
	s.Write("go", "")
	eventually(t, "the kill", func() bool {
		return api.CodeOf(errorOf(s.API.ListFiles(t.Context(), "/proc/"+strings.TrimSpace(pid)))) == api.CodePathNotFound
	})
	contains(t, "stderr", n.run("1").Stderr, "the context was killed: out of memory", "variables are gone")
	n.gives("1", "1")
}

// The daemon is the sandbox's DNS server, so a lookup waits for seconds while it is away, and takes no signal.
func TestDaemonsCrashCostsNoVariables(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).Start()
	s := d.Create(api.CreateRequest{Network: true, MemoryMB: 128})
	n := notebook{t, s, "main"}
	n.gives("import socket; x = 1")
	ended := make(chan error)
	go func() {
		ended <- errorOf(s.API.Run(t.Context(), api.RunRequest{Context: n.name, TimeoutSeconds: 600, Code: `
open("begun", "w").close()
while True: socket.getaddrinfo("public.example", 80)`}))
	}()
	s.Until("test -e begun")
	d.Kill()
	if <-ended == nil {
		t.Error("the cell ran to its end")
	}
	d.Start()
	n.gives("x", "1")
}

func TestCellThatOutlivesTheDaemonKeepsItsDeadline(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(lean)
	n := notebook{t, s, "main"}
	n.gives("import os, signal, time; x = 1")
	abandon := func(seconds int) {
		req := api.RunRequest{Context: n.name, TimeoutSeconds: seconds, Code: `
signal.signal(signal.SIGINT, signal.SIG_IGN); print("begun", end="")
while not os.path.exists("go"): time.sleep(0.01)
os.remove("go")`}
		if _, err := unbuffered(t, d, s).RunStream(patiently(t), req, onOutput(func(string) { d.Kill() }), io.Discard); err == nil {
			t.Error("the cell ran to its end")
		}
		d.Start()
	}
	abandon(600)
	behind := n.send(api.RunRequest{Code: "x = 2", TimeoutSeconds: 3})
	equal(t, "a cell behind it", fmt.Sprint(behind.Status, " ", behind.ContextReset), "timed_out false")
	contains(t, "stderr", behind.Stderr, "an earlier run")
	s.Write("go", "")
	n.gives("x", "1")

	abandon(2)
	contains(t, "stderr", n.run("1").Stderr, "did not stop", "variables are gone")
}

func TestContextDropsLateOutput(t *testing.T) {
	t.Parallel()
	n := notebook{t, start(t).Session(), "main"}
	n.gives(`import subprocess, threading
go = threading.Event()
thread = threading.Thread(target=lambda: (go.wait(), print("late")))
thread.start()
child = subprocess.Popen("read line; echo late", shell=True, stdin=subprocess.PIPE)`)
	equal(t, "stdout", n.gives("go.set(); thread.join(); child.communicate(); print('mine')").Stdout, "mine\n")
}

func TestContextCallsQueue(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	n := notebook{t, s, "main"}
	n.gives("import time; count = 0")
	var calls sync.WaitGroup
	for i := range 10 {
		calls.Go(func() {
			code := fmt.Sprintf("seen = count; time.sleep(0.01); count = seen + 1; print(%d)", i)
			if result, err := s.API.Run(t.Context(), api.RunRequest{Code: code, Context: n.name}); err != nil || result.Stdout != fmt.Sprintln(i) {
				t.Errorf("call %d: %+v, %v", i, result, err)
			}
		})
	}
	calls.Wait()
	n.gives("count", "10")
}

func TestCellEndsAtAHangUpOrADelete(t *testing.T) {
	d := start(t)
	s := d.Session()
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	req := api.RunRequest{Code: "import time; x = 1; print('begun'); time.sleep(600)", Context: "main", TimeoutSeconds: 600}
	if _, err := unbuffered(t, d, s).RunStream(ctx, req, onOutput(func(string) { hangUp() }), io.Discard); err == nil {
		t.Error("the cell ran to its end")
	}
	notebook{t, s, "main"}.gives("x", "1")

	forget := onOutput(func(string) { check(t, s.API.DeleteContext(t.Context(), "main")) })
	ended := given(unbuffered(t, d, s).RunStream(patiently(t), req, forget, io.Discard))(t)
	equal(t, "a cell whose context is deleted", fmt.Sprint(ended.ExitCode, ended.ContextReset), "137 true")
}

func TestContextsAreCapped(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	for i := range api.MaxContexts {
		notebook{t, s, fmt.Sprint("c", i)}.gives("pass")
	}
	s.Do("POST /run", `{"code":"1","context":"more"}`).Refused(429, api.CodeLimitReached, "8 contexts")
	s.Do("POST /run", `{"code":"1","context":"../x"}`).Refused(422, api.CodeInvalidRequest, "context")
	check(t, s.API.DeleteContext(t.Context(), "c0"))
	notebook{t, s, "more"}.gives("1", "1")
}

func TestContextStartsWithoutAWorkspace(t *testing.T) {
	t.Parallel()
	s := start(t).Create(lean)
	n := notebook{t, s, "main"}
	in := func(workdir string) api.Result {
		return n.send(api.RunRequest{Code: "import os; print(os.getcwd())", Workdir: workdir})
	}
	equal(t, "exit code in a folder that is not there", in("/nowhere").ExitCode, 127)
	s.Exec("! pgrep -f 'contex[t].py' && rmdir /workspace").OK()
	equal(t, "its folder", in("/tmp").Stdout, "/tmp\n")
}
