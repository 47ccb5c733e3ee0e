package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const (
	operatorSecret = "sk-operator-7c1f0a9e"
	rotatedSecret  = "sk-rotated-52d8b3aa"
	callerSecret   = "caller-token-e04b61d7"
)

// upstreams are a package index and a model's API on the run's loopback. Both demand a credential.
type upstreams struct {
	index, model *httptest.Server
	// proceed lets a stream send its last event.
	proceed chan struct{}
}

func newUpstreams(t *testing.T) *upstreams {
	harness.Require(t)
	u := &upstreams{proceed: make(chan struct{}, 1)}
	u.index = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ci" || password != operatorSecret {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		harness.Site().ServeHTTP(w, r)
	}))
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/whoami", func(w http.ResponseWriter, r *http.Request) {
		names := map[string]string{"Bearer " + operatorSecret: "operator", "Bearer " + rotatedSecret: "rotated", callerSecret: " for a user"}
		_, _ = io.WriteString(w, names[r.Header.Get("Authorization")]+names[r.Header.Get("X-User-Token")])
	})
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); !strings.HasPrefix(r.Header.Get("Authorization"), "Bearer sk-") {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-u.proceed:
			_, _ = io.WriteString(w, "data: [DONE]\n\n")
		case <-r.Context().Done():
		}
	})
	u.model = httptest.NewServer(mux)
	for _, server := range []*httptest.Server{u.index, u.model} {
		t.Cleanup(server.Close)
	}
	return u
}

func (u *upstreams) file(secret string) string {
	return fmt.Sprintf(`
pypi:
  url: http://ci:%s@%s
  env:
    PIP_INDEX_URL: $URL/simple
openai:
  url: %s/v1
  headers:
    Authorization: Bearer %s
  env:
    OPENAI_BASE_URL: $URL
    OPENAI_API_KEY: unused
`, operatorSecret, u.index.Listener.Addr(), u.model.URL, secret)
}

func writeServices(t *testing.T, d *harness.Daemon, text string) {
	t.Helper()
	check(t, os.MkdirAll(d.StateDir, 0o700))
	check(t, os.WriteFile(filepath.Join(d.StateDir, "services.yaml"), []byte(text), 0o600))
}

func servicesNamed(names ...string) (services []api.Service) {
	for _, name := range names {
		services = append(services, api.Service{Name: name})
	}
	return services
}

const (
	// serviceClient defines get, which gives the body of any reply, and stream, which notes its first event in a file.
	serviceClient = `
import os, urllib.error, urllib.request
def get(url):
    try:
        return urllib.request.urlopen(url).read().decode()
    except urllib.error.HTTPError as error:
        return f"{error.code} {error.read().decode()}"
def stream():
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    reply = urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b'{"stream":true}', key))
    open("/tmp/first", "wb").write(reply.readline())
    return reply.read().decode().strip()
`
	whoami      = serviceClient + `print(get(os.environ["OPENAI_BASE_URL"] + "/whoami"))`
	streamOnce  = `python3 -c 'from client import *; print(stream())'`
	firstEvent  = `grep -q 'data: first' /tmp/first && rm /tmp/first`
	serviceVars = `echo "${OPENAI_BASE_URL-no url} ${OPENAI_API_KEY-no key} ${PIP_INDEX_URL-no index}"`
)

func holdsNoSecret(t *testing.T, what, text string) {
	t.Helper()
	lacks(t, what, text, operatorSecret, rotatedSecret, callerSecret)
}

