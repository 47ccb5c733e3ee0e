package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// invoke runs a command line with more settings, and expects its exit code.
func invoke(t *testing.T, d *harness.Daemon, code int, line string, env ...string) harness.Outcome {
	t.Helper()
	got := d.Invoke(harness.Invocation{Args: strings.Split(line, " "), Env: env})
	if got.Code != code {
		t.Fatalf("%s: exit code %d, want %d\n%s%s", line, got.Code, code, got.Stdout, got.Stderr)
	}
	return got
}

func parsed[T any](t *testing.T, got harness.Outcome) (value T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(got.Stdout), &value))
	return value
}

func TestCLIShowsAndRemovesSessions(t *testing.T) {
	t.Parallel()
	d := start(t)
	s, other := d.Create(api.CreateRequest{MemoryMB: 300}), d.Session()
	s.Exec("head -c 3M /dev/zero > big").OK()

	contains(t, "status", invoke(t, d, 0, "status").Stdout, "ready", "2 of 24", d.Address)
	equal(t, "sessions", parsed[api.HostStatus](t, invoke(t, d, 0, "status --json")).Sessions, 2)
	contains(t, "ps", invoke(t, d, 0, "ps").Stdout, s.ID, other.ID, "/300 MB", " 3/256 MB")
	equal(t, "ps -q", invoke(t, d, 0, "ps -q").Stdout, s.ID+"\n"+other.ID+"\n")
	if used := parsed[api.SessionList](t, invoke(t, d, 0, "ps --json")).Sessions[0].Usage; used.MemoryBytes == 0 || used.CPUSeconds == 0 {
		t.Errorf("the usage is %+v", used)
	}
	contains(t, "inspect", invoke(t, d, 0, "inspect "+s.ID).Stdout, "llmsbx-", "428 MB")
	equal(t, "memory", parsed[api.SessionDetail](t, invoke(t, d, 0, "inspect --json "+s.ID)).MemoryMB, 300)
	contains(t, "completion", invoke(t, d, 0, "__complete rm ").Stdout, s.ID)
	if v := parsed[map[string]string](t, invoke(t, d, 0, "version --json")); v["daemon"] == "" || v["version"] == "" {
		t.Errorf("the versions are %v", v)
	}

	contains(t, "a bad id", invoke(t, d, 1, "rm "+other.ID+" ../status").Stderr, "not a session id")
	const unknown = "00000000000000aa"
	removed := invoke(t, d, 1, "rm "+unknown+" "+s.ID)
	contains(t, "rm's error", removed.Stderr, unknown)
	equal(t, "rm", removed.Stdout, "removed  "+s.ID+"\n")
	s.Ended(api.ReasonRemoved)
	other.Exec("true").OK()
}

func TestCLIDrainsAndReloads(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	waited := make(chan harness.Outcome, 1)
	wait := func() {
		go func() { waited <- d.Invoke(harness.Invocation{Args: []string{"drain", "--wait", "--json"}}) }()
		eventually(t, "the drain", func() bool { return strings.Contains(invoke(t, d, 0, "status").Stdout, "draining") })
	}
	wait()
	invoke(t, d, 0, "undrain")
	contains(t, "a wait that was undone", (<-waited).Stderr, "takes sessions again")
	wait()
	contains(t, "smoke", invoke(t, d, 1, "smoke").Stdout, "FAILED", "undrain")
	equal(t, "waits that ended early", len(waited), 0)
	s.Delete()
	if status := parsed[api.HostStatus](t, <-waited); status.Sessions != 0 || !status.Draining {
		t.Errorf("the wait ended with %+v", status)
	}

	d.WriteEnv("SANDBOX_MAX_SESSIONS=7", "SANDBOX_NODE_ID=a")
	contains(t, "reload", invoke(t, d, 0, "reload").Stdout, "SANDBOX_MAX_SESSIONS\nNeed a restart:  SANDBOX_NODE_ID")
	d.WriteEnv("SANDBOX_MAX_SESSIONS=7", "SANDBOX_MAX_SESIONS=50")
	contains(t, "a misspelt name", invoke(t, d, 0, "reload").Stdout, "Warning:", "SANDBOX_MAX_SESIONS")
	d.WriteEnv("SANDBOX_SHELL=“bash”")
	contains(t, "typographic quotes", invoke(t, d, 1, "reload --socket "+d.AdminSocket()).Stderr, "SANDBOX_SHELL", "quot")
	d.WriteEnv("SANDBOX_MAX_SESSIONS=many")
	contains(t, "bad settings", invoke(t, d, 1, "reload").Stderr, "SANDBOX_MAX_SESSIONS", "--socket")
	contains(t, "status", invoke(t, d, 0, "status --socket "+d.AdminSocket()).Stdout, "0 of 7")
}

