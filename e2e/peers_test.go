package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const leanBody = `{"memory_mb":128,"disk_mb":16}`

// team is three peers, and each of them as one key calls it.
type team struct {
	t         *testing.T
	nodes, at []*harness.Daemon
}

func startTeam(t *testing.T, settings ...string) team {
	t.Helper()
	f := team{t: t, nodes: harness.StartPeers(t, 3, settings...)}
	secret := f.nodes[0].EditKey("create", "team")
	for _, d := range f.nodes {
		f.at = append(f.at, d.WithToken(secret))
	}
	return f
}

// create sends a create to d, and expects the session on one of those nodes.
func (f team) create(d *harness.Daemon, nodes, body string, headers ...string) string {
	f.t.Helper()
	var created api.Created
	d.Do("POST /sessions", body, headers...).OK(&created)
	f.nodes[created.SessionID[0]-'1'].Adopt(created.SessionID)
	if !strings.Contains(nodes, created.SessionID[:1]) {
		f.t.Errorf("session %s is on none of the nodes %s", created.SessionID, nodes)
	}
	return created.SessionID
}

func idempotencyKey(n int) string { return fmt.Sprintf("Idempotency-Key: %032d", n) }

func TestAPeerPassesOnCallsStreamsAndPreviews(t *testing.T) {
	t.Parallel()
	f, ctx := startTeam(t, previewsOn), t.Context()
	f.nodes[2].Stop()
	first, owner := f.at[0], f.nodes[1]
	s := first.Attach(f.at[1].Session().ID)
	s.Exec("echo hello").Prints("hello\n")
	first.Do("GET /sessions/f000000000000000", "").Refused(404, api.CodeSessionNotFound)
	f.nodes[0].Do("GET /sessions/"+s.ID, "").Refused(404, api.CodeSessionNotFound) // The shared token does not own it.
	s.Do("GET ", "", "Sandbox-Hop: 1").Refused(404, api.CodeSessionNotFound)
	f.at[1].Do("GET /sessions/"+s.ID, "", "Sandbox-Hop: 2", "Authorization:").Refused(401, api.CodeUnauthorized)

	t.Log("one host counts a call as answered, and the other as forwarded")
	const answered = `requests_total{method="POST",route="/sessions/{id}/exec",status="200"}`
	eventually(t, "the counts", func() bool {
		return owner.Metric(answered) == 1 && first.Metric(`forwarded_total{peer="2",status="200"}`) == 1
	})
	equal(t, "answered by the first host", first.Metric(answered), 0)

	t.Log("a request has one id on both hosts")
	for _, sent := range []string{"job-7", "not plain"} {
		ids := s.Do("POST /exec", `{"command":"true"}`, "X-Request-Id: "+sent).OK().Header.Values("X-Request-Id")
		equal(t, "the ids in the reply", len(ids), 1)
		equal(t, "the owner's record", recordsOf(t, owner, ids[0])["command"]["session"], any(s.ID))
		equal(t, "whether the first host has run it", recordsOf(t, first, ids[0])["command"] != nil, false)
	}

	t.Log("transfers")
	live, content := unbuffered(t, first, s), bytes.Repeat([]byte("0123456789"), 1<<19)
	check(t, live.Upload(ctx, "big", bytes.NewReader(content)))
	whole := given(live.Download(ctx, "big"))(t)
	equal(t, "the download is the upload", bytes.Equal(given(io.ReadAll(whole))(t), content), true)
	check(t, whole.Close())
	equal(t, "a range", s.Do("GET /files/raw?path=big", "", "Range: bytes=12-14").Body, "234")

	t.Log("a hang-up ends the command")
	running, hangUp := context.WithCancel(ctx)
	var call sync.WaitGroup
	call.Go(func() { _, _ = live.Exec(running, api.ExecRequest{Command: "sleep 601", TimeoutSeconds: 600}) })
	s.Until("pgrep -fx 'sleep 601'")
	hangUp()
	call.Wait()
	s.Until("! pgrep -fx 'sleep 601'")

	t.Log("a terminal, a port and a preview")
	openConsole(t, live).types("echo $((6 * 7))\n", "42")
	w := serveSite(t, first, s)
	seen := string(given(io.ReadAll(w.get("/a%2Fb//c?q=1%202;r").Body))(t))
	contains(t, "what the server sees", seen, "GET /a%2Fb//c?q=1%202;r HTTP/1.1")
	equal(t, "a reply that names another node", w.get("/headers?Sandbox-Node=3").StatusCode, http.StatusFound)
	v := visitAt(t, first.Address, makePreview(s, `{"port":8000}`))
	lacks(t, "what the server sees", seen+v.seen(), "Sandbox-Hop", "Sandbox-Visitor", first.Token)
	v.cutBy("its DELETE", func() { s.Do("DELETE /previews/"+v.PreviewID, "").OK() })
	equal(t, "a preview that has ended", v.get("/").StatusCode, http.StatusNotFound)

	wantCut := func(event string, streams map[string]func() error) {
		for kind, awaitEnd := range streams {
			if err := awaitEnd(); err == nil || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("after %s the %s ended with %v, want it cut", event, kind, err)
			}
		}
	}
	t.Log("a stop of the first host cuts streams, and lets a call finish")
	streams, finish := openStreams(t, w, live), s.Begin("until [ -e go ]; do sleep 0.05; done; echo finished")
	call.Go(func() {
		wantCut("a stop", streams)
		f.at[1].Attach(s.ID).Write("go", "")
	})
	f.nodes[0].Stop()
	call.Wait()
	given(finish())(t).Prints("finished\n")
	f.nodes[0].Start()

	t.Log("the owner dies")
	v = visitAt(t, first.Address, makePreview(s, `{"port":8000}`))
	streams, finish = openStreams(t, w, live), s.Begin("sleep 600")
	owner.Kill()
	refusedAs(t, "a call that was running", errorOf(finish()), api.CodeBackend)
	wantCut("the owner's death", streams)
	refusal := s.Do("POST /exec", `{"command":"true"}`)
	refusal.Refused(503, api.CodePeerUnavailable, "host 2")
	equal(t, "Retry-After", refusal.Header.Get("Retry-After"), "5")
	equal(t, "its preview", v.get("/").StatusCode, http.StatusServiceUnavailable)
	owner.Start()
	eventually(t, "the owner to answer again", func() bool { return s.Do("GET ", "").Status == http.StatusOK })
	lacks(t, "the logs", first.Log()+owner.Log(), v.name(), first.Token)
}

