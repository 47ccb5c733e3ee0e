package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// leaveWork gives a session a file, a variable in a context and a web server, whose process it returns.
func leaveWork(t *testing.T, s *harness.Session) string {
	t.Helper()
	s.Write("note", "kept")
	notebook{t, s, "main"}.gives("answer = 42")
	p := background(t, s.API, "echo begun; exec python3 -m http.server 8000 >/dev/null 2>&1")
	s.Until("curl -s localhost:8000")
	return p.ID
}

// findWork expects all that leaveWork made.
func findWork(t *testing.T, s *harness.Session, process string) {
	t.Helper()
	s.Exec("echo $WHO; cat note").Prints("me\nkept")
	notebook{t, s, "main"}.gives("answer", "42")
	equal(t, "the process's output", given(s.API.Process(process).Output(t.Context(), 0))(t).Stdout, "begun\n")
	equal(t, "its server's reply", s.Do("GET /ports/8000/note", "").OK().Body, "kept")
}

// useEveryCall makes one call of each kind.
func useEveryCall(t *testing.T, s *harness.Session) {
	t.Helper()
	ctx := patiently(t)
	s.Run("print(6 * 7)").Prints("42\n")
	s.ExecFor(1, "sleep 600").Ends(api.StatusTimedOut, 124)
	var streamed strings.Builder
	given(s.API.ExecStream(ctx, api.ExecRequest{Command: "echo streamed"}, &streamed, io.Discard))(t)
	equal(t, "a stream", streamed.String(), "streamed\n")
	notebook{t, s, "other"}.gives("1 + 1", "2")
	check(t, s.API.DeleteContext(ctx, "other"))

	s.Write("made/small", "written")
	equal(t, "a file", s.Read("made/small"), "written")
	big := strings.Repeat("0123456789", 100_000)
	check(t, s.API.Upload(ctx, "made/big", strings.NewReader(big)))
	download := given(s.API.Download(ctx, "made/big"))(t)
	equal(t, "a download", harness.Digest(download), harness.Digest(strings.NewReader(big)))
	check(t, download.Close())
	download = given(s.API.DownloadArchive(ctx, "made"))(t)
	archive := given(io.ReadAll(download))(t)
	check(t, download.Close())
	check(t, s.API.UploadArchive(ctx, "copy", bytes.NewReader(archive)))
	equal(t, "entries of the copy", len(s.List("copy").Entries), 2)
	s.Exec("diff -r made copy").OK()
	check(t, s.API.RemoveAll(ctx, "made"))
	s.Exec("test ! -e made").OK()

	p := background(t, s.API, "read -r word; echo $word; exit 3")
	check(t, p.WriteStdin(ctx, []byte("said\n"), true))
	equal(t, "a process's end", awaitEnd(t, p), "exited 3")
	equal(t, "its output", given(p.Output(ctx, 0))(t).Stdout, "said\n")
	p = background(t, s.API, "exec sleep 600")
	check(t, p.Signal(ctx, "TERM"))
	equal(t, "the end by a signal", awaitEnd(t, p), "signaled 143")

	terminal := openConsole(t, s.API)
	terminal.types("echo $WHO $(stty size); exit 7\n", "me 30 100")
	given(io.ReadAll(terminal.screen))(t)
	equal(t, "the terminal's exit code", terminal.ExitCode(), 7)
}

// refusesWhatIsNewer is for a session of the first release, whose guest would take a shell's context for a Python's.
func refusesWhatIsNewer(t *testing.T, s *harness.Session) {
	t.Helper()
	for _, route := range []string{"POST /exec", "GET /contexts", "POST /contexts/main/interrupt", "GET /files/stat?path=.", "GET /files/watch", "POST /files/mkdir", "POST /files/move"} {
		body := `{"command":"true","context":"sh","path":"a","source":"a","destination":"b"}`
		s.Do(route, body).Refused(400, api.CodeNotSupported, "make a new session")
	}
	for field, value := range map[string]string{"cpu_seconds": "1", "on_output_limit": `"kill"`, "kill_descendants": "true"} {
		s.Do("POST /exec", fmt.Sprintf(`{"command":"true",%q:%s}`, field, value)).Refused(400, api.CodeNotSupported, field, "make a new session")
	}
	s.Write("~/note", "as ever")
	s.Send(api.ExecRequest{Command: "[[ a ]] && cat ./~/note", Shell: "bash"}).Prints("as ever")
}

