package e2e

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// ranWarm reports whether the daemon's last script ran in the warm Python.
func ranWarm(d *harness.Daemon) bool {
	records := d.Records("command")
	return records[len(records)-1]["warm"] == true
}

// preloads is code that imports a module, and prints whether that ran none of its files.
// In a context, the import of pyplot also loads a module of the guest's own.
func preloads(module string) string {
	return `import sys; ran = []; sys.addaudithook(lambda event, args: event == "exec" and "/_cell_" not in args[0].co_filename and ran.append(args)); import ` + module + "; loaded = not ran; print(loaded)"
}

// warmUp returns when the session's scripts find numpy loaded.
func warmUp(t *testing.T, d *harness.Daemon, s *harness.Session) {
	t.Helper()
	// Until then an import would only take CPU from the fork server's own.
	const notYet = "import time\nif 'numpy' not in open('/proc/self/maps').read(): time.sleep(1); raise SystemExit\n"
	eventually(t, "a warm Python", func() bool { return s.Run(notYet+preloads("numpy")).OK().Stdout == "True\n" && ranWarm(d) })
}

func TestWarmPythonIsPlainPython(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("testdata/scripts.txt")
	check(t, err)
	scripts := strings.Split(string(text), "\n--- ")[1:]
	if len(scripts) < 50 {
		t.Fatalf("only %d scripts", len(scripts))
	}
	d := start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=numpy")
	s, reference := d.Session(), start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=numpy").Session()
	warmUp(t, d, s)
	scriptPath := regexp.MustCompile(`/\.llm-sandbox/run/\d+/script\.py`)
	for _, script := range scripts {
		name, code, _ := strings.Cut(script, "\n")
		code = "import numpy as np\n" + code
		warm := s.Run(code)
		if !ranWarm(d) {
			t.Errorf("%s: did not run warm", name)
		}
		reference.Write("script.py", code)
		plain := reference.Exec("PATH=${PATH#*:} exec python3 script.py")
		warm.Stderr = scriptPath.ReplaceAllString(warm.Stderr, "/workspace/script.py")
		warm.DurationMS, warm.CPUMS, warm.PeakMemoryMB = plain.DurationMS, plain.CPUMS, plain.PeakMemoryMB
		if warm.Result != plain.Result {
			t.Errorf("%s:\n warm %+v\nplain %+v", name, warm.Result, plain.Result)
		}
	}
}

func TestPackagesAreLoadedHoweverPythonIsStarted(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), "SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0", "SANDBOX_TEMPLATES=0")
	eventually(t, "a warm pool", func() bool { return d.Status().PoolWarm > 0 })
	s := d.Create(api.CreateRequest{Env: map[string]string{"TZ": "Asia/Tokyo", "PYTHONPATH": "lib", "GREETING": "hello"}})
	code := preloads("json, pandas, matplotlib.pyplot")
	s.Write("job.py", "print(end='')\n"+code)
	s.Write("main.py", "import job")
	s.Run(code).Prints("True\n")
	for _, command := range []string{
		"python3 job.py", "python -u main.py", "python3 -m job", "python3 -c '" + code + "'", "python3 <<'EOF'\n" + code + "\nEOF",
		"python3 - < job.py | cat", "timeout 60 python3 job.py", "bash -lc 'python3 job.py'", "MPLBACKEND=Agg python3 job.py",
		`python3 -c 'import subprocess; subprocess.run(["python3", "job" + ".py"])'`,
	} {
		s.Exec(command).Prints("True\n")
	}
	cell, err := s.API.Run(t.Context(), api.RunRequest{Code: code, Context: "a"})
	check(t, err)
	equal(t, "a context's output", cell.Stdout, "True\n")

	// A variable that an import reads costs that package alone its warm start.
	s.Exec(`MPLCONFIGDIR=/tmp/other python3 -c '` + preloads("pandas") + "; import matplotlib; print(not ran)'").Prints("True\nFalse\n")
}

func TestWarmPythonCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	const plain = "/usr/bin/python3\nFalse\n"
	command := `bash -lc 'command -v python3'; python3 -c '` + preloads("json") + "'"
	d := start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=none")
	d.Session().Exec(command).Prints(plain)

	d = start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=json")
	d.Create(api.CreateRequest{Env: map[string]string{"SANDBOX_WARM_PYTHON": "0"}}).Exec(command).Prints(plain)
	s := d.Session()
	eventually(t, "a warm Python", func() bool { return strings.HasSuffix(s.Exec(command).OK().Stdout, "True\n") })
	s.Exec("export SANDBOX_WARM_PYTHON=0; " + command).Prints(plain)
}

func TestWarmPythonFollowsChanges(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=numpy")
	s := d.Session()
	warmUp(t, d, s)

	for _, value := range []string{"1", "2"} {
		s.Write("helper.py", "value = "+value)
		s.Run("import numpy, helper; print(helper.value)").Prints(value + "\n")
	}
	s.Write("numpy.py", "print('mine')")
	s.Run("import numpy").Prints("mine\n")
	s.Exec("rm numpy.py").OK()

	warmUp(t, d, s)
	s.Exec(`echo 'print("edited")' >> $(python3 -c 'import numpy.version as v; print(v.__file__)')`).OK()
	s.Run("import numpy").Prints("edited\n")
	s.Exec("sed -i '$d' /usr/lib/python3/dist-packages/numpy/version.py").OK()

	warmUp(t, d, s)
	s.Exec("kill -9 -1")
	s.Run("import numpy; print(1)").Prints("1\n")

	warmUp(t, d, s)
	s.Run(`import zipfile
with zipfile.ZipFile("/tmp/numpy-9-py3-none-any.whl", "w") as wheel:
    wheel.writestr("numpy/__init__.py", "__version__ = '9'")
    wheel.writestr("numpy-9.dist-info/METADATA", "Metadata-Version: 2.1\nName: numpy\nVersion: 9\n")
    wheel.writestr("numpy-9.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("numpy-9.dist-info/RECORD", "")`).OK()
	s.Exec("pip install -q --no-index --no-deps /tmp/numpy-9-py3-none-any.whl").OK()
	s.Run("import numpy; print(numpy.__version__)").Prints("9\n")
}

