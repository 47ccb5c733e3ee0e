package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// Daemon is one `llm-sandbox serve` with a state folder of its own.
type Daemon struct {
	*process
	// Containerd is the run's shared containerd.
	Containerd *Containerd
	// Program is the binary that the next start runs.
	Program string
	// Dir is the working folder, where the daemon looks for .env, and its HOME.
	Dir string
	// StateDir and RunDir are the daemon's folders.
	StateDir, RunDir string
	// Address is the host:port that the harness calls. It stays the same across restarts.
	Address string
	// Token is what the harness sends. It follows LLM_SANDBOX_TOKEN unless a test assigns it.
	Token string
	// CallLimit, if set, replaces Patience as the bound on a call by this Daemon's Client.
	CallLimit time.Duration

	t        testing.TB
	host     *Namespace // nil outside a world
	settings []string
	args     []string
	// original is set in what WithToken gives, and has hasKeys set.
	original *Daemon
	hasKeys  atomic.Bool

	mu  sync.Mutex
	ids []string // of every session that a reply has named
}

var daemonCount atomic.Int32

// Start runs a daemon with settings, each NAME=value, and waits until it answers. When the test
// ends, its sessions are deleted and anything left of them fails it.
func Start(t testing.TB, settings ...string) *Daemon {
	t.Helper()
	d := New(t, settings...)
	d.Start()
	return d
}

// New is [Start] without the start, for a test that has something to do first.
func New(t testing.TB, settings ...string) *Daemon {
	t.Helper()
	Require(t)
	check(t, prepare())
	d, err := newDaemon(t)
	check(t, err)
	check(t, linkRuntimes(d.StateDir))
	if preset, ok := presets.Load(t.Name()); ok {
		d.Set(preset.([]string)...)
	}
	d.Set(settings...)
	t.Cleanup(d.finish)
	return d
}

var presets sync.Map // of settings, by the name of a test

// Preset gives settings to each daemon that t starts, so that another test's body can run with them.
func Preset(t testing.TB, settings ...string) { presets.Store(t.Name(), settings) }

func newDaemon(t testing.TB) (*Daemon, error) {
	n := int(daemonCount.Add(1))
	dir := filepath.Join(root, "d"+strconv.Itoa(n))
	d := &Daemon{
		t: t, Containerd: shared, Program: Bin("llm-sandbox"),
		Dir: dir, StateDir: stateDirIn(dir), RunDir: filepath.Join(stateDirIn(dir), "run"),
		// All of 127/8 is the run's, so an address each avoids any race for ports.
		Address: fmt.Sprintf("127.1.%d.%d:8900", n/256, n%256),
	}
	d.Set("SANDBOX_NETWORK=0", noPool) // only a world turns it on
	d.Set("SANDBOX_STATE_DIR="+d.StateDir, "SANDBOX_LISTEN="+d.Address,
		"SANDBOX_CONTAINERD_ADDRESS="+shared.Address(), "LLM_SANDBOX_TOKEN=e2e-token-"+strconv.Itoa(n))
	return d, os.Mkdir(dir, 0o700)
}

func stateDirIn(dir string) string { return filepath.Join(dir, "s") }

