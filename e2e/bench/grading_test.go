//go:build bench

package bench

import (
	"fmt"
	"math"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// graded are small solutions, each with a case.
var graded = []struct{ code, input, want string }{
	{"print(sum(map(int, input().split())))", "3 4", "7\n"},
	{"import sys, collections\nprint(collections.Counter(sys.stdin.read().split()).most_common(1)[0][0])", "b a b c", "b\n"},
	{"import heapq, json\nprint(heapq.nsmallest(2, json.loads(input())))", "[5, 1, 4, 2]", "[1, 2]\n"},
	{"from functools import cache\nf = cache(lambda n: n if n < 2 else f(n - 1) + f(n - 2))\nprint(f(int(input())))", "50", "12586269025\n"},
}

var gradingLimits = api.CallOptions{CPUSeconds: 5, OnOutputLimit: api.OutputLimitKill, KillDescendants: true}

func TestVerdicts(t *testing.T) {
	service := serviceOf(t, harness.Start(t, defaultPool))
	service.awaitPool()
	request := func(n int) (req api.RunRequest, want string) {
		solution := graded[n%len(graded)]
		req = api.RunRequest{Code: solution.code, CallOptions: gradingLimits}
		req.Stdin = solution.input
		return req, solution.want
	}
	baseline := newBaseline(t, service.daemon)
	theirs := jobsPerSecond(t, 12*time.Second, func(n int) {
		s := baseline.create()
		defer s.delete()
		req, want := request(n)
		s.call(want, "sh", "-c", `printf %s "$1" | python3 -c "$0"`, req.Code, req.Stdin)
	})
	row := func(what string, job func(n int)) {
		awaitIdleHost(t)
		ours := jobsPerSecond(t, 20*time.Second, job)
		rates.add("Verdicts from 4 callers: "+what, fmt.Sprintf("%.1f", ours), fmt.Sprintf("%.1f", theirs), fmt.Sprintf("%.1f", ours/theirs), atLeast(3, ours/theirs))
	}
	row("`POST /run` for each case", func(n int) {
		req, want := request(n)
		result, err := service.client.RunOnce(t.Context(), api.OneShotRequest{RunRequest: req})
		session{t: t}.expect(result.Result, err, want)
	})
	const cases = 20
	sessions := make(chan *grader, 4)
	for range cap(sessions) {
		sessions <- &grader{}
	}
	row(fmt.Sprintf("a strict session for each solution's %d cases", cases), func(int) {
		g := <-sessions
		defer func() { sessions <- g }()
		if g.cases%cases == 0 {
			g.session = service.create(api.CreateRequest{Profile: api.ProfileStrict})
		}
		req, want := request(g.cases / cases)
		result, err := g.api.Run(t.Context(), req)
		g.expect(result, err, want)
		if g.cases++; g.cases%cases == 0 {
			g.delete()
		}
	})
}

// grader has the session of the solution that it is at, and counts all its cases.
type grader struct {
	session
	cases int
}

// TestCPUTimeUnderLoad gives cpu_ms of the same work on an idle host, and beside two sessions for each core that spin. They take turns.
func TestCPUTimeUnderLoad(t *testing.T) {
	programs := []struct{ name, code, want string }{
		{"arithmetic", `print(sum(i * i % 7 for i in range(6_000_000)))`, "12000001\n"},
		{"sorting 60 MB", `print(sorted(i * 7919 % 1000003 for i in range(1_500_000))[-1])`, "1000002\n"},
		{"a pipeline", `import os; os.system("seq 1500000 | awk '{ s += $1 % 3 } END { print s }'")`, "1500000\n"},
	}
	service := serviceOf(t, harness.Start(t))
	s := service.create(api.CreateRequest{Profile: api.ProfileStrict})
	var spinners []session
	for range 2 * goruntime.NumCPU() {
		spinners = append(spinners, service.create(api.CreateRequest{MemoryMB: 128}))
	}
	host := newBaseline(t, service.daemon)
	// Each has the times on an idle host, and those under load.
	type pair [2]times
	cpu, wall, outside := make([]pair, len(programs)), make([]pair, len(programs)), make([]pair, len(programs))
	for range samples(5) {
		for load, command := range []string{"pkill -x timeout; true", "timeout 120 sh -c 'while :; do :; done' &"} {
			for _, spinner := range spinners {
				spinner.exec(command, "")
			}
			for i, p := range programs {
				result, err := s.api.Exec(t.Context(), api.ExecRequest{Argv: []string{"python3", "-c", p.code}})
				s.expect(result, err, p.want)
				cpu[i][load] = append(cpu[i][load], time.Duration(result.CPUMS)*time.Millisecond)
				wall[i][load] = append(wall[i][load], time.Duration(result.DurationMS)*time.Millisecond)
				took, err := time.ParseDuration(strings.TrimPrefix(host.native(p.code+"\nimport os; print(sum(os.times()[:4]), end='s')"), p.want))
				check(t, err)
				outside[i][load] = append(outside[i][load], took)
			}
		}
	}
	moved := func(of pair) float64 { return 100 * (of[1].median()/of[0].median() - 1) }
	for i, p := range programs {
		figure("`cpu_ms` under load: "+p.name, fmt.Sprintf("%+.0f%% from %.0f ms. CPU time outside a sandbox moves %+.0f%%, and `duration_ms` %+.0f%%",
			moved(cpu[i]), cpu[i][0].median(), moved(outside[i]), moved(wall[i])), "15%"+missed(math.Abs(moved(cpu[i])) >= 15))
	}
}
