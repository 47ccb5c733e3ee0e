package e2e

import (
	"debug/macho"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// inCheckout runs a command of the build, and gives all that it printed.
func inCheckout(t *testing.T, env []string, argv ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = harness.Checkout(), append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func succeeds(t *testing.T, env []string, argv ...string) string {
	t.Helper()
	output, err := inCheckout(t, env, argv...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", argv, err, output)
	}
	return output
}

// It installs the last commit, so it does not see changes that are not committed.
func TestGoInstallGivesACommandThatUsesARemoteDaemon(t *testing.T) {
	t.Parallel()
	d, bin := start(t), t.TempDir()
	const module = "github.com/llm-sandbox/llm-sandbox"
	modules, commit := succeeds(t, nil, "go", "env", "GOMODCACHE"), succeeds(t, nil, "git", "-c", "safe.directory=*", "rev-parse", "HEAD")
	clone := filepath.Join(t.TempDir(), "clone")
	succeeds(t, nil, "git", "-c", "safe.directory=*", "clone", "--bare", "--shared", "--no-tags", ".", clone)
	succeeds(t, nil, "git", "-C", clone, "branch", "installed", commit)
	install := regexp.MustCompile(`go install \S+@`).FindString(strings.Join(examples(t, "docs/install.md", "sh"), "")) + "installed"
	succeeds(t, []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + clone + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module, "GIT_ALLOW_PROTOCOL=file",
		"GOPRIVATE=" + module, "GOPROXY=file://" + modules + "/cache/download", "GOSUMDB=off", "GOBIN=" + bin,
		"GOFLAGS=-trimpath -modcacherw", "CGO_ENABLED=0", // As in the Makefile, whose build cache then serves.
	}, "sh", "-c", install)
	for _, source := range given(filepath.Glob(filepath.Join(modules, module+"@*"+commit[:12])))(t) {
		check(t, os.RemoveAll(source))
	}

	program := filepath.Join(bin, "llm-sandbox")
	equal(t, "a remote run", runCaller(t, callerEnv(d), "sh", "-c", "echo 'print(6 * 7)' | "+program+" run -"), "42\n")
	contains(t, "its version", runCaller(t, nil, program, "--version"), commit[:12])
	refused := harness.New(t).Invoke(harness.Invocation{Program: program, Args: []string{"serve"}, Env: []string{"SANDBOX_LIB_DIR=" + bin}})
	contains(t, "serve", refused.Stderr, "git clone https://"+module, "sudo make run")
}

func TestTheCommandBuildsForMacOS(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	program := filepath.Join(t.TempDir(), "llm-sandbox")
	succeeds(t, []string{"GOOS=darwin", "GOARCH=arm64", "CGO_ENABLED=0"}, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./cmd/llm-sandbox")
	built := given(macho.Open(program))(t)
	defer built.Close()
	equal(t, "its CPU", built.Cpu, macho.CpuArm64)
}

func TestOnlyADistributionsGOSUMDBIsOverridden(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	root := t.TempDir()
	check(t, os.WriteFile(filepath.Join(root, "go.env"), []byte("GOSUMDB=off\n"), 0o600))
	sumdb := func(env ...string) string {
		return succeeds(t, append([]string{"GOROOT=" + root, "GOENV=off", "GOSUMDB="}, env...), "packaging/find-go.sh", "sumdb")
	}
	equal(t, "under Fedora's default", sumdb(), "sum.golang.org")
	equal(t, "if the environment says off", sumdb("GOSUMDB=off"), "off")
	equal(t, "after go env -w", sumdb("GOENV="+filepath.Join(root, "go.env")), "off")
}

func TestAnImageCanBeHandedToTheBuildOrBuiltAnew(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	const lib = "source packaging/lib.sh; "
	cache := "BUILD_CACHE=" + t.TempDir()
	image := given(filepath.EvalSymlinks(harness.Bin("image.tar")))(t)
	equal(t, "the image", succeeds(t, []string{cache, "IMAGE_ARCHIVE=bin/image.tar"}, "bash", "-c", lib+"cached_image"), image)
	for _, bad := range []string{"README.md", "absent.tar"} {
		output, _ := inCheckout(t, []string{cache, "IMAGE_ARCHIVE=" + bad}, "bash", "-c", lib+"cached_image")
		contains(t, "the refusal of "+bad, output, "must be an uncompressed OCI archive")
	}

	const build = lib + `put() { echo "$1" >"$2"; }; entry() { cat "$(cached image inputs put "$1" 2>/dev/null)"; }
		entry first; entry second; REBUILD=image entry third; REBUILD=other entry fourth`
	equal(t, "the entries", succeeds(t, []string{cache}, "bash", "-c", build), "first\nfirst\nthird\nthird")
}
