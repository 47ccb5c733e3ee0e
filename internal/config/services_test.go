package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readServices(t *testing.T, text string, mode os.FileMode) (*Settings, error) {
	t.Helper()
	s, _, err := Load([]string{"SANDBOX_STATE_DIR=" + t.TempDir()})
	if err == nil {
		err = os.WriteFile(s.ServicesFile, []byte(text), 0o600)
	}
	if err != nil || os.Chmod(s.ServicesFile, mode) != nil {
		t.Fatal("write the services:", err)
	}
	return s, s.ReadServicesFile()
}

func TestTheDocumentedServicesAreRead(t *testing.T) {
	page, err := os.ReadFile("../../docs/services.md")
	if err != nil {
		t.Fatal(err)
	}
	example := string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1])
	for _, text := range []string{example, "\ufeff---\n" + strings.ReplaceAll(example, "\n", " \r\n")} {
		s, err := readServices(t, text, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		openai, pypi := s.Services["openai"], s.Services["pypi"]
		got := fmt.Sprintln(openai.URL.String(), openai.Headers, openai.Env("http://here"), pypi.Headers, pypi.Methods, pypi.Env("http://here")["PIP_INDEX_URL"], Warnings(s))
		want := "https://api.openai.com/v1 map[Authorization:Bearer sk-proj-1234] map[OPENAI_API_KEY:unused OPENAI_BASE_URL:http://here/v1] " +
			"map[Authorization:Basic Y2k6cGFzc3dvcmQ=] [GET HEAD] http://here/repository/pypi/simple []\n"
		if got != want {
			t.Errorf("got  %swant %s", got, want)
		}
	}
}

func TestADamagedServicesFileNamesItsLineAndNoSecret(t *testing.T) {
	const good = "a:\n  url: https://a.example\n  env: {A: $URL}\n"
	for text, want := range map[string]string{
		good + "  header:\n    X: hush":                   "line 4: a service has only",
		good + "  hush: x":                                "line 4: a service has only",
		good + "  url: https://hush.example":              "line 4: this name is in line 2",
		good + good:                                       "line 4: this name is in line 1",
		good + "---\nhush: x":                             "line 4: a second document",
		good + "Hush hush: {}":                            "line 4: Name should",
		good + "  headers:\n    X:hush":                   "line 5: expected lines",
		good + "  headers:\n    X: *hush":                 "line 5: this is not YAML",
		good + "  headers:\n\tX: hush":                    "line 5: this is not YAML",
		good + "  headers:\n    X: hush: hush":            "line 5: this is not YAML",
		good + "  headers:\n    X: !hush hush":            "line 5: expected text",
		good + "  headers:\n    X: &hush hush":            "line 5: expected text",
		good + "  headers:\n    X: [hush]":                "line 5: expected text",
		good + "  headers:\n    X: #hush":                 "line 5: write the header's value",
		good + "  headers:\n    X: Bearer $hush":          "line 5: write the header's value",
		good + "  headers:\n    X: \"hush\\nY: z\"":       "line 5: a header's value",
		good + "  headers:\n    X: “hush”":                "line 5: a header's value",
		good + "  headers:\n    X hush: y":                "line 5: a header's name",
		good + "  headers:\n    Host: hush":               "line 5: a header should not be Host",
		good + "  headers:\n    X-A: hush\n    x_a: hush": "line 6: this service has that header",
		good + "  methods: [GET, TRACE]":                  "line 4: methods",
		good + "  methods: []":                            "line 4: methods",
		good + "  ca_file: hush":                          "line 4: ca_file",
		"a:\n  env: {A: $URL}":                            "line 1: this service has no url",
		"a:\n  url: https://a.example\n  env: {A: hush}":  "line 1: no code could find",
		"a:\n  env: {A=B: hush}":                          "line 2: a variable",
		"a:\n  url: a.example/hush":                       "line 2: url should",
		"a:\n  url: https://me:hush%@a.example":           "line 2: url should",
		"a:\n  url: https://a.example/?key=hush":          "line 2: url should",
		"a:\n  url: https://hush/hush+1@a.example/x":      "line 2: url has an @ in its path: write a / in a user or a password as %2F",
		"a:\n  url: https://me:hush/h@a.example":          "line 2: url has an @",
		"a:\n  url: https://me:12/hush/h@a.example":       "line 2: url has an @",
		good + "  headers:\n    X: $hush":                 "line 5: write the header's value",
		"a:\n  url: https://a.example:99999":              "line 2: the port",
		"a:\n  url: https://a.example/hush/..":            "line 2: the path",
		"services:\n  a:\n    url: https://a.example":     "line 2: a service has only",
		"- hush": "line 1: expected lines",
	} {
		if _, err := readServices(t, text, 0o600); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAServiceMayHaveAScopeAnEscapedPasswordAndAnEmptyHeader(t *testing.T) {
	s, err := readServices(t, "a:\n  url: https://me:a%2Fb@a.example/@scope/c%40d\n  env: {A: $URL}\n  headers: {X-Target: \"\"}", 0o600)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(s.Services["a"].URL.String(), s.Services["a"].Headers)
	if want := "https://a.example/@scope/c%40d map[Authorization:Basic bWU6YS9i X-Target:]\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestOnlyTheDefaultServicesFileMayBeAbsent(t *testing.T) {
	dir := t.TempDir()
	for setting, fails := range map[string]bool{"": false, filepath.Join(dir, "services.yaml"): true} {
		s, _, err := Load([]string{"SANDBOX_STATE_DIR=" + dir, servicesFileSetting + "=" + setting})
		if err != nil || (s.ReadServicesFile() != nil) != fails {
			t.Errorf("with %q: %v, %v", setting, err, s.ReadServicesFile())
		}
	}
}

func TestAServicesFileThatAllCanReadGetsAWarning(t *testing.T) {
	if s, err := readServices(t, "# none yet\n", 0o644); err != nil || !strings.Contains(fmt.Sprint(Warnings(s)), "chmod 600") {
		t.Errorf("got %v, %v", Warnings(s), err)
	}
}
