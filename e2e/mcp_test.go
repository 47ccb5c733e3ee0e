package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	_ "image/jpeg"
	"image/png"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	_ "golang.org/x/image/webp"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// mcpHost is the SDK's client, connected to the built binary.
type mcpHost struct {
	*sdk.ClientSession
	t      *testing.T
	server *exec.Cmd
}

func connectMCP(t *testing.T, d *harness.Daemon, flags ...string) mcpHost {
	t.Helper()
	return connectTo(t, asCaller(t, d, append([]string{"mcp"}, flags...)...))
}

func connectTo(t *testing.T, server *exec.Cmd) mcpHost {
	t.Helper()
	// The client would otherwise send a signal soon after the end of input.
	transport := &sdk.CommandTransport{Command: server, TerminateDuration: harness.Patience}
	session := given(sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, nil))(t)
	t.Cleanup(func() { _ = session.Close() })
	return mcpHost{session, t, server}
}

// call takes names and values in turn, and gives the reply's text and images.
func (h mcpHost) call(wantError bool, tool string, arguments ...any) (text string, images [][]byte) {
	h.t.Helper()
	object := map[string]any{}
	for i := 0; i < len(arguments); i += 2 {
		object[arguments[i].(string)] = arguments[i+1]
	}
	result := given(h.CallTool(h.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: object}))(h.t)
	for _, content := range result.Content {
		switch content := content.(type) {
		case *sdk.TextContent:
			text += content.Text
		case *sdk.ImageContent:
			images = append(images, content.Data)
		}
	}
	if result.IsError != wantError {
		h.t.Fatalf("%s %v: IsError is %v: %s", tool, arguments, result.IsError, text)
	}
	return text, images
}

func (h mcpHost) ok(tool string, arguments ...any) string {
	h.t.Helper()
	text, _ := h.call(false, tool, arguments...)
	return text
}

func (h mcpHost) fails(tool string, arguments ...any) string {
	h.t.Helper()
	text, _ := h.call(true, tool, arguments...)
	return text
}

func onlySession(t *testing.T, d *harness.Daemon) api.Session {
	t.Helper()
	list := given(d.Admin().Sessions(t.Context()))(t).Sessions
	if len(list) != 1 {
		t.Fatalf("there are %d sessions, want 1", len(list))
	}
	return list[0]
}

func TestMCPTools(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	h := connectMCP(t, d, "--memory=700", "--max-output=1000")
	tools := given(h.ListTools(t.Context(), nil))(t).Tools
	equal(t, "tools", len(tools), 5)
	for _, tool := range tools {
		lacks(t, tool.Name, string(given(json.Marshal(tool.InputSchema))(t)), "network", "hosts", "memory", "timeout", "session")
	}
	contains(t, "asking for a network", h.fails("python", "code", "1", "network", true), "network")
	noSessionsLeft(t, d)

	h.ok("python", "code", "x = 20")
	equal(t, "a variable", h.ok("python", "code", "print('is'); x + 22"), "is\n42")
	contains(t, "an exception", h.fails("python", "code", "x / 0"), "ZeroDivisionError")
	first := onlySession(t, d)
	equal(t, "memory", first.MemoryMB, 700)
	equal(t, "network", first.Network, false)

	said, plots := h.call(false, "python", "code", "import matplotlib.pyplot as plt\nplt.plot([1, x])\nplt.savefig('plot.png')")
	_, files := h.call(false, "read_file", "path", "plot.png")
	if len(plots) != 1 || len(files) != 1 {
		t.Fatalf("got %d plots and %d image files, want one of each: %s", len(plots), len(files), said)
	}
	given(png.Decode(bytes.NewReader(plots[0])))(t)
	given(png.Decode(bytes.NewReader(files[0])))(t)

	for _, long := range []string{h.ok("bash", "command", "echo first; seq 100000; echo last"), h.ok("python", "code", "'first' + 'é' * 9000 + 'last'")} {
		contains(t, "long output", long, "first", "last", "left out")
		equal(t, "it is bounded", len(long) < 1300, true)
	}
	contains(t, "bash", h.fails("bash", "command", "echo {a,b}c >&2; exit 3"), "ac bc", "Exit code 3")

	h.ok("write_file", "path", "a/b.txt", "content", strings.Repeat("x", 999)+"é.")
	contains(t, "the first piece", h.ok("read_file", "path", "a/b.txt"), "xThe file goes on", "offset 999")
	equal(t, "the second piece", h.ok("read_file", "path", "a/b.txt", "offset", 999), "é.")
	h.ok("write_file", "path", "a/empty", "content", "")
	contains(t, "an empty file", h.ok("read_file", "path", "a/empty"), "nothing")
	contains(t, "a listing", h.ok("list_files", "path", "a"), "b.txt\t1002")
	h.ok("write_file", "path", "odd/a\t1\nforged", "content", "")
	equal(t, "a name with a newline", h.ok("list_files", "path", "odd"), "Entries: 1\n"+`"a\t1\nforged"`+"\t0\n")
	contains(t, "the workspace", h.ok("list_files"), "a/\n")
	contains(t, "a missing file", h.fails("read_file", "path", "absent"), "absent")
	contains(t, "a program", h.fails("read_file", "path", "/bin/sh"), "neither text")

	given(d.Admin().Remove(t.Context(), first.SessionID))(t)
	contains(t, "after its end", h.fails("python", "code", "x"), "Notice", "removed", "NameError")
	lacks(t, "the next call", h.ok("bash", "command", "true"), "Notice")
	check(t, h.Close())
	noSessionsLeft(t, d)
}