func TestPeersPlaceCreatesAndMergeLists(t *testing.T) {
	t.Parallel()
	f, ctx := startTeam(t, "SANDBOX_MAX_SESSIONS=2"), t.Context()
	front, _ := startNginx(t, "127.2.0.11", addressesOf(f.nodes))
	proxied := f.at[0].ClientAt("http://" + front)

	t.Log("a key makes one session, wherever and however often it is sent")
	made := make([]string, 6)
	var creates sync.WaitGroup
	for i := range made {
		creates.Go(func() { made[i] = f.create(f.at[i%3], "123", leanBody, idempotencyKey(1)) })
	}
	creates.Wait()
	equal(t, "sessions made", len(slices.Compact(made)), 1)
	for _, d := range f.at {
		d.Do("POST /sessions", "{}", idempotencyKey(1)).Refused(409, api.CodeKeyReused)
	}
	check(t, proxied.Session(made[0]).Delete(ctx))

	t.Log("node 1 drains, and node 2 fills up")
	ids := []string{f.create(f.at[2], "3", leanBody, idempotencyKey(2)), f.create(f.at[0], "1", leanBody), f.create(f.at[1], "2", leanBody)}
	given(f.nodes[0].Admin().Drain(ctx))(t)
	ids = append(ids, f.create(f.at[1], "2", leanBody), f.create(f.at[0], "3", leanBody, idempotencyKey(3)))
	f.at[0].Do("POST /sessions", leanBody).Refused(429, api.CodeTooManySessions)
	const full = `refusals_total{code="too_many_sessions"}`
	eventually(t, "the refusal to be counted", func() bool { return f.nodes[0].Metric(full) == 1 })
	equal(t, "refusals that the others count", f.nodes[1].Metric(full)+f.nodes[2].Metric(full), 0)

	t.Log("each page comes from another host")
	var listed []string
	for s, err := range proxied.Sessions(ctx, api.ListRequest{Limit: 2}) {
		check(t, err)
		listed = append(listed, s.SessionID)
	}
	equal(t, "the list", fmt.Sprint(listed), fmt.Sprint(ids))

	t.Log("node 3 is down as well")
	f.nodes[2].Kill()
	f.at[0].Attach(ids[2]).Delete()
	f.at[0].Attach(ids[3]).Delete()
	var page api.SessionPage
	reply := f.at[1].Do("GET /sessions", "").OK(&page)
	equal(t, "sessions, and hosts that are missing", fmt.Sprint(len(page.Sessions), page.Unreachable), "1 [3]")
	contains(t, "the warning", reply.Header.Get(api.WarningHeader), "host 3")
	for _, d := range f.at[:2] {
		d.Do("POST /sessions", leanBody, idempotencyKey(2)).Refused(503, api.CodePeerUnavailable, "host 3")
	}
	equal(t, "a run through nginx", given(proxied.RunOnce(ctx, api.OneShotRequest{RunRequest: api.RunRequest{Code: "print(6 * 7) #" + strings.Repeat("x", 2<<20)}}))(t).Stdout, "42\n")
	equal(t, "what Python sees", runCaller(t, callerEnv(f.at[0]), systemPython, "-W", "ignore", "-c", `
import llm_sandbox
with llm_sandbox.Sandbox(memory_mb=128) as s:
    try:
        for each in llm_sandbox.list_sessions():
            print(each.session_id[0])
    except llm_sandbox.APIError as error:
        print(error.code)`), "1\n2\npeer_unavailable\n")

	t.Log("node 3 is back")
	f.nodes[2].Start()
	eventually(t, "a whole list", func() bool { return f.at[0].Do("GET /sessions", "").OK().Header.Get(api.WarningHeader) == "" })
	equal(t, "the key's session", f.create(f.at[0], "3", leanBody, idempotencyKey(2)), ids[0])

	t.Log("a reload lists two hosts under each other's ids")
	f.nodes[0].WriteEnv("SANDBOX_PEERS=2=http://" + f.nodes[2].Address + ",3=http://" + f.nodes[0].Address)
	given(f.nodes[0].Operate("reload"))(t)
	f.at[0].Do("GET /sessions/"+ids[0], "").Refused(503, api.CodePeerUnavailable, `node id "1"`, "SANDBOX_PEERS")
	f.at[0].Do("GET /sessions", "").OK(&page)
	equal(t, "sessions, and hosts that are missing", fmt.Sprint(len(page.Sessions), page.Unreachable), "1 [2 3]")
	f.nodes[0].WriteEnv()
	given(f.nodes[0].Operate("reload"))(t)
}

