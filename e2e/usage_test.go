package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// runWith runs a script with options, in a context unless that is empty.
func runWith(t *testing.T, s *harness.Session, context, code string, options api.CallOptions) api.Result {
	t.Helper()
	return given(s.API.Run(t.Context(), api.RunRequest{Code: code, Context: context, CallOptions: options}))(t)
}

func between(t *testing.T, what string, got, least, most int64) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %d, want %d to %d", what, got, least, most)
	}
}

func TestPeakMemoryIsOfTheCallAndItsDescendants(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := d.Session()
	const (
		spike = `b = b"x" * (100 << 20); del b`
		plain = "/usr/bin/python3 -c "
		hold  = plain + `'import time; b = b"x" * (50 << 20); print(flush=True); time.sleep(900)'`
	)
	eventually(t, "a warm Python", func() bool { return s.Run("pass").ExitCode == 0 && strings.Contains(d.Log(), `"warm":true`) })
	for what, result := range map[string]func() harness.Result{
		"a warm script":         func() harness.Result { return s.Run(spike) },
		"one that is killed":    func() harness.Result { return s.Run(spike + "; import os; os.abort()") },
		"its child":             func() harness.Result { return s.Run(fmt.Sprintf("import os; os.system(%q)", plain+"'"+spike+"'")) },
		"a shell's warm Python": func() harness.Result { return s.Exec("python3 -c '" + spike + "'; true") },
		"a shell's plain one":   func() harness.Result { return s.Exec(plain + "'" + spike + "'; true") },
		"two at once": func() harness.Result {
			return s.Send(api.ExecRequest{Command: "(" + hold + " & " + hold + " &) | head -2", CallOptions: api.CallOptions{KillDescendants: true}})
		},
		"two that have ended": func() harness.Result {
			return s.Exec("(" + hold + " & " + hold + " &) | head -2; sleep 1.5; pkill -f '^/usr/bin/python3 -c import'; sleep 0.3")
		},
	} {
		between(t, "the peak of "+what, result().PeakMemoryMB, 100, 145)
		between(t, "the peak of the next call", s.Exec("true").PeakMemoryMB, 1, 16)
	}
	between(t, "the peak of a cell", runWith(t, s, "c", spike, api.CallOptions{}).PeakMemoryMB, 100, 145)
	between(t, "the peak of the next cell", runWith(t, s, "c", "1", api.CallOptions{}).PeakMemoryMB, 1, 45)
}

func TestCPUTimeIsOfTheCallAlone(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Create(lean)
	const spin = "while :; do :; done"
	limit := api.CallOptions{CPUSeconds: 0.3}
	for _, command := range []string{spin, "trap '' TERM; (setsid sh -c '" + spin + "' &); sleep 900"} {
		result := s.Send(api.ExecRequest{Command: command, CallOptions: limit}).Ends(api.StatusCPULimit, 137).Complains("0.3 s of CPU time (cpu_seconds)")
		between(t, "cpu_ms of "+command, result.CPUMS, 300, 900)
	}

	t.Log("beside a job that spins, a call that sleeps is not charged")
	s.Exec("(" + spin + ") &").OK()
	for before := described(s).Usage.CPUSeconds; described(s).Usage.CPUSeconds < before+0.3; {
		between(t, "cpu_ms of a sleep", s.Send(api.ExecRequest{Command: "sleep 1", CallOptions: limit}).OK().CPUMS, 0, 200)
	}
	s.Exec("pkill -f 'whil[e] :'; true")

	t.Log("a cell is interrupted, and keeps its variables")
	runWith(t, s, "c", "kept = 1", api.CallOptions{})
	equal(t, "a cell's status", runWith(t, s, "c", "while True: pass", limit).Status, api.StatusCPULimit)
	next := runWith(t, s, "c", "print(kept)", limit)
	equal(t, "the next cell's output", next.Stdout+next.Stderr, "1\n")
	between(t, "its cpu_ms", next.CPUMS, 0, 200)

	t.Log("the limit holds after a wake")
	s.Do("POST /hibernate", "").OK()
	s.Send(api.ExecRequest{Command: spin, CallOptions: limit}).Ends(api.StatusCPULimit, 137)
	for _, bad := range []string{"0", "-1", `"soon"`} {
		s.Do("POST /exec", `{"command":"true","cpu_seconds":`+bad+`}`).Refused(422, api.CodeInvalidRequest, "cpu_seconds")
	}
}

