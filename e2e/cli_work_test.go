package e2e

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// asCaller prepares a command that knows nothing of the daemon but its URL and token.
func asCaller(t *testing.T, d *harness.Daemon, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, harness.Bin("llm-sandbox"), args...)
	cmd.Env = []string{"LLM_SANDBOX_URL=http://" + d.Address, "LLM_SANDBOX_TOKEN=" + d.Token}
	return cmd
}

// asNobody runs a command without root, and expects its exit code.
func asNobody(t *testing.T, d *harness.Daemon, code int, stdin string, args ...string) harness.Outcome {
	t.Helper()
	got := d.Invoke(harness.Invocation{Args: args, Env: asCaller(t, d).Env, Stdin: strings.NewReader(stdin), UID: 65534})
	if got.Code != code {
		t.Fatalf("%q: exit code %d, want %d\n%.2000s%s", args, got.Code, code, got.Stdout, got.Stderr)
	}
	return got
}

func TestCLIRunsCode(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	fresh := asNobody(t, d, 7, "import sys; print('out'); print('err', file=sys.stderr); sys.exit(7)", "run", "-")
	equal(t, "a fresh run", fresh.Stdout+"|"+fresh.Stderr, "out\n|err\n")
	noSessionsLeft(t, d)

	for name, end := range map[string]func(*exec.Cmd, io.Closer) error{
		"an interrupt":  func(cmd *exec.Cmd, _ io.Closer) error { return cmd.Process.Signal(syscall.SIGINT) },
		"a closed pipe": func(_ *exec.Cmd, output io.Closer) error { return output.Close() },
	} {
		cmd := asCaller(t, d, "run", "-")
		cmd.Stdin = strings.NewReader("import time\nfor _ in range(5000): print('tick', flush=True); time.sleep(.1)")
		output := given(cmd.StdoutPipe())(t)
		check(t, cmd.Start())
		equal(t, "streamed output", given(bufio.NewReader(output).ReadString('\n'))(t), "tick\n")
		check(t, end(cmd, output))
		equal(t, "the exit after "+name, cmd.Wait() != nil && cmd.ProcessState.ExitCode() > 128, true)
		noSessionsLeft(t, d)
	}

	id := strings.TrimSpace(asNobody(t, d, 0, "", "create", "--memory=300", "--label=team=red", "--env=A=b,c").Stdout)
	d.Adopt(id)
	contains(t, "ps", invoke(t, d, 0, "ps").Stdout, id, "running", "/300 MB", "team=red")
	contains(t, "status", invoke(t, d, 0, "status").Stdout, "Pool:")
	equal(t, "argv", asNobody(t, d, 0, "", "exec", id, "--", "printf", `%s\033`, "$A *").Stdout, "$A *\x1b")
	equal(t, "stdin", asNobody(t, d, 4, "\xff\x00", "exec", id, "--", "sh", "-c", "echo $A; od -An -tx1; exit 4").Stdout, "b,c\n ff 00\n")
	script := filepath.Join(d.Dir, "script.py")
	check(t, os.WriteFile(script, []byte("open('kept', 'w').write(input())"), 0o600))
	run := asCaller(t, d, "run", "--session", id, script)
	run.Stdin = strings.NewReader("piped\n")
	check(t, run.Run())
	long := asNobody(t, d, 0, "", "exec", id, "--", "seq", "300000")
	contains(t, "long output", long.Stdout[len(long.Stdout)-7:]+long.Stderr, "300000\n", "was cut")
	contains(t, "a timeout", asNobody(t, d, 124, "", "exec", "--timeout=1", id, "--", "sleep", "500").Stderr, "timed out")

	snapshot := strings.TrimSpace(asNobody(t, d, 0, "", "snapshot", "create", id).Stdout)
	contains(t, "snapshot ls", invoke(t, d, 0, "snapshot ls").Stdout, snapshot, id)
	equal(t, "a fork", asNobody(t, d, 0, "print(open('kept').read())", "run", "--snapshot", snapshot, "-").Stdout, "piped\n")
	asNobody(t, d, 0, "", "snapshot", "rm", snapshot)
	lacks(t, "snapshot ls", invoke(t, d, 0, "snapshot ls").Stdout, snapshot)
	snapshot = strings.TrimSpace(asNobody(t, d, 0, "", "snapshot", "create", id).Stdout)
	invoke(t, d, 0, "snapshot rm --admin "+snapshot)
	lacks(t, "snapshot ls", invoke(t, d, 0, "snapshot ls").Stdout, snapshot)
	asNobody(t, d, 0, "", "hibernate", id)
	contains(t, "ps", invoke(t, d, 0, "ps").Stdout, "hibernated")
	equal(t, "after waking", asNobody(t, d, 0, "", "exec", id, "--", "cat", "kept").Stdout, "piped")
	asNobody(t, d, 0, "", "delete", id)
	noSessionsLeft(t, d)

	for line, want := range map[string]string{
		"run --session " + id + " --network -": "--network is for a new session",
		"run --session= -":                     "--session is empty",
		"run /absent.py":                       "absent.py",
		"exec " + id + " -- true":              id,
		"exec ../x -- true":                    "not a session id",
		"create --allow-hosts example.test":    "network",
		"cp a b":                               "SESSION:PATH",
		"shell":                                "needs a terminal",
		"snapshot rm ../x":                     "not a snapshot id",
		"snapshot typo":                        "unknown command",
		"network typo":                         "unknown command",
		"clean":                                "sudo",
	} {
		contains(t, line, asNobody(t, d, 1, "", strings.Fields(line)...).Stderr, want)
	}
	contains(t, "a wrong token", invoke(t, d, 1, "create", "LLM_SANDBOX_URL=http://"+d.Address, "LLM_SANDBOX_TOKEN=other").Stderr, "set LLM_SANDBOX_TOKEN")
	contains(t, "no service", invoke(t, d, 1, "create", "LLM_SANDBOX_URL=unix:"+d.Dir+"/absent").Stderr, "LLM_SANDBOX_URL")
}

