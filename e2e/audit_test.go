package e2e

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// auditOf gives the one record of that code.
func auditOf(t *testing.T, d *harness.Daemon, code string) map[string]any {
	t.Helper()
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(code)))
	var found []map[string]any
	eventually(t, "a record of "+code, func() bool {
		for _, record := range d.Records("command") {
			if record["sha256"] == hash {
				found = append(found, record)
			}
		}
		return len(found) > 0
	})
	equal(t, "records of "+code, len(found), 1)
	return found[0]
}

func TestEveryCommandIsAudited(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := d.Session()
	for code, result := range map[string]harness.Result{
		"sleep 0.1; exit 3": s.Exec("sleep 0.1; exit 3").Ends(api.StatusExited, 3),
		"kill -9 $$":        s.Exec("kill -9 $$").Ends(api.StatusSignaled, 137),
		"sleep 900":         s.ExecFor(1, "sleep 900").Ends(api.StatusTimedOut, 124),
		"print('€')":        s.Run("print('€')").OK(),
	} {
		record := auditOf(t, d, code)
		for field, want := range map[string]any{
			"session": s.ID, "status": string(result.Status), "payload": code,
			"exit_code": float64(result.ExitCode), "duration_ms": float64(result.DurationMS),
		} {
			equal(t, field+" of "+code, record[field], want)
		}
	}
	runOnce(t, d, snippet("'once'"))
	equal(t, "status of a one-shot", auditOf(t, d, "'once'")["status"], "exited")
}

func TestCommandsWithoutAResultAreAudited(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	const abandoned, deleted = "touch first; sleep 900", "touch second; sleep 900"
	ctx, hangUp := context.WithCancel(t.Context())
	go func() { _, _ = s.API.Exec(ctx, api.ExecRequest{Command: abandoned}) }()
	go func() { _, _ = s.API.Exec(t.Context(), api.ExecRequest{Command: deleted}) }()
	s.Until("test -e first -a -e second")
	hangUp()
	equal(t, "status after a hang-up", auditOf(t, d, abandoned)["status"], "abandoned")
	s.Delete()
	equal(t, "status after a DELETE", auditOf(t, d, deleted)["status"], "session_not_found")
}

func TestAuditWithoutPayloads(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_LOG_PAYLOADS=0")
	s := d.Session()
	s.Exec("echo private").OK()
	runOnce(t, d, snippet("print('private')"))
	equal(t, "session", auditOf(t, d, "echo private")["session"], any(s.ID))
	equal(t, "kind", auditOf(t, d, "print('private')")["kind"], "run")
	lacks(t, "the log", d.Log(), "private")
}

// recordsOf gives the records of one request, by their message, once its last is there.
func recordsOf(t *testing.T, d *harness.Daemon, id string) map[string]map[string]any {
	t.Helper()
	records := map[string]map[string]any{}
	eventually(t, "the records of "+id, func() bool {
		for line := range strings.Lines(d.Log()) {
			var record map[string]any
			if json.Unmarshal([]byte(line), &record) == nil && record["request_id"] == id {
				records[record["msg"].(string)] = record
			}
		}
		return records["request"] != nil
	})
	return records
}

func TestARequestsIDIsInItsReplyAndItsRecords(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), "LLM_SANDBOX_PREVIOUS_TOKEN=the-old-token")
	const body = `{"command":"cat; sleep 0.1","stdin":"input","files":[{"path":"a b","content":""}]}`
	reply := d.Do("POST /run", body, "X-Request-Id: job-7/case.3", "Authorization: Bearer the-old-token").OK()
	equal(t, "the reply's id", strings.Join(reply.Header.Values("X-Request-Id"), ","), "job-7/case.3")
	records := recordsOf(t, d, "job-7/case.3")
	equal(t, "its records", strings.Join(slices.Sorted(maps.Keys(records)), ", "), "command, command started, file, request, session created, session ended")
	for message, record := range records {
		equal(t, "the token of "+message, record["token"], "previous")
	}
	equal(t, "the path", fmt.Sprint(records["file"]["kind"], " ", records["file"]["path"]), "write a b")
	equal(t, "stdin", fmt.Sprint(records["command"]["stdin_sha256"], " ", records["command"]["stdin_bytes"]), fmt.Sprintf("%x 5", sha256.Sum256([]byte("input"))))
	if end := records["session ended"]; end["commands"] != 1.0 || end["cpu_ms"].(float64) < 10 || end["peak_memory_mb"].(float64) < 5 || end["age_ms"].(float64) < 100 {
		t.Errorf("the session's totals are %v", end)
	}

	for _, odd := range []string{"", "two words", `"quoted"`, strings.Repeat("x", 129), "llmsbx_secret"} {
		made := d.Do("GET /sessions/0000000000000000", "", "X-Request-Id: "+odd).Header.Get("X-Request-Id")
		equal(t, "the length of the id in place of "+odd, len(made), 16)
		equal(t, "its token", recordsOf(t, d, made)["request"]["token"], "current")
	}
}

