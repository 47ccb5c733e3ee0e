package config

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

func envFileOf(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), ".env")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoadSettings(t *testing.T, envFile string, environ ...string) *Settings {
	t.Helper()
	s, warnings, err := Load(environ, envFile)
	if err != nil || len(warnings) > 0 {
		t.Fatalf("Load(%q): warnings %q, error %v", environ, warnings, err)
	}
	s.values = nil // These tests compare what was parsed.
	return s
}

// startError is why a daemon would refuse settings that load. They must, for the commands that are only clients.
func startError(t *testing.T, envFile string, environ ...string) error {
	t.Helper()
	s, _, err := Load(environ, envFile)
	if err != nil {
		t.Fatalf("Load(%q): %v", environ, err)
	}
	refusal := s.CheckListeners()
	s.SetToken("made up, as by serve --dev")
	if err := s.CheckListeners(); err != nil {
		t.Errorf("%q with a token: %v", environ, err)
	}
	return refusal
}

func TestSettingsDefaults(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	want := &Settings{
		Listen: []string{"127.0.0.1:8900"}, Image: "llm-sandbox-runtime:latest", Shell: "sh",
		Profile: "default", AllowedProfiles: []api.Profile{"default", "strict", "full"}, CPUs: 1,
		MaxOutputBytes: 1000000, MaxReadBytes: 1000000, MaxRequestBytes: 32 << 20,
		MaxMemoryMB: 4096, MaxCPUs: 2, DiskMB: 256, MaxDiskMB: 4096, MaxPids: 256, MaxConcurrency: 32,
		MaxSessions: 24, MaxSessionSeconds: 3600, MaxExecSeconds: 600, StopSeconds: 660, ReconcileSeconds: 30, MinFreeMB: 256,
		SnapshotQuotaMB: 10240, SnapshotSeconds: 86400, MaxSnapshotSeconds: 2592000,
		PoolSize: 2, PoolMemoryMB: hostMemoryMB() / 4, Templates: true,
		Preload: []string{"numpy", "pandas"},
		Network: true, NetworkMaxFlows: 1024,
		StateDir: "/var/lib/llm-sandbox", RunDir: "/run/llm-sandbox", LibDir: filepath.Dir(self),
		KeysFile:          "/etc/llm-sandbox/keys.json",
		ServicesFile:      "/etc/llm-sandbox/services.yaml",
		TokenDatasets:     tenant.Grant{"all"},
		TokenServices:     tenant.Grant{"all"},
		AdminSocket:       "/run/llm-sandbox/admin.sock",
		ContainerdAddress: "/run/llm-sandbox/containerd.sock",
		LogLevel:          slog.LevelInfo, LogFormat: "auto", LogPayloads: true,
	}
	for _, envFile := range []string{"", filepath.Join(t.TempDir(), "missing"), t.TempDir()} {
		if got := mustLoadSettings(t, envFile, "SANDBOX_MAX_PIDS="); !reflect.DeepEqual(got, want) {
			t.Errorf("with file %q:\n got %+v\nwant %+v", envFile, got, want)
		}
	}
}

func TestSettingsFollowOthers(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	s := mustLoadSettings(t, "", "SANDBOX_STATE_DIR=state/", "SANDBOX_MAX_OUTPUT_BYTES=5")
	got := []any{s.StateDir, s.RunDir, s.ContainerdAddress, s.MaxReadBytes}
	want := []any{dir + "/state", dir + "/state/run", dir + "/state/run/containerd.sock", int64(5)}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSettingsEnvironmentBeatsFile(t *testing.T) {
	file := envFileOf(t, "SANDBOX_DISK_MB=1\nSANDBOX_MAX_PIDS=2\nSANDBOX_SHELL='unclosed\n")
	s := mustLoadSettings(t, file, "SANDBOX_DISK_MB=3", "sandbox_disk_mb=4", "sandbox_shell=bash")
	if s.DiskMB != 3 || s.MaxPids != 2 || s.Shell != "bash" {
		t.Errorf("disk %d, pids %d, shell %q; want 3, 2, bash", s.DiskMB, s.MaxPids, s.Shell)
	}
}

func TestSettingsReportEveryBadValue(t *testing.T) {
	bad := []string{
		"SANDBOX_MAX_SESSIONS=-1", "SANDBOX_MAX_CPUS=NaN", "SANDBOX_DISK_MB=1.5", "SANDBOX_MAX_MEMORY_MB=4G",
		"SANDBOX_MAX_CONCURRENCY=0", "SANDBOX_MAX_EXEC_SECONDS=99999999999999999999", "SANDBOX_EXPOSE_DOCS=maybe",
		"SANDBOX_LISTEN=8900", "SANDBOX_LOG_LEVEL=loud", "SANDBOX_LOG_FORMAT=xml", "SANDBOX_PROVIDER=k8s",
		"SANDBOX_DOCKER_RUNTIME=runc", "SANDBOX_CONTAINERD_ADDRESS=/" + strings.Repeat("x", 107),
		"LLM_SANDBOX_TOKEN=hunter2\nhunter2",
	}
	_, _, err := Load(bad, envFileOf(t, "\nSANDBOX_IMAGE=\"unclosed\n"))
	if err == nil {
		t.Fatal("no error")
	}
	for _, entry := range append(bad, ".env:2: SANDBOX_IMAGE") {
		if name, _, _ := strings.Cut(entry, "="); !strings.Contains(err.Error(), name) {
			t.Errorf("the error does not name %s:\n%v", name, err)
		}
	}
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error shows the token:\n%v", err)
	}
}