// screen is the far side of a command's terminal.
type screen struct {
	*os.File
	t *testing.T
}

func startOnTerminal(t *testing.T, cmd *exec.Cmd) screen {
	t.Helper()
	fd := given(unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))(t)
	s := screen{os.NewFile(uintptr(fd), "ptmx"), t}
	t.Cleanup(func() { s.Close() })
	check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	tty := given(os.OpenFile(fmt.Sprint("/dev/pts/", given(unix.IoctlGetInt(fd, unix.TIOCGPTN))(t)), os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { tty.Close() })
	s.resize(30, 100)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = tty, tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(t, cmd.Start())
	check(t, s.SetDeadline(time.Now().Add(harness.Patience)))
	return s
}

func (s screen) resize(rows, cols uint16) {
	check(s.t, unix.IoctlSetWinsize(int(s.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols}))
}

func (s screen) isRaw() bool {
	return given(unix.IoctlGetTermios(int(s.Fd()), unix.TCGETS))(s.t).Lflag&unix.ICANON == 0
}

// expect types keys, and reads until text has been shown.
func (s screen) expect(keys, text string) (shown string) {
	s.t.Helper()
	given(s.WriteString(keys))(s.t)
	for buffer := make([]byte, 4096); !strings.Contains(shown, text); {
		n, err := s.Read(buffer)
		if shown += string(buffer[:n]); err != nil {
			s.t.Fatalf("wait for %q: %v; the screen has %q", text, err, shown)
		}
	}
	return shown
}

func TestCLIOnATerminal(t *testing.T) {
	t.Parallel()
	d := start(t)
	shell := asCaller(t, d, "shell")
	s := startOnTerminal(t, shell)
	eventually(t, "raw mode", s.isRaw)
	// The resize comes while a command runs: before each prompt, readline writes back the size that it has just read.
	s.expect("stty size; until stty size | grep ^41; do sleep .1; done\r", "30 100")
	s.resize(41, 121)
	s.expect("", "41 121")
	s.expect("sh -c 'echo $((6*7))go; exec sleep 500'\r", "42go")
	s.expect("\x03", "# ")

	hostile := asCaller(t, d, "exec", onlySession(t, d).SessionID, "--", "sh", "-c", `printf 'a\033[2J\302\233\r\tb\n' | tee /dev/stderr`)
	const tamed = `a\x1b[2J\u009b\r` + "\tb\r\n"
	equal(t, "the screen", startOnTerminal(t, hostile).expect("", tamed+tamed), tamed+tamed)
	check(t, hostile.Wait())

	s.expect("exit 5\r", "exit")
	_ = shell.Wait() // Its code is checked next.
	equal(t, "the shell's exit code", shell.ProcessState.ExitCode(), 5)
	equal(t, "raw mode afterwards", s.isRaw(), false)
	noSessionsLeft(t, d)
}