func TestOutputLimitKillsOnlyIfAsked(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Create(lean)
	for _, truncate := range []api.Truncate{api.TruncateEnd, api.TruncateMiddle} {
		kill := api.CallOptions{MaxOutputBytes: 1000, OnOutputLimit: api.OutputLimitKill, Truncate: truncate}
		send := func(context, command string) harness.Result {
			return s.Send(api.ExecRequest{Command: command, Context: context, CallOptions: kill})
		}
		for _, context := range []string{"", "shell"} {
			equal(t, "bytes at the cap", len(send(context, "head -c 1000 /dev/zero").OK().Stdout), 1000)
			result := send(context, "head -c 1001 /dev/zero").Ends(api.StatusOutputLimit, 137).Complains("1000 bytes (max_output_bytes)")
			equal(t, "what is cut", fmt.Sprint(result.StdoutTruncated, result.StderrTruncated, result.Truncated), "true false true")
			result = send(context, "yes >&2").Ends(api.StatusOutputLimit, 137)
			equal(t, "what is cut", fmt.Sprint(result.StdoutTruncated, result.StderrTruncated, result.Truncated), "false true true")
		}
		equal(t, "a cell's status", runWith(t, s, "c", "while True: print('x' * 100)", kill).Status, api.StatusOutputLimit)
	}
	equal(t, "cut", s.Send(api.ExecRequest{Command: "head -c 1001 /dev/zero", CallOptions: api.CallOptions{MaxOutputBytes: 1000}}).OK().StdoutTruncated, true)
}

func TestKillDescendantsLeavesOnlyWhatWasThere(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	kill := api.CallOptions{KillDescendants: true}
	s.Exec("sleep 901 &").OK()
	s.Send(api.ExecRequest{Command: "setsid sleep 902 & (trap '' TERM; sleep 903 &); exit 3", CallOptions: kill}).Ends(api.StatusExited, 3)
	equal(t, "exit code", runWith(t, s, "", "import subprocess; subprocess.Popen(['sleep', '904'], start_new_session=True)", kill).ExitCode, 0)
	s.Exec("ps -C sleep -o stat=,args= | awk '$1 !~ /Z/ { print $3 }'").Prints("901\n")
	s.Do("POST /run", `{"code":"1","context":"c","kill_descendants":true}`).Refused(422, api.CodeInvalidRequest, "kill_descendants", "context")
}

func TestAMemoryKillNamesWhatElseHeldTheMemory(t *testing.T) {
	t.Parallel()
	s := start(t).Create(api.CreateRequest{MemoryMB: 128})
	s.Run(`import os, time  # the first run
read, write = os.pipe()
if os.fork() == 0:
    held = b"x" * (55 << 20); os.write(write, b"."); time.sleep(900)
os.read(read, 1)`).OK()
	result := s.Run(`import time; held = b"x" * (120 << 20); time.sleep(900)`).Ends(api.StatusOutOfMemory, 137)
	contains(t, "stderr", result.Stderr, "MB were held by pid ", `left running by an earlier call: "import os, time  # the first run`, "the limit is 128 MB")
	between(t, "its peak", result.PeakMemoryMB, 60, 145)

	s.Exec("pkill -f 'pytho[n]'; head -c 30M /dev/zero >/dev/shm/held").OK()
	s.Run(`import time; held = b"x" * (150 << 20); time.sleep(900)`).Ends(api.StatusOutOfMemory, 137).Complains("30 MB were held by files in /dev/shm")
}

func TestMemoryWithinTheSlackIsReported(t *testing.T) {
	t.Parallel()
	s := start(t).Create(api.CreateRequest{MemoryMB: 128})
	hold := func(mb int) harness.Result {
		return s.Exec(fmt.Sprintf(`/usr/bin/python3 -c 'import time; held = b"x" * (%d << 20); time.sleep(1)'`, mb))
	}
	between(t, "the peak of 128 MB and an interpreter", hold(128).OK().PeakMemoryMB, 129, 160)
	// Whether these pass depends on what gVisor itself holds. Either way the caller can tell that they were over the limit.
	for _, mb := range []int{140, 150} {
		if result := hold(mb); result.Status != api.StatusOutOfMemory {
			between(t, "the peak", result.OK().PeakMemoryMB, int64(mb), int64(mb)+20)
		}
	}
	s.Exec(`/usr/bin/python3 -c 'import time; held = b"x" * (161 << 20); time.sleep(900)'`).Ends(api.StatusOutOfMemory, 137)
}
