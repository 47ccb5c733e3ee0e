package e2e

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// solutions should print the sum of two numbers. Each is in Python, and as the body of a C program.
var solutions = []struct{ Verdict, Python, C string }{
	{"accepted", "print(a + b)", `printf("%d\n", a + b);`},
	{"accepted", "import time; time.sleep(1.2); print(a + b)", `usleep(1200000); printf("%d\n", a + b);`},
	{"wrong", "print(a - b)", `printf("%d\n", a - b);`},
	{"time limit", "while True: pass", `for (volatile int i = 0;; i++);`},
	{"memory limit", "held = b'x' * (110 << 20); print(a + b)", `memset(held = malloc(110 << 20), 1, 110 << 20); printf("%d\n", a + b);`},
	{"memory limit", "held = [b'x' * (1 << 20) for _ in range(9999)]", `for (;;) memset(held = malloc(1 << 20), 1, 1 << 20);`},
	{"output limit", "while True: print(a + b, ' ' * 999)", `for (;;) printf("%d\n", a + b);`},
	{"runtime error", "print(a + b); 1 / 0", `printf("%d\n", a + b); *held = 0;`},
}

// gradeAll uses the functions of docs/grading.md. One C program has all solutions, and its input picks one, so it is compiled once.
const gradeAll = `
import concurrent.futures, json, sys
solutions = json.loads(sys.argv[1])
source = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\nchar *volatile held;\n"
source += 'int main(void) { int n, a, b; scanf("%d %d %d", &n, &a, &b);'
source += "".join(f"if (n == {n}) {{ {each['C']} }}" for n, each in enumerate(solutions)) + "}"
def grade_python(solution):
    return verdict(run_once("a, b = map(int, input().split())\n" + solution["Python"], stdin="3 4", **LIMITS), "7")
with concurrent.futures.ThreadPoolExecutor(2) as pool:
    in_c = pool.submit(grade_c, source, [(f"{n} 3 4", "7") for n in range(len(solutions))])
    for verdicts in zip(pool.map(grade_python, solutions), in_c.result()):
        print(*verdicts, sep=", ")
`

// It is not parallel: the first round needs an idle host, and the second leaves no other test any CPU.
func TestVerdictsDoNotDependOnLoad(t *testing.T) {
	d := startCoding(t)
	var want strings.Builder
	for _, solution := range solutions {
		fmt.Fprintf(&want, "%s, %[1]s\n", solution.Verdict)
	}
	program := strings.Join(examples(t, "docs/grading.md", "python"), "\n") + gradeAll
	grade := func() string {
		return runCaller(t, callerEnv(d), systemPython, "-c", program, string(given(json.Marshal(solutions))(t)))
	}
	equal(t, "the verdicts on an idle host", grade(), want.String())

	work := func(steps int64, limit float64) (result api.OneShotResult) {
		req := snippet(fmt.Sprintf("for i in range(%d): i * i", steps))
		req.MemoryMB, req.CPUSeconds = 128, limit
		result, err := d.Client().RunOnce(t.Context(), req)
		if err != nil {
			t.Error(err)
		}
		return result
	}
	// Two CPUs may be threads of one core, so a step is timed while both work.
	const some = 10_000_000
	var runs sync.WaitGroup
	startMS := work(0, 60).CPUMS
	runs.Go(func() { work(some, 60) })
	stepsPerMS := some / max(work(some, 60).CPUMS-startMS, 1)
	runs.Wait()
	for range 5 {
		runs.Go(func() {
			result := work((1200-startMS)*stepsPerMS, 2)
			equal(t, fmt.Sprintf("the status of 1.2 s of work, which took %d ms of its 2 s", result.CPUMS), result.Status, api.StatusExited)
		})
	}
	runs.Wait()

	var spinners []*harness.Session
	for range min(runtime.NumCPU(), 12) {
		spinners = append(spinners, d.Create(lean))
		spinners[len(spinners)-1].Exec("timeout 300 sh -c 'while :; do :; done' &").OK()
	}
	runs.Go(func() {
		equal(t, "the status of work that takes half its limit", work((500-startMS)*stepsPerMS, 1).Status, api.StatusExited)
	})
	runs.Go(func() { equal(t, "the status of endless work", work(1<<50, 1).Status, api.StatusCPULimit) })
	equal(t, "the verdicts beside sessions that keep every core busy", grade(), want.String())
	runs.Wait()
	for _, s := range spinners {
		s.Exec("pkill -x timeout").OK() // It has spun all the while.
	}
}