func TestUpgradeKeepsSessionsSnapshotsAndSettings(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "SANDBOX_POOL_SIZE") // The released pool must not be left behind either.
	d.UseRelease()
	d.Start()
	request := api.CreateRequest{MemoryMB: 256, DiskMB: 16, Env: map[string]string{"WHO": "me"}, Labels: map[string]string{"team": "red"}}
	live := d.Create(request)
	process := leaveWork(t, live)
	snapshot := snapshotOf(t, d, live)
	asleep := d.Create(api.CreateRequest{Snapshot: snapshot})
	given(asleep.API.Hibernate(t.Context()))(t)
	ended := d.Create(lean)
	check(t, d.Crash(ended.ID))
	ended.Ended(api.ReasonCrashed)

	describe := func() (all []string) {
		for _, s := range []*harness.Session{live, asleep} {
			info := given(s.API.Get(t.Context()))(t)
			all = append(all, fmt.Sprint(info.State, info.ExpiresAt, info.MemoryMB, info.CPUs, info.DiskMB, info.Labels))
		}
		return all
	}
	sessions, settings := describe(), given(d.Admin().Config(t.Context()))(t).Settings
	d.Upgrade()

	equal(t, "the sessions", fmt.Sprint(describe()), fmt.Sprint(sessions))
	ended.Ended(api.ReasonCrashed)
	today := given(d.Admin().Config(t.Context()))(t).Settings
	for _, setting := range settings {
		if !slices.Contains(today, setting) && setting.Name != "SANDBOX_LIB_DIR" {
			t.Errorf("no longer in force: %s=%s", setting.Name, setting.Value)
		}
	}

	guest := given(os.ReadFile(harness.Released(t, "llm-sandbox-guest")))(t)
	live.Exec("sha256sum </proc/1/exe").Prints(harness.Digest(bytes.NewReader(guest)) + "  -\n")
	findWork(t, live, process)
	useEveryCall(t, live)
	refusesWhatIsNewer(t, live)
	findWork(t, asleep, process)
	findWork(t, d.Create(api.CreateRequest{Snapshot: snapshot}), process)

	t.Log("today's daemon stores a released guest")
	findWork(t, d.Create(api.CreateRequest{Snapshot: snapshotOf(t, d, live)}), process)
	given(live.API.Hibernate(t.Context()))(t)
	findWork(t, live, process)
	given(live.API.Update(t.Context(), api.UpdateRequest{TimeoutSeconds: 1}))(t)
	eventually(t, "the session to expire", func() bool { return errorOf(live.API.Get(t.Context())) != nil })
	live.Ended(api.ReasonExpired)
}

func TestUpgradeKeepsTheNetworkAndItsRules(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.New()
	d.UseRelease()
	d.Start()
	open := d.Create(api.CreateRequest{Network: true})
	listed := d.Create(api.CreateRequest{Network: true, AllowHosts: []string{"public.example"}})
	expect(t, listed, answered, tcp("public.example", 80))
	d.Upgrade()

	reachable(t, w.Host, tcp(harness.Other, 80), tcp(harness.Private, 80))
	for _, s := range []*harness.Session{open, d.Create(api.CreateRequest{Network: true})} {
		expect(t, s, answered, tcp("other.example", 80))
		expect(t, s, refused, tcp(harness.Private, 80))
	}
	expect(t, listed, answered, tcp("public.example", 80))
	expect(t, listed, refused, tcp(harness.Other, 80))
	given(listed.API.Update(t.Context(), api.UpdateRequest{AllowHosts: []string{"other.example"}}))(t)
	expect(t, listed, answered, tcp("other.example", 80))
	expect(t, listed, refused, tcp(harness.Public, 80))
}

func TestUpgradeWithTheNetworkOffCutsOpenConnections(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).New()
	d.UseRelease()
	d.Start()
	s := d.Create(api.CreateRequest{MemoryMB: 128, Network: true})
	awaitService(t, s)
	evaluate(t, s, holdFlows)
	d.Set("SANDBOX_NETWORK=0")
	d.Upgrade()
	equal(t, "the connections", evaluate(t, s, "print(*map(fate, flows))"), "cut cut")
}