func TestCodeUsesServicesWithoutNetworkOrCredentials(t *testing.T) {
	t.Parallel()
	u, d := newUpstreams(t), harness.New(t, oneCPU(t), "SANDBOX_LOG_LEVEL=debug", "SANDBOX_PREVIEW_DOMAIN=http://preview.example",
		"SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0", "SANDBOX_TEMPLATES=0", "SANDBOX_PYTHON_PRELOAD=json")
	writeServices(t, d, u.file(operatorSecret))
	d.Start()
	eventually(t, "a warm sandbox", func() bool { return d.Status().PoolWarm > 0 })
	s := d.Create(api.CreateRequest{Services: []api.Service{
		{Name: "pypi"}, {Name: "openai", Headers: map[string]string{"X-User-Token": callerSecret, "authorization": "Bearer mine"}},
	}})
	equal(t, "sandboxes from the pool", obtainedFrom(d, "pool"), 1)
	s.Write("client.py", serviceClient)
	s.Run(whoami).Prints("operator for a user\n")
	equal(t, "whether Python was warm", ranWarm(d), true)

	s.Exec("pip install --quiet --no-compile greeting && python3 -c 'import greeting; print(greeting.TEXT)'").OK()
	s.Run(serviceClient + `
import hashlib
index = os.environ["PIP_INDEX_URL"].removesuffix("/simple")
blob = urllib.request.urlopen(index + "/blob").read()
print(hashlib.sha256(blob).hexdigest(), get(urllib.request.Request(index + "/digest", blob, method="PUT")))`).
		Prints(harness.Digest(harness.Blob()) + " " + harness.Digest(harness.Blob()) + "\n")

	streamed := s.Begin(streamOnce)
	s.Until(firstEvent)
	u.proceed <- struct{}{}
	given(streamed())(t).Prints("data: [DONE]\n")

	// More at once than a session may have open.
	s.Run(`
import socket
conns = [socket.create_connection(("127.0.0.1", 15401)) for _ in range(140)]
for conn in conns:
    conn.sendall(b"GET /v1/whoami HTTP/1.0\r\n\r\n")
print({conn.makefile("rb").read().split(b"\n")[-1].decode() for conn in conns})`).Prints("{'operator for a user'}\n")

	const variables = "http://127.0.0.1:15401/v1 unused http://127.0.0.1:15400/simple"
	s.Exec(serviceVars).Prints(variables + "\n")
	s.Send(api.ExecRequest{Command: serviceVars, Context: "shell"}).Prints(variables + "\n")
	s.Do("POST /processes", `{"command":"printenv OPENAI_API_KEY >/tmp/background"}`).OK()
	s.Until("grep -q unused /tmp/background")
	openConsole(t, s.API).types(serviceVars+"\n", variables)

	s.Do("GET /ports/15401/v1/whoami", "").Refused(403, api.CodeNotAllowed, "openai")
	s.Do("POST /previews", `{"port":15400}`).Refused(403, api.CodeNotAllowed, "pypi")
	d.Do("POST /sessions", `{"services":["other"]}`).Refused(404, api.CodeServiceNotFound, "other")
	holdsNoSecret(t, "a refusal", d.Do("POST /sessions", `{"services":[{"name":"openai","headers":{"Host":"`+callerSecret+`"}}]}`).Refused(422, api.CodeInvalidRequest).Detail)

	var once api.OneShotResult
	d.Do("POST /run", fmt.Sprintf(`{"code":%q,"services":["openai"]}`, whoami)).OK(&once)
	equal(t, "a strict one-shot", once.Stdout+once.Stderr, "operator\n")

	writeServices(t, d, u.file(rotatedSecret))
	contains(t, "the reload", given(d.Operate("reload"))(t), "SANDBOX_SERVICES_FILE")
	s.Run(whoami).Prints("rotated for a user\n")
	writeServices(t, d, strings.Replace(u.file(operatorSecret), "Authorization: ", "Authorization ", 1))
	_, err := d.Operate("reload")
	contains(t, "the reload of a damaged file", fmt.Sprint(err), "services.yaml: line 9")
	holdsNoSecret(t, "the reload of a damaged file", fmt.Sprint(err))
	s.Run(whoami).Prints("rotated for a user\n")
	writeServices(t, d, "")
	given(d.Operate("reload"))(t)
	contains(t, "a removed service", s.Run(whoami).OK().Stdout, "403 ", "no service openai")

	equal(t, "refused requests", d.Metric(`service_requests_total{service="openai",status="4xx"}`), 1)
	holdsNoSecret(t, "the log", d.Log())
	holdsNoSecret(t, "the settings", d.AdminDo("GET /config", "").OK().Body)
	holdsNoSecret(t, "the metrics", d.AdminDo("GET /metrics", "").OK().Body)
	holdsNoSecret(t, "the session", s.Do("GET ", "").OK().Body+given(d.Operate("inspect", s.ID))(t))
}

