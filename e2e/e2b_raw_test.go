package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
)

// e2bSandbox is a sandbox as a caller without an SDK has it.
type e2bSandbox struct {
	ID      string `json:"sandboxID"`
	Token   string `json:"envdAccessToken"`
	Traffic string `json:"trafficAccessToken"`

	t *testing.T
	d *harness.Daemon
}

// hasStatus expects a reply of that status whose JSON has each of fields, and decodes it.
func hasStatus[Body any](t *testing.T, reply harness.Reply, status int, fields ...string) (body Body) {
	t.Helper()
	if reply.Status != status {
		t.Fatalf("got %d %.500s, want %d", reply.Status, reply.Body, status)
	}
	for _, field := range fields {
		contains(t, "the reply", reply.Body, `"`+field+`":`)
	}
	if reply.Body != "" {
		check(t, json.Unmarshal([]byte(reply.Body), &body))
	}
	return body
}

func createE2B(t *testing.T, d *harness.Daemon, body string) e2bSandbox {
	t.Helper()
	s := hasStatus[e2bSandbox](t, d.E2B("POST /v2/sandboxes", body), 201)
	s.t, s.d = t, d
	d.Adopt(s.ID)
	return s
}

const baseSandbox = `{"templateID":"base"}`

// data makes a call with the sandbox's token, and no key.
func (s e2bSandbox) data(route, body string, headers ...string) harness.Reply {
	s.t.Helper()
	return s.d.E2B(route, body, append([]string{"X-Api-Key:", "E2b-Sandbox-Id: " + s.ID, "X-Access-Token: " + s.Token}, headers...)...)
}

func (s e2bSandbox) control(route, body string) harness.Reply {
	s.t.Helper()
	return s.d.E2B(strings.Replace(route, " ", " /sandboxes/"+s.ID, 1), body)
}

// enveloped is the body of a streaming call.
func enveloped(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

// stream makes a streaming call, and gives the messages of its reply, a line each.
func (s e2bSandbox) stream(method, message string, headers ...string) (lines string) {
	s.t.Helper()
	reply := s.data("POST /"+method, enveloped(message), append(headers, "Content-Type: application/connect+json")...).OK()
	for rest := reply.Body; rest != ""; {
		end := 5 + binary.BigEndian.Uint32([]byte(rest[1:5]))
		lines, rest = lines+rest[5:end]+"\n", rest[end:]
	}
	return lines
}

func (s e2bSandbox) cell(code string) string {
	s.t.Helper()
	return s.data("POST /execute", string(given(json.Marshal(map[string]any{"code": code, "context_id": nil, "language": nil, "env_vars": nil}))(s.t))).OK().Body
}

func (s e2bSandbox) signedURL(operation, path string) string {
	sum := sha256.Sum256([]byte(path + ":" + operation + "::" + s.Token))
	return "/files?" + url.Values{"path": {path}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}}.Encode()
}

