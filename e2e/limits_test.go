package e2e

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// confined creates a session with a file to lose. Greedy code may run only once the host's limits
// have been seen to be in force.
func confined(t *testing.T, d *harness.Daemon, req api.CreateRequest) *harness.Session {
	t.Helper()
	s := d.Create(req)
	if limits := s.Limits(); limits.MemoryMB == 0 || limits.Pids == 0 || limits.CPUs == 0 {
		t.Fatalf("the host's cgroup has only %+v", limits)
	}
	s.Write("kept", "kept")
	return s
}

// unharmed expects that a confined session takes calls and has its file.
func unharmed(t *testing.T, s *harness.Session) {
	t.Helper()
	s.Exec("cat kept").Prints("kept")
}

// endReason gives the reason of a session_ended, and nothing for any other outcome.
func endReason(err error) api.Reason {
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeSessionEnded {
		return refusal.Reason
	}
	return ""
}

func TestTooMuchMemoryKillsTheOffender(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), api.CreateRequest{MemoryMB: 512})
	s.Exec("sleep 900 &").OK()
	s.Run("print(len(bytearray(400 * 1000**2)))").Prints("400000000\n")

	s.Run("bytearray(2 * 1024**3)").Ends(api.StatusOutOfMemory, 137).Complains("512 MB")
	unharmed(t, s)
	s.Exec(`for i in 1 2 3 4; do python3 -c 'import time; held = bytearray(200 << 20); time.sleep(60)' & done; wait`).
		Ends(api.StatusOutOfMemory, 137)
	unharmed(t, s)
	s.Exec("pgrep -cx sleep").Prints("1\n")
}

func TestGreedyBackgroundJobIsKilled(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), api.CreateRequest{MemoryMB: 128})
	s.Exec(`python3 -c '
import os, time
while not os.path.exists("go"): time.sleep(0.01)
held = bytearray(2 << 30)
time.sleep(600)' & echo $! > pid`).OK()
	s.Write("go", "")
	s.Until(`! kill -0 "$(cat pid)"`)
	unharmed(t, s)
}

func TestLimitsAtATenthOfACPU(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), api.CreateRequest{MemoryMB: 64, CPUs: 0.1})
	s.Exec("tail /dev/zero").Ends(api.StatusOutOfMemory, 137)
	unharmed(t, s)
}

// gVisor cannot interrupt a system call, so the kill lands only when all of the memory has been taken.
func TestOneHugeRead(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), api.CreateRequest{})
	s.Exec("truncate -s 1G big").OK()
	for _, code := range []string{"open('big', 'rb').read()", "import os; os.urandom(1 << 30)"} {
		s.RunFor(80, code).Ends(api.StatusOutOfMemory, 137)
		unharmed(t, s)
	}
}

// Each file costs memory of gVisor's own, which no kill gives back.
func TestHalfAMillionFiles(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := confined(t, d, api.CreateRequest{MemoryMB: 64})
	result, err := s.API.Run(t.Context(), api.RunRequest{TimeoutSeconds: 80, Code: `
import os
for i in range(500_000):
    os.close(os.open(str(i), os.O_CREAT))
`})
	if endReason(err) == api.ReasonOutOfMemory {
		return
	}
	check(t, err)
	if result.Status != api.StatusOutOfMemory && !strings.Contains(result.Stderr, "OSError") {
		t.Errorf("got %+v, want an error or out_of_memory", result)
	}
}

func TestForkLoop(t *testing.T) {
	t.Parallel()
	d := start(t)
	for _, first := range []string{"", "import numpy\n"} {
		s := confined(t, d, api.CreateRequest{})
		if first != "" {
			warmUp(t, d, s)
		}
		// That many Pythons may use up the memory before the process table.
		forked := s.RunFor(60, first+"import os; [os.fork() for _ in range(10000)]")
		if forked.Status != api.StatusOutOfMemory {
			forked.Complains("BlockingIOError")
		}
		equal(t, "ran warm", ranWarm(d), first != "")
		s.Until("test $(pgrep -c python3) -lt 4")
		unharmed(t, s)
		s.Delete()
	}
}

func TestForkBomb(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), api.CreateRequest{})
	s.ExecFor(2, `bash -c 'bomb() { bomb | bomb; }; bomb; sleep 600'`).Complains("timed out")
	unharmed(t, s)
}

func TestForkBombInTheBackground(t *testing.T) {
	t.Parallel()
	d := start(t)
	s, neighbour := confined(t, d, api.CreateRequest{}), confined(t, d, api.CreateRequest{})
	s.Exec(`bash -c 'bomb() { bomb | bomb & }; bomb' 2> bomb.log &`).OK()
	// File calls start no process. But one that is slow has the guest end a bomb that has nearly
	// filled the table, which may be before any fork has failed. Nothing else ends it in silence.
	eventually(t, "the bomb to fill the process table", func() bool {
		running := given(s.API.ReadFileStart(t.Context(), "/sys/fs/cgroup/calls/pids.current", 10))(t).Content != "0\n"
		log, err := s.API.ReadFileStart(t.Context(), "bomb.log", 1000)
		if api.CodeOf(err) != api.CodePathNotFound {
			check(t, err)
		}
		return strings.Contains(log.Content, "Resource temporarily unavailable") || (err == nil && log.Content == "" && !running)
	})
	unharmed(t, neighbour)
	unharmed(t, s)
}