func TestSettingsWarnings(t *testing.T) {
	_, warnings, err := Load([]string{
		"SANDBOX_PROVIDER=gvisor", "SANDBOX_DOCKER_RUNTIME=runsc", "SANDBOX_DOCKER_NETWORK=bridge",
		"SANDBOX_K8S_NAMESPACE=a", "SANDBOX_K8S_RUNTIME_CLASS=b", "SANDBOX_MAX_SESIONS=3", "PATH=/bin",
	}, "")
	if err != nil || len(warnings) != 2 || !strings.Contains(warnings[0], "SANDBOX_MAX_SESIONS") ||
		!strings.Contains(warnings[1], "SANDBOX_DOCKER_NETWORK, SANDBOX_K8S_NAMESPACE, SANDBOX_K8S_RUNTIME_CLASS") {
		t.Errorf("warnings %q, error %v; want one for the misspelling and one for all retired names", warnings, err)
	}
}

func TestSettingsWithoutTokenListenLocally(t *testing.T) {
	for listen, local := range map[string]bool{
		"127.0.0.1:0": true, "127.9.9.9:1, [::1]:1": true, "localhost:1,unix:/run/a.sock": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "unix:a,203.0.113.1:1": false, "localhost.example:1": false,
	} {
		s := mustLoadSettings(t, "", "SANDBOX_LISTEN="+listen)
		if err := s.CheckListeners(); (err == nil) != local {
			t.Errorf("%s without a token: %v", listen, err)
		}
		s.Token = "t"
		if err := s.CheckListeners(); err != nil {
			t.Errorf("%s with a token: %v", listen, err)
		}
	}
}

func TestEnvFileEncodings(t *testing.T) {
	content := "\ufeff" + strings.Join([]string{
		`LLM_SANDBOX_TOKEN=pa$$w0rd$HOME#é`,
		`# SANDBOX_DISK_MB=1`,
		``,
		`  export sandbox_max_sessions = 1_000  # plenty`,
		`SANDBOX_ALLOWED_IMAGES="a:1, b:2," # two`,
		`SANDBOX_EXPOSE_DOCS=True`,
		`a line for some other program`,
		`OTHER_KEY="two`, `SANDBOX_DISK_MB=2"`,
		`SANDBOX_LOG_PAYLOADS='no'`,
		`SANDBOX_MAX_CPUS=1.5`,
	}, "\r\n")
	utf16Of := func(order binary.AppendByteOrder) string {
		var raw []byte
		for _, unit := range utf16.Encode([]rune(content)) {
			raw = order.AppendUint16(raw, unit)
		}
		return string(raw)
	}
	want := mustLoadSettings(t, "")
	want.Token, want.MaxSessions, want.AllowedImages = "pa$$w0rd$HOME#é", 1000, []string{"a:1", "b:2"}
	want.ExposeDocs, want.LogPayloads, want.MaxCPUs = true, false, 1.5
	for name, raw := range map[string]string{
		"UTF-8": content, "UTF-16LE": utf16Of(binary.LittleEndian), "UTF-16BE": utf16Of(binary.BigEndian),
	} {
		if got := mustLoadSettings(t, envFileOf(t, raw)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
	_, _, err := Load(nil, envFileOf(t, utf16Of(binary.LittleEndian)[2:]))
	if err == nil || !strings.Contains(err.Error(), "UTF-16") {
		t.Errorf("UTF-16 without a BOM: %v; want an error that names it", err)
	}
}

func TestEnvFileValues(t *testing.T) {
	for written, want := range map[string]string{
		``: ``, ` # none`: ``, `#a`: `#a`, `a=b==`: `a=b==`, `a b # c`: `a b`, `a"b`: `a"b`, `a\n`: `a\n`,
		`"a # b"`: `a # b`, `"a\"b\\"`: `a"b\`, `'a\'b\n'`: `a'b\n`, `"$KEY"`: `$KEY`,
		`${KEY}-x`: `key-x`, `"${KEY}"`: `key`, `'${KEY}'`: `${KEY}`, `${UNSET:-d}`: `d`,
	} {
		if got := mustLoadSettings(t, envFileOf(t, "KEY=key\nLLM_SANDBOX_TOKEN="+written)).Token; got != want {
			t.Errorf("%s reads as %q, want %q", written, got, want)
		}
	}
	for _, yes := range []string{"True", "yes", "1", "ON"} {
		if !mustLoadSettings(t, envFileOf(t, "SANDBOX_EXPOSE_DOCS="+yes)).ExposeDocs {
			t.Errorf("%s reads as false", yes)
		}
	}
}

// Skipping any of these lines would turn auth off.
func TestEnvFileRefusesBrokenToken(t *testing.T) {
	for _, rest := range []string{`="hunter2`, `='hunter2' x`, `=${hunter2}`, `: hunter2`} {
		_, _, err := Load(nil, envFileOf(t, "LLM_SANDBOX_TOKEN"+rest))
		if err == nil || !strings.Contains(err.Error(), ":1: LLM_SANDBOX_TOKEN") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v; want an error with the line and name, and not the value", rest, err)
		}
	}
}

func TestTemplatesFollowThePoolUnlessSet(t *testing.T) {
	for environ, want := range map[string]bool{
		"SANDBOX_POOL_SIZE=1": true, "SANDBOX_POOL_SIZE=0": false,
		"SANDBOX_TEMPLATES=0": false, "SANDBOX_POOL_SIZE=0 SANDBOX_TEMPLATES=1": true,
	} {
		if s, _, err := Load(strings.Fields(environ)); err != nil || s.Templates != want {
			t.Errorf("%s: got %+v (%v), want templates: %v", environ, s, err, want)
		}
	}
}

func TestSettingsAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range new(Settings).table() {
		cells := regexp.MustCompile("(?m)^\\| `" + row.name + "` \\|([^|]*)\\|").FindSubmatch(page)
		switch {
		case cells == nil:
			t.Errorf("docs/settings.md has no row for %s", row.name)
		case row.fallback != "" && strings.Trim(string(cells[1]), " `") != row.fallback:
			t.Errorf("docs/settings.md gives %s the default%s, not %s", row.name, cells[1], row.fallback)
		}
	}
}