// These are the requests of E2B's Python SDKs, which need each status exactly, and each field.
func TestE2BAnswersWhatPythonsSDKsSend(t *testing.T) {
	t.Parallel()
	host := start(t, oneCPU(t))
	d := host.Key("team")
	sandboxFields := []string{"sandboxID", "templateID", "clientID", "envdVersion"}
	detailFields := append([]string{"startedAt", "endAt", "cpuCount", "memoryMB", "diskSizeMB", "state"}, sandboxFields...)
	s := hasStatus[e2bSandbox](t, d.E2B("POST /sandboxes", `{"templateID": "code-interpreter-v1", "timeout": 300, "autoPause": false, "secure": true,
		"allow_internet_access": true, "metadata": {}, "envVars": {}, "mcp": null, "volumeMounts": [], "autoResume": {"enabled": false}}`), 201, sandboxFields...)
	s.t, s.d = t, d
	d.Adopt(s.ID)
	hasStatus[any](t, s.control("GET ", ""), 200, detailFields...)
	hasStatus[[]any](t, d.E2B("GET /v2/sandboxes?state=running%2Cpaused&limit=100", ""), 200, detailFields...)
	hasStatus[[]any](t, s.control("GET /metrics", ""), 200,
		"timestamp", "timestampUnix", "cpuCount", "cpuUsedPct", "memUsed", "memTotal", "memCache", "diskUsed", "diskTotal")
	hasStatus[any](t, s.control("POST /timeout", `{"timeout": 400}`), 204)
	hasStatus[any](t, s.control("POST /connect", `{"timeout": 300}`), 200, sandboxFields...)
	contains(t, "a field of a later SDK", d.E2B("POST /sandboxes", `{"templateID": "base", "gpu": 1}`).Body, `"code":400`, `the field \"gpu\"`)

	t.Log("httpx's form, and a watcher that is polled")
	watcher := hasStatus[map[string]string](t, s.data("POST /filesystem.Filesystem/CreateWatcher", `{"path": "/home/user", "includeEntry": true}`), 200)
	poll := fmt.Sprintf(`{"watcherId": %q}`, watcher["watcherId"])
	const form = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\\\\%22b\"\r\nContent-Type: text/plain\r\n\r\nhello\r\n--b--\r\n"
	equal(t, "the upload", s.data("POST /files?username=user", form, "Content-Type: multipart/form-data; boundary=b").OK().Body,
		`[{"name":"a\\\"b","path":"/home/user/a\\\"b","type":"file"}]`)
	cut := s.data("POST /files?path=cut", form[:len(form)-10], "Content-Type: multipart/form-data; boundary=b")
	equal(t, "an upload that is cut short", cut.Status, 400)
	equal(t, "what it has left", s.data("GET /files?path=cut", "").Status, 404)

	for _, padded := range []string{"--b\r\nLong: %s\r\n\r\n\r\n", "--b\r\n\r\n%s\r\n"} {
		refused := s.data("POST /files", fmt.Sprintf(padded, strings.Repeat("a", 100<<10))+form, "Content-Type: multipart/form-data; boundary=b")
		contains(t, "a form that is mostly no file", refused.Body, `"code":400`, "between its files")
	}

	t.Log("a command with a tag, a keepalive and a timeout")
	const command = `{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "%s"]}, "tag": "job", "stdin": false}`
	timedOut := s.stream("process.Process/Start", fmt.Sprintf(command, "sleep 600"), "Connect-Timeout-Ms: 2500", "Keepalive-Ping-Interval: 1")
	contains(t, "the stream", timedOut, `{"event":{"start":{"pid":`, `{"event":{"keepalive":{}}}`, `{"error":{"code":"deadline_exceeded"`)
	contains(t, "a late connect", s.stream("process.Process/Connect", `{"process": {"tag": "job"}}`), `"exitCode":-1,"exited":false`, "\n{}\n")
	contains(t, "a missing program", s.stream("process.Process/Start", `{"process": {"cmd": "/missing"}}`), `"code":"invalid_argument"`, "/missing")

	t.Log("tokens, variables and watchers outlast a restart and a pause")
	contains(t, "a cell", s.cell("kept = 42"), `{"execution_count":1,"type":"number_of_executions"}`+"\n"+`{"type":"end_of_execution"}`+"\n")
	hasStatus[any](t, s.control("POST /pause", ""), 204)
	host.Restart()
	hasStatus[any](t, s.control("POST /pause", "{}"), 409, "code", "message")
	contains(t, "a call", hasStatus[map[string]any](t, s.data("GET /health", ""), 502)["message"].(string), "was not found")
	d.Attach(s.ID).Do("POST /exec", `{"command":"true"}`).Refused(409, api.CodeSessionBusy, "paused")
	hasStatus[any](t, s.control("POST /connect", `{"timeout": 300}`), 201, sandboxFields...)
	contains(t, "a cell", s.cell("kept"), `"is_main_result":true,"text":"42"`)
	contains(t, "the changes", s.data("POST /filesystem.Filesystem/GetWatcherEvents", poll).OK().Body, `"name":"a\\\"b","type":"EVENT_TYPE_CREATE"`, `"size":"5"`)
	equal(t, "the next changes", s.data("POST /filesystem.Filesystem/GetWatcherEvents", poll).OK().Body, `{"events":[]}`)
	s.data("POST /filesystem.Filesystem/RemoveWatcher", poll).OK()
	equal(t, "a watcher that is gone", hasStatus[map[string]string](t, s.data("POST /filesystem.Filesystem/GetWatcherEvents", poll), 404)["code"], "not_found")
	hasStatus[any](t, s.control("DELETE ", ""), 204)
	equal(t, "the code of a second kill", hasStatus[map[string]any](t, s.control("DELETE ", ""), 404)["code"], any(404.0))
}

