package e2e

import (
	"bytes"
	"encoding/json"
	"image/png"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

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
	server := asCaller(t, d, append([]string{"mcp"}, flags...)...)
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
	d := start(t)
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