func TestAnOperatorsPackagesActAtTheirImport(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_PYTHON_PRELOAD=sets_a_filter sets_a_variable").Session()
	s.Exec(`cd /usr/lib/python3/dist-packages
echo 'import warnings; warnings.simplefilter("always", UserWarning, append=True)' > sets_a_filter.py
echo 'import os; os.environ["FROM_IMPORT"] = "yes"' > sets_a_variable.py`).OK()
	eventually(t, "a warm Python", func() bool { return s.Run(preloads("sets_a_filter")).OK().Stdout == "True\n" })

	s.Run(`import warnings; warnings.simplefilter("ignore"); import sets_a_filter; print(warnings.filters[0][0], warnings.filters[-1][0])`).Prints("ignore always\n")
	s.Run(`import os; print(os.getenv("FROM_IMPORT")); import sets_a_variable; print(os.getenv("FROM_IMPORT"))`).Prints("None\nyes\n")
}

func TestWarmPythonIsNotPredictable(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=numpy.random")
	seen := map[string]bool{}
	for _, profile := range []api.Profile{api.ProfileDefault, api.ProfileStrict} {
		s := d.Create(api.CreateRequest{Profile: profile})
		warmUp(t, d, s)
		for range 2 {
			for number := range strings.FieldsSeq(s.Run("import numpy, random; print(numpy.random.rand(), random.random())").OK().Stdout) {
				seen[number] = true
			}
		}
	}
	if len(seen) != 8 {
		t.Errorf("of 8 random numbers, these differ: %v", seen)
	}
}

func TestForksNeverShareASparesRandomNumbers(t *testing.T) {
	d := start(t, "SANDBOX_PYTHON_PRELOAD=numpy.random")
	s := d.Session()
	warmUp(t, d, s)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	req := api.RunRequest{Code: "import numpy, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print('begun'); time.sleep(600)"}
	if _, err := unbuffered(t, d, s).RunStream(ctx, req, onOutput(func(string) { hangUp() }), io.Discard); err == nil {
		t.Error("the script ran to its end")
	}
	// The script is killed a second later, and a new spare forked, while the snapshot waits for containerd.
	check(t, d.Containerd.Signal(syscall.SIGSTOP))
	time.AfterFunc(2*time.Second, func() { _ = d.Containerd.Signal(syscall.SIGCONT) })
	snapshot := snapshotOf(t, d, s)

	seen := map[string]bool{}
	for _, each := range []*harness.Session{s, forkOf(d, snapshot), forkOf(d, snapshot)} {
		for number := range strings.FieldsSeq(each.Run("import numpy, random; print(numpy.random.rand(), random.random())").OK().Stdout) {
			seen[number] = true
		}
		equal(t, "ran warm", ranWarm(d), true)
	}
	if len(seen) != 6 {
		t.Errorf("of 6 random numbers, these differ: %v", seen)
	}
}

func TestWarmPythonKeepsTheLimits(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	warmUp(t, d, s)
	s.Run("import numpy\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.savefig('a.png'); plt.show()").Prints("")
	s.RunFor(1, "import numpy, subprocess; subprocess.run(['setsid', 'sleep', '900'])").Ends(api.StatusTimedOut, 124)
	s.Exec("pgrep sleep").Ends(api.StatusExited, 1)
	s.ExecFor(1, `python3 -c 'import numpy, os; os.setsid(); os.execlp("sleep", "sleep", "900")' | cat`).Ends(api.StatusTimedOut, 124)
	s.Exec("pgrep sleep").Ends(api.StatusExited, 1)
	// A script that says it has ended has ended.
	s.Run(`import os, time; os.write(1023, b"0\n"); time.sleep(0.5); os.execlp("sleep", "sleep", "900") # numpy`).OK()
	s.Run("import pandas, numpy; print(numpy.ones(400 << 20, 'u1').sum() >> 20)").Prints("400\n")
	if !ranWarm(d) {
		t.Error("the 400 MB were not taken in the warm Python")
	}
	warmUp(t, d, s)
	s.Run("import time; data = bytearray(b'x') * (480 << 20); time.sleep(0.5)").OK()
	warmUp(t, d, s)
	s.Exec(`python3 -c "import numpy; numpy.ones(2 << 30, 'u1')"; echo`).Ends(api.StatusOutOfMemory, 137)
	s.Exec("pgrep sleep").Ends(api.StatusExited, 1)
	// Nor can it start a process once it has left its call.
	warmUp(t, d, s)
	s.Run(`import os # numpy
call = open("/proc/self/cgroup").read(); os.write(1023, b"0\n")
while open("/proc/self/cgroup").read() == call: pass
os.posix_spawn("/bin/sleep", ["sleep", "900"], {})`).OK()
	s.Exec("sleep 0.5; pgrep sleep").Ends(api.StatusExited, 1)

	small := d.Create(api.CreateRequest{MemoryMB: 128})
	small.Run("import numpy").OK()
	small.Exec("pgrep python3").Ends(api.StatusExited, 1)
}