func TestE2BCredentialsOpenOnlyWhatIsTheirs(t *testing.T) {
	t.Parallel()
	shared := start(t, oneCPU(t), previewsOn)
	ours, theirs := shared.Key("ours"), shared.Key("theirs")
	s, other, native := createE2B(t, ours, baseSandbox), createE2B(t, theirs, baseSandbox), ours.Session()
	for _, rt := range e2b.Routes() {
		route := rt.Method + " " + strings.NewReplacer("{id}", s.ID, "{context}", "python", "{", "", "}", "").Replace(rt.Pattern)
		if rt.Plane == e2b.Control {
			for _, key := range []string{"", shared.Token, s.Token, s.Traffic} {
				equal(t, route+" without a key", ours.E2B(route, "", "X-Api-Key: "+key).Status, 401)
			}
			if strings.Contains(route, s.ID) {
				equal(t, route+" with another key", theirs.E2B(route, "").Status, 404)
				equal(t, route+" for a session of our own API", ours.E2B(strings.Replace(route, s.ID, native.ID, 1), "").Status, 404)
			}
			continue
		}
		for _, token := range []string{"", other.Token, s.Traffic, ours.Token} {
			equal(t, route+" without its token", s.data(route, "", "X-Access-Token: "+token, "X-Api-Key: "+ours.Token).Status, 401)
		}
		status := s.data(route, "", "X-Access-Token:", "E2b-Traffic-Access-Token: "+s.Traffic).Status
		equal(t, route+" refuses the traffic token", status == 401, !strings.Contains(route, "/contexts"))
		equal(t, route+" for a session of our own API", s.data(route, "", "E2b-Sandbox-Id: "+native.ID).Status, 502)
	}
	equal(t, "sandboxes in another key's list", len(hasStatus[[]e2bSandbox](t, theirs.E2B("GET /v2/sandboxes", ""), 200)), 1)

	t.Log("getHost's names find no session of our own API")
	portOf := func(id string) int {
		return visitAt(t, shared.Address, api.Preview{URL: "http://80-" + id + ".preview.localhost"}).do("GET", "/", "").StatusCode
	}
	equal(t, "a closed port", portOf(s.ID), 502)
	equal(t, "a session of our own API", portOf(native.ID), 404)

	t.Log("the removal of a key ends its sandboxes' tokens, signed URLs and ports")
	signed := "GET " + s.signedURL("read", "/etc/hostname")
	theirs.E2B(signed, "").OK()
	shared.EditKey("rm", "ours")
	equal(t, "the token", s.data("GET /health", "").Status, 401)
	equal(t, "the signed URL", theirs.E2B(signed, "").Status, 401)
	equal(t, "the port", portOf(s.ID), 404)
}

func TestE2BKeepsTheWarmPython(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t)).Key("team")
	s := createE2B(t, d, `{"templateID":"base","envVars":{"A":"b"}}`)
	const script = `{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "python3 -c 'import os; print(os.environ[\"C\"])'"], "envs": {"C": "d"}}}`
	eventually(t, "a warm Python under bash -l, as user, with variables", func() bool {
		contains(t, "the stream", s.stream("process.Process/Start", script), `"exitCode":0`)
		records := d.Records("command")
		return len(records) > 0 && records[len(records)-1]["warm"] == true && records[len(records)-1]["user"] == "user"
	})
}

func TestE2BNetworkRules(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	host := w.Start()
	d := host.Key("team")
	s := createE2B(t, d, baseSandbox)
	probed := d.Attach(s.ID)
	expect(t, probed, answered, tcp("public.example", 80), tcp(harness.Other, 7))
	expect(t, probed, refused, tcp(harness.Private, 80))
	hasStatus[any](t, s.control("PUT /network", `{"allowOut": ["public.example"], "denyOut": ["0.0.0.0/0"]}`), 204)
	expect(t, probed, answered, tcp("public.example", 80))
	expect(t, probed, refused, tcp(harness.Other, 7))
	contains(t, "its rules", s.control("GET ", "").Body, `"allowOut":["public.example"]`, `"denyOut":["0.0.0.0/0"]`)
	contains(t, "a private range", s.control("PUT /network", `{"allowOut": ["10.0.0.0/8"], "allow_internet_access": false}`).Body, `"code":400`, "network.allowOut")

	t.Log("a fork has its source's rules, and a closed sandbox can be opened")
	hasStatus[any](t, s.control("PUT /network", `{"allow_internet_access": false}`), 204)
	forked := hasStatus[[]struct{ Sandbox e2bSandbox }](t, s.control("POST /fork", ""), 201)[0].Sandbox
	d.Adopt(forked.ID)
	expect(t, d.Attach(forked.ID), refused, tcp(harness.Public, 80))
	hasStatus[any](t, s.control("PUT /network", `{}`), 204)
	expect(t, probed, answered, tcp(harness.Other, 7))

	t.Log("a key without the right gets no network, or a refusal if it asks")
	offline := host.Key("offline", "--network", "none")
	contains(t, "its sandbox", createE2B(t, offline, baseSandbox).control("GET ", "").Body, `"allowInternetAccess":false`)
	hasStatus[any](t, offline.E2B("POST /v2/sandboxes", `{"templateID":"base","allow_internet_access":true}`), 403)
}