func TestCLIImages(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	remote := host + "/cli:1"
	d := start(t, "SANDBOX_ALLOWED_IMAGES=cli.test/piped:1", credentials(t, host, harness.RegistryPassword))
	marker, digest := harness.PushBareImage(t, remote)
	contains(t, "pull", invoke(t, d, 0, "image pull "+remote).Stdout, remote, digest[:19], " no\n")
	contains(t, "a failed pull", invoke(t, d, 1, "image pull "+host+"/missing:1").Stderr, "missing")

	image := given(crane.Pull(remote, crane.Insecure, crane.WithAuth(&authn.Basic{Username: harness.RegistryUser, Password: harness.RegistryPassword})))(t)
	var archive bytes.Buffer
	check(t, tarball.Write(given(name.NewTag("cli.test/saved:1"))(t), image, &archive))
	check(t, os.WriteFile(filepath.Join(d.Dir, "saved.tar"), archive.Bytes(), 0o600))
	equal(t, "import", parsed[api.ImageList](t, invoke(t, d, 0, "image import --json saved.tar")).Images[0].Name, "cli.test/saved:1")
	piped := d.Invoke(harness.Invocation{Args: []string{"image", "import", "--name", "cli.test/piped:1", "-"}, Stdin: &archive})
	contains(t, "a piped import", piped.Stdout+piped.Stderr, "cli.test/piped:1", " yes\n")
	equal(t, "its marker", d.Create(api.CreateRequest{Image: "cli.test/piped:1"}).Read("/marker"), marker)
	contains(t, "ls", invoke(t, d, 0, "image ls").Stdout, remote, "cli.test/saved:1", "llm-sandbox-runtime")
	contains(t, "no such file", invoke(t, d, 1, "image import absent.tar").Stderr, "absent.tar")
	contains(t, "a typo", invoke(t, d, 1, "image pul").Stderr, "unknown command")

	// An image without Python passes for a service that is broken.
	d.Set("SANDBOX_IMAGE=" + remote)
	d.Restart()
	equal(t, "smoke", findings(t, invoke(t, d, 1, "smoke --json")).with("failed"), "run Python")
}

func TestCLIErrorsSayTheFix(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	for _, line := range []string{"status", "ps", "drain --wait", "rm 00000000000000aa", "image ls", "smoke", "verify"} {
		contains(t, line, invoke(t, d, 1, line).Stderr, "not running", "systemctl start")
	}
	contains(t, "version", invoke(t, d, 0, "version").Stdout, "not reached")
	d.Start()
	contains(t, "as nobody", d.Invoke(harness.Invocation{Args: []string{"ps"}, UID: 65534}).Stderr, "no permission", "sudo")
	contains(t, "another token", invoke(t, d, 1, "smoke", "LLM_SANDBOX_TOKEN=other").Stderr, "another token")
}

func TestCLIKeepsTextFromTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "a\x1b[2J\u009b\u202e\r\x7fb"
	d := harness.New(t)
	socket := "--socket=" + serveAdmin(t, d, func(w http.ResponseWriter, r *http.Request) {
		var reply any = api.SessionList{Sessions: []api.Session{{Image: hostile + "\n\t"}}}
		if r.URL.Path != "/sessions" {
			w.WriteHeader(http.StatusBadGateway)
			reply = api.Errorf(api.CodeBackend, "%s", hostile)
		}
		_ = json.NewEncoder(w).Encode(reply)
	})
	table, asJSON, refusal := invoke(t, d, 0, "ps "+socket), invoke(t, d, 0, "ps --json "+socket), invoke(t, d, 1, "status "+socket)
	lacks(t, "the output", table.Stdout+asJSON.Stdout+refusal.Stderr, "\x1b", "\u009b", "\u202e", "\r", "\x7f")
	contains(t, "the table", table.Stdout, `a\x1b[2J\u009b\u202e\r\x7fb\n\t`)
	contains(t, "the error", refusal.Stderr, `a\x1b[2J`)
	equal(t, "the JSON", parsed[api.SessionList](t, asJSON).Sessions[0].Image, hostile+"\n\t")
}

func TestCLIManual(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	contains(t, "the page", invoke(t, d, 0, "man").Stdout, ".TH LLM", ".B image import FILE\n", `.B \-\-wait`, ".B doctor\n", ".B expire\n", ".B clean\n")
	contains(t, "drain's help", invoke(t, d, 0, "drain --help").Stdout, "outlasts a restart")
	contains(t, "a typo", invoke(t, d, 1, "statsu").Stderr, "unknown command", "try status")
	lacks(t, "the help", invoke(t, d, 0, "--help").Stdout, "manual page")
}
