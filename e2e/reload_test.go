package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// takenTokens gives those of the tokens that the daemon takes.
func takenTokens(d *harness.Daemon, tokens ...string) string {
	var taken []string
	for _, token := range tokens {
		if d.Do("DELETE /sessions/0123456789abcdef", "", "Authorization: Bearer "+token).Status == 200 {
			taken = append(taken, token)
		}
	}
	return fmt.Sprint(taken)
}

func reloadBySignal(t *testing.T, d *harness.Daemon) {
	t.Helper()
	before := len(d.Records("reloaded"))
	check(t, d.Signal(syscall.SIGHUP))
	eventually(t, "the reload", func() bool { return len(d.Records("reloaded")) > before })
}

func TestReloadRotatesTheToken(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "LLM_SANDBOX_TOKEN")
	d.WriteEnv("LLM_SANDBOX_TOKEN=token-one")
	d.Start()
	taken := func() string { return takenTokens(d, "", "token-one", "token-two", "token-three") }
	equal(t, "at the start", taken(), "[token-one]")

	d.WriteEnv("LLM_SANDBOX_TOKEN=token-two", "LLM_SANDBOX_PREVIOUS_TOKEN=token-one")
	reloadBySignal(t, d)
	equal(t, "during the rotation", taken(), "[token-one token-two]")

	d.WriteEnv("LLM_SANDBOX_TOKEN=token-two")
	given(d.Admin().Reload(t.Context()))(t)
	equal(t, "after it", taken(), "[token-two]")

	file := filepath.Join(d.Dir, "token")
	d.WriteEnv("LLM_SANDBOX_TOKEN_FILE=" + file)
	for _, step := range [][2]string{{"token-three\ntoken-two\n", "[token-two token-three]"}, {"token-three\n", "[token-three]"}} {
		check(t, os.WriteFile(file, []byte(step[0]), 0o600))
		reloadBySignal(t, d)
		equal(t, "from a file", taken(), step[1])
	}

	check(t, os.WriteFile(file, nil, 0o600))
	d.AdminDo("POST /reload", "").Refused(400, api.CodeInvalidSettings)
	d.WriteEnv()
	d.AdminDo("POST /reload", "").Refused(400, api.CodeInvalidSettings, "auth off")
	equal(t, "after reloads with no token", taken(), "[token-three]")
	lacks(t, "the log", d.Log(), "token-one", "token-two", "token-three")
}

func TestReloadAppliesAllOrNothing(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	image := host + "/later:1"
	marker, _ := harness.PushBareImage(t, image)
	d := start(t, credentials(t, host, harness.RegistryPassword))
	admin, old := d.Admin(), d.Create(api.CreateRequest{MemoryMB: 512})
	before := fmt.Sprint(given(admin.Config(t.Context()))(t))

	changes := []string{"SANDBOX_ALLOWED_IMAGES=" + image, "SANDBOX_MAX_MEMORY_MB=128", "SANDBOX_MAX_CONCURRENCY=3"}
	d.WriteEnv(append(changes, "SANDBOX_MAX_SESSIONS=many")...)
	d.AdminDo("POST /reload", "").Refused(400, api.CodeInvalidSettings, "SANDBOX_MAX_SESSIONS")
	check(t, d.Signal(syscall.SIGHUP))
	eventually(t, "the second refusal", func() bool { return len(d.Records("reload refused")) == 2 })
	equal(t, "the config", fmt.Sprint(given(admin.Config(t.Context()))(t)), before)
	d.Do("POST /sessions", `{"image":"`+image+`"}`).Refused(400, api.CodeImageNotAllowed)

	d.WriteEnv(append(changes, "SANDBOX_MAX_SESSIONS=2")...)
	equal(t, "the changes", fmt.Sprint(given(admin.Reload(t.Context()))(t)),
		"{[SANDBOX_ALLOWED_IMAGES SANDBOX_MAX_MEMORY_MB SANDBOX_MAX_SESSIONS] [SANDBOX_MAX_CONCURRENCY] []}")
	s := d.Create(api.CreateRequest{Image: image, MemoryMB: 512})
	equal(t, "the new image", s.Read("/marker"), marker)
	equal(t, "a new session's memory", given(admin.Inspect(t.Context(), s.ID))(t).MemoryMB, 128)
	equal(t, "an old session's memory", given(admin.Inspect(t.Context(), old.ID))(t).MemoryMB, 512)
	d.Do("POST /sessions", "").Refused(429, api.CodeTooManySessions)
	old.Exec("true").OK()
}

