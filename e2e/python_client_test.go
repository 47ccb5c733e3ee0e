package e2e

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// systemPython is the distribution's, for which packaging/test-tools.sh installs pip and setuptools.
const systemPython = "/usr/bin/python3"

// runCaller runs a program of a daemon's caller in an empty folder, and gives all that it printed.
func runCaller(t *testing.T, env []string, argv ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.WaitDelay = t.TempDir(), time.Second
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "PYTHONDONTWRITEBYTECODE=1"}, env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", argv[0], err, output)
	}
	return string(output)
}

func pythonClient() string { return filepath.Join(harness.Checkout(), "api", "python") }

// callerEnv points a caller at a daemon, and Python at the client's source.
func callerEnv(d *harness.Daemon) []string {
	return []string{"LLM_SANDBOX_URL=http://" + d.Address, "LLM_SANDBOX_TOKEN=" + d.Token, "PYTHONPATH=" + pythonClient()}
}

// pythonTests runs one file of testdata/python. A socket, file or task that the client leaves behind fails it.
func pythonTests(t *testing.T, file string, env ...string) {
	t.Helper()
	folder := filepath.Join(harness.Checkout(), "e2e", "testdata", "python")
	output := runCaller(t, env, systemPython, "-W", "error", "-m", "unittest", "discover", "-s", folder, "-p", file)
	lacks(t, "the output", output, "Ran 0 tests", "ResourceWarning", "never awaited", "never retrieved", "Exception in callback")
}

// installWheel builds the client's wheel, installs that in a new folder, and gives the setting by which Python finds it.
func installWheel(t *testing.T) string {
	t.Helper()
	// pip builds in the source's folder, so it gets a copy.
	source, wheels, site := t.TempDir(), t.TempDir(), t.TempDir()
	check(t, os.CopyFS(source, os.DirFS(pythonClient())))
	runCaller(t, nil, systemPython, "-m", "pip", "wheel", "--no-index", "--no-build-isolation", "--wheel-dir", wheels, source)
	runCaller(t, nil, systemPython, "-m", "pip", "install", "--no-index", "--find-links", wheels, "--target", site, "llm-sandbox-client")
	return "PYTHONPATH=" + site
}

// inEachForm runs a file that takes the client from either_form.py.
func inEachForm(t *testing.T, file string, env ...string) {
	t.Helper()
	for _, form := range []string{"sync", "async"} {
		t.Run(file+"/"+form, func(t *testing.T) { pythonTests(t, file, append(env, "CLIENT_FORM="+form)...) })
	}
}

func TestPythonClientInstallsAndDoesARealJob(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	env := append(callerEnv(d), installWheel(t))
	for _, file := range []string{"test_job.py", "test_async.py", "test_forms.py"} {
		t.Run(file, func(t *testing.T) { pythonTests(t, file, env...) })
	}
	inEachForm(t, "test_terminal.py", env...)
	t.Run("types", func(t *testing.T) {
		user := filepath.Join(harness.Checkout(), "e2e", "testdata", "python", "typed_user.py")
		runCaller(t, env, "mypy", "--strict", "--cache-dir=/dev/null", "--python-version=3.9", user)
	})
	noSessionsLeft(t, d)
}

func TestPythonClientCalls(t *testing.T) {
	t.Parallel()
	pythonTests(t, "test_calls.py", callerEnv(start(t, oneCPU(t)))...)
}

// Warnings are errors there, so this also shows that no ordinary call draws one, even below a low ceiling.
func TestPythonClientCallsForModels(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), "SANDBOX_MAX_EXEC_SECONDS=50", previewsOn)
	pythonTests(t, "test_models.py", callerEnv(d)...)
	noSessionsLeft(t, d)
}

func TestPythonClientWithAKey(t *testing.T) {
	t.Parallel()
	d := start(t)
	team := d.Key("team", "--max-sessions", "2", "--profiles", "default,strict")
	pythonTests(t, "test_keys.py", append(callerEnv(team), "SHARED_TOKEN="+d.Token)...)
	noSessionsLeft(t, d)
}

func TestPythonClientWorksWithTheReleasedDaemon(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	d.UseRelease()
	d.Start()
	// The release's own tests ask for what that has.
	tests := harness.ReleasedSource(t, "e2e/testdata/python")
	lacks(t, "the output", runCaller(t, callerEnv(d), systemPython, "-m", "unittest", "discover", "-s", tests, "-p", "test_calls.py"), "Ran 0 tests")
}

func TestPythonClientWaitsAcrossACrashAndARestart(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	p := background(t, s.API, "for n in 1 2 3; do echo $n; until test -e go$n; do sleep 0.05; done; done; exit 7")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	waiter := exec.CommandContext(ctx, systemPython, "-Buc", `import sys, llm_sandbox
sandbox = llm_sandbox.Sandbox.attach(sys.argv[1], client=llm_sandbox.Client(retry_for=90))
print("code", sandbox.process(sys.argv[2]).wait(on_stdout=sys.stdout.write))`, s.ID, p.ID)
	waiter.Env, waiter.Stderr = callerEnv(d), t.Output()
	lines := bufio.NewScanner(given(waiter.StdoutPipe())(t))
	check(t, waiter.Start())
	defer func() { cancel(); _ = waiter.Wait() }()
	for i, interrupt := range []func(){d.Kill, d.Stop, nil} {
		lines.Scan()
		equal(t, "the line", lines.Text(), strconv.Itoa(i+1))
		if interrupt != nil {
			interrupt()
			d.Start()
		}
		d.Attach(s.ID).Write("go"+strconv.Itoa(i+1), "")
	}
	lines.Scan()
	equal(t, "the last line", lines.Text(), "code 7")
}

func TestPythonClientOnTLSAndUnixSocketWaitsForRoom(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "SANDBOX_MAX_SESSIONS=1")
	socket := "unix:" + filepath.Join(d.Dir, "api.sock")
	d.Set("SANDBOX_LISTEN=" + socket + "," + d.Address)
	issueCertificate(t, d)
	d.Start()
	pythonTests(t, "test_listeners.py", append(callerEnv(d),
		"LLM_SANDBOX_URL="+socket, "TLS_URL=https://"+d.Address, "TLS_CERT="+filepath.Join(d.Dir, "SANDBOX_TLS_CERT"))...)
}

func TestPythonClientSurvivesBadReplies(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	inEachForm(t, "test_faults.py", "PYTHONPATH="+pythonClient())
}