func TestASnapshotsNameHoldsAcrossPeers(t *testing.T) {
	t.Parallel()
	f, ctx := startTeam(t), t.Context()
	const fromBase = `{"snapshot":"base"}`
	// Node 1 has no session, and is sent every request.
	first, sources := f.at[0], map[int]*harness.Session{}
	for node := 2; node <= 3; node++ {
		sources[node] = first.Attach(f.at[node-1].Create(lean).ID)
	}
	name := func(node int) (made api.Snapshot, warning string) {
		reply := sources[node].Do("POST /snapshots", `{"name":"base"}`).OK(&made)
		return made, reply.Header.Get(api.WarningHeader)
	}

	t.Log("the name moves, and does not come back when the newest is deleted")
	older, _ := name(2)
	newer, _ := name(3)
	first.Attach(f.create(first, "3", fromBase, idempotencyKey(1))).Delete()
	first.Do("DELETE /snapshots/"+newer.SnapshotID, "").OK()
	first.Do("POST /sessions", fromBase).Refused(404, api.CodeSnapshotNotFound)
	first.Attach(f.create(first, "2", `{"snapshot":"`+older.SnapshotID+`"}`)).Delete()

	t.Log("its host is down")
	stale, _ := name(3)
	f.nodes[2].Kill()
	first.Do("POST /sessions", fromBase).Refused(503, api.CodePeerUnavailable, "host 3")
	_, warning := name(2)
	contains(t, "the warning of a new snapshot", warning, "host 3")
	reply := first.Do("POST /run", `{"snapshot":"base","code":"1","colour":1}`).OK()
	equal(t, "the warnings of a run", strings.Join(reply.Header.Values(api.WarningHeader), "; "),
		"colour was ignored; host 3 of the fleet did not answer: it may have a newer snapshot of this name")
	first.Do("DELETE /snapshots/base", "").Refused(503, api.CodePeerUnavailable, "host 3")

	t.Log("it is back, with the name on an older snapshot")
	f.nodes[2].Start()
	eventually(t, "the DELETE to reach all", func() bool { return first.Do("DELETE /snapshots/base", "").Status == http.StatusOK })
	first.Do("POST /sessions", fromBase).Refused(404, api.CodeSnapshotNotFound)
	var left []string
	for s, err := range first.Client().Snapshots(ctx, api.ListRequest{Limit: 1}) {
		check(t, err)
		left = append(left, s.SnapshotID+s.Name)
		first.Do("DELETE /snapshots/"+s.SnapshotID, "").OK()
	}
	equal(t, "the snapshots that are left", fmt.Sprint(left), fmt.Sprint([]string{older.SnapshotID, stale.SnapshotID}))
}