// heldSocket listens for the whole test, as a socket unit does.
func heldSocket(t *testing.T, network, address string) *os.File {
	t.Helper()
	listener := given(net.Listen(network, address))(t)
	file := given(listener.(interface{ File() (*os.File, error) }).File())(t)
	t.Cleanup(func() { _, _ = listener.Close(), file.Close() })
	return file
}

func TestSystemdPassesSocketsAndIsNotified(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	notifyPath, adminPath := filepath.Join(d.Dir, "notify"), filepath.Join(d.Dir, "passed.sock")
	notices := given(net.ListenPacket("unixgram", notifyPath))(t)
	defer notices.Close()
	hear := func(want string) {
		t.Helper()
		check(t, notices.SetReadDeadline(time.Now().Add(harness.Patience)))
		for heard, buffer := "", make([]byte, 4096); !strings.Contains(heard, want); {
			n, _, err := notices.ReadFrom(buffer)
			if err != nil {
				t.Fatalf("wait for %s: %v", want, err)
			}
			heard = string(buffer[:n])
		}
	}
	public, admin := heldSocket(t, "tcp", d.Address), heldSocket(t, "unix", adminPath)
	d.Set("NOTIFY_SOCKET="+notifyPath, "WATCHDOG_USEC=900000")

	// The second round is a restart, during which a caller waits and is not refused. The drain outlasts it.
	for round := range 2 {
		early := given(net.Dial("tcp", d.Address))(t)
		d.StartActivated("public:admin", public, admin)
		hear("EXTEND_TIMEOUT_USEC=")
		hear("READY=1")
		if round == 0 {
			d.DoOn(early, "GET /readyz", "").OK()
			d.DoOn(given(net.Dial("unix", adminPath))(t), "POST /drain", "").OK()
		} else {
			d.DoOn(early, "GET /healthz", "").OK()
		}
		hear("STATUS=Draining: 0 sessions")
		hear("WATCHDOG=1")
		check(t, d.Signal(syscall.SIGHUP))
		hear("RELOADING=1\nMONOTONIC_USEC=")
		hear("READY=1")
		d.Stop()
		hear("STOPPING=1")
	}
}

func TestReloadChecksTheImageAndNamesWhatIsOverridden(t *testing.T) {
	t.Parallel()
	d := start(t)
	for _, image := range []string{startRegistry(t) + "/mistyped:1", "Not An Image"} {
		d.WriteEnv("SANDBOX_IMAGE="+image, "SANDBOX_MAX_SESSIONS=3")
		d.AdminDo("POST /reload", "").Refused(400, api.CodeInvalidSettings, "SANDBOX_IMAGE", image)
		equal(t, "the cap on sessions", d.Status().MaxSessions, 24)
		d.Do("GET /readyz", "").OK()
	}

	file := filepath.Join(d.Dir, "token")
	check(t, os.WriteFile(file, []byte("new-in-its-file\n"), 0o600))
	d.WriteEnv("LLM_SANDBOX_TOKEN=new-in-the-settings", "LLM_SANDBOX_TOKEN_FILE="+file, "SANDBOX_NETWORK=0")
	warnings := given(d.Admin().Reload(t.Context()))(t).Warnings
	equal(t, "warnings", len(warnings), 2)
	contains(t, "the warnings", strings.Join(warnings, "\n"), ".env:1: LLM_SANDBOX_TOKEN: it is overridden by the environment", file+" (LLM_SANDBOX_TOKEN_FILE) is overridden")
	lacks(t, "the log", d.Log(), "new-in-")
}