func TestEnvFileReadsPastHiddenCharacters(t *testing.T) {
	for _, line := range []string{
		"\u00a0LLM_SANDBOX_TOKEN=t", "\ufeffLLM_SANDBOX_TOKEN=t", "\u200b\fLLM_SANDBOX_TOKEN=t", "export\u00a0LLM_SANDBOX_TOKEN=t",
		"LLM_SANDBOX\u00ad_TOKEN\u202f=\u00a0't'\u200e", "LLM_SANDBOX_TOKEN=t\u00a0# why", "# why\u2028LLM_SANDBOX_TOKEN=t",
	} {
		if s, _, err := Load(nil, envFileOf(t, "A=1\n"+line+"\n")); err != nil || s.Token != "t" {
			t.Errorf("%q gives %+v, %v", line, s, err)
		}
	}
}

func TestEnvFileRefusesOtherSyntaxes(t *testing.T) {
	for _, form := range []string{
		"set %s=hunter2", "- %s=hunter2", "  - %s: hunter2", "Environment=%s=hunter2", `Environment="A=1" "%s=hunter2"`,
		`$env:%s = "hunter2"`, "ENV %s hunter2", `"%s": "hunter2",`, "declare -x %s=hunter2", "\xa0%s=hunter2", "• %s=hunter2",
	} {
		for _, name := range []string{"LLM_SANDBOX_TOKEN", "LLM_SANDBOX_TOKN", "SANDBOX_DENY_CIDRS"} {
			file := envFileOf(t, "A=1\n"+fmt.Sprintf(form, name))
			_, _, err := Load(nil, file)
			if err == nil || !strings.Contains(err.Error(), ":2: "+name) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%q with %s: %v; want an error with the line and name, and not the value", form, name, err)
			}
			if _, err := LoadPlaces(nil, file); err != nil {
				t.Errorf("%q with %s hides the daemon's folders: %v", form, name, err)
			}
		}
	}
	if _, err := LoadPlaces(nil, envFileOf(t, "set SANDBOX_STATE_DIR=/x")); err == nil {
		t.Error("a folder that cannot be read got its default")
	}
}

func TestEnvFileRefusesATokenInsideAnotherValue(t *testing.T) {
	for _, content := range []string{"A=1LLM_SANDBOX_TOKEN=t", "A=1 LLM_SANDBOX_TOKEN_FILE=/t", "SANDBOX_SHELL=sh;LLM_SANDBOX_TOKEN=t", "A='it\nLLM_SANDBOX_TOKEN=t\n# callers'"} {
		if err := startError(t, envFileOf(t, content)); err == nil || !strings.Contains(err.Error(), ":1: ") {
			t.Errorf("%q: %v; want an error with the line", content, err)
		}
	}
}

