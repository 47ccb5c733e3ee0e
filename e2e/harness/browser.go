package harness

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Browser is a tab of a headless Chromium, driven over the DevTools protocol.
type Browser struct {
	t                testing.TB
	commands, events *os.File
	incoming         *bufio.Reader
	tab              string
	lastID           int
}

// Browser starts one for the rest of the test. To it every name under localhost is the daemon, and no other exists.
func (d *Daemon) Browser() *Browser {
	d.t.Helper()
	dir, err := os.MkdirTemp(root, "browser")
	check(d.t, err)
	ip, _, _ := net.SplitHostPort(d.Address)
	cmd := exec.Command("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--remote-debugging-pipe",
		"--user-data-dir="+filepath.Join(dir, "profile"), "--host-resolver-rules=MAP *.localhost "+ip+", MAP * ~NOTFOUND")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	theirCommands, commands, err := os.Pipe()
	check(d.t, err)
	defer theirCommands.Close()
	events, theirEvents, err := os.Pipe()
	check(d.t, err)
	defer theirEvents.Close()
	cmd.Env, cmd.ExtraFiles = []string{systemPath, "HOME=" + dir, "TMPDIR=" + dir}, []*os.File{theirCommands, theirEvents}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := d.host.do(cmd.Start); err != nil {
		d.t.Fatalf("%v: run packaging/test-tools.sh e2e", err)
	}
	d.t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // Its group is there until the wait.
		_, _, _ = cmd.Wait(), commands.Close(), events.Close()
	})

	b := &Browser{t: d.t, commands: commands, events: events, incoming: bufio.NewReader(events)}
	var tab struct{ TargetID, SessionID string }
	check(d.t, b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &tab))
	check(d.t, b.call("Target.attachToTarget", map[string]any{"targetId": tab.TargetID, "flatten": true}, &tab))
	b.tab = tab.SessionID
	return b
}

// Open goes to a page, and waits until it has loaded.
func (b *Browser) Open(url string) {
	b.t.Helper()
	var outcome struct{ ErrorText string }
	check(b.t, b.call("Page.navigate", map[string]any{"url": url}, &outcome))
	if outcome.ErrorText != "" {
		b.t.Fatalf("open %s: %s", url, outcome.ErrorText)
	}
	b.Until(`location.href != "about:blank" && document.readyState == "complete"`)
}

// Eval gives the value of a JavaScript expression in the page, as text. It waits for a promise.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	value, err := b.eval(expression)
	check(b.t, err)
	return value
}

// Until repeats an expression until it is true. Meanwhile it may throw, and the page may change.
func (b *Browser) Until(expression string) {
	b.t.Helper()
	var value string
	var err error
	if !poll(Patience, func() bool { value, err = b.eval(expression); return value == "true" }) {
		b.t.Fatalf("waited %v for %s: got %q, %v", Patience, expression, value, err)
	}
}

func (b *Browser) eval(expression string) (string, error) {
	var outcome struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	err := b.call("Runtime.evaluate", map[string]any{"expression": expression, "awaitPromise": true, "returnByValue": true}, &outcome)
	if err == nil && outcome.ExceptionDetails != nil {
		err = fmt.Errorf("%s threw %s", expression, outcome.ExceptionDetails)
	}
	return fmt.Sprint(outcome.Result.Value), err
}

// call sends a command, and skips events until its answer. Each message ends in a NUL.
func (b *Browser) call(method string, params map[string]any, result any) error {
	b.lastID++
	command := map[string]any{"id": b.lastID, "method": method, "params": params}
	if b.tab != "" {
		command["sessionId"] = b.tab
	}
	data, _ := json.Marshal(command) // It holds only plain values.
	_, err := b.commands.Write(append(data, 0))
	_ = b.events.SetReadDeadline(time.Now().Add(Patience)) // A pipe takes one.
	for err == nil {
		if data, err = b.incoming.ReadBytes(0); err != nil {
			break
		}
		var answer struct {
			ID            int
			Result, Error json.RawMessage
		}
		switch err = json.Unmarshal(data[:len(data)-1], &answer); {
		case answer.ID != b.lastID:
		case answer.Error != nil:
			err = fmt.Errorf("refused: %s", answer.Error)
		default:
			return json.Unmarshal(answer.Result, result)
		}
	}
	return fmt.Errorf("ask Chromium for %s: %w", method, err)
}