// shapes decodes images, checks their size in bytes, and gives each one's format and sides.
func shapes(t *testing.T, images [][]byte) string {
	t.Helper()
	var list []string
	for _, data := range images {
		picture, format, err := image.Decode(bytes.NewReader(data))
		check(t, err)
		equal(t, "it has at most 3 MB", len(data) <= 3<<20, true)
		list = append(list, fmt.Sprintf("%s %dx%d", format, picture.Bounds().Dx(), picture.Bounds().Dy()))
	}
	return strings.Join(list, ", ")
}

const makeImages = `
import os, struct, zlib
from PIL import Image

def noise(width: int, height: int) -> Image.Image:
    return Image.frombytes("RGB", (width, height), os.urandom(3 * width * height))

class File:
    def __init__(self, path: str) -> None:
        self.path = path
    def _repr_png_(self) -> bytes:
        return open(self.path, "rb").read()

for kind in "png", "jpeg", "gif", "webp":
    noise(90, 60).save(f"small.{kind}")
    noise(16000, 10).save(f"wide.{kind}")
    open(f"cut.{kind}", "wb").write(open(f"small.{kind}", "rb").read(900))
noise(1200, 1200).save("heavy.png")
noise(2400, 2400).save("heavy.jpeg", quality=95)
noise(900, 900).save("medium.png")
for name, sides in {"bomb": (60000, 60000), "row": (30000000, 1)}.items():
    data = bytearray(open("small.png", "rb").read())
    data[16:24] = struct.pack(">II", *sides)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    open(f"{name}.png", "wb").write(data)
`

func TestMCPSendsOnlyImagesThatModelsTake(t *testing.T) {
	t.Parallel()
	h := connectMCP(t, start(t, oneCPU(t), "SANDBOX_MAX_OUTPUT_BYTES=16777216"))
	defer h.Close()
	h.ok("python", "code", makeImages)
	for path, want := range map[string]string{
		"small.png": "png 90x60", "small.jpeg": "jpeg 90x60", "small.gif": "png 90x60", "small.webp": "webp 90x60",
		"wide.png": "png 8000x5", "wide.jpeg": "jpeg 8000x5", "wide.gif": "png 8000x5", "wide.webp": "png 8000x5",
		"heavy.png": "jpeg 1200x1200",
	} {
		said, images := h.call(false, "read_file", "path", path)
		equal(t, path, shapes(t, images), want)
		equal(t, path+" is said to be scaled", strings.Contains(said, "from 16000 by 10"), strings.HasPrefix(path, "wide"))
	}
	said, images := h.call(false, "read_file", "path", "heavy.jpeg")
	contains(t, "a heavy photograph", said+shapes(t, images), "from 2400 by 2400", "jpeg")

	h.ok("bash", "command", "cp small.png long.png; truncate -s 33M long.png")
	for path, why := range map[string]string{
		"cut.png": "does not decode", "cut.jpeg": "does not decode", "cut.gif": "does not decode", "cut.webp": "does not decode",
		"bomb.png": "60000 by 60000 pixels", "row.png": "30000000 by 1 pixels", "long.png": "over 32 MB",
	} {
		said, images := h.call(true, "read_file", "path", path)
		contains(t, path, said, path, why)
		equal(t, "images of "+path, len(images), 0)
	}

	said, images = h.call(false, "python", "code", "import matplotlib.pyplot as plt\nplt.figure(figsize=(3, 120))\nplt.plot([1, 2]);")
	contains(t, "a tall figure", said+shapes(t, images), "png ", "x8000")
	said, images = h.call(false, "python", "code", "for path in 'cut.png', 'bomb.png', '/bin/true', *['small.png'] * 6: display(File(path))")
	contains(t, "bad results", said, "Image 1 is left out: it does not decode", "Image 2 is left out: 60000", "Image 3 is left out: it is not a PNG", "rest of the 9")
	equal(t, "the good ones", shapes(t, images), strings.Repeat("png 90x60, ", 4)+"png 90x60")
	_, images = h.call(false, "python", "code", "for path in 'medium.png', 'small.png', 'small.png': display(File(path))")
	equal(t, "one that is over its share of a reply", shapes(t, images), "jpeg 900x900, png 90x60, png 90x60")
}