func TestAKeysRecordsSayWhichSecretWasUsed(t *testing.T) {
	t.Parallel()
	d := start(t)
	old := d.Key("team")
	rotated := d.WithToken(d.EditKey("rotate", "team", "--grace", "1h"))
	for want, caller := range map[string]*harness.Daemon{"previous": old, "current": rotated} {
		caller.Do("GET /sessions", "", "X-Request-Id: "+want).OK()
		equal(t, "the token", recordsOf(t, d, want)["request"]["token"], any(want))
	}
}

func TestABackgroundProcessesExitIsAudited(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := d.Create(lean)
	exitOf := func(what string, between func()) map[string]any {
		var p api.Process
		s.Do("POST /processes", `{"command":"read code; exit $code"}`).OK(&p)
		before := len(d.Records("process exited"))
		between()
		s.Do("POST /processes/"+p.ProcessID+"/stdin", `{"data":"3\n"}`).OK()
		eventually(t, "the record of an exit "+what, func() bool { return len(d.Records("process exited")) > before })
		record := d.Records("process exited")[before]
		equal(t, "the exit "+what, fmt.Sprint(record["session"], record["process"], record["status"], record["exit_code"]), fmt.Sprint(s.ID, p.ProcessID, "exited", 3))
		return record
	}
	equal(t, "its payload", exitOf("at once", func() {})["payload"], "read code; exit $code")
	exitOf("after a hibernation", func() { s.Do("POST /hibernate", "").OK() })
	exitOf("after a restart", d.Restart)
	equal(t, "records", len(d.Records("process exited")), 3)
}

func TestTheExitOfAnE2BProcessIsAuditedAfterItsCallerHasGone(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := createE2B(t, d.Key("team"), baseSandbox)
	const command = `{"process": {"cmd": "/bin/sh", "args": ["-c", "until test -e /tmp/go; do sleep 0.05; done; exit 41"]}}`
	req := given(http.NewRequestWithContext(patiently(t), http.MethodPost, "http://"+d.Address+"/process.Process/Start", strings.NewReader(enveloped(command))))(t)
	req.Header = http.Header{"E2b-Sandbox-Id": {s.ID}, "X-Access-Token": {s.Token}, "Content-Type": {"application/connect+json"}}
	reply, err := new(http.Transport).RoundTrip(req)
	check(t, err)
	given(reply.Body.Read(make([]byte, 1)))(t) // It has started.
	check(t, reply.Body.Close())
	eventually(t, "the record of the hang-up", func() bool { return len(d.Records("command")) == 1 })
	s.d.Attach(s.ID).Write("/tmp/go", "")
	eventually(t, "the record of the exit", func() bool { return len(d.Records("process exited")) == 1 })
	equal(t, "its exit code", d.Records("process exited")[0]["exit_code"], 41.0)
}

func TestNoCallRunsWithoutItsRecord(t *testing.T) {
	t.Parallel()
	d := harness.New(t, oneCPU(t))
	log := filepath.Join(d.Dir, "stderr")
	check(t, syscall.Mkfifo(log, 0o600))
	openReader := func() *os.File { return given(os.OpenFile(log, os.O_RDONLY|syscall.O_NONBLOCK, 0))(t) }
	reader := openReader()
	d.Start()
	check(t, os.Rename(log, log+".fifo")) // The harness must not read it.
	log += ".fifo"
	s := d.Create(lean)
	refused := func(cause string) {
		t.Helper()
		d.Do("GET /readyz", "").Refused(503, api.CodeNotReady, cause)
		s.Do("POST /exec", `{"command":"touch unrecorded"}`).Refused(503, api.CodeNotReady, cause)
		d.Do("GET /healthz", "").OK()
	}

	t.Log("the reader exits")
	check(t, reader.Close())
	s.Do("POST /exec", `{"command":"touch unrecorded"}`).Refused(503, api.CodeNotReady, "broken pipe")
	refused("broken pipe")

	t.Log("a new one does not read")
	reader = openReader()
	defer reader.Close()
	d.Do("GET /readyz", "").OK()
	long := `{"command":": ` + strings.Repeat("x", 2000) + `"}`
	eventually(t, "the pipe to fill", func() bool { return s.Do("POST /exec", long).Status != 200 })
	refused("stopped reading")

	t.Log("it reads again")
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	eventually(t, "the daemon to be ready", func() bool { return d.Do("GET /readyz", "").Status == 200 })
	s.Exec("ls").Prints("")
}
