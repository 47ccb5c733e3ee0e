package e2e

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func snippet(code string) api.OneShotRequest {
	return api.OneShotRequest{RunRequest: api.RunRequest{Code: code}}
}

func runOnce(t *testing.T, d *harness.Daemon, req api.OneShotRequest) api.OneShotResult {
	t.Helper()
	result, err := d.Client().RunOnce(t.Context(), req)
	check(t, err)
	return result
}

func TestOneShotTakesFilesAndGivesOutputs(t *testing.T) {
	t.Parallel()
	req := snippet(`open("out", "wb").write(open("in/a", "rb").read() + open("b", "rb").read()); print("done"); exit(3)`)
	req.Files = []api.WriteFileRequest{{Path: "in/a", Content: "a"}, {Path: "b", Content: "/w==", Encoding: api.Base64}}
	req.Outputs = []string{"out", "missing", "in", "/etc/shadow", "in/a"}
	result := runOnce(t, start(t), req)
	equal(t, "stdout", result.Stdout, "done\n")
	equal(t, "exit code", result.ExitCode, 3)
	want := []api.File{
		{Path: "out", Content: "Yf8=", Encoding: api.Base64, Size: 2},
		{Path: "in/a", Content: "a", Encoding: api.UTF8, Size: 1},
	}
	if !slices.Equal(result.Files, want) {
		t.Errorf("got files %+v, want %+v", result.Files, want)
	}
}

func TestOneShotIsFreshAndStrictUnlessTold(t *testing.T) {
	t.Parallel()
	d := start(t)
	req := snippet(`import os; os.mkdir("mark"); os.mkdir("/tmp/mark"); print(os.getuid(), os.access("/etc", os.W_OK))`)
	for range 2 {
		equal(t, "stdout", runOnce(t, d, req).Stdout, "65534 False\n")
	}
	req.Profile = api.ProfileDefault
	equal(t, "stdout", runOnce(t, d, req).Stdout, "0 True\n")
}

// With one slot, each run also shows that the one before gave its slot back.
func TestOneShotIsDestroyedWhateverHappens(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSIONS=1")
	for code, want := range map[string]api.Status{
		"import subprocess; subprocess.Popen(['sleep', '900'])": api.StatusExited,
		"import os; os.kill(os.getpid(), 9)":                    api.StatusSignaled,
		"bytearray(2 * 1024**3)":                                api.StatusOutOfMemory,
		"import time; time.sleep(900)":                          api.StatusTimedOut,
	} {
		req := snippet(code)
		req.MemoryMB = 128
		if want == api.StatusTimedOut {
			req.TimeoutSeconds = 1
		}
		equal(t, code, runOnce(t, d, req).Status, want)
		d.CheckNoLeaks()
	}
	d.Do("POST /run", `{"code":"1","files":[{"path":"/etc/x","content":""}]}`).Refused(403, api.CodePermissionDenied)
	d.CheckNoLeaks()

	// A one-shot has no id to ask by, but the host sees its memory.
	endless := snippet("import time; held = bytearray(100 << 20); time.sleep(900)")
	endless.TimeoutSeconds = 600
	c := d.Client()
	for _, crash := range []bool{false, true} {
		ctx, hangUp := context.WithCancel(t.Context())
		done := make(chan struct{})
		go func() {
			defer close(done)
			if _, err := c.RunOnce(ctx, endless); err == nil || !crash && !errors.Is(err, context.Canceled) {
				t.Errorf("the endless run ended with %v", err)
			}
		}()
		eventually(t, "the script to run", func() bool { return d.SandboxMemoryMB() >= 100 })
		if crash {
			d.Kill()
			d.Start()
		}
		hangUp()
		<-done
		d.CheckNoLeaks()
	}
	equal(t, "stdout", runOnce(t, d, snippet("print(1)")).Stdout, "1\n")
}

func TestOneShotStartsFromASnapshot(t *testing.T) {
	t.Parallel()
	d := start(t)
	source := d.Create(lean)
	source.Write("kept", "a file")
	req := snippet("import os; print(open('kept').read(), os.getuid())")
	req.Snapshot = snapshotOf(t, d, source)
	equal(t, "stdout", runOnce(t, d, req).Stdout, "a file 0\n")
	d.Do("POST /run", `{"code":"1","profile":"strict","snapshot":"`+req.Snapshot+`"}`).Refused(422, api.CodeInvalidRequest, "profile")
}

func TestOneShotRunsACommand(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	req := api.OneShotRequest{Command: "awk -f sum.awk | tee out; id -u", Files: []api.WriteFileRequest{{Path: "sum.awk", Content: "{ print $1 + $2 }"}}, Outputs: []string{"out"}}
	req.Stdin = "3 4\n"
	result := runOnce(t, d, req)
	equal(t, "stdout", result.Stdout, "7\n65534\n")
	equal(t, "the output", result.Files[0].Content, "7\n")
	equal(t, "stdout of argv", runOnce(t, d, api.OneShotRequest{Argv: []string{"echo", "$HOME"}}).Stdout, "$HOME\n")
	d.Do("POST /run", `{"code":"1","command":"true"}`).Refused(422, api.CodeInvalidRequest, "code", "not both")
	d.Do("POST /run", `{}`).Refused(422, api.CodeInvalidRequest, "code")
}

func TestOneShotHasSharedMemory(t *testing.T) {
	t.Parallel()
	result := runOnce(t, start(t, oneCPU(t)), snippet(`import multiprocessing as mp
with mp.Lock(), mp.Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))`))
	equal(t, "its output", result.Stdout+result.Stderr, "[1, 2]\n")
}

func TestWhatAOneShotDoesIsNeverAnHTTPError(t *testing.T) {
	t.Parallel()
	d := start(t)
	req := snippet("import os; print('before'); os.urandom(1 << 30)")
	req.MemoryMB, req.Outputs = 128, []string{"out"}
	result := runOnce(t, d, req)
	equal(t, "status", result.Status, api.StatusOutOfMemory)
	equal(t, "stdout", result.Stdout, "before\n")
	contains(t, "stderr", result.Stderr, "128 MB")

	t.Log("outputs that lead to the guest's own descriptors")
	req = snippet("import os; [os.symlink(f'/proc/self/fd/{n}', f'{n}') for n in range(16)]")
	for n := range 16 {
		req.Outputs = append(req.Outputs, strconv.Itoa(n))
	}
	equal(t, "stderr", runOnce(t, d, req).Stderr, "")

	t.Log("a sandbox that dies as a whole")
	done := make(chan harness.Reply)
	go func() { done <- d.Do("POST /run", `{"command":"echo before; sleep 900","outputs":["out"]}`) }()
	eventually(t, "the command to run", func() bool { return len(d.Records("command started")) == 3 })
	s := d.Attach(d.Records("command started")[2]["session"].(string))
	s.Processes().Signal(syscall.SIGKILL)
	(<-done).OK(&result)
	equal(t, "status", result.Status, api.StatusSignaled)
	contains(t, "stderr", result.Stderr, "the whole sandbox has ended (crashed)")
}