func TestServicesLastThroughCheckpointsAndRestarts(t *testing.T) {
	t.Parallel()
	u, d := newUpstreams(t), harness.New(t, harness.WithTemplates, "SANDBOX_PYTHON_PRELOAD=json")
	writeServices(t, d, u.file(operatorSecret))
	d.Start()
	d.AwaitTemplate()
	team := d.Key("team", "--services", "openai,pypi")
	s := team.Create(api.CreateRequest{
		Env:      map[string]string{"OPENAI_API_KEY": "mine", "http_proxy": "http://127.0.0.1:9"},
		Services: []api.Service{{Name: "openai", Headers: map[string]string{"X-User-Token": callerSecret}}},
	})
	equal(t, "sandboxes from a template", obtainedFrom(d, "template"), 1)
	s.Write("client.py", serviceClient)
	cell := func(s *harness.Session, code string) string {
		t.Helper()
		result := given(s.API.Run(t.Context(), api.RunRequest{Code: code, Context: "held"}))(t)
		return result.Stdout + result.Stderr
	}
	shell := api.ExecRequest{Command: serviceVars, Context: "shell"}
	s.Send(shell).Prints("http://127.0.0.1:15400/v1 mine no index\n")
	const askHeld = `print(get(held))`
	equal(t, "a client that keeps its connection", cell(s, serviceClient+`
import http.client
held = os.environ["OPENAI_BASE_URL"] + "/whoami"
idle = http.client.HTTPConnection(held.split("/")[2])
idle.request("GET", "/v1/whoami")
print(idle.getresponse().read().decode())`), "operator for a user\n")

	// Neither an idle connection nor a stream holds a checkpoint up.
	s.Exec("(" + streamOnce + "; touch /tmp/cut) >/dev/null 2>&1 &").OK()
	s.Until(firstEvent)
	var made api.Snapshot
	s.Do("POST /snapshots", "").OK(&made)
	snapshot := made.SnapshotID
	s.Until("test -e /tmp/cut")
	equal(t, "after a snapshot", cell(s, askHeld), "operator for a user\n")
	s.Do("POST /hibernate", "").OK()
	grep := func(text string) string {
		found, _ := exec.CommandContext(t.Context(), "grep", "-rlF", text, storedAt(d)).Output() // It fails if it finds nothing.
		return string(found)
	}
	contains(t, "the checkpoints that hold the sandbox's memory", grep("operator for a user"), snapshot, s.ID)
	equal(t, "the checkpoints that hold a credential", grep(operatorSecret)+grep(callerSecret), "")
	equal(t, "after a wake", cell(s, askHeld), "operator for a user\n")

	d.Kill()
	d.Restart()
	team = d.WithToken(team.Token)
	s = team.Attach(s.ID)
	equal(t, "after a restart", cell(s, askHeld), "operator for a user\n")

	same := team.Create(api.CreateRequest{Snapshot: snapshot, Services: servicesNamed("pypi", "openai")})
	equal(t, "a fork that asks", cell(same, askHeld+`; print(os.environ["PIP_INDEX_URL"])`), "operator\nhttp://127.0.0.1:15401/simple\n")
	same.Send(shell).Prints("http://127.0.0.1:15400/v1 mine http://127.0.0.1:15401/simple\n")
	bare := forkOf(team, snapshot)
	contains(t, "a fork that does not ask", cell(bare, `print("OPENAI_BASE_URL" in os.environ); `+askHeld), "False\n", "Connection refused")
	bare.Exec(serviceVars).Prints("no url mine no index\n")
	bare.Send(shell).Prints("no url mine no index\n")
	bare.Delete()
	check(t, team.Client().DeleteSnapshot(t.Context(), snapshot))

	d.EditKey("update", "team", "--services", "pypi")
	team.Do("POST /sessions", `{"services":["openai"]}`).Refused(403, api.CodeNotAllowed, "--services")
	contains(t, "without the right", cell(s, askHeld), "403 ", "key team may not use the service openai")

	d.EditKey("update", "team", "--services", "all")
	s.Exec(streamOnce + " >/dev/null 2>&1 &").OK()
	s.Until(firstEvent)
	d.EditKey("rm", "team")
	closed := make(chan struct{})
	go func() { u.model.Close(); close(closed) }() // It waits for the stream.
	eventually(t, "a removed key's stream to end", func() bool {
		select {
		case <-closed:
			return true
		default:
			return false
		}
	})
	holdsNoSecret(t, "the log", d.Log())
}

func TestAServiceLeadsToAPrivateUpstreamThatTheNetworkRefuses(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).New("HTTP_PROXY=http://" + harness.Other + ":9")
	writeServices(t, d, "inner: {url: 'http://private.example', env: {INNER: $URL}}")
	d.Start()
	s := d.Create(api.CreateRequest{Network: true, MemoryMB: 128, DiskMB: 16, Services: servicesNamed("inner")})
	s.Do("POST /hibernate", "").OK()
	s.Run(serviceClient + `print(get(os.environ["INNER"] + "/peer"))`).Prints(harness.HostAddress + "\n")
	s.Run(serviceClient + `get("http://` + harness.Private + `/peer")`).Complains("URLError")
}

func TestADamagedServicesFileStopsTheStart(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	writeServices(t, d, "openai:\n  headers: Bearer "+operatorSecret)
	for _, command := range []string{"serve", "doctor"} {
		got := d.Invoke(harness.Invocation{Args: []string{command}})
		equal(t, "the exit code of "+command, got.Code, 1)
		contains(t, command, got.Stdout+got.Stderr, "services.yaml: line 2")
		holdsNoSecret(t, command, got.Stdout+got.Stderr)
	}
}
