package harness

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// KeysFile gives the path of the keys file, where SANDBOX_KEYS_FILE is not set.
func (d *Daemon) KeysFile() string { return filepath.Join(d.StateDir, "keys.json") }

// Key runs `key create` with those flags, and gives the daemon as that key calls it.
func (d *Daemon) Key(name string, flags ...string) *Daemon {
	d.t.Helper()
	return d.WithToken(d.EditKey(append([]string{"create", name}, flags...)...))
}

// EditKey runs a `key` command that must succeed, and gives what it has printed.
func (d *Daemon) EditKey(args ...string) string {
	d.t.Helper()
	stdout, err := d.Operate(append([]string{"key"}, args...)...)
	check(d.t, err)
	return strings.TrimSpace(stdout)
}

// WithToken gives the daemon as a caller with that token or key calls it. Only d itself can be started and stopped.
func (d *Daemon) WithToken(token string) *Daemon {
	for d.original != nil {
		d = d.original
	}
	d.hasKeys.Store(true)
	return &Daemon{
		process: d.process, Containerd: d.Containerd, Program: d.Program, Dir: d.Dir, StateDir: d.StateDir, RunDir: d.RunDir,
		Address: d.Address, Token: token, t: d.t, host: d.host, settings: d.settings, original: d,
	}
}

// removeAsOperator ends a session whatever key owns it, and whether or not that still works.
func (d *Daemon) removeAsOperator(id string) error {
	_, err := d.Admin().Remove(context.Background(), id)
	if code := api.CodeOf(err); code == api.CodeSessionNotFound || code == api.CodeSessionEnded {
		return nil
	}
	return err
}
