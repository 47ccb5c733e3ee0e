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

// warmUp returns when the session runs scripts in its warm Python.
func warmUp(t *testing.T, d *harness.Daemon, s *harness.Session) {
	t.Helper()
	harness.Eventually(t, "a warm Python", func() bool { s.Run("import numpy").OK(); return ranWarm(d) })
}

func TestWarmPythonIsPlainPython(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("testdata/scripts.txt")
	check(t, err)
	scripts := strings.Split(string(text), "\n--- ")[1:]
	if len(scripts) < 50 {
		t.Fatalf("only %d scripts", len(scripts))
	}
	d := start(t)
	s := d.Session()
	warmUp(t, d, s)
	scriptPath := regexp.MustCompile(`/\.llm-sandbox/run/\d+/script\.py`)
	for _, script := range scripts {
		name, code, _ := strings.Cut(script, "\n")
		code = "import numpy as np\n" + code
		warm := s.Run(code)
		if !ranWarm(d) {
			t.Errorf("%s: did not run warm", name)
		}
		s.Write("script.py", code)
		plain := s.Exec("exec python3 script.py")
		s.Exec("rm script.py").OK()
		warm.Stderr = scriptPath.ReplaceAllString(warm.Stderr, "/workspace/script.py")
		if warm.DurationMS = plain.DurationMS; warm.Result != plain.Result {
			t.Errorf("%s:\n warm %+v\nplain %+v", name, warm.Result, plain.Result)
		}
	}
}

func TestWarmPythonStandsAsideWhenItCouldDiffer(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_PYTHON_PRELOAD=numpy")
	s := d.Session()
	warmUp(t, d, s)

	s.Run("import numpy, sys; print('_sandbox_warm' in sys.modules)").Prints("False\n")
	s.Run("import os\nos.environ['OPENBLAS_NUM_THREADS'] = '2'\nimport numpy").OK()
	if ranWarm(d) {
		t.Error("a script that does something before its import ran warm")
	}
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

	other := d.Create(api.CreateRequest{Env: map[string]string{"PYTHONPATH": "src"}})
	other.Write("src/mine.py", "")
	for range 3 {
		other.Run("import numpy, mine").OK()
		other.Exec("pgrep python3").Ends(api.StatusExited, 1)
	}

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

func TestWarmPythonIsNotPredictable(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_PYTHON_PRELOAD=numpy.random")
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
	s.Run("import pandas, numpy; print(numpy.ones(400 << 20, 'u1').sum() >> 20)").Prints("400\n")
	if !ranWarm(d) {
		t.Error("the 400 MB were not taken in the warm Python")
	}
	warmUp(t, d, s)
	s.Run("import time; data = bytearray(b'x') * (480 << 20); time.sleep(0.5)").OK()
	warmUp(t, d, s)
	s.Run("import numpy; numpy.ones(2 << 30, 'u1')").Ends(api.StatusOutOfMemory, 137)

	small := d.Create(api.CreateRequest{MemoryMB: 128})
	small.Run("import numpy").OK()
	small.Exec("pgrep python3").Ends(api.StatusExited, 1)
}
