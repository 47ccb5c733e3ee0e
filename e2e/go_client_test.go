package e2e

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func TestGoClientActsAsAUserAndDrawsNoWarning(t *testing.T) {
	t.Parallel()
	d, ctx := start(t, oneCPU(t), previewsOn), t.Context()
	var warnings []string
	c := given(client.New("http://"+d.Address, d.Token, client.WithWarnings(func(_ context.Context, warning string) {
		warnings = append(warnings, warning)
	})))(t)
	defer c.CloseIdleConnections()
	root := given(c.Create(ctx, api.CreateRequest{Profile: api.ProfileFull, MemoryMB: 256, DiskMB: 64}))(t)
	d.Adopt(root.ID)
	s := root.As("user")
	whoami, script := api.ExecRequest{Argv: []string{"id", "-un"}}, api.RunRequest{Code: "import getpass; print(getpass.getuser())"}

	equal(t, "the original", given(root.Exec(ctx, whoami))(t).Stdout, "root\n")
	equal(t, "a request that names its user", given(s.Exec(ctx, api.ExecRequest{Command: "id -un", CallOptions: api.CallOptions{User: "root"}}))(t).Stdout, "root\n")
	for name, result := range map[string]api.Result{
		"Exec":       given(s.Exec(ctx, whoami))(t),
		"ExecStream": given(s.ExecStream(ctx, whoami, io.Discard, io.Discard))(t),
		"Run":        given(s.Run(ctx, script))(t),
		"RunStream":  given(s.RunStream(ctx, script, io.Discard, io.Discard))(t),
		"RunOnce":    given(c.As("user").RunOnce(ctx, api.OneShotRequest{RunRequest: script, Profile: api.ProfileFull}))(t).Result,
	} {
		equal(t, name, result.Stdout, "user\n")
	}
	process := given(s.Start(ctx, api.ExecRequest{Command: "cat; id -un"}))(t)
	check(t, process.WriteStdin(ctx, nil, true))
	given(process.Follow(ctx, 0, func(api.Event) error { return nil }))(t)
	equal(t, "Start", given(process.Output(ctx, 0))(t).Stdout, "user\n")

	// Each call finds its path only in the user's own home.
	given(s.Mkdir(ctx, api.MkdirRequest{Path: "~/own"}))(t)
	watch := given(s.Watch(ctx, "~/own", true))(t)
	defer watch.Close()
	check(t, s.WriteFile(ctx, "~/own/a", []byte("a")))
	equal(t, "the change", given(watch.Next())(t), api.FileEvent{Type: api.FileCreated, Path: "~/own/a"})
	check(t, s.Upload(ctx, "~/own/b", strings.NewReader("b"), client.WithMode(0o600)))
	given(s.Move(ctx, api.MoveRequest{Source: "~/own/b", Destination: "~/own/c"}))(t)
	archive := given(s.DownloadArchive(ctx, "~/own"))(t)
	defer archive.Close()
	check(t, s.UploadArchive(ctx, "~/copy", archive))
	check(t, s.Remove(ctx, "~/copy/a"))
	check(t, given(s.Download(ctx, "~/copy/c"))(t).Close())
	equal(t, "the file", string(given(s.ReadFile(ctx, "~/copy/c"))(t)), "b")
	equal(t, "its owner", given(s.Stat(ctx, "~/copy/c"))(t).Owner, "user")
	equal(t, "entries", len(given(s.ListFiles(ctx, "~/copy"))(t).Entries), 1)
	check(t, s.RemoveAll(ctx, "~/own"))

	check(t, s.DeletePreview(ctx, given(s.CreatePreview(ctx, api.PreviewRequest{Port: 8000}))(t).PreviewID))
	given(s.Update(ctx, api.UpdateRequest{MemoryMB: 300}))(t)
	equal(t, "warnings so far", strings.Join(warnings, "; "), "")
	given(s.Update(ctx, api.UpdateRequest{TimeoutSeconds: 1e6}))(t)
	equal(t, "warnings", strings.Join(warnings, "; "), "timeout_seconds was lowered to 3600 (SANDBOX_MAX_SESSION_SECONDS)")
}

func collected[Item any](t *testing.T, list iter.Seq2[Item, error]) (items []Item) {
	t.Helper()
	for item, err := range list {
		check(t, err)
		items = append(items, item)
	}
	return items
}

func TestGoClientAndCLIWithAKey(t *testing.T) {
	t.Parallel()
	d, ctx := start(t), t.Context()
	team := d.Key("team")
	c, labels := team.Client(), map[string]string{"job": "a=b&c d+é", "step": "1"}
	first := team.Create(api.CreateRequest{Labels: labels})
	second := team.Create(api.CreateRequest{Labels: map[string]string{"step": "1"}})
	shared := d.Session()

	sessions := collected(t, c.Sessions(ctx, api.ListRequest{Limit: 1}))
	if len(sessions) != 2 || sessions[0].SessionID != first.ID || sessions[1].SessionID != second.ID || sessions[0].Key != "team" {
		t.Fatalf("the key's sessions: %+v", sessions)
	}
	equal(t, "those with both labels", len(collected(t, c.Sessions(ctx, api.ListRequest{Labels: labels}))), 1)

	_, err := shared.API.SnapshotWith(ctx, api.SnapshotRequest{Name: "base"})
	equal(t, "the shared token's name was refused", errors.Is(err, client.ErrNameIgnored), true)
	equal(t, "an empty list", strings.Join(strings.Fields(invoke(t, d, 0, "snapshot ls").Stdout), " "), "SNAPSHOT SIZE AGE LEFT SESSION IMAGE")

	first.Write("note", "kept")
	id := strings.TrimSpace(asNobody(t, team, 0, "", "snapshot", "create", first.ID, "--name", "base", "--timeout", "600").Stdout)
	other := given(second.API.SnapshotWith(ctx, api.SnapshotRequest{}))(t)
	snapshots := collected(t, c.Snapshots(ctx, api.ListRequest{Limit: 1}))
	if len(snapshots) != 2 || snapshots[0].SnapshotID != id || snapshots[0].Name != "base" || snapshots[1].SnapshotID != other.SnapshotID {
		t.Fatalf("the key's snapshots: %+v", snapshots)
	}
	equal(t, "its life", snapshots[0].ExpiresAt.Sub(snapshots[0].CreatedAt).Round(time.Minute), 10*time.Minute)
	contains(t, "snapshot ls", strings.Join(strings.Fields(invoke(t, d, 0, "snapshot ls").Stdout), " "),
		"SNAPSHOT NAME KEY SIZE", id+" base team ", other.SnapshotID+" - team ")
	equal(t, "a run from the name", asNobody(t, team, 0, "print(open('note').read())", "run", "--snapshot", "base", "-").Stdout, "kept\n")

	for line, want := range map[string]string{
		"snapshot create --name= " + first.ID:     "--name",
		"snapshot create --name=A/b " + first.ID:  "--name",
		"snapshot create --timeout=0 " + first.ID: "--timeout",
		"snapshot rm --admin base":                "not a snapshot id",
	} {
		contains(t, line, asNobody(t, team, 1, "", strings.Fields(line)...).Stderr, want)
	}
	asNobody(t, team, 0, "", "snapshot", "rm", "base", other.SnapshotID)
	equal(t, "snapshots left", len(collected(t, c.Snapshots(ctx, api.ListRequest{}))), 0)
}
