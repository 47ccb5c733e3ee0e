package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// unbuffered gives a session for streams, which the harness would read to their end to check them.
func unbuffered(t *testing.T, d *harness.Daemon, s *harness.Session) *client.Session {
	t.Helper()
	c := given(client.New("http://"+d.Address, d.Token, client.WithTransport(func(next http.RoundTripper) http.RoundTripper {
		next.(*http.Transport).DisableKeepAlives = true // They would not outlive a restart.
		return next
	})))(t)
	return c.Session(s.ID)
}

// patiently bounds a stream, as the harness does its own calls.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	return ctx
}

func refusedAs(t *testing.T, what string, err error, code api.Code) {
	t.Helper()
	if api.CodeOf(err) != code {
		t.Errorf("%s: got %v, want %s", what, err, code)
	}
}

// errorOf drops the value of a call that should fail.
func errorOf[T any](_ T, err error) error { return err }

type onOutput func(text string)

func (f onOutput) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestArgvEnvAndStdin(t *testing.T) {
	t.Parallel()
	s := start(t).Create(api.CreateRequest{Env: map[string]string{"A": "session", "B": "session"}})
	exec := func(req api.ExecRequest) api.Result { return given(s.API.Exec(t.Context(), req))(t) }
	run := func(req api.RunRequest) api.Result { return given(s.API.Run(t.Context(), req))(t) }

	equal(t, "argv", exec(api.ExecRequest{Argv: []string{"printf", "[%s]", "$(id)", "a b", "", "*"}}).Stdout, "[$(id)][a b][][*]")
	missing := exec(api.ExecRequest{Argv: []string{"no_such_tool"}})
	equal(t, "exit code", missing.ExitCode, 127)
	contains(t, "stderr", missing.Stderr, "no_such_tool")

	env := api.CallOptions{Env: map[string]string{"B": "call =\n€"}}
	const printEnv = "import os; print(os.environ['A'], os.environ['B'])"
	equal(t, "env of exec", exec(api.ExecRequest{Command: `echo "$A $B"`, CallOptions: env}).Stdout, "session call =\n€\n")
	equal(t, "env of run", run(api.RunRequest{Code: printEnv, CallOptions: env}).Stdout, "session call =\n€\n")
	s.Exec(`echo "$A $B"`).Prints("session session\n")
	s.Run(printEnv).Prints("session session\n")
	equal(t, "env of a context", notebook{t, s, "main"}.gives(printEnv).Stdout, "session session\n")

	binary := api.CallOptions{Stdin: "AP8K", StdinEncoding: api.Base64}
	equal(t, "base64 stdin", exec(api.ExecRequest{Command: "od -An -tx1", CallOptions: binary}).Stdout, " 00 ff 0a\n")
	large := api.CallOptions{Stdin: strings.Repeat("x", 3<<20)}
	equal(t, "large stdin", run(api.RunRequest{Code: "print(len(input()))", CallOptions: large}).Stdout, "3145728\n")
	equal(t, "unread stdin", exec(api.ExecRequest{Command: "echo done", CallOptions: large}).Stdout, "done\n")

	for field, body := range map[string]string{
		"argv":     `{"argv":["true"],"command":"true"}`,
		"env":      `{"command":"true","env":{"A=B":"c"}}`,
		"stdin":    `{"command":"true","stdin":"!","stdin_encoding":"base64"}`,
		"truncate": `{"command":"true","truncate":"start"}`,
	} {
		s.Do("POST /exec", body).Refused(422, api.CodeInvalidRequest, field)
	}
}

func TestTruncateKeepsTheEnd(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_MAX_OUTPUT_BYTES=2000").Session()
	exec := func(command string, limit int64, truncate api.Truncate) api.Result {
		options := api.CallOptions{MaxOutputBytes: limit, Truncate: truncate}
		return given(s.API.Exec(t.Context(), api.ExecRequest{Command: command, CallOptions: options}))(t)
	}
	equal(t, "a lower cap", exec("seq 9", 4, "").Stdout, "1\n2\n")
	equal(t, "a higher cap", len(exec("seq 9999", 1e6, "").Stdout), 2000)
	whole := exec("printf €€€", 9, api.TruncateMiddle)
	equal(t, "output that just fits", fmt.Sprint(whole.Stdout, whole.Truncated), "€€€false")

	cut := exec(`echo first; yes € | head -n 100000 | tr -d '\n'; echo last`, 1000, api.TruncateMiddle)
	head, rest, _ := strings.Cut(cut.Stdout, "\n[... ")
	count, tail, _ := strings.Cut(rest, " bytes left out ...]\n")
	equal(t, "the start", strings.TrimRight(head, "€"), "first\n")
	equal(t, "the end", strings.TrimLeft(tail, "€"), "last\n")
	equal(t, "bytes left out", count, fmt.Sprint(300011-len(head)-len(tail)))
	if !cut.Truncated || len(cut.Stdout) > 1000 {
		t.Errorf("%d bytes with truncated %v, want at most 1000 and true", len(cut.Stdout), cut.Truncated)
	}
}

func TestOutputArrivesBeforeTheEnd(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	live := unbuffered(t, d, s)

	// Neither can end until its first line has been seen here.
	var stdout, stderr strings.Builder
	release := io.MultiWriter(&stdout, onOutput(func(string) { s.Write("seen", "") }))
	command := `printf 'one\342'; until rm seen 2>/dev/null; do sleep 0.01; done; printf '\202\254'; echo two >&2; exit 3`
	result := given(live.ExecStream(patiently(t), api.ExecRequest{Command: command}, release, &stderr))(t)
	equal(t, "the streams", stdout.String()+"|"+stderr.String(), "one€|two\n")
	equal(t, "the result", fmt.Sprint(result.Stdout, "|", result.Stderr, result.ExitCode), "one€|two\n3")

	s.Exec("rm seen").OK()
	code := "import os, time\nprint('one')\nwhile not os.path.exists('seen'): time.sleep(0.01)"
	equal(t, "status", given(live.RunStream(patiently(t), api.RunRequest{Code: code}, release, io.Discard))(t).Status, api.StatusExited)

	_, err := live.ExecStream(patiently(t), api.ExecRequest{Command: "echo begun; sleep 600"}, onOutput(func(string) { s.Delete() }), io.Discard)
	refusedAs(t, "a stream whose session is deleted", err, api.CodeSessionNotFound)
	_, err = live.ExecStream(patiently(t), api.ExecRequest{Command: "true"}, io.Discard, io.Discard)
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.StatusCode != http.StatusNotFound {
		t.Errorf("a refusal before any output: got %v, want a 404", err)
	}
}