func TestProcessThatFillsTheTableIsToldWhy(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t, "SANDBOX_MAX_PIDS=64"), api.CreateRequest{})
	p := background(t, s.API, "printf unfinished >&2; for i in $(seq 53); do sleep 600 & done; wait")
	eventually(t, "the process to be killed", func() bool { unharmed(t, s); return !given(p.Get(t.Context()))(t).Running })
	contains(t, "its stderr", given(p.Output(t.Context(), 0))(t).Stderr, "unfinished\nllm-sandbox: killed: ", "64 processes and threads")
}

func TestTwoThousandThreads(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), api.CreateRequest{})
	s.Run(`
import threading, time
for _ in range(2000):
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
`).Complains("can't start new thread")
	unharmed(t, s)
}

func TestFullDisks(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t, "SANDBOX_DISK_MB=16"), api.CreateRequest{MemoryMB: 128})
	for folder, sizeMB := range map[string]int{"/workspace": 16, "/tmp": 16, "/dev/shm": 128 / 4} {
		s.Exec(fmt.Sprintf("head -c %dM /dev/zero > %s/filler", sizeMB+1, folder)).Complains("No space left on device")
		s.Run("print(open('kept').read())").Prints("kept\n")
		s.Exec("rm " + folder + "/filler").OK()
		s.Exec(fmt.Sprintf("cd %s && head -c %dM /dev/zero > filler && rm filler", folder, sizeMB-1)).OK()
	}
	s.Exec("echo > /dev/filler").Complains("Read-only file system")
	unharmed(t, s)
}

func TestHalfACore(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t), api.CreateRequest{CPUs: 0.5})
	s.Exec("echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS").Prints("1 1 1\n")
	s.Exec(`for i in 1 2; do timeout 90 sh -c 'while :; do :; done' & done`).OK()

	// A crowded host may give less than the quota, so only the periods that used it up say what it is.
	const periods, quota = 10, 50 * time.Millisecond
	began, before := time.Now(), s.CPU()
	eventually(t, "the loops to be throttled", func() bool { return s.CPU().Throttled >= before.Throttled+periods })
	used, elapsed := s.CPU().Used-before.Used, time.Since(began)
	if used < (periods-2)*quota || used > elapsed/2+2*quota {
		t.Errorf("used %v of CPU in %v, want half", used, elapsed)
	}
}

func TestIdleSessionsCostNoCPU(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Run("print(1)").OK()
	s.Exec("sleep 900 &").OK()
	// Work of the last call may trail into the first windows.
	const window = 2 * time.Second
	var spent []time.Duration
	for range 5 {
		before := s.CPU().Used
		time.Sleep(window)
		used := s.CPU().Used - before
		if used < window/1000 {
			return
		}
		spent = append(spent, used)
	}
	t.Errorf("used %v of CPU in windows of %v, want under 1 ms a second", spent, window)
}

func TestSandboxesDieBeforeTheHostsServices(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	s.Exec("sleep 900 &").OK()
	score := func(pid int) string {
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/oom_score_adj") // gVisor's helpers come and go
		return strings.TrimSpace(string(text))
	}
	scores := map[string]bool{}
	for _, pid := range s.Processes() {
		scores[score(pid)] = true
	}
	delete(scores, "")
	equal(t, "the sandbox's scores", fmt.Sprint(scores), "map[1000:true]")
	equal(t, "the daemon's score", score(d.Pid()), score(os.Getpid()))
}

// impostor dials its own sandbox's link, which listens only while the daemon waits for a guest.
const impostor = `
import os, random, socket, struct, time

def dial():
    s = socket.socket(socket.AF_UNIX)
    s.settimeout(5)
    return s if s.connect_ex("/.llm-sandbox/link/sock") == 0 else s.close()

def junk(s):
    s.sendall(random.Random(1).randbytes(1 << 20))

def huge_frame(s):
    s.sendall(struct.pack(">BBHII", 0, 0, 0, 1, 0xFFFFFFFF))
    for _ in range(256):
        s.sendall(bytes(1 << 20))

def flood(s):
    s.close()
    for _ in range(10_000):
        dial()

end = time.time() + 90
for misuse in junk, huge_frame, flood:
    while not (s := dial()):
        assert time.time() < end
        time.sleep(0.001)
    try:
        misuse(s)
    except OSError:
        pass
    s.close()
os.mkdir("done")
`

func TestJunkOnTheLink(t *testing.T) {
	t.Parallel()
	d := start(t)
	s, neighbour := confined(t, d, api.CreateRequest{}), confined(t, d, api.CreateRequest{})
	s.Write("impostor.py", impostor)
	s.Exec("python3 impostor.py &").OK()
	// The real guest may win the race for the socket, and then it takes another restart.
	eventually(t, "the impostor to have had its turns", func() bool {
		d.Restart()
		unharmed(t, neighbour)
		result, err := s.API.Exec(t.Context(), api.ExecRequest{Command: "until test -e done; do sleep 0.1; done", TimeoutSeconds: 2})
		d.ExpectPeakBelow(200)
		return endReason(err) != "" || err == nil && result.ExitCode == 0
	})
	unharmed(t, neighbour)
	d.Session().Exec("true").OK()
}
