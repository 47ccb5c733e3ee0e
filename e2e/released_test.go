package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestReleasedPythonClientWorks(t *testing.T) {
	t.Parallel()
	env := append(callerEnv(start(t, oneCPU(t))), "PYTHONPATH="+harness.ReleasedSource(t, "api/python"))
	tests := harness.ReleasedSource(t, "e2e/testdata/python")
	lacks(t, "the output", runCaller(t, env, systemPython, "-m", "unittest", "discover", "-s", tests, "-p", "test_calls.py"), "Ran 0 tests")
}

func TestReleasedCommandLineWorks(t *testing.T) {
	t.Parallel()
	d, program := start(t, oneCPU(t)), harness.Released(t, "llm-sandbox")
	exits := func(code int, stdin, line string) string {
		t.Helper()
		got := d.Invoke(harness.Invocation{
			Program: program, Args: strings.Fields(line), Stdin: strings.NewReader(stdin), Env: []string{"LLM_SANDBOX_URL=http://" + d.Address},
		})
		if got.Code != code {
			t.Fatalf("%s: exit code %d, want %d\n%.2000s%s", line, got.Code, code, got.Stdout, got.Stderr)
		}
		return strings.TrimSpace(got.Stdout + got.Stderr)
	}
	run := func(line string) string {
		t.Helper()
		return exits(0, "", line)
	}

	equal(t, "a fresh run", exits(7, "print('out'); exit(7)", "run -"), "out")
	id := run("create --memory=200 --disk=16 --label=team=red --env=WHO=me")
	d.Adopt(id)
	equal(t, "exec", run("exec "+id+" -- printenv WHO"), "me")
	equal(t, "exec with input", exits(0, "piped", "exec "+id+" -- cat"), "piped")

	check(t, os.Mkdir(filepath.Join(d.Dir, "there"), 0o700))
	check(t, os.WriteFile(filepath.Join(d.Dir, "there", "note"), []byte("kept"), 0o600))
	run("cp there " + id + ":folder")
	run("cp " + id + ":folder back")
	run("cp " + id + ":folder/note note")
	for _, name := range []string{"back/note", "note"} {
		equal(t, name, string(given(os.ReadFile(filepath.Join(d.Dir, name)))(t)), "kept")
	}

	snapshot := run("snapshot create " + id)
	contains(t, "snapshot ls", run("snapshot ls"), snapshot, id)
	equal(t, "a fork", exits(0, "print(open('folder/note').read())", "run --snapshot "+snapshot+" -"), "kept")
	run("snapshot rm " + snapshot)
	contains(t, "ps", run("ps"), id, "running", "/200 MB", "team=red")
	contains(t, "inspect", run("inspect "+id), id)
	run("hibernate " + id)
	contains(t, "ps", run("ps"), "hibernated")
	contains(t, "status", run("status"), "Pool:")
	contains(t, "image ls", run("image ls"), "llm-sandbox-runtime")
	for _, line := range []string{"version", "drain", "undrain", "reload", "clean", "smoke", "delete " + id} {
		run(line)
	}
	contains(t, "a deleted session", exits(1, "", "exec "+id+" -- true"), id)
	id = run("create")
	d.Adopt(id)
	run("rm " + id)
}

