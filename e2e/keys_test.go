package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// everySessionRoute gives every route below a session, with valid values for all but the session's id.
// A unit test holds openapi.yaml equal to the server's table.
func everySessionRoute(t *testing.T) (routes []string) {
	fill := strings.NewReplacer("{name}", "main", "{process_id}", "0123456789abcdef", "{preview_id}", "0123456789abcdef", "{port}", "8000", "{path}", "x")
	for path, item := range given(openapi3.NewLoader().LoadFromData([]byte(api.OpenAPI)))(t).Paths.Map() {
		for method := range item.Operations() {
			if strings.Contains(path, "{id}") {
				routes = append(routes, method+" "+fill.Replace(path)+"?path=secret")
			}
		}
	}
	return routes
}

// A new route that needs other input fails this test with a 422, until that input is added here.
func TestNoRouteShowsASessionToAnotherKey(t *testing.T) {
	t.Parallel()
	const (
		unknown = "00000000000000aa"
		body    = `{"command":"rm secret","code":"1","path":"secret","content":"","source":"secret","destination":"moved",` +
			`"data":"x","signal":"TERM","port":8000,"timeout_seconds":1}`
	)
	upgrade := []string{"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="}
	d := start(t, previewsOn)
	red, blue := d.Key("red"), d.Key("blue")
	reds, shared, ended := red.Session(), d.Session(), red.Session()
	reds.Write("secret", "red's")
	shared.Write("secret", "shared")
	given(d.Admin().Remove(t.Context(), ended.ID))(t)

	routes := everySessionRoute(t)
	equal(t, "whether the routes were found", len(routes) > 30, true)
	for _, route := range routes {
		for _, pair := range []struct {
			caller *harness.Daemon
			id     string
		}{{blue, reds.ID}, {d, reds.ID}, {red, shared.ID}, {blue, ended.ID}, {d, ended.ID}} {
			answer := func(id string) (int, string) {
				var headers []string
				if strings.Contains(route, "/terminal") {
					headers = upgrade
				}
				reply := pair.caller.Do(strings.Replace(route, "{id}", id, 1), body, headers...)
				return reply.Status, strings.ReplaceAll(reply.Body, id, "ID")
			}
			status, text := answer(pair.id)
			wantStatus, wantText := answer(unknown)
			equal(t, route, fmt.Sprint(status, text), fmt.Sprint(wantStatus, wantText))
			if status != http.StatusNotFound && route != "DELETE /sessions/{id}?path=secret" {
				t.Errorf("%s: got %d %s, want 404", route, status, text)
			}
		}
	}
	equal(t, "the key's file", reds.Read("secret"), "red's")
	equal(t, "the shared token's file", shared.Read("secret"), "shared")
	ended.Ended(api.ReasonRemoved)

	t.Log("an idempotency key is its owner's")
	retry := api.CreateRequest{IdempotencyKey: strings.Repeat("k", api.MinIdempotencyKey)}
	first := red.Create(retry)
	equal(t, "another key's retry gets the same session", blue.Create(retry).ID == first.ID, false)
	equal(t, "the owner's retry", red.Create(retry).ID, first.ID)

	t.Log("a new key of the same name is another owner, also after a restart")
	d.Restart()
	equal(t, "the key's file", reds.Read("secret"), "red's")
	d.Do("GET /sessions/"+reds.ID, "").Refused(404, api.CodeSessionNotFound)
	d.EditKey("rm", "red")
	d.Key("red").Do("GET /sessions/"+reds.ID, "").Refused(404, api.CodeSessionNotFound)
}

func TestARemovedKeyStopsAtOnce(t *testing.T) {
	t.Parallel()
	d := start(t, previewsOn)
	red, blue := d.Key("red"), d.Key("blue")
	s, other := red.Session(), blue.Session()
	ends := openStreams(t, serveSite(t, red, s), unbuffered(t, red, s))
	v := visitAt(t, d.Address, makePreview(s, `{"port":8000}`))
	lacks(t, "what reaches a preview's server", v.seen("Authorization: Bearer "+red.Token), red.Token)
	command, othersCommand := s.Begin("sleep 600"), other.Begin("until test -e go; do sleep 0.02; done")

	v.cutBy("the key's removal", func() {
		d.EditKey("rm", "red")
		s.Do("GET ", "").Refused(401, api.CodeUnauthorized)
	})
	refusedAs(t, "the command that was running", errorOf(command()), api.CodeUnauthorized)
	for kind, awaitEnd := range ends {
		if err := awaitEnd(); err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the %s ended with %v, want it cut", kind, err)
		}
	}
	equal(t, "a new visit", v.get("/echo").StatusCode, http.StatusNotFound)
	other.Write("go", "")
	given(othersCommand())(t).OK()

	t.Log("a rotation keeps the sessions, and the old secret for as long as it says")
	second := d.WithToken(d.EditKey("rotate", "blue", "--grace", "1h"))
	other.Exec("true").OK()
	command = second.Attach(other.ID).Begin("sleep 600")
	third := d.WithToken(d.EditKey("rotate", "blue", "--grace", "0s"))
	refusedAs(t, "a command under the replaced secret", errorOf(command()), api.CodeUnauthorized)
	other.Do("GET ", "").Refused(401, api.CodeUnauthorized)
	third.Attach(other.ID).Exec("test -e go").OK()
}