func TestMCPShowsWhatATerminalWould(t *testing.T) {
	t.Parallel()
	h := connectMCP(t, start(t, oneCPU(t)))
	defer h.Close()
	h.ok("write_file", "path", "bar.py", "content", `
import sys
def bar(steps: int, warn_at: int) -> None:
    for i in range(1, steps + 1):
        sys.stderr.write(f"\r\x1b[32m{'#' * 200}\x1b[0m {i}")
        if i == warn_at:
            sys.stderr.write("\r\x1b[2K\x1b[33mwarning\x1b[0m\n")
`)
	full := strings.Repeat("#", 200)
	equal(t, "a cell", h.ok("python", "code", "from bar import bar; bar(1000, 500)"), "stderr:\nwarning\n"+full+" 1000")
	equal(t, "a command", h.ok("bash", "command", "python3 -c 'from bar import bar; bar(1000, 500)' 2>&1"), "warning\n"+full+" 1000")
	equal(t, "a value", h.ok("python", "code", `type("Red", (), {"__repr__": lambda _: "\x1b[31mred\x1b[0m"})()`), "red")

	overCap := h.ok("python", "code", "bar(6000, 500)")
	contains(t, "over the daemon's cap", overCap, "warning\n", "bytes left out ...]\n"+full+" 6000", "Some output was too long")
	lacks(t, "over the daemon's cap", overCap, "\r", "\x1b")

	h.ok("write_file", "path", "raw", "content", "a\r\x1b[1mb")
	equal(t, "a file stays as it is", h.ok("read_file", "path", "raw"), "a\r\x1b[1mb")
}

func TestMCPReportsProgressToAClientThatAsks(t *testing.T) {
	t.Parallel()
	d := start(t)
	reports := make(chan *sdk.ProgressNotificationParams, 1000)
	client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *sdk.ProgressNotificationClientRequest) { reports <- req.Params },
	})
	transport := &sdk.CommandTransport{Command: asCaller(t, d, "mcp"), TerminateDuration: harness.Patience}
	session := given(client.Connect(t.Context(), transport, nil))(t)
	defer session.Close()

	var calls sync.WaitGroup
	defer calls.Wait()
	for _, meta := range []sdk.Meta{nil, {"progressToken": "mine"}} {
		calls.Go(func() {
			wait := map[string]any{"command": "touch began; until test -e end; do sleep 0.1; done"}
			if result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Meta: meta, Name: "bash", Arguments: wait}); err != nil || result.IsError {
				t.Errorf("the call gave %+v, %v", result, err)
			}
		})
	}
	eventually(t, "two reports", func() bool { return len(reports) >= 2 })
	eventually(t, "a session", func() bool { return len(given(d.Admin().Sessions(t.Context()))(t).Sessions) == 1 })
	d.Attach(onlySession(t, d).SessionID).Until("test -e began && touch end")
	calls.Wait()
	for last := 0.0; len(reports) > 0; {
		report := <-reports
		equal(t, "the token", report.ProgressToken, any("mine"))
		equal(t, "progress grows", report.Progress > last, true)
		last = report.Progress
	}
}

func TestMCPRenewsItsSessionAndDeletesItMidCall(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_SESSION_SECONDS=60")
	for name, end := range map[string]syscall.Signal{"TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP} {
		h := connectMCP(t, d)
		go func() {
			_, _ = h.CallTool(t.Context(), &sdk.CallToolParams{Name: "bash", Arguments: map[string]any{"command": "touch began; sleep 500"}})
		}()
		eventually(t, "a session", func() bool { return len(given(d.Admin().Sessions(t.Context()))(t).Sessions) == 1 })
		d.Attach(onlySession(t, d).SessionID).Until("test -e began")
		check(t, h.server.Process.Signal(end))
		_ = h.Wait() // Its error is that of the call that was cut.
		eventually(t, "the delete after "+name, func() bool { return d.Status().Sessions == 0 })
	}
	equal(t, "sessions that expired", d.Metric(`sessions_ended_total{reason="expired"}`), 0)

	d.Set("SANDBOX_MAX_SESSION_SECONDS=6")
	d.Restart()
	server := asCaller(t, d, "mcp")
	input, output := given(server.StdinPipe())(t), given(server.StdoutPipe())(t)
	check(t, server.Start())
	session := given(sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), &sdk.IOTransport{Reader: output, Writer: input}, nil))(t)
	mcpHost{session, t, server}.ok("bash", "command", "true")
	idle := onlySession(t, d)
	eventually(t, "a renewal while idle", func() bool { return onlySession(t, d).ExpiresAt.Sub(idle.ExpiresAt) > time.Second })
	go func() {
		_, _ = session.CallTool(t.Context(), &sdk.CallToolParams{Name: "bash", Arguments: map[string]any{"command": "touch began; sleep 500"}})
	}()
	d.Attach(idle.SessionID).Until("test -e began")
	check(t, input.Close())
	check(t, server.Wait())
	noSessionsLeft(t, d)
}