func TestCLICopies(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s, env := d.Session(), asCaller(t, d).Env
	cp := func(code int, line string) string {
		t.Helper()
		return invoke(t, d, code, "cp "+strings.ReplaceAll(line, "S:", s.ID+":"), env...).Stderr
	}
	local := func(name string) string { return filepath.Join(d.Dir, name) }
	content := strings.Repeat("\x00\xff\x1b", 1<<20)
	check(t, os.MkdirAll(local("project/sub/empty"), 0o755))
	check(t, os.WriteFile(local("project/sub/tool"), []byte(content), 0o755))
	check(t, os.Symlink("sub/tool", local("project/link")))

	cp(0, "project S:there")
	cp(0, "project/sub/tool S:")
	cp(0, "project/sub/tool S:new/")
	cp(0, "project/sub/tool S:named")
	s.Exec("test -x tool -a -x there/sub/tool -a -L there/link -a -d there/sub/empty && cmp new/tool there/link && cmp named tool && ln -s /etc there/out").OK()
	contains(t, "a link that leads out", cp(0, "S:there back"), `skipped "out"`)
	cp(0, "S:tool back")
	cp(0, "S:tool renamed")
	for _, name := range []string{"back/link", "back/tool", "renamed"} {
		equal(t, name+" is the same", string(given(os.ReadFile(local(name)))(t)) == content, true)
	}
	equal(t, "it can be run", given(os.Stat(local("back/sub/tool")))(t).Mode()&0o100, 0o100)
	contains(t, "a missing file", cp(1, "S:absent x"), "absent")
	contains(t, "a name with a newline", cp(1, "S:absent\nforged x"), `absent\nforged`)
	contains(t, "a local name with a newline", cp(1, "absent\nforged S:"), `absent\nforged`)
	contains(t, "a large file", cp(1, "--max-size=1 S:tool x"), "--max-size")
	check(t, syscall.Mkfifo(local("project/fifo"), 0o600))
	contains(t, "onto a FIFO", cp(1, "S:tool project/fifo"), "not a regular file")
	contains(t, "a folder with a FIFO", cp(1, "project S:again"), "pack project")
	invoke(t, d, 0, "rm "+s.ID)
	contains(t, "an ended session", cp(1, "S:tool x"), "it has ended (removed)")
}

func TestCLINamesTheFileThatItCannotCopy(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(api.CreateRequest{Profile: api.ProfileStrict})
	// In the large folder, the reply has begun before the file is met.
	s.Exec(`mkdir small large; head -c 3M /dev/urandom >large/a; for dir in small large; do install -m 0 /dev/null "$dir/$(printf 'locked\nforged')"; done`).OK()
	for _, dir := range []string{"small", "large"} {
		said := invoke(t, d, 1, "cp "+s.ID+":"+dir+" "+dir, asCaller(t, d).Env...).Stderr
		contains(t, dir, said, `locked\nforged`, "permission")
		equal(t, "lines", strings.Count(said, "\n"), 1)
	}
}

