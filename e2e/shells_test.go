package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// shellContext runs commands in one context.
type shellContext struct {
	t       *testing.T
	session *harness.Session
	name    string
}

func (c shellContext) send(req api.ExecRequest) harness.Result {
	c.t.Helper()
	req.Context = c.name
	return c.session.Send(req)
}

// run expects that the shell has kept its state.
func (c shellContext) run(command string) harness.Result {
	c.t.Helper()
	result := c.send(api.ExecRequest{Command: command})
	equal(c.t, "context_reset after "+command, result.ContextReset, false)
	return result
}

// interrupt runs call, which makes the file begun, and interrupts it once that exists.
func interrupt(t *testing.T, s *harness.Session, name string, call func() (api.Result, error)) api.Result {
	t.Helper()
	var result api.Result
	failed := make(chan error)
	go func() {
		var err error
		result, err = call()
		failed <- err
	}()
	s.Until("rm /tmp/begun")
	contains(t, "the contexts", fmt.Sprintf("%+v", given(s.API.Contexts(t.Context()))(t)), "Running:true")
	given(s.API.Interrupt(t.Context(), name))(t)
	check(t, <-failed)
	return result
}

// eachShell runs f with dash, with bash, and with a user who is not the guest's.
func eachShell(t *testing.T, f func(t *testing.T, d *harness.Daemon, sh shellContext)) {
	t.Parallel()
	for name, req := range map[string]api.CreateRequest{"sh": {}, "bash": {Shell: "bash"}, "strict": strict} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			f(t, d, shellContext{t, d.Create(req), "main"})
		})
	}
}

func TestShellContextKeepsItsState(t *testing.T) {
	eachShell(t, func(t *testing.T, d *harness.Daemon, sh shellContext) {
		sh.run(`mkdir sub; cd sub; plain="it's"; export shared=2; greet() { echo "hi $1"; }; umask 077`).Prints("")
		sh.run(`greet "$plain"; pwd; printenv shared; umask`).Prints("hi it's\n/workspace/sub\n2\n0077\n")
		sh.session.Exec(`echo "[$shared]"; pwd`).Prints("[]\n/workspace\n")
		shellContext{t, sh.session, "other"}.run(`echo "[$shared]"`).Prints("[]\n")

		failed := sh.run("printf out; printf err >&2; (exit 3)").Ends(api.StatusExited, 3)
		equal(t, "the streams", failed.Stdout+"|"+failed.Stderr, "out|err")
		sh.run("if then").Complains("yntax error")
		sh.run("echo 'unclosed").Ends(api.StatusExited, 2)
		sh.run("no-such-program").Ends(api.StatusExited, 127)
		sh.run("echo $(( 1 / 0 ))").Complains("division by")
		sh.run("cat <<'END'\n$a ! `b`\nEND\necho \"wow!!\" # a comment").Prints("$a ! `b`\nwow!!\n")
		sh.run("cat; echo to > /dev/stdout; ls /proc/self/fd | xargs").Prints("to\n0 1 2 3\n")
		sh.run("exec >/dev/null 2>&1; echo lost").Prints("")
		sh.run("PS1=x; PROMPT_COMMAND='printf junk'; echo() { :; }; alias command=false; cd() { false; }").Prints("")
		sh.run("printf '%s' " + strings.Repeat("x", 300_000) + " | wc -c").Prints("300000\n")

		options := api.CallOptions{Env: map[string]string{"ONCE": "a'b\n$c"}, Stdin: "typed\n"}
		sh.send(api.ExecRequest{Command: "cat; printenv ONCE; pwd", Workdir: "/tmp", CallOptions: options}).Prints("typed\na'b\n$c\n/tmp\n")
		sh.run(`printf '%s' "[$ONCE] $PWD"`).Prints("[] /tmp")
		sh.send(api.ExecRequest{Command: "true", Workdir: "/missing"}).Complains("workdir /missing")
		sh.send(api.ExecRequest{Command: "true", CallOptions: api.CallOptions{Env: map[string]string{"a;b": ""}}}).Complains("cannot set")

		// A job goes on, and its later output is in no other command's.
		sh.run("(until test -e go; do sleep 0.02; done; printf late; touch done) &").Prints("")
		sh.run("touch go; wait; ls done; rm go done").Prints("done\n")
		sh.run("ls /.llm-sandbox/run | grep -c '^[0-9]'").Prints("1\n")
		if given(sh.session.API.Get(t.Context()))(t).Profile != api.ProfileStrict {
			eventually(t, "a warm Python", func() bool { sh.run("python3 -c 'print(1)'").Prints("1\n"); return ranWarm(d) })
		}
	})
}

func TestShellContextSaysWhenItIsLost(t *testing.T) {
	eachShell(t, func(t *testing.T, _ *harness.Daemon, sh shellContext) {
		for command, want := range map[string]string{
			"printf bye; exit 5": "exited 5 bye", "set -e; false; printf on": "exited 1 ", "exec printf new": "exited 0 new",
			"printf begun; sleep 606; printf on": "timed_out 124 begun", "while :; do :; done": "timed_out 124 ",
		} {
			sh.run("kept=yes; cd /tmp").Prints("")
			seconds := 0
			if strings.HasPrefix(want, "timed_out") {
				seconds = 2
			}
			lost := sh.send(api.ExecRequest{Command: command, TimeoutSeconds: seconds})
			equal(t, command, fmt.Sprint(lost.Status, " ", lost.ExitCode, " ", lost.Stdout), want)
			equal(t, "context_reset", lost.ContextReset, true)
			sh.run(`echo "[$kept] $PWD"; ! pgrep -f 'sleep 60[6]'`).Prints("[] /workspace\n")
		}
	})
}

