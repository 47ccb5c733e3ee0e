package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// A differential case must give the same with the warm Python as without: output, exit status and
// files. In testdata, a case begins at a line "--- warm: NAME" if it must run warm, and at
// "--- either: NAME" if it may get a plain Python.
//
// The cases leave out what docs/python.md lists as different.
type differentialCase struct {
	name, command string
	// script is saved as main.py, if there is one.
	script     string
	mustBeWarm bool
}

func differentialCases(t *testing.T, kind string) (cases []differentialCase) {
	file, err := os.ReadFile("testdata/differential_" + kind + ".txt")
	check(t, err)
	for _, part := range strings.Split(string(file), "\n--- ")[1:] {
		header, text, _ := strings.Cut(part, "\n")
		mode, name, _ := strings.Cut(header, ": ")
		if mode != "warm" && mode != "either" {
			t.Fatalf("%q must begin with warm or either", header)
		}
		c := differentialCase{name: name, command: text + "\n", mustBeWarm: mode == "warm"}
		if kind == "scripts" {
			c.command, c.script = "python3 main.py", c.command
		}
		cases = append(cases, c)
	}
	if len(cases) == 0 {
		t.Fatalf("no cases of %s", kind)
	}
	return cases
}

// outcome is all that a case leaves behind.
type outcome struct {
	stdout, stderr, end, files string
	warm                       bool
}

// runCases runs each case in a new folder.
func runCases(t *testing.T, d *harness.Daemon, s *harness.Session, cases []differentialCase) []outcome {
	s.Exec(fmt.Sprintf("mkdir $(seq 0 %d)", len(cases)-1)).OK()
	outcomes := make([]outcome, len(cases))
	for i, c := range cases {
		folder := fmt.Sprint("/workspace/", i)
		if c.script != "" {
			s.Write(folder+"/main.py", c.script)
		}
		result, err := s.API.Exec(t.Context(), api.ExecRequest{Command: c.command, Workdir: folder, TimeoutSeconds: 80})
		if check(t, err); result.Status == api.StatusTimedOut || result.Truncated {
			t.Errorf("%s: the output is not whole (%s)", c.name, result.Status)
		}
		outcomes[i] = outcome{stdout: result.Stdout, stderr: result.Stderr, end: fmt.Sprint(result.Status, " ", result.ExitCode), warm: ranWarm(d)}
	}
	// Every line begins with the number of a folder.
	listing := s.Exec(`find * -printf '%p %M %l\n' && find * -type f -exec md5sum {} + | sed -E 's/(\w+) +(.*)/\2 \1/'`).OK().Stdout
	for _, line := range slices.Sorted(strings.Lines(listing)) {
		var i int
		_, err := fmt.Sscanf(line, "%d", &i)
		check(t, err)
		outcomes[i].files += line
	}
	return outcomes
}

// sameText shows both texts from shortly before their first difference.
func sameText(t *testing.T, what, warm, plain string) {
	t.Helper()
	if warm == plain {
		return
	}
	same := 0
	for same < min(len(warm), len(plain)) && warm[same] == plain[same] {
		same++
	}
	from := max(0, same-150)
	t.Errorf("%s differs at byte %d:\n warm %.600q\nplain %.600q", what, same, warm[from:], plain[from:])
}

// compareCases runs the cases of a kind in a session with that env, and in one of reference that also turns the warm Python off.
func compareCases(t *testing.T, d, reference *harness.Daemon, kind string, env map[string]string) {
	cases := differentialCases(t, kind)
	off := map[string]string{"SANDBOX_WARM_PYTHON": "0"}
	maps.Copy(off, env)
	plainSession := reference.Create(api.CreateRequest{Env: off})
	plainOutcomes := runCases(t, reference, plainSession, cases)
	plainSession.Delete()

	eventually(t, "a warm pool", func() bool { return d.Status().PoolWarm > 0 })
	s := d.Create(api.CreateRequest{Env: env})
	defer s.Delete()
	if env != nil { // The pool's Pythons were started without it.
		for _, module := range []string{"json", "numpy"} {
			eventually(t, "a warm Python", func() bool { s.Exec("python3 -c 'import " + module + "'").OK(); return ranWarm(d) })
		}
	}
	for i, warm := range runCases(t, d, s, cases) {
		c, plain := cases[i], plainOutcomes[i]
		sameText(t, c.name+": stdout", warm.stdout, plain.stdout)
		sameText(t, c.name+": stderr", warm.stderr, plain.stderr)
		sameText(t, c.name+": the exit status", warm.end, plain.end)
		sameText(t, c.name+": the list of files", warm.files, plain.files)
		if c.mustBeWarm && !warm.warm {
			t.Errorf("%s: did not run warm", c.name)
		}
		if plain.warm {
			t.Errorf("%s: ran warm in the session that turned that off", c.name)
		}
	}
}

func TestWarmPythonGivesWhatPlainPythonGives(t *testing.T) {
	t.Parallel()
	d, reference := start(t, "SANDBOX_POOL_SIZE=1"), start(t, oneCPU(t))
	for _, kind := range []string{"scripts", "commands", "packages"} {
		compareCases(t, d, reference, kind, nil)
	}
	compareCases(t, d, reference, "env", map[string]string{"TZ": "Asia/Tokyo", "PYTHONPATH": "lib", "GREETING": "héllo"})
}
