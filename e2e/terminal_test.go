package e2e

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// console is a terminal as a person uses it.
type console struct {
	*client.Terminal
	t      *testing.T
	screen *bufio.Reader
}

func openConsole(t *testing.T, s *client.Session) console {
	t.Helper()
	terminal := given(s.OpenTerminal(patiently(t), api.TerminalSize{Cols: 100, Rows: 30}))(t)
	t.Cleanup(func() { _ = terminal.Close() })
	return console{terminal, t, bufio.NewReader(terminal)}
}

// types sends keys, and reads the screen up to want. Keys are echoed, so they must not hold it.
func (c console) types(keys, want string) {
	c.t.Helper()
	given(io.WriteString(c, keys))(c.t)
	for shown := []byte{}; !bytes.HasSuffix(shown, []byte(want)); {
		next, err := c.screen.ReadByte()
		if err != nil {
			c.t.Fatalf("after %q the screen lacks %q: %v\n%q", keys, want, err, shown)
		}
		shown = append(shown, next)
	}
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(api.CreateRequest{Env: map[string]string{"WHO": "me"}})
	c := openConsole(t, unbuffered(t, d, s))
	c.types("echo $WHO $PWD $TERM $(stty size)\n", "me /workspace xterm-256color 30 100")
	c.types("", "# ") // Until its prompt is up, bash may write the old size back.
	check(t, c.Resize(api.TerminalSize{Cols: 132, Rows: 43}))
	c.types("stty size\n", "43 132")

	c.types("sleep 901\n", "")
	s.Until("pgrep -fx 'sleep 901'")
	c.types("\x03", "")
	s.Until("! pgrep -fx 'sleep 901'")
	c.types("echo code $?\n", "code 130")

	c.types("seq 5000; exit 7\n", "\n5000\r\n")
	given(io.ReadAll(c.screen))(t)
	equal(t, "exit code", c.ExitCode(), 7)
	s.Do("GET /terminal", "").Refused(422, api.CodeInvalidRequest, "WebSocket")
}

func TestTerminalKeepsItsLastOutputForASlowCaller(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	s.Write("flood.py", `import os, select
os.set_blocking(1, False)
sent = 0
while sent < 2**26 and select.select([], [1], [], 0.3)[1]:
    sent += os.write(1, b"%" * 4096)
open("sent", "w").write(str(sent))`)
	c := openConsole(t, unbuffered(t, d, s))
	c.types("exec python3 flood.py\n", "")
	s.Until("test -s sent && sleep 0.3") // The caller is slower than the shell's end.
	equal(t, "bytes shown", strconv.Itoa(bytes.Count(given(io.ReadAll(c.screen))(t), []byte("%"))), s.Read("sent"))
}

func TestTerminalHangUpEndsItsJobs(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	s.Exec("sleep 900 &").OK()
	c := openConsole(t, unbuffered(t, d, s))
	c.types("(setsid nohup sleep 901 &); sleep 902\n", "")
	s.Until("pgrep -fx 'sleep 901' && pgrep -fx 'sleep 902'")
	check(t, c.Close())
	s.Until("! pgrep -fx 'sleep 90[12]|bash'")
	s.Exec("pgrep -cfx 'sleep 900'").Prints("1\n")
}

func TestTerminalHangUpIsSeenBehindUnreadInput(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	c := openConsole(t, unbuffered(t, d, s))
	// All of the screen is read, or the close would be a reset, which overtakes the input.
	c.types("stty -echo; echo $((6*7)); sleep 903\n", "42\r\n")
	s.Until("pgrep -fx 'sleep 903'")
	given(c.Write(bytes.Repeat([]byte("unread\n"), 200_000)))(t) // To drop all this, piece by piece, takes the guest minutes.
	check(t, c.Close())
	awaitStatus(t, d, "/sessions/{id}/terminal")
	s.Until("! pgrep -fx 'sleep 903'")
}

func TestWorkbenchInTheStrictProfile(t *testing.T) {
	t.Parallel()
	d := start(t)
	s, ctx := d.Create(strict), t.Context()
	live := unbuffered(t, d, s)
	notebook{t, s, "main"}.gives("import os; os.getuid()", "65534")
	openConsole(t, live).types("echo uid $(id -u) > $(tty)\n", "uid 65534")

	p := background(t, s.API, "id -u; cat /dev/stdin")
	check(t, p.WriteStdin(ctx, []byte("typed"), true))
	equal(t, "the process", awaitEnd(t, p), "exited 0")
	equal(t, "its output", given(p.Output(ctx, 0))(t).Stdout, "65534\ntyped")

	check(t, live.Upload(ctx, "raw", strings.NewReader("x")))
	check(t, live.UploadArchive(ctx, "tree", tarOf(t, tarFile("a/b", "x"))))
	s.Exec("stat -c %u raw tree tree/a tree/a/b | uniq").Prints("65534\n")
	refusedAs(t, "an upload to /etc", live.Upload(ctx, "/etc/new", strings.NewReader("x")), api.CodePermissionDenied)
	refusedAs(t, "an archive to /etc", live.UploadArchive(ctx, "/etc", tarOf(t, tarFile("new", "x"))), api.CodePermissionDenied)
	refusedAs(t, "a download of root's file", errorOf(live.Download(ctx, "/etc/shadow")), api.CodePermissionDenied)
	refusedAs(t, "an archive of root's folder", errorOf(live.DownloadArchive(ctx, "/root")), api.CodePermissionDenied)
	refusedAs(t, "a delete in /etc", s.API.Remove(ctx, "/etc/passwd"), api.CodePermissionDenied)
	equal(t, "a proxied reply", serveSite(t, d, s).get("/echo").StatusCode, 200)
}