func TestAKeysNetworkEndsWithItsRight(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.Start()
	team := d.Key("team")
	s := team.Create(api.CreateRequest{Network: true})
	target := tcp(harness.Public, 7)
	probe := fmt.Sprintf(`python3 -c 'import socket; socket.create_connection(("%s", 7), 5)'`, harness.Public)
	expect(t, s, answered, target)
	d.EditKey("update", "team", "--network", "none")
	team.Do("POST /sessions", `{"network":true}`).Refused(403, api.CodeNotAllowed, "--network")
	s.Until("! " + probe)
	expect(t, s, refused, target)
	d.EditKey("update", "team", "--network", "public")
	s.Until(probe)
}

func TestKeysAreNamedAndTheirSecretsAreNot(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_LOG_LEVEL=debug")
	team := d.Key("team")
	s := team.Create(api.CreateRequest{Labels: map[string]string{"user": "u\n7"}, MemoryMB: 256})
	s.Exec("echo audited").OK()
	record := auditOf(t, d, "echo audited")
	equal(t, "the audit record", fmt.Sprint(record["key"], " ", record["labels"]), "team map[user:u\n7]")
	equal(t, "key_sessions", d.Metric(`key_sessions{key="team"}`), 1)
	equal(t, "key_memory_bytes", d.Metric(`key_memory_bytes{key="team"}`), 256<<20)
	eventually(t, "both requests to be counted", func() bool { return d.Metric(`key_requests_total{key="team",status="200"}`) == 2 })
	equal(t, "the operator's view", given(d.Admin().Inspect(t.Context(), s.ID))(t).Key, "team")
	d.WithToken(team.Token+"0").Do("GET /sessions", "").Refused(401, api.CodeUnauthorized)
	s.Delete()
	for _, message := range []string{"session created", "session ended", "request"} {
		equal(t, "the key in "+message, d.Records(message)[0]["key"], "team")
	}
	secret := regexp.MustCompile(`[0-9a-f]{64}`).FindString(team.Token)
	equal(t, "the length of the secret", len(secret), 64)
	lacks(t, "the log, the metrics and the file", d.Log()+d.AdminDo("GET /metrics", "").Body+string(given(os.ReadFile(d.KeysFile()))(t)), secret)
}

func TestNoFaultOfTheKeysFileOpensTheDaemon(t *testing.T) {
	t.Parallel()
	d := start(t, "LLM_SANDBOX_TOKEN=")
	equal(t, "before there are keys", takenTokens(d, "anything"), "[anything]")
	key := d.Key("team").Token
	taken := func() string {
		d.Do("POST /sessions", "").Refused(401, api.CodeUnauthorized)
		return takenTokens(d, "anything", key)
	}
	equal(t, "with a key", taken(), "["+key+"]")
	good := given(os.ReadFile(d.KeysFile()))(t)

	check(t, os.WriteFile(d.KeysFile()+".next", good[:len(good)/2], 0o600))
	check(t, os.Rename(d.KeysFile()+".next", d.KeysFile()))
	equal(t, "while the file is damaged", taken(), "["+key+"]")
	d.AdminDo("POST /reload", "").Refused(400, api.CodeInvalidSettings, d.KeysFile(), "damaged")
	d.Stop()
	if d.TryStart() == nil {
		t.Fatal("the daemon started with a damaged keys file")
	}
	contains(t, "the log", d.Log(), d.KeysFile()+" is damaged")

	check(t, os.WriteFile(d.KeysFile(), nil, 0o600))
	d.Start()
	equal(t, "with an empty file", taken(), "[]")
	check(t, os.Remove(d.KeysFile()))
	equal(t, "with no file", taken(), "[]")
	d.Restart()
	equal(t, "after a start with no file", taken(), "[]")
	check(t, os.WriteFile(d.KeysFile(), good, 0o600))
	equal(t, "with the file back", taken(), "["+key+"]")
}

func TestKeysAcrossAnUpgradeAndARollback(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	d.UseRelease()
	released := d.Program
	d.Start()
	old := d.Session()
	var snapshot api.Snapshot
	old.Do("POST /snapshots", "").OK(&snapshot)
	d.Upgrade()
	team := d.Key("team")
	team.Do("GET /sessions/"+old.ID, "").Refused(404, api.CodeSessionNotFound)
	team.Do("POST /sessions", `{"snapshot":"`+snapshot.SnapshotID+`"}`).Refused(404, api.CodeSnapshotNotFound)
	old.Exec("true").OK()
	d.Create(api.CreateRequest{Snapshot: snapshot.SnapshotID}).Delete()
	d.Do("DELETE /snapshots/"+snapshot.SnapshotID, "").OK()

	owned := team.Session()
	owned.Do("POST /snapshots", "").OK(&snapshot)
	rollBack := func() {
		d.Stop()
		d.Program = released
		d.Set("SANDBOX_LIB_DIR=" + filepath.Join(d.Dir, "released"))
	}
	rollBack()
	_ = d.TryStart() // It may listen before it has read the records.
	eventually(t, "the release to refuse an owned session", func() bool { return !d.Running() })
	contains(t, "the log", d.Log(), "read the record of session "+owned.ID)
	d.Upgrade()
	owned.Exec("true").OK()

	owned.Delete()
	old.Delete()
	eventually(t, "the sessions' records to be removed", func() bool {
		traces := given(d.Traces())(t)
		return !slices.ContainsFunc(traces, func(trace string) bool { return strings.HasPrefix(trace, "container") })
	})
	rollBack()
	d.Start()
	_, err := d.Client().Create(t.Context(), api.CreateRequest{Snapshot: snapshot.SnapshotID})
	contains(t, "a fork of a key's snapshot with the shared token", fmt.Sprint(err), "format 2")
	d.Upgrade()
	team.Create(api.CreateRequest{Snapshot: snapshot.SnapshotID}).Delete()
	team.Do("DELETE /snapshots/"+snapshot.SnapshotID, "").OK()
}