func TestE2BThroughAnyPeer(t *testing.T) {
	t.Parallel()
	f := startTeam(t, previewsOn, "SANDBOX_MAX_SESSIONS=1")
	adopt := func() {
		for _, d := range f.nodes {
			d.AdoptAll()
		}
	}
	create := func(at int, body string, headers ...string) e2bSandbox {
		t.Helper()
		defer adopt()
		s := hasStatus[e2bSandbox](t, f.at[at].E2B("POST /v2/sandboxes", body, headers...), 201)
		s.t, s.d = t, f.at[0]
		return s
	}
	first, s := create(0, baseSandbox), create(0, baseSandbox, "Idempotency-Key: k")
	equal(t, "the full host has passed the create on", s.ID[0] != '1', true)
	equal(t, "a repeat", create(0, baseSandbox, "Idempotency-Key: k").ID, s.ID)

	t.Log("calls, signed URLs and ports find their host")
	f.at[0].E2B("POST "+s.signedURL("write", "note"), "far", "X-Api-Key:", "Content-Type: application/octet-stream").OK()
	contains(t, "a command", s.stream("process.Process/Start", `{"process": {"cmd": "cat", "args": ["note"]}}`), base64.StdEncoding.EncodeToString([]byte("far")))
	proxied := f.at[0].WithToken(f.at[0].Token)
	proxied.Address, _ = startNginx(t, "127.2.0.12", addressesOf(f.nodes))
	equal(t, "a file through nginx", proxied.E2B("GET "+s.signedURL("read", "note"), "").OK().Body, "far")
	equal(t, "a wrong token", s.data("GET /files?path=note", "", "X-Access-Token: "+first.Token).Status, 401)
	equal(t, "a wrong signature", f.at[0].E2B("GET "+s.signedURL("write", "note"), "").Status, 401)
	equal(t, "a closed port", visitAt(t, f.at[0].Address, api.Preview{URL: "http://80-" + s.ID + ".preview.localhost"}).do("GET", "/", "").StatusCode, 502)

	t.Log("lists and names hold across the fleet")
	page := f.at[2].E2B("GET /v2/sandboxes?limit=1", "")
	next := f.at[1].E2B("GET /v2/sandboxes?limit=1&nextToken="+page.Header.Get("X-Next-Token"), "")
	equal(t, "the pages", hasStatus[[]e2bSandbox](t, page, 200)[0].ID+hasStatus[[]e2bSandbox](t, next, 200)[0].ID+next.Header.Get("X-Next-Token"), s.ID+first.ID)
	hasStatus[any](t, s.control("POST /snapshots", `{"name": "ready"}`), 201)
	contains(t, "a create on a full host", hasStatus[map[string]any](t, f.at[0].E2B("POST /v2/sandboxes", `{"templateID":"ready"}`), 429)["message"].(string), "SANDBOX_MAX_SESSIONS")
	hasStatus[any](t, s.control("DELETE ", ""), 204)
	equal(t, "the copy's file", create(0, `{"templateID":"ready"}`).data("GET /files?path=note", "").OK().Body, "far")
	contains(t, "the snapshots", f.at[0].E2B("GET /snapshots", "").OK().Body, `"names":["ready"]`)
	hasStatus[any](t, f.at[0].E2B("DELETE /templates/ready", ""), 204)
	hasStatus[any](t, f.at[0].E2B("DELETE /templates/ready", ""), 404)
	f.nodes[2].Stop()
	defer f.nodes[2].Start()
	contains(t, "a list that misses a host", hasStatus[map[string]any](t, f.at[0].E2B("GET /v2/sandboxes", ""), 503)["message"].(string), "host 3")
}