var (
	listedCommand = regexp.MustCompile(`(?m)^(\S+)\t`)
	listedFlag    = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)( \S+)?  .*?( \(default .*\))?$`)
)

// commandLine lists each command below words, and each flag with its short form, whether it takes a value, and its default.
func commandLine(t *testing.T, program string, words ...string) []string {
	t.Helper()
	ask := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		return string(given(cmd.Output())(t))
	}
	name, help := strings.Join(words, " "), ask(slices.Concat([]string{"help"}, words)...)
	all := []string{name}
	for _, flag := range listedFlag.FindAllStringSubmatch(help, -1) {
		if flag[2] != "" {
			flag[2] = " VALUE"
		}
		all = append(all, name+" "+flag[1]+flag[2]+flag[3])
	}
	if strings.Contains(help, " [command]\n") {
		for _, command := range listedCommand.FindAllStringSubmatch(ask(slices.Concat([]string{"__complete"}, words, []string{""})...), -1) {
			all = append(all, commandLine(t, program, append(slices.Clone(words), command[1])...)...)
		}
	}
	return all
}

func TestReleasedCommandsAndFlagsAreKept(t *testing.T) {
	t.Parallel()
	released, today := commandLine(t, harness.Released(t, "llm-sandbox")), commandLine(t, harness.Bin("llm-sandbox"))
	contains(t, "the released command line", strings.Join(released, "\n"), "snapshot rm --admin\n", "create --timeout VALUE")
	for _, usage := range released {
		if !slices.Contains(today, usage) {
			t.Errorf("no longer there: llm-sandbox %s", usage)
		}
	}
}

// installed is the paths of the release that units, scripts and operators name.
var installed = strings.Fields(`
	etc/llm-sandbox/llm-sandbox.env
	usr/bin/llm-sandbox
	usr/lib/llm-sandbox/llm-sandbox
	usr/lib/llm-sandbox/llm-sandbox-guest
	usr/lib/llm-sandbox/llm-sandbox-runsc
	usr/lib/llm-sandbox/runtime/cni/host-local
	usr/lib/llm-sandbox/runtime/cni/ptp
	usr/lib/llm-sandbox/runtime/containerd
	usr/lib/llm-sandbox/runtime/containerd-shim-runsc-v1
	usr/lib/llm-sandbox/runtime/ctr
	usr/lib/llm-sandbox/runtime/runsc
	usr/lib/llm-sandbox/settings.env
	usr/lib/sysusers.d/llm-sandbox.conf
	usr/share/bash-completion/completions/llm-sandbox
	usr/share/doc/llm-sandbox/alerts.yml
	usr/share/doc/llm-sandbox/fleet/nginx.conf
	usr/share/fish/vendor_completions.d/llm-sandbox.fish
	usr/share/man/man1/llm-sandbox.1.gz
	usr/share/zsh/site-functions/_llm-sandbox`)

// If a package changes a file in /etc that the operator has edited too, dpkg asks what to do, and an unattended upgrade fails.
func TestThePackagedSettingsFileNeverChanges(t *testing.T) {
	t.Parallel()
	const name = "packaging/package/llm-sandbox.env"
	released := given(os.ReadFile(harness.ReleasedSource(t, name)))(t)
	equal(t, name, string(given(os.ReadFile(filepath.Join(harness.Checkout(), name)))(t)), string(released))
}

func TestPackagedFilesKeepTheirPathsAndCreateASession(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	root := filepath.Join(d.Dir, "root")

	stage := exec.CommandContext(t.Context(), filepath.Join(harness.Checkout(), "packaging", "stage.sh"), runtime.GOARCH, "0.0.0", root)
	if output, err := stage.CombinedOutput(); err != nil {
		t.Fatalf("stage.sh: %v\n%s", err, output)
	}
	settings := filepath.Join(root, "usr/libexec/llm-sandbox/settings.env")
	check(t, errors.Join(os.Remove(settings), os.WriteFile(settings, nil, 0o600))) // It led to this host's /etc.
	check(t, os.Symlink(harness.Bin("image.tar"), filepath.Join(root, "usr/lib/llm-sandbox/image.tar")))
	paths := append(slices.Clone(installed), "usr/libexec/llm-sandbox/image.tar")
	// The first is only in gVisor, and the second only in containerd.
	for _, bundled := range []string{"github.com/google/subcommands", "go.etcd.io/bbolt", "github.com/hashicorp/yamux", "go"} {
		paths = append(paths, "usr/share/doc/llm-sandbox/licenses/"+bundled+"/LICENSE")
	}
	for _, unit := range given(os.ReadDir(harness.ReleasedSource(t, "systemd")))(t) {
		paths = append(paths, "usr/lib/systemd/system/"+unit.Name())
	}
	for _, path := range paths {
		if _, err := os.Stat(filepath.Join(root, path)); err != nil {
			t.Errorf("no longer installed: /%s", path)
		}
	}

	d.Program = filepath.Join(root, "usr/lib/llm-sandbox/llm-sandbox")
	d.Start()
	d.Session().Exec("echo packaged").Prints("packaged\n")
}
