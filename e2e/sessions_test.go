package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestSumAColumn(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := d.Session()
	s.Write("data.csv", "item,amount\na,10\nb,20\nc,12\n")
	s.Exec(`awk -F, 'NR > 1 { sum += $2 } END { print sum }' data.csv`).Prints("42\n")
	s.Run(`import pandas; print(pandas.read_csv("data.csv").amount.sum())`).Prints("42\n")

	s.Delete()
	s.Do("POST /exec", `{"command":"true"}`).Refused(404, api.CodeSessionNotFound, "no such session: "+s.ID)
	s.Delete()
	d.Attach("0123456789abcdef").Delete()
}

// The leak check is worth only what it can see.
func TestLeakCheckSeesALiveSession(t *testing.T) {
	t.Parallel()
	d := start(t)
	d.Session().Exec("true").OK()
	traces, err := d.Traces()
	check(t, err)
	for _, kind := range []string{"container", "snapshot", "cgroup", "folder", "process", "mount"} {
		if !slices.ContainsFunc(traces, func(trace string) bool { return strings.HasPrefix(trace, kind+" ") }) {
			t.Errorf("no %s among:\n%s", kind, strings.Join(traces, "\n"))
		}
	}
}

func TestSessionsAreApart(t *testing.T) {
	t.Parallel()
	d := start(t)
	a, b := d.Session(), d.Session()
	a.Exec("touch /workspace/a /tmp/a /etc/a /dev/shm/a; sleep 900 &").OK()
	b.Exec("ls /workspace/a /tmp/a /etc/a /dev/shm/a 2>/dev/null; pgrep -x sleep; echo none").Prints("none\n")
	start(t).Attach(a.ID).Do("GET /files/list", "").Refused(404, api.CodeSessionNotFound)
}

func TestSessionsExpire(t *testing.T) {
	d := start(t, "SANDBOX_MAX_SESSION_SECONDS=2", "SANDBOX_MAX_SESSIONS=2")
	asked, clamped := d.Create(api.CreateRequest{TimeoutSeconds: 1}), d.Create(api.CreateRequest{TimeoutSeconds: 9000})
	d.CheckNoLeaks() // no call is needed to end them
	for _, id := range []string{asked.ID, clamped.ID} {
		refusal := d.Attach(id).Do("GET /files/list", "").Refused(404, api.CodeSessionEnded)
		equal(t, "reason", refusal.Reason, api.ReasonExpired)
	}
	eventually(t, "a free slot", func() bool { return d.Do("POST /sessions", "{}").Status == 200 })
}

func TestSessionCap(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=2")
	c := d.Client()
	ids := make(chan string, 6)
	var creates sync.WaitGroup
	for range cap(ids) {
		creates.Go(func() {
			if s, err := c.Create(t.Context(), api.CreateRequest{}); err == nil {
				ids <- s.ID
			} else if api.CodeOf(err) != api.CodeTooManySessions {
				t.Error(err)
			}
		})
	}
	creates.Wait()
	if len(ids) != 2 {
		t.Fatalf("%d racing creates succeeded, want 2", len(ids))
	}
	reply := d.Do("POST /sessions", "{}")
	reply.Refused(429, api.CodeTooManySessions)
	equal(t, "Retry-After", reply.Header.Get("Retry-After"), "5")

	d.Attach(<-ids).Delete()
	d.Session()
}

func TestSessionCapOfZeroIsNoCap(t *testing.T) {
	t.Parallel()
	start(t, "SANDBOX_MAX_SESSIONS=0").Session().Exec("true").OK()
}

func TestCallsBeyondTheConcurrencyWait(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_CONCURRENCY=1")
	s := d.Session()
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() {
			result, err := s.API.Exec(t.Context(), api.ExecRequest{Command: "mkdir lock && sleep 0.1 && rmdir lock"})
			if err != nil || result.ExitCode != 0 {
				t.Errorf("calls overlapped: %+v, %v", result, err)
			}
		})
	}
	calls.Wait()

	hold, release := context.WithCancel(t.Context())
	calls.Go(func() {
		_, err := s.API.Exec(hold, api.ExecRequest{Command: "sleep 600", TimeoutSeconds: 600})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("the call that holds the slot ended first: %v", err)
		}
	})
	defer calls.Wait()
	defer release()
	other := d.Session()
	eventually(t, "another session's call to wait for the slot", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := other.API.Exec(ctx, api.ExecRequest{Command: "true"})
		return errors.Is(err, context.DeadlineExceeded)
	})
	d.Session().Delete()
}

func TestDeleteEndsCallsInFlight(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	ended := make(chan error, 1)
	go func() {
		_, err := s.API.Exec(t.Context(), api.ExecRequest{Command: "touch started; sleep 600", TimeoutSeconds: 600})
		ended <- err
	}()
	s.Until("test -e started")
	s.Delete()
	equal(t, "the call's error", api.CodeOf(<-ended), api.CodeSessionNotFound)
}

func TestNetworkIsRefused(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_NETWORK=0")
	d.Do("POST /sessions", `{"network":true}`).Refused(400, api.CodeNetworkDisabled)
	d.Do("POST /sessions", `{"network":"true"}`).Refused(400, api.CodeNetworkDisabled)
}

func TestAnAllowedImageMayBeSpeltInFull(t *testing.T) {
	t.Parallel()
	d := start(t)
	for _, image := range given(d.Admin().Images(t.Context()))(t).Images {
		if image.Allowed {
			d.Create(api.CreateRequest{Image: image.Name, MemoryMB: 128}).Exec("true").OK()
			return
		}
	}
	t.Error("no image is listed as allowed")
}
