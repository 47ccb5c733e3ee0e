package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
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
