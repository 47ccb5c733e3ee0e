package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")
	callsAPI    = regexp.MustCompile(`(?m)(^|[(|] ?)api `)
	// With this flag, an error reply ends the script.
	failingCurl = regexp.MustCompile(`curl (-f|.*--fail)`)
	// These come with status 200: a stream that ends in an error, and a command that failed.
	quietFailure = regexp.MustCompile(`\{"error":.*|"exit_code": ?[1-9].*`)
)

// examples gives a page's blocks in one language, in their order.
func examples(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	text := given(os.ReadFile(filepath.Join(harness.Checkout(), page)))(t)
	for _, match := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
		if match[1] == language {
			blocks = append(blocks, match[2])
		}
	}
	return blocks
}

// The examples of a page build on each other, so those of one language run as one program.
func TestDocsExamplesRun(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	for _, page := range []string{"README.md", "docs/api.md", "docs/workbench.md", "docs/profiles.md", "docs/clients.md", "docs/snapshots.md"} {
		t.Run(filepath.Base(page), func(t *testing.T) {
			python := examples(t, page, "python")
			shell := slices.DeleteFunc(examples(t, page, "sh"), func(block string) bool { return !callsAPI.MatchString(block) })
			if len(python)+len(shell) == 0 {
				t.Fatal("the page has no examples")
			}
			if len(python) > 0 {
				runCaller(t, callerEnv(d), systemPython, "-c", strings.Join(python, "\n"))
			}
			if len(shell) > 0 {
				runShellExamples(t, d, strings.Join(shell, "\n"))
			}
		})
	}
}

func runShellExamples(t *testing.T, d *harness.Daemon, script string) {
	t.Helper()
	if !failingCurl.MatchString(script) {
		t.Fatal("the page's api function hides error replies: give its curl --fail-with-body")
	}
	script = strings.ReplaceAll(script, "LLM_SANDBOX_TOKEN=...", "LLM_SANDBOX_TOKEN="+d.Token)
	output := runCaller(t, callerEnv(d), "bash", "-euo", "pipefail", "-c", script)
	equal(t, "a failure in the output", quietFailure.FindString(output), "")
}

func TestDocsGoExampleRuns(t *testing.T) {
	t.Parallel()
	d, dir := start(t), t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "example")
	check(t, os.WriteFile(source, []byte(strings.Join(examples(t, "docs/clients.md", "go"), "\n")), 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, source)
	build.Dir = harness.Checkout()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	equal(t, "its output", runCaller(t, callerEnv(d), program), "2 menu.txt\n")
}
