package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestEveryListenerServes(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	socket := "unix:" + filepath.Join(d.Dir, "api.sock")
	d.Set("SANDBOX_LISTEN=" + socket + ", 127.0.0.1:0," + d.Address)
	d.Start()
	eventually(t, "three listeners in the log", func() bool { return len(d.Records("listening")) == 3 })
	s := d.Session()
	s.Write("f", "shared")
	for _, record := range d.Records("listening") {
		address := fmt.Sprint(record["address"])
		if address != socket {
			address = "http://" + address
		}
		content, err := d.ClientAt(address).Session(s.ID).ReadFile(t.Context(), "f")
		check(t, err)
		equal(t, "read over "+address, string(content), "shared")
	}

	d.Kill() // which leaves the socket's file behind
	d.Restart()
	check(t, d.ClientAt(socket).Health(t.Context()))
}

func TestOldEnvFile(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "LLM_SANDBOX_TOKEN", "SANDBOX_EXPOSE_DOCS=yes")
	check(t, os.WriteFile(filepath.Join(d.Dir, ".env"), []byte("\ufeff"+strings.Join([]string{
		`export LLM_SANDBOX_TOKEN = "pa$$word" # shared`, "SANDBOX_EXPOSE_DOCS=False",
		"SANDBOX_PROVIDER=gvisor", "SANDBOX_DOCKER_RUNTIME=runsc", "SANDBOX_K8S_NAMESPACE=old",
	}, "\r\n")), 0o600))
	d.Start()
	d.Do("POST /sessions", "{}").Refused(401, api.CodeUnauthorized)
	d.Token = "pa$$word"
	d.Session()
	d.Do("GET /docs", "").OK()
	equal(t, "warnings about the retired setting", strings.Count(d.Log(), "SANDBOX_K8S_NAMESPACE"), 1)
}

func TestBadSettingsStopTheStart(t *testing.T) {
	t.Parallel()
	for _, settings := range [][]string{
		{"SANDBOX_MAX_CPUS=many", "SANDBOX_PROVIDER=k8s", "SANDBOX_DOCKER_RUNTIME=runc"},
		{"LLM_SANDBOX_TOKEN=", "SANDBOX_LISTEN=0.0.0.0:8900"},
	} {
		d := harness.New(t, settings...)
		if d.TryStart() == nil {
			t.Errorf("the daemon started with %v", settings)
		}
		for _, setting := range settings {
			name, _, _ := strings.Cut(setting, "=")
			contains(t, "stderr", d.Log(), name)
		}
		equal(t, "stderr points to the chart", strings.Contains(d.Log(), "packaging/helm"), slices.Contains(settings, "SANDBOX_PROVIDER=k8s"))
	}
}

func TestATokenThatWasMeantIsNeverSkipped(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "LLM_SANDBOX_TOKEN")
	for line, named := range map[string]string{
		"set LLM_SANDBOX_TOKEN=meant":      ".env:1: LLM_SANDBOX_TOKEN",
		"LLM_SANDBOX_TOKN=meant":           "LLM_SANDBOX_TOKN",
		"LLM_SANDBOX_PREVIOUS_TOKEN=meant": "LLM_SANDBOX_PREVIOUS_TOKEN",
	} {
		d.WriteEnv(line)
		if d.TryStart() == nil {
			t.Fatalf("the daemon started with %s", line)
		}
		contains(t, "stderr", d.Log(), named)
	}
	d.WriteEnv("LLM_SANDBOX_URL=http://"+d.Address, "\u00a0LLM_SANDBOX_TOKEN=meant")
	d.Start()
	equal(t, "behind a no-break space", takenTokens(d, "", "meant"), "[meant]")
}