func TestMisspeltTokenStopsTheStart(t *testing.T) {
	refused := func(name string, environ ...string) {
		t.Helper()
		inFile := startError(t, envFileOf(t, name+"=hunter2"), environ...)
		inEnviron := startError(t, "", append(environ, name+"=hunter2")...)
		for _, err := range []error{inFile, inEnviron} {
			if err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s beside %q: %v; want an error with the name, and not the value", name, environ, err)
			}
		}
	}
	for _, name := range []string{"LLM_SANDBOX_TOKN", "LLM_SANDBOX_TOEKN", "LLM_SANBOX_TOKEN", "LLM-SANDBOX-TOKEN", "LMM_SANDBOX_TOKEN_FILE", "LLM_SANDBOX_T\u041eKEN"} {
		refused(name)
		refused(name, "LLM_SANDBOX_TOKEN=")
		if s, warnings, err := Load([]string{name + "=x", "LLM_SANDBOX_TOKEN=t"}); err != nil || len(warnings) != 1 || s.CheckListeners() != nil {
			t.Errorf("%s beside a token: warnings %q, error %v; want a start with one warning", name, warnings, err)
		}
	}
	refused("LLM_SANDBOX_PREVIOUS_TOKEN")
	refused("LLM_SANDBOX_PREVIOUS_TOKEN", "LLM_SANDBOX_TOKEN=")
	// These may be another program's, so they count only where nothing else speaks of a token.
	for _, name := range []string{"SANDBOX_TOKEN", "LLM_SANDBOX_TOKENS", "LLM_SANDBOX_TOKEN_PATH", "LLM_SANDBOX_API_KEY", "LLM_SANDBOX_AUTH_TOKEN"} {
		refused(name)
		for _, meant := range []string{"LLM_SANDBOX_TOKEN=t", "LLM_SANDBOX_TOKEN=", "LLM_SANDBOX_TOKEN_FILE=/t"} {
			if s, warnings, err := Load([]string{name + "=x", meant}); err != nil || len(warnings) != 1 || s.CheckListeners() != nil {
				t.Errorf("%s beside %s: warnings %q, error %v; want one warning", name, meant, warnings, err)
			}
		}
	}
}

func TestOtherProgramsVariablesAreHarmless(t *testing.T) {
	mustLoadSettings(t, envFileOf(t, strings.Join([]string{
		"LLM_SANDBOX_URL=http://127.0.0.1:8900", "GITHUB_TOKEN=“x”", "E2B_SANDBOX_TOKEN=x", "LLM_TOKEN=x", "set PAYPAL_SANDBOX_IMAGE=x",
		"ENVIRONMENT=sandbox", "NAME_OF_TOKEN=LLM_SANDBOX_TOKEN", `ARGS="-e LLM_SANDBOX_TOKEN=x"`, "A=1 # LLM_SANDBOX_TOKEN=x",
		"\u00a0# set LLM_SANDBOX_TOKEN=x", "[sandbox]", "set SANDBOX_COLOUR=red", "echo $SANDBOX_IMAGE", "B='unclosed",
		";SANDBOX_POOL_SIZE=4", "// SANDBOX_POOL_SIZE=4",
	}, "\n")))
	mustLoadSettings(t, envFileOf(t, "ARGS=-e LLM_SANDBOX_TOKEN=x\nLLM_SANDBOX_TOKEN=t"))
}

func TestAPathThatExistsIsMeantAsWritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "\u0646\u0631\u0645\u200c\u0627\u0641\u0632\u0627\u0631") // Persian spells with U+200C.
	if _, _, err := Load([]string{"SANDBOX_STATE_DIR=" + dir}); err == nil {
		t.Error("a new folder with an invisible character was taken")
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	mustLoadSettings(t, "", "SANDBOX_STATE_DIR="+dir)
}

func TestPastedValuesAreNamed(t *testing.T) {
	for _, value := range []string{"“bash”", "‘bash’", "«bash»", "`bash`", `"bash"`, "bash\u200b"} {
		if _, _, err := Load([]string{"SANDBOX_SHELL=" + value}); err == nil || !strings.Contains(err.Error(), "SANDBOX_SHELL") {
			t.Errorf("the shell %q: %v; want an error that names the setting", value, err)
		}
		s, warnings, err := Load([]string{"LLM_SANDBOX_TOKEN=" + value})
		if err != nil || s.Token != value || len(warnings) != 1 || strings.Contains(warnings[0], "bash") {
			t.Errorf("the token %q: warnings %q, error %v; want it kept, with a warning that does not show it", value, warnings, err)
		}
	}
}
