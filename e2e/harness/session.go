package harness

import (
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// Session is a sandbox whose methods end the test on an error. For calls that should fail, or that
// run on another goroutine, use API or Do.
type Session struct {
	ID  string
	API *client.Session

	t      testing.TB
	daemon *Daemon
}

// Session creates a session with the defaults.
func (d *Daemon) Session() *Session {
	d.t.Helper()
	return d.Create(api.CreateRequest{})
}

// Create creates a session.
func (d *Daemon) Create(req api.CreateRequest) *Session {
	d.t.Helper()
	s, err := d.Client().Create(d.t.Context(), req)
	check(d.t, err)
	return d.Attach(s.ID)
}

// Attach gives the session with that id.
func (d *Daemon) Attach(id string) *Session {
	return &Session{ID: id, API: d.Client().Session(id), t: d.t, daemon: d}
}

// Delete deletes the session.
func (s *Session) Delete() {
	s.t.Helper()
	check(s.t, s.API.Delete(s.t.Context()))
}

// Do is [Daemon.Do] for a route below the session, such as "POST /exec".
func (s *Session) Do(route, body string, headers ...string) Reply {
	s.t.Helper()
	return s.daemon.Do(strings.Replace(route, " ", " /sessions/"+s.ID, 1), body, headers...)
}

// Exec runs a command with the default timeout.
func (s *Session) Exec(command string) Result {
	s.t.Helper()
	return s.ExecFor(0, command)
}

// ExecFor runs a command with a timeout.
func (s *Session) ExecFor(seconds int, command string) Result {
	s.t.Helper()
	return s.Send(api.ExecRequest{Command: command, TimeoutSeconds: seconds})
}

// Send runs a command with any options.
func (s *Session) Send(req api.ExecRequest) Result {
	s.t.Helper()
	result, err := s.API.Exec(s.t.Context(), req)
	check(s.t, err)
	return Result{result, s.t, req.Command}
}

// As gives the session with calls that act as user. Do is as before.
func (s *Session) As(user string) *Session {
	return &Session{ID: s.ID, API: s.API.As(user), t: s.t, daemon: s.daemon}
}

// Run runs a Python script with the default timeout.
func (s *Session) Run(code string) Result {
	s.t.Helper()
	return s.RunFor(0, code)
}

// RunFor runs a Python script with a timeout.
func (s *Session) RunFor(seconds int, code string) Result {
	s.t.Helper()
	result, err := s.API.Run(s.t.Context(), api.RunRequest{Code: code, TimeoutSeconds: seconds})
	check(s.t, err)
	return Result{result, s.t, code}
}

// Until repeats a command until it succeeds.
func (s *Session) Until(command string) {
	s.t.Helper()
	Eventually(s.t, command, func() bool { return s.Exec(command).ExitCode == 0 })
}

// Write stores a file.
func (s *Session) Write(path, content string) {
	s.t.Helper()
	check(s.t, s.API.WriteFile(s.t.Context(), path, []byte(content)))
}

// Read gives a whole file.
func (s *Session) Read(path string) string {
	s.t.Helper()
	content, err := s.API.ReadFile(s.t.Context(), path)
	check(s.t, err)
	return string(content)
}

// ReadStart reads with max_bytes; 0 leaves that out.
func (s *Session) ReadStart(path string, maxBytes int64) api.File {
	s.t.Helper()
	file, err := s.API.ReadFileStart(s.t.Context(), path, maxBytes)
	check(s.t, err)
	return file
}

// List lists a folder.
func (s *Session) List(path string) api.Listing {
	s.t.Helper()
	listing, err := s.API.ListFiles(s.t.Context(), path)
	check(s.t, err)
	return listing
}

// Result is the outcome of a call, with expectations that chain.
type Result struct {
	api.Result

	t     testing.TB
	input string
}

// Ends expects that status and exit code.
func (r Result) Ends(status api.Status, code int) Result {
	r.t.Helper()
	if r.Status != status || r.ExitCode != code {
		r.t.Errorf("%.200q: %s %d, want %s %d\nstdout: %.500q\nstderr: %.1000s", r.input, r.Status, r.ExitCode, status, code, r.Stdout, r.Stderr)
	}
	return r
}

// OK expects exit code 0.
func (r Result) OK() Result {
	r.t.Helper()
	return r.Ends(api.StatusExited, 0)
}

// Prints expects exit code 0, exactly that stdout, and no stderr.
func (r Result) Prints(stdout string) {
	r.t.Helper()
	if r.OK(); r.Stdout != stdout || r.Stderr != "" {
		r.t.Errorf("%.200q: stdout %.500q and stderr %.500q, want stdout %.500q alone", r.input, r.Stdout, r.Stderr, stdout)
	}
}

// Complains expects a non-zero exit code, and text somewhere in stderr.
func (r Result) Complains(text string) Result {
	r.t.Helper()
	if r.ExitCode == 0 || !strings.Contains(r.Stderr, text) {
		r.t.Errorf("%.200q: exit code %d and stderr %.1000q, want a failure with %q", r.input, r.ExitCode, r.Stderr, text)
	}
	return r
}

// Ended expects that the session is over, for that reason.
func (s *Session) Ended(reason api.Reason) {
	s.t.Helper()
	if refusal := s.Do("POST /exec", `{"command":"true"}`).Refused(404, api.CodeSessionEnded); refusal.Reason != reason {
		s.t.Errorf("session %s ended as %q, want %q", s.ID, refusal.Reason, reason)
	}
}

// Begin starts a command, and waits until it runs. The function that it returns waits for the outcome.
func (s *Session) Begin(command string) func() (Result, error) {
	s.t.Helper()
	var result api.Result
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = s.API.Exec(s.t.Context(), api.ExecRequest{Command: "touch /tmp/begun; " + command, TimeoutSeconds: 600})
	}()
	s.Until("rm /tmp/begun")
	return func() (Result, error) {
		<-done
		return Result{result, s.t, command}, err
	}
}
