package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func warningsOf(reply harness.Reply) string {
	return strings.Join(reply.Header.Values(api.WarningHeader), "; ")
}

func TestATeamStartsFromItsNamedSnapshot(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "SANDBOX_MAX_SNAPSHOT_SECONDS=100000")
	d.Start()
	team, other := d.Key("team"), d.Key("other", "--max-snapshot-disk", "1")
	source := team.Create(api.CreateRequest{MemoryMB: 128, DiskMB: 16, Labels: map[string]string{"job": "setup"}})
	var first, second api.Snapshot
	source.Write("installed", "first")
	source.Do("POST /snapshots", `{"name":"base"}`).OK(&first)
	source.Write("installed", "second")
	made := source.Do("POST /snapshots", `{"name":"base","timeout_seconds":999999}`).OK(&second)
	equal(t, "the warning", warningsOf(made), "timeout_seconds was lowered to 100000 (SANDBOX_MAX_SNAPSHOT_SECONDS)")
	equal(t, "the lifetime", second.ExpiresAt.Sub(second.CreatedAt), 100000*time.Second)
	equal(t, "the name", second.Name, "base")
	for _, body := range []string{`{"name":"../x"}`, `{"name":""}`, `{"name":"` + first.SnapshotID + `"}`, `{"timeout_seconds":0}`} {
		source.Do("POST /snapshots", body).Refused(422, api.CodeInvalidRequest)
	}
	source.Delete()
	d.Restart()
	team, other = d.WithToken(team.Token), d.WithToken(other.Token)

	// To anybody else it is as one that never was, whole or damaged.
	isHidden := func(id string) {
		never := strings.Repeat("0", len(id))
		for _, stranger := range []*harness.Daemon{other, d} {
			for _, request := range [][2]string{{"POST /sessions", `{"snapshot":"ID"}`}, {"POST /run", `{"code":"1","snapshot":"ID"}`}, {"DELETE /snapshots/ID", ""}} {
				answer := func(id string) string {
					reply := stranger.Do(strings.ReplaceAll(request[0], "ID", id), strings.ReplaceAll(request[1], "ID", id))
					return fmt.Sprint(reply.Status, strings.ReplaceAll(reply.Body, id, "ID"))
				}
				equal(t, request[0], answer(id), answer(never))
			}
		}
	}
	isHidden(second.SnapshotID)
	tryFork(other, "base").Refused(404, api.CodeSnapshotNotFound, "base")
	other.Do("DELETE /snapshots/base", "").OK()
	tryFork(team, "../base").Refused(422, api.CodeInvalidRequest)

	equal(t, "the file in a fork", forkOf(team, "base").Read("installed"), "second")
	var ran api.OneShotResult
	team.Do("POST /run", `{"code":"print(open('installed').read())","snapshot":"base"}`).OK(&ran)
	equal(t, "the file in a run", ran.Stdout, "second\n")

	list := func(caller *harness.Daemon, query string) (found, next string) {
		var page api.SnapshotPage
		caller.Do("GET /snapshots?"+query, "").OK(&page)
		for _, s := range page.Snapshots {
			found += fmt.Sprintf("%s=%s of %s;", s.SnapshotID, s.Name, s.SessionID)
		}
		return found, page.Next
	}
	found, next := list(team, "label=job=setup&limit=1")
	equal(t, "the first page", found, first.SnapshotID+"= of "+source.ID+";")
	found, next = list(team, "label=job=setup&limit=1&cursor="+next)
	equal(t, "the last page", found+next, second.SnapshotID+"=base of "+source.ID+";")
	found, _ = list(team, "label=job=other")
	equal(t, "those with another label", found, "")
	found, _ = list(other, "")
	equal(t, "another key's list", found, "")
	seen := listedSnapshots(d)[1]
	equal(t, "what the operator sees", seen.Key+" "+seen.Name, "team base")
	equal(t, "the key in the log", d.Records("snapshot made")[0]["key"], any("team"))

	team.Do("DELETE /snapshots/base", "").OK()
	tryFork(team, "base").Refused(404, api.CodeSnapshotNotFound, "base")

	manifest, err := os.ReadFile(storedAt(d, first.SnapshotID, "manifest.json"))
	check(t, err)
	contains(t, "the manifest", string(manifest), `{"version":2,`)
	check(t, os.Remove(storedAt(d, first.SnapshotID, "manifest.json")))
	isHidden(first.SnapshotID)
	tryFork(team, first.SnapshotID).Refused(409, api.CodeSnapshotDamaged, first.SnapshotID)
	d.AdminDo("DELETE /snapshots/"+first.SnapshotID, "").OK()
	equal(t, "snapshots left", len(listedSnapshots(d)), 0)

	cramped := other.Create(lean)
	for _, route := range []string{"POST /snapshots", "POST /hibernate"} {
		cramped.Do(route, "").Refused(429, api.CodeQuotaExceeded, "key other", "--max-snapshot-disk")
	}
	cramped.Exec("true").OK()
}

func TestTheSharedTokenHasNoSnapshotNames(t *testing.T) {
	t.Parallel()
	d := start(t)
	var made api.Snapshot
	reply := d.Create(lean).Do("POST /snapshots", `{"name":"base","timeout_seconds":-1}`).OK(&made)
	equal(t, "the warnings", warningsOf(reply), "name was ignored; timeout_seconds was ignored")
	equal(t, "the name", made.Name, "")
	tryFork(d, "base").Refused(422, api.CodeInvalidRequest)
	d.Do("DELETE /snapshots/base", "").Refused(422, api.CodeInvalidRequest)
	d.Do("DELETE /snapshots/"+made.SnapshotID, "").OK()
}
