package e2e

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// pausing is a session that hibernates at its timeout.
var pausing = api.CreateRequest{MemoryMB: 128, DiskMB: 4096, OnTimeout: api.OnTimeoutHibernate}

// timeOut has a session's timeout come in a second, and gives that time.
func timeOut(t *testing.T, s *harness.Session) time.Time {
	t.Helper()
	return given(s.API.Update(t.Context(), api.UpdateRequest{TimeoutSeconds: 1}))(t).ExpiresAt
}

func awaitTimedOut(t *testing.T, d *harness.Daemon, sessions int) {
	t.Helper()
	eventually(t, fmt.Sprint(sessions, " sessions to be on disk"), func() bool { return d.Metric("timed_out_sessions") == float64(sessions) })
}

func TestASessionHibernatesAtItsTimeout(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	s := d.Create(pausing)
	furnish(s)
	evaluate(t, s, "word = 'kept'")
	terminal, outcome := openConsole(t, unbuffered(t, d, s)), s.Begin("sleep 901")
	timeout := timeOut(t, s)
	_, err := outcome()
	equal(t, "the end of a running call", api.CodeOf(err), api.CodeSessionBusy)
	_, err = io.ReadAll(terminal)
	contains(t, "the end of a terminal", fmt.Sprint(err), "broke off")
	awaitTimedOut(t, d, 1)
	got := described(s)
	equal(t, "the state", got.State, api.StateHibernated)
	equal(t, "on_timeout", got.OnTimeout, api.OnTimeoutHibernate)
	equal(t, "how long it is kept", got.ExpiresAt.Sub(timeout).Round(time.Second), 24*time.Hour)
	equal(t, "processes on the host", len(s.Processes()), 0)

	d.Restart()
	other := d.Create(lean)
	s.Do("POST /exec", `{"command":"true"}`).Refused(429, api.CodeTooManySessions)
	s.Do("PATCH ", `{"timeout_seconds":600}`).Refused(429, api.CodeTooManySessions)
	other.Delete()
	s.Exec("true").OK()
	awaitTimedOut(t, d, 1) // It was renewed by its own second.
	s.Do("PATCH ", `{"timeout_seconds":600}`).OK()
	d.Do("POST /sessions", "{}").Refused(429, api.CodeTooManySessions)
	isFurnished(s)
	equal(t, "a variable", evaluate(t, s, "print(word)"), "kept")
	s.Until("! pgrep -fx 'sleep 901'")

	d.WriteEnv("SANDBOX_SNAPSHOT_SECONDS=1", "SANDBOX_SNAPSHOT_QUOTA_MB=0")
	given(d.Admin().Reload(t.Context()))(t)
	d.Do("POST /sessions", `{"on_timeout":"hibernate"}`).Refused(422, api.CodeInvalidRequest, "SANDBOX_SNAPSHOT_QUOTA_MB")
	timeOut(t, s)
	eventually(t, "the session to end", func() bool { return errorOf(s.API.Get(t.Context())) != nil })
	s.Ended(api.ReasonExpired)
}

// The quota is far below one session's disk_mb, so each checkpoint must claim only what it needs.
func TestTheNextDaemonHibernatesWhatTimedOut(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_SNAPSHOT_QUOTA_MB=400")
	var sessions []*harness.Session
	for _, profile := range []api.Profile{api.ProfileDefault, api.ProfileStrict, api.ProfileFull} {
		req := pausing
		req.Profile = profile
		s := d.Create(req)
		s.Exec("head -c 5M /dev/urandom >/tmp/a; cp /tmp/a b").OK()
		sessions = append(sessions, s)
	}
	ordinary := d.Create(lean)
	for _, s := range sessions {
		timeOut(t, s)
	}
	last := timeOut(t, ordinary)
	d.Kill()
	eventually(t, "a guest to end its session, and expire's grace to pass", func() bool {
		return len(ordinary.Processes()) == 0 && time.Since(last) > 2*time.Second
	})
	equal(t, "what expire kills", given(d.Operate("expire"))(t), "")

	d.Start()
	awaitTimedOut(t, d, len(sessions))
	equal(t, "slots taken", d.Metric("sessions"), 0)
	for _, s := range sessions {
		s.Exec("cmp /tmp/a b && wc -c <b").Prints(fmt.Sprintln(5 << 20))
	}
}

// A full quota would end a session only after five minutes of tries. A removed data set ends it at the next.
func TestASessionThatCannotHibernateAtItsTimeoutEnds(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "SANDBOX_SNAPSHOT_QUOTA_MB=32", "SANDBOX_MAX_SESSIONS=1")
	datasetCLI(t, d, "add", "sales", salesFolder(t, "rows"))
	d.Start()
	s := d.Create(withSales(pausing))
	s.Exec("head -c 40M /dev/urandom >large").OK()
	failedTries := func(cause string) int {
		return len(slices.DeleteFunc(d.Records("hibernate a session at its timeout"), func(record map[string]any) bool {
			return record["session"] != s.ID || !strings.Contains(fmt.Sprint(record["error"]), cause)
		}))
	}
	timeOut(t, s)
	eventually(t, "a second try", func() bool { return failedTries("SANDBOX_SNAPSHOT_QUOTA_MB") >= 2 })
	equal(t, "the state between tries", described(s).State, api.StateRunning)
	d.Do("POST /sessions", "{}").Refused(429, api.CodeTooManySessions)

	datasetCLI(t, d, "rm", "sales")
	eventually(t, "the session to end", func() bool { return errorOf(s.API.Get(t.Context())) != nil })
	s.Ended(api.ReasonHibernationFailed)
	equal(t, "tries that the log blames on the set", failedTries("removed data set sales"), 1)
	d.CheckNoLeaks()
	d.Create(lean).Delete()
	d.Restart()
	s.Ended(api.ReasonHibernationFailed)
}