func TestOddTokenFileWorksAndIsNamed(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "LLM_SANDBOX_TOKEN", "LLM_SANDBOX_TOKEN_FILE=token")
	write := func(content string) { check(t, os.WriteFile(filepath.Join(d.Dir, "token"), []byte(content), 0o600)) }
	write("'meant'\n")
	d.Start()
	contains(t, "the log of the start", d.Log(), "quot")
	contains(t, "doctor", d.Invoke(harness.Invocation{Args: []string{"doctor"}}).Stdout, "quot")
	for token, cause := range map[string]string{`"meant"`: "quot", "LLM_SANDBOX_TOKEN=meant": "name", "meant\u200b": "U+200B"} {
		write(token + "\n")
		said := invoke(t, d, 0, "reload").Stdout
		contains(t, "reload", said, "Warning:", cause)
		lacks(t, "reload", said, "meant")
		equal(t, "what is taken", takenTokens(d, "", token), "["+token+"]")
	}
	write("\xff\xfeo\x00k\x00\r\x00\n\x00")
	lacks(t, "reload", invoke(t, d, 0, "reload").Stdout, "Warning:")
	equal(t, "from UTF-16", takenTokens(d, "", "ok"), "[ok]")
}

func TestLogs(t *testing.T) {
	t.Parallel()
	for _, payloads := range []bool{true, false} {
		d := start(t, fmt.Sprint("SANDBOX_LOG_PAYLOADS=", payloads))
		s := d.Session()
		s.Exec(": shell-payload\n: \x1b[2J\u009b\u202e\x7f " + strings.Repeat("x", 10000) + " far-end").OK()
		s.Run("'python-payload'").OK()
		s.Delete()
		d.Stop()

		log := d.Log()
		allJSON(t, log)
		lacks(t, "the log", log, d.Token, "\x1b", "\u009b", "\u202e", "\x7f", "far-end")
		equal(t, "the command is logged", strings.Contains(log, "shell-payload"), payloads)
		equal(t, "the script is logged", strings.Contains(log, "python-payload"), payloads)
	}
}

func allJSON(t *testing.T, log string) {
	t.Helper()
	for line := range strings.Lines(log) {
		var record struct{ Time, Level, Msg string }
		if json.Unmarshal([]byte(line), &record) != nil || record.Time == "" || record.Level == "" || record.Msg == "" {
			t.Errorf("not a JSON record: %q", line)
		}
	}
}

func TestLogSettings(t *testing.T) {
	t.Parallel()
	for level, logged := range map[string]bool{"info": true, "error": false} {
		d := start(t, "SANDBOX_LOG_FORMAT=text", "SANDBOX_LOG_LEVEL="+level)
		d.Do("GET /healthz", "").OK()
		d.Stop()
		equal(t, "a text line at level "+level, strings.Contains(d.Log(), "address="+d.Address), logged)
	}
}

func TestServeDev(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "LLM_SANDBOX_TOKEN", "SANDBOX_CONTAINERD_ADDRESS")
	// tryCurlLine does as a new user would: it pastes the line into a shell.
	tryCurlLine := func() {
		t.Helper()
		var match []string
		eventually(t, "a curl line", func() bool {
			match = regexp.MustCompile(`curl .*Bearer ([\w-]+)(?:.*\\\n)*.*\n`).FindStringSubmatch(d.Stdout())
			return match != nil
		})
		d.Token = match[1]
		shell := exec.CommandContext(t.Context(), "sh", "-c", match[0])
		shell.Env = []string{"PATH=" + os.Getenv("PATH")}
		out, err := shell.Output()
		check(t, err)
		var created api.Created
		if json.Unmarshal(out, &created) != nil || created.SessionID == "" {
			t.Fatalf("%s gave %s", match[0], out)
		}
		d.Adopt(created.SessionID)
		s := d.Attach(created.SessionID)
		s.Exec("echo hi").Prints("hi\n")
		s.Delete()
	}

	hardened := filepath.Join(d.Dir, "hardened")
	check(t, os.WriteFile(hardened, []byte("#!/bin/sh\numask 077\nexec '"+d.Program+"' \"$@\"\n"), 0o700))
	d.Program = hardened
	d.Start("--dev")
	tryCurlLine()
	d.Create(api.CreateRequest{Profile: api.ProfileStrict}).Exec("echo whatever the umask").Prints("whatever the umask\n")
	d.Do("POST /sessions", "{}", "Authorization:").Refused(401, api.CodeUnauthorized)
	containerd := d.PrivateContainerd()
	if containerd == 0 {
		t.Fatal("no containerd.pid")
	}
	d.Restart()
	tryCurlLine()
	equal(t, "containerd's pid after a restart", d.PrivateContainerd(), containerd)
}

