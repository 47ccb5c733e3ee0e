package e2e

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestGetAndRenew(t *testing.T) {
	t.Parallel()
	d, ctx := start(t, "SANDBOX_DISK_MB=16", "SANDBOX_MAX_DISK_MB=32"), t.Context()
	s := d.Create(api.CreateRequest{DiskMB: 1000, MemoryMB: 128, Labels: map[string]string{"team": "a"}, Env: map[string]string{"KEY": "hidden"}})
	s.Exec("head -c 20M /dev/zero > filler").OK()
	got := given(s.API.Get(ctx))(t)
	equal(t, "state", got.State, api.StateRunning)
	equal(t, "disk_mb", got.DiskMB, 32)
	equal(t, "memory_mb", got.MemoryMB, 128)
	if used := got.Usage; used.DiskBytes < 20<<20 || used.DiskBytes > 21<<20 || used.MemoryBytes <= 0 || used.CPUSeconds <= 0 {
		t.Errorf("usage after a write of 20 MiB: %+v", used)
	}
	lacks(t, "the description", s.Do("GET ", "").OK().Body, "hidden")
	s.Do("PATCH ", `{"timeout_seconds":0}`).Refused(422, api.CodeInvalidRequest, "timeout_seconds")
	d.Do("POST /sessions", `{"labels":{"a b":"c"}}`).Refused(422, api.CodeInvalidRequest, "labels")

	before := time.Now()
	renewed := given(s.API.Update(ctx, api.UpdateRequest{TimeoutSeconds: 1e6}))(t).ExpiresAt
	if from := renewed.Add(-time.Hour); from.Before(before.Truncate(time.Second)) || from.After(time.Now()) {
		t.Errorf("a renewal beyond the ceiling of an hour ends at %v", renewed)
	}
	d.Restart()
	got = given(s.API.Get(ctx))(t)
	equal(t, "expires_at after a restart", got.ExpiresAt, renewed)
	equal(t, "its label", got.Labels["team"], "a")
	s.Exec("echo $KEY").Prints("hidden\n")

	given(s.API.Update(ctx, api.UpdateRequest{TimeoutSeconds: 1}))(t)
	eventually(t, "the shortened session to end", func() bool { return errorOf(s.API.Get(ctx)) != nil })
	s.Ended(api.ReasonExpired)
}

func TestRenewalsOutlastTheFirstDeadline(t *testing.T) {
	d, ctx := start(t), t.Context()
	patched := d.Create(api.CreateRequest{TimeoutSeconds: 2})
	given(patched.API.Update(ctx, api.UpdateRequest{TimeoutSeconds: 600}))(t)
	used := d.Create(api.CreateRequest{TimeoutSeconds: 2, RenewOnUse: true})
	first := given(used.API.Get(ctx))(t).ExpiresAt
	used.Exec("sleep 2.2").OK()
	if now := given(used.API.Get(ctx))(t); !now.RenewOnUse || now.ExpiresAt.Sub(first) < 2*time.Second {
		t.Errorf("a call did not restart the timeout, which first ended at %v: %+v", first, now)
	}
	eventually(t, "the idle session to end", func() bool { return errorOf(used.API.Get(ctx)) != nil })
	used.Ended(api.ReasonExpired)
	patched.Exec("true").OK()
}

func TestCreateIsIdempotent(t *testing.T) {
	t.Parallel()
	d, ctx := start(t, "SANDBOX_MAX_SESSIONS=1"), t.Context()
	req := api.CreateRequest{IdempotencyKey: strings.Repeat("k", api.MinIdempotencyKey), Labels: map[string]string{"a": "1", "b": "2"}}
	var ids [4]string
	var creates sync.WaitGroup
	for i := range ids {
		creates.Go(func() {
			if s, err := d.Client().Create(ctx, req); err != nil {
				t.Error(err)
			} else {
				ids[i] = s.ID
			}
		})
	}
	creates.Wait()
	id := ids[0]
	equal(t, "sessions of creates at once", ids, [4]string{id, id, id, id})

	d.Kill()
	d.Start()
	equal(t, "a retry after a crash", d.Create(req).ID, id)
	d.Do("POST /sessions", `{}`, "Idempotency-Key: "+req.IdempotencyKey).Refused(409, api.CodeKeyReused)
	d.Do("POST /sessions", `{}`, "Idempotency-Key: short").Refused(422, api.CodeInvalidRequest, "32 characters")
	lacks(t, "the log", d.Log(), req.IdempotencyKey)

	d.Attach(id).Delete()
	if d.Create(req).ID == id {
		t.Error("the key still gives its deleted session")
	}
}