// A sandbox's code can take the place of its agent, so the archive may be anything.
func TestCLIDistrustsWhatItCopiesOut(t *testing.T) {
	t.Parallel()
	link := func(name, target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	d := harness.New(t)
	outer := t.TempDir()
	forged := map[string][]tar.Header{
		"dots":     {{Name: "../escaped"}},
		"absolute": {{Name: outer + "/escaped"}},
		"cut":      {{Name: "part", Size: 100}},
		"links": {
			link("up", ".."), link("self", "."), link("self/up", ".."), {Name: "hard", Typeflag: tar.TypeLink, Linkname: "../x"},
			{Name: "fifo", Typeflag: tar.TypeFifo}, {Name: "setuid", Mode: 0o6777},
		},
	}
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := r.URL.Query().Get("path"); {
		case name == "file":
			w.Header().Set("Content-Length", "100")
			_, _ = io.WriteString(w, "a part")
		case strings.HasSuffix(r.URL.Path, "/raw"):
			w.WriteHeader(http.StatusBadRequest)
			_ = json.NewEncoder(w).Encode(api.Errorf(api.CodeIsDirectory, "a folder"))
		default:
			archive := tar.NewWriter(w)
			for _, entry := range forged[name] {
				_ = archive.WriteHeader(&entry)
			}
			_ = archive.Close() // It fails for the one that is cut.
		}
	}))
	defer mock.Close()
	cp := func(code int, name string) string {
		t.Helper()
		return invoke(t, d, code, "cp 00000000000000aa:"+name+" "+outer+"/to/", "LLM_SANDBOX_URL="+mock.URL).Stderr
	}
	contains(t, "dots", cp(1, "dots"), "leads out")
	contains(t, "an absolute name", cp(1, "absolute"), "leads out")
	contains(t, "a cut archive", cp(1, "cut"), "unexpected EOF")
	contains(t, "a cut file", cp(1, "file"), "unexpected EOF")
	contains(t, "links", cp(0, "links"), `"up"`, `"self/up"`, `"hard"`, `"fifo"`)
	left := append(given(filepath.Glob(outer+"/*"))(t), given(filepath.Glob(outer+"/to/*"))(t)...)
	equal(t, "what is left", strings.ReplaceAll(strings.Join(left, " "), outer, ""), "/to /to/self /to/setuid")
	equal(t, "dangerous bits", given(os.Stat(outer+"/to/setuid"))(t).Mode()&^0o755, 0)
}

func TestCLIUsersAndContexts(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	id := strings.TrimSpace(asNobody(t, d, 0, "", "create", "--profile=full", "--memory=256", "--disk=64").Stdout)
	d.Adopt(id)
	s := d.Attach(id)
	cli := func(code int, stdin, line string, more ...string) string {
		t.Helper()
		got := asNobody(t, d, code, stdin, append(strings.Fields(strings.ReplaceAll(line, "SESSION", id)), more...)...)
		return got.Stdout + got.Stderr
	}
	equal(t, "exec", cli(0, "", "exec --user=user SESSION -- id -un"), "user\n")
	equal(t, "run", cli(0, "import getpass; print(getpass.getuser())", "run --user=user --session=SESSION -"), "user\n")
	contains(t, "a stranger", cli(1, "", "exec --user=stranger SESSION -- true"), "stranger")
	shell := asCaller(t, d, "shell", "--user=user", id)
	terminal := startOnTerminal(t, shell)
	eventually(t, "raw mode", terminal.isRaw)
	terminal.expect("echo I am $(id -un); exit\r", "I am user")
	check(t, shell.Wait())

	cp := func(line string) {
		invoke(t, d, 0, "cp --user=user "+strings.ReplaceAll(line, "S:", id+":"), asCaller(t, d).Env...)
	}
	check(t, os.WriteFile(filepath.Join(d.Dir, "note"), []byte("mine"), 0o644))
	for _, line := range []string{"note S:~", "note S:~/sub/", "note S:./~/", "S:~/sub back", "back S:~/again", "S:~/again/note copy"} {
		cp(line)
	}
	s.Exec("stat -c %U /home/user/note /home/user/again/note /workspace/~/note").Prints("user\nuser\nuser\n")
	equal(t, "the copy", string(given(os.ReadFile(filepath.Join(d.Dir, "copy")))(t)), "mine")

	cli(0, "", "exec --context=sh SESSION -- cd /tmp")
	cli(0, "", "exec --context=sh SESSION -- export", "KEPT=it's $A *")
	equal(t, "a shell's state", cli(0, "", "exec --context=sh SESSION -- printenv PWD KEPT"), "/tmp\nit's $A *\n")
	cli(0, "kept = 6", "run --context=py --session=SESSION -")
	cell := asCaller(t, d, "run", "--context=py", "--session", id, "-")
	cell.Stdin = strings.NewReader("import time; print('begun', flush=True); time.sleep(500)")
	output := given(cell.StdoutPipe())(t)
	check(t, cell.Start())
	equal(t, "the cell's output", given(bufio.NewReader(output).ReadString('\n'))(t), "begun\n")
	equal(t, "the list", strings.Join(strings.Fields(cli(0, "", "context ls SESSION")), " "), "CONTEXT KIND USER RUNNING py python root true sh shell root false")
	cli(0, "", "context interrupt SESSION py")
	equal(t, "the interrupted cell failed", cell.Wait() != nil, true)
	equal(t, "a Python's state", cli(0, "kept * 7", "run --context=py --session=SESSION -"), "42\n")
	contains(t, "an exception", cli(1, "1 / 0", "run --context=py --session=SESSION -"), "ZeroDivisionError")
	contains(t, "an exit", cli(3, "", "exec --context=sh SESSION -- exit 3"), "the context was restarted")
	cli(0, "", "context rm SESSION py")
	lacks(t, "the list", cli(0, "", "context ls --json SESSION"), `"py"`)
	contains(t, "no such context", cli(1, "", "context interrupt SESSION py"), "py")
}