// Set changes the environment of the next start. A NAME without =value unsets it.
func (d *Daemon) Set(settings ...string) {
	for _, setting := range settings {
		name, value, assigned := strings.Cut(setting, "=")
		d.settings = slices.DeleteFunc(d.settings, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if assigned {
			d.settings = append(d.settings, setting)
		}
		if name == "LLM_SANDBOX_TOKEN" {
			d.Token = value
		}
	}
}

// setting gives the value that [Daemon.Set] has for name, if any.
func (d *Daemon) setting(name string) string {
	for _, setting := range d.settings {
		if value, ok := strings.CutPrefix(setting, name+"="); ok {
			return value
		}
	}
	return ""
}

// containerdAddress is the shared socket, unless the test has unset that setting.
func (d *Daemon) containerdAddress() string {
	return cmp.Or(d.setting("SANDBOX_CONTAINERD_ADDRESS"), filepath.Join(d.RunDir, "containerd.sock"))
}

// Start runs `serve` with flags, and waits until it has recovered its sessions and answers.
func (d *Daemon) Start(flags ...string) {
	d.t.Helper()
	check(d.t, d.TryStart(flags...))
	check(d.t, d.awaitAdmin())
}

// TryStart is Start for a daemon that may refuse to. Log then has the reason. It waits only for the public port.
func (d *Daemon) TryStart(flags ...string) (err error) {
	d.args = flags
	if d.process, err = spawn(d.host, d.Dir, d.settings, d.Program, append([]string{"serve"}, flags...)...); err != nil {
		return err
	}
	return d.await(func() error {
		return d.host.do(func() error { return dial("tcp", d.Address) })
	})
}

// Stop sends SIGTERM, and expects a clean exit.
func (d *Daemon) Stop() {
	d.t.Helper()
	check(d.t, d.end(syscall.SIGTERM))
	if !d.cmd.ProcessState.Success() {
		d.t.Errorf("the daemon ended with %v", d.cmd.ProcessState)
	}
}

// Kill sends SIGKILL, and waits for the daemon to go.
func (d *Daemon) Kill() {
	d.t.Helper()
	check(d.t, d.end(syscall.SIGKILL))
}

// Restart stops the daemon if it runs, and starts it again.
func (d *Daemon) Restart() {
	d.t.Helper()
	if d.Running() {
		d.Stop()
	}
	d.Start(d.args...)
}

// Stdout gives what the latest start has printed.
func (d *Daemon) Stdout() string { return readText(d.Dir, "stdout") }

// Log gives the stderr of every start so far.
func (d *Daemon) Log() string { return readText(d.Dir, "stderr") }

// Records gives the JSON log lines whose msg is message.
func (d *Daemon) Records(message string) []map[string]any {
	var records []map[string]any
	for line := range strings.Lines(d.Log()) {
		var record map[string]any
		if json.Unmarshal([]byte(line), &record) == nil && record["msg"] == message {
			records = append(records, record)
		}
	}
	return records
}

// Client gives a typed client whose replies are checked against openapi.yaml.
func (d *Daemon) Client() *client.Client { return d.ClientAt("http://" + d.Address) }

// ClientAt is Client for another of the daemon's listeners: a URL, or unix:PATH.
func (d *Daemon) ClientAt(address string) *client.Client {
	d.t.Helper()
	c, err := client.New(address, d.Token, client.WithTransport(d.validating))
	check(d.t, err)
	d.t.Cleanup(c.CloseIdleConnections)
	return c
}

// Adopt has the end of the test delete a session that was not made through the harness.
func (d *Daemon) Adopt(id string) {
	d = cmp.Or(d.original, d)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ids = append(d.ids, id)
}

func (d *Daemon) sessionIDs() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.ids)
}

// finish ends every test: delete its sessions, look for leaks, stop the daemon.
func (d *Daemon) finish() {
	defer func() {
		if d.Running() {
			_ = d.end(syscall.SIGKILL) // only after a failure, which is reported already
		}
		if err := d.races(); err != nil {
			d.t.Error(err)
		}
		if d.t.Failed() {
			d.keepLog()
		}
	}()
	if ids := d.sessionIDs(); len(ids) > 0 {
		if !d.Running() {
			d.Restart()
		}
		c := d.Client()
		remove := func(id string) error { return c.Session(id).Delete(context.Background()) }
		if d.hasKeys.Load() {
			remove = d.removeAsOperator
		}
		for _, id := range ids {
			if err := remove(id); err != nil {
				d.t.Errorf("delete session %s: %v", id, err)
			}
		}
		c.CloseIdleConnections()
	}
	d.emptyPool()
	d.CheckNoLeaks()
	if d.Running() {
		d.Stop()
	}
	d.stopPrivateContainerd()
	if d.host != nil {
		check(d.t, d.RemoveNetwork())
	}
	// The folder itself stays, for the supervisor to learn whose cgroups to remove.
	check(d.t, os.RemoveAll(d.StateDir))
}

// keepLog saves the log of a failed test, and prints its last warnings. They go round the testing
// package, which holds a test's messages back until its end, so that the cause comes after them.
func (d *Daemon) keepLog() {
	log := d.Log()
	file := Bin(filepath.Join("logs", strings.ReplaceAll(d.t.Name(), "/", "-")+"-"+filepath.Base(d.Dir)+".log"))
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(log), 0o644)); err != nil {
		file = err.Error()
	}
	var warnings []string
	for line := range strings.Lines(log) {
		if !strings.Contains(line, `"level":"INFO"`) && !strings.Contains(line, `"level":"DEBUG"`) {
			warnings = append(warnings, fmt.Sprintf("  %.300s\n", strings.TrimSpace(line)))
		}
	}
	fmt.Printf("The daemon's log of %s: %s\n%s", d.t.Name(), file, strings.Join(warnings[max(0, len(warnings)-8):], ""))
}

// PrivateContainerd gives the pid of the containerd that `serve --dev` started, or 0.
func (d *Daemon) PrivateContainerd() int {
	pid, _ := strconv.Atoi(strings.TrimSpace(readText(d.RunDir, "containerd.pid")))
	return pid
}

func (d *Daemon) stopPrivateContainerd() {
	if pid := d.PrivateContainerd(); pid > 1 {
		check(d.t, syscall.Kill(pid, syscall.SIGTERM))
		Eventually(d.t, "the private containerd to end", func() bool { return syscall.Kill(pid, 0) != nil })
	}
}