func TestInterruptKeepsAShell(t *testing.T) {
	eachShell(t, func(t *testing.T, _ *harness.Daemon, sh shellContext) {
		// A server takes SIGINT, although a shell starts its jobs with that ignored.
		sh.run("env --default-signal=INT sh -c 'touch job; sleep 607; :' & until test -e job; do sleep 0.02; done").Prints("")
		sh.run("kept=yes; f() { : > /tmp/begun; \"$@\"; echo on; }; spin() { while :; do :; done; }").Prints("")
		for _, command := range []string{"f sleep 600; echo on", "f spin; echo on", "timeout 600 sh -c ': > /tmp/begun; sleep 600'; echo on", "while :; do f sleep 600 | cat; done"} {
			result := interrupt(t, sh.session, sh.name, func() (api.Result, error) {
				return sh.session.API.Exec(t.Context(), api.ExecRequest{Command: command, Context: sh.name})
			})
			equal(t, command, fmt.Sprint(result.ExitCode, result.ContextReset, strings.TrimSpace(result.Stdout)), "130 false")
			sh.run("echo $kept; pgrep -cf '^sleep 60[7]'").Prints("yes\n1\n")
		}
		equal(t, "an idle one runs", given(sh.session.API.Interrupt(t.Context(), sh.name))(t).Running, false)

		ctx, hangUp := context.WithCancel(t.Context())
		go func() { _, _ = sh.session.API.Exec(ctx, api.ExecRequest{Command: "f sleep 600", Context: sh.name}) }()
		sh.session.Until("rm /tmp/begun")
		hangUp()
		sh.run("echo $kept").Prints("yes\n")
	})
}

func TestInterruptKeepsAPython(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	n := notebook{t, s, "main"}
	cell := func(code string) func() (api.Result, error) {
		return func() (api.Result, error) { return s.API.Run(t.Context(), api.RunRequest{Code: code, Context: n.name}) }
	}
	result := interrupt(t, s, n.name, cell("import time; x = 1; open('/tmp/begun', 'w').close(); time.sleep(600)"))
	equal(t, "the cell's end", fmt.Sprint(result.Status, " ", result.Error.Name, " ", result.ContextReset), "exited KeyboardInterrupt false")
	// One interrupt is one signal, so the code's own cleanup is not cut short.
	result = interrupt(t, s, n.name, cell("try: open('/tmp/begun', 'w').close(); time.sleep(600)\nexcept KeyboardInterrupt: time.sleep(1); print('tidy')"))
	equal(t, "a cell that catches it", result.Stdout+result.Stderr, "tidy\n")
	n.gives("x", "1")

	// As early as can be, while its Python may still be starting.
	n.name = "new"
	ended := make(chan api.Result)
	go func() { result, _ := cell("import time; time.sleep(600)")(); ended <- result }()
	eventually(t, "the context", func() bool { return strings.Contains(s.Do("GET /contexts", "").Body, `"running":true`) })
	given(s.API.Interrupt(t.Context(), n.name))(t)
	if result = <-ended; result.ContextResult == nil || result.Error == nil || result.ContextReset {
		t.Errorf("a first cell: %+v %+v", result, result.ContextResult)
	}
}

func TestContextsShareOneSetOfNames(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	equal(t, "at first", s.Do("GET /contexts", "").OK().Body, `{"contexts":[]}`+"\n")
	notebook{t, s, "py"}.gives("1", "1")
	sh := shellContext{t, s, "box"}
	sh.send(api.ExecRequest{Command: "a=(1 2)", Shell: "bash"}).Prints("")
	sh.run("echo ${a[1]}").Prints("2\n")
	equal(t, "the list", s.Do("GET /contexts", "").OK().Body,
		`{"contexts":[{"name":"box","kind":"shell","running":false},{"name":"py","kind":"python","running":false}]}`+"\n")
	equal(t, "the Go client's list", len(given(s.API.Contexts(t.Context()))(t)), 2)

	s.Do("POST /exec", `{"command":"true","context":"py"}`).Refused(409, api.CodeContextConflict, "python")
	s.Do("POST /run", `{"code":"1","context":"box"}`).Refused(409, api.CodeContextConflict, "shell")
	s.Do("POST /exec", `{"command":"true","context":"box","shell":"sh"}`).Refused(409, api.CodeContextConflict, "bash")
	s.Do("POST /exec", `{"argv":["true"],"context":"box"}`).Refused(422, api.CodeInvalidRequest, "argv")
	s.Do("POST /contexts/none/interrupt", "").Refused(404, api.CodeContextNotFound)
	check(t, s.API.DeleteContext(t.Context(), "box"))
	notebook{t, s, "box"}.gives("2", "2")
	s.Exec("pgrep -x bash").Ends(api.StatusExited, 1)
	shellContext{t, s, "none"}.send(api.ExecRequest{Command: "true", Shell: "no-such-shell"}).Ends(api.StatusExited, 127)
}

func TestCallersChooseTheShell(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(api.CreateRequest{Shell: "bash"})
	d.Restart()
	s.Exec("echo $0").Prints("bash\n")
	s.Send(api.ExecRequest{Command: "echo $0", Shell: "/bin/sh"}).Prints("/bin/sh\n")
	s.Send(api.ExecRequest{Command: "true", Shell: "fish"}).Ends(api.StatusExited, 127).Complains("fish")
	equal(t, "a process's end", awaitEnd(t, background(t, s.API, "[[ a ]]")), "exited 0")
	openConsole(t, d.Create(api.CreateRequest{Shell: "dash"}).API).types("echo [$0]\n", "[dash]")
}