func TestSIGTERMAnswersAConnectionThatItHasAccepted(t *testing.T) {
	t.Parallel()
	d := start(t)
	dial := func() net.Conn {
		conn := given(net.Dial("tcp", d.Address))(t)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	early := dial()
	// Connections are accepted in order, so an answer on a later one shows that the early one is in.
	equal(t, "before the stop", d.DoOn(dial(), "GET /healthz", "").Status, http.StatusOK)
	check(t, d.Signal(syscall.SIGTERM))
	eventually(t, "the stop to begin", func() bool { return strings.Contains(d.Log(), "stopping") })
	equal(t, "during the stop", d.DoOn(early, "GET /healthz", "").Status, http.StatusOK)
	eventually(t, "the daemon to exit", func() bool { return !d.Running() })
}

func TestSIGTERMLeavesNewCallsToTheNextDaemon(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	public := heldSocket(t, "tcp", d.Address)
	d.StartActivated("api", public)
	s := d.Session()
	outcome := s.Begin("sleep 600 & trap 'echo finished; kill $!; exit 0' USR1; echo $$ >pid; wait")
	s.Until("test -s pid")
	// send writes the start of a request on a connection of its own.
	send := func(route, rest string) (net.Conn, *bufio.Reader) {
		conn := given(net.Dial("tcp", d.Address))(t)
		t.Cleanup(func() { _ = conn.Close() })
		check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
		given(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\n%s\r\n", route, d.Token, rest))(t)
		return conn, bufio.NewReader(conn)
	}
	status := func(replies *bufio.Reader) int {
		t.Helper()
		reply, err := http.ReadResponse(replies, nil)
		check(t, err)
		defer reply.Body.Close()
		given(io.ReadAll(reply.Body))(t)
		return reply.StatusCode
	}
	// begin gives a call that is in, and lacks only its body.
	begin := func(route, body string) (finish func() int, replies *bufio.Reader) {
		conn, replies := send(route, fmt.Sprintf("Expect: 100-continue\r\nContent-Length: %d\r\n", len(body)))
		equal(t, route+" is in", status(replies), http.StatusContinue)
		return func() int { given(io.WriteString(conn, body))(t); return status(replies) }, replies
	}
	_, keptAlive := send("GET /healthz", "")
	equal(t, "before the stop", status(keptAlive), http.StatusOK)
	create, afterCreate := begin("POST /sessions", "{}")
	release, _ := begin("POST /sessions/"+s.ID+"/exec", `{"command":"kill -USR1 $(cat pid)"}`)
	upload, _ := begin("PUT /sessions/"+s.ID+"/files/raw?path=late", "whole")
	terminal := openConsole(t, unbuffered(t, d, s))

	check(t, d.Signal(syscall.SIGTERM))
	eventually(t, "the admin socket to tell of the stop", func() bool { return given(d.Admin().Status(t.Context()))(t).Draining })
	_, waiting := send("POST /sessions", "Content-Length: 0\r\n")
	equal(t, "a create that was in", create(), http.StatusServiceUnavailable)
	equal(t, "its connection", errorOf(afterCreate.ReadByte()), io.EOF)
	equal(t, "an idle connection", errorOf(keptAlive.ReadByte()), io.EOF)
	equal(t, "an exec that was in", release(), http.StatusOK)
	given(outcome())(t).Prints("finished\n")
	equal(t, "an upload that was in", upload(), http.StatusOK)
	contains(t, "the terminal's end", fmt.Sprint(errorOf(io.ReadAll(terminal))), "broke off")
	eventually(t, "the daemon to exit", func() bool { return !d.Running() })
	d.Stop() // for its check of the exit code

	d.StartActivated("api", public)
	equal(t, "a create that waited", status(waiting), http.StatusOK)
	for _, session := range given(d.Admin().Sessions(t.Context()))(t).Sessions {
		d.Adopt(session.SessionID)
	}
	equal(t, "the upload", s.Read("late"), "whole")
}
