package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestQuotasHoldUnderRacesAndAcrossARestart(t *testing.T) {
	t.Parallel()
	d := start(t)
	team := d.Key("team", "--max-sessions", "2", "--max-memory", "640")
	c, ids := team.Client(), make([]string, 12)
	var creates sync.WaitGroup
	for i := range ids {
		creates.Go(func() {
			if s, err := c.Create(t.Context(), api.CreateRequest{MemoryMB: 256}); err == nil {
				ids[i] = s.ID
			} else if api.CodeOf(err) != api.CodeQuotaExceeded {
				t.Error(err)
			}
		})
	}
	creates.Wait()
	if ids = slices.DeleteFunc(ids, func(id string) bool { return id == "" }); len(ids) != 2 {
		t.Fatalf("%d creates succeeded, want 2", len(ids))
	}
	first, second := team.Attach(ids[0]), team.Attach(ids[1])
	first.Do("PATCH ", `{"memory_mb":385}`).Refused(429, api.CodeQuotaExceeded, "--max-memory")
	first.Do("PATCH ", `{"memory_mb":384}`).OK()

	d.Kill()
	d.Start()
	team.Do("POST /sessions", `{"memory_mb":64}`).Refused(429, api.CodeQuotaExceeded, "--max-sessions")
	team.Do("POST /run", `{"code":"1","memory_mb":64}`).Refused(429, api.CodeQuotaExceeded, "--max-sessions")
	second.Delete()
	team.Do("POST /sessions", `{"memory_mb":257}`).Refused(429, api.CodeQuotaExceeded, "384 of its 640 MB")

	t.Log("a session that has timed out onto the disk counts again when it wakes")
	sleeper := team.Create(api.CreateRequest{MemoryMB: 256, TimeoutSeconds: 1, OnTimeout: api.OnTimeoutHibernate})
	eventually(t, "its quota to be given back", func() bool { return d.Metric(`key_sessions{key="team"}`) == 1 })
	first.Do("PATCH ", `{"memory_mb":385}`).OK()
	sleeper.Do("PATCH ", `{"memory_mb":641}`).Refused(429, api.CodeQuotaExceeded, "--max-memory")
	sleeper.Do("POST /exec", `{"command":"true"}`).Refused(429, api.CodeQuotaExceeded, "--max-memory")
	first.Delete()

	t.Log("rights are checked at a create, and again at a wake")
	d.EditKey("update", "team", "--profiles", "strict")
	team.Do("POST /sessions", "").Refused(403, api.CodeNotAllowed, "default profile")
	sleeper.Do("POST /exec", `{"command":"true"}`).Refused(403, api.CodeNotAllowed, "default profile")
	d.EditKey("update", "team", "--profiles", "default", "--images", "python:3.13-slim")
	team.Do("POST /sessions", "").Refused(403, api.CodeNotAllowed, "--images")
	d.EditKey("update", "team", "--images", "llm-sandbox-runtime")
	sleeper.Exec("true").OK()
	sleeper.Delete()
	equal(t, "what is still counted", d.Metric(`key_sessions{key="team"}`)+d.Metric(`key_memory_bytes{key="team"}`), 0)
}

func TestAKeyListsItsOwnSessions(t *testing.T) {
	t.Parallel()
	d := start(t)
	red, blue := d.Key("red"), d.Key("blue")
	create := func(as *harness.Daemon, labels map[string]string) string {
		return as.Create(api.CreateRequest{MemoryMB: 128, Labels: labels}).ID
	}
	a, others := create(red, map[string]string{"user": "a=b", "job": "1"}), create(blue, map[string]string{"job": "1"})
	b, c := create(red, map[string]string{"job": "1"}), create(red, nil)
	expectPage := func(as *harness.Daemon, query string, more bool, want ...string) (next string) {
		t.Helper()
		var page api.SessionPage
		as.Do("GET /sessions"+query, "").OK(&page)
		var ids []string
		for _, s := range page.Sessions {
			ids = append(ids, s.SessionID)
		}
		equal(t, query, fmt.Sprint(ids, page.Next != ""), fmt.Sprint(want, more))
		return page.Next
	}
	expectPage(red, "", false, a, b, c)
	expectPage(blue, "", false, others)
	expectPage(red, "?label=job=1", false, a, b)
	expectPage(red, "?label=job=1&label=user%3Da%3Db", false, a)
	expectPage(red, "?label=job=", false)
	expectPage(red, "?limit=3", false, a, b, c)
	next := expectPage(red, "?limit=2", true, a, b)
	red.Attach(b).Delete()
	expectPage(red, "?limit=2&cursor="+next, false, c)

	for _, query := range []string{"label=job", "label==1", "label=job=1&label=job=2", "labels=job=1", "limit=0", "limit=x", "cursor=x"} {
		red.Do("GET /sessions?"+query, "").Refused(422, api.CodeInvalidRequest)
	}
	d.Do("GET /sessions", "").Refused(405, api.CodeMethodNotAllowed, "only a key can list")
	d.Do("GET /snapshots", "").Refused(404, api.CodeRouteNotFound, "only a key can list")
}