func TestCLIGrowsAndPreviews(t *testing.T) {
	t.Parallel()
	d := start(t, previewsOn)
	cli := func(code int, line string) string {
		t.Helper()
		got := asNobody(t, d, code, "", strings.Fields(line)...)
		return strings.TrimSpace(got.Stdout + got.Stderr)
	}
	id := cli(0, "create --memory=128 --cpus=0.5 --shell=/bin/bash --on-timeout=hibernate")
	d.Adopt(id)
	s := d.Attach(id)
	s.Exec("echo ${BASH_VERSION:+bash}").Prints("bash\n")
	contains(t, "inspect", invoke(t, d, 0, "inspect "+id).Stdout, "On timeout:", "hibernate")
	equal(t, "grow", cli(0, "grow --memory=300 --cpus=1 "+id), "300 MB, 1 CPU")
	contains(t, "no amount", cli(1, "grow "+id), "--memory")

	url := cli(0, "preview create --wake "+id+" 8000")
	previews := given(s.API.Previews(t.Context()))(t)
	if len(previews) != 1 || previews[0] != (api.Preview{PreviewID: previews[0].PreviewID, URL: url, Port: 8000, Wake: true}) {
		t.Fatalf("%s was printed for %+v", url, previews)
	}
	contains(t, "the list", cli(0, "preview ls "+id), previews[0].PreviewID, url)
	cli(0, "preview rm "+id+" "+previews[0].PreviewID)
	equal(t, "the list afterwards", cli(0, "preview ls --json "+id), "[]")
	contains(t, "no port", cli(1, "preview create "+id+" http"), "not a port")
}

func TestCLIWarnsOfWhatTheUserChose(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_EXEC_SECONDS=100", "SANDBOX_MAX_SESSION_SECONDS=200")
	equal(t, "with the defaults", asNobody(t, d, 0, "pass", "run", "-").Stderr, "")
	created := asNobody(t, d, 0, "", "create")
	d.Adopt(strings.TrimSpace(created.Stdout))
	equal(t, "create with the defaults", created.Stderr, "")
	equal(t, "with numbers out of range", asNobody(t, d, 0, "pass", "run", "--memory=1", "--timeout=101", "-").Stderr,
		"llm-sandbox: warning: memory_mb was raised to 64\n"+
			"llm-sandbox: warning: timeout_seconds was lowered to 100 (SANDBOX_MAX_EXEC_SECONDS)\n")

	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(api.WarningHeader, "\u009b2J, \u009b2J")
		_, _ = io.WriteString(w, "{}")
	}))
	defer mock.Close()
	equal(t, "a control character", invoke(t, d, 0, "delete 00000000000000aa", "LLM_SANDBOX_URL="+mock.URL).Stderr, `llm-sandbox: warning: \u009b2J`+"\n")
}
