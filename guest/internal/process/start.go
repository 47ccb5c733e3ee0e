package process

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Spec says how to start a process.
type Spec struct {
	Argv, Env []string
	Dir       string
}

// Environ gives the guest's environment with these NAME=value pairs in force.
func Environ(pairs ...string) []string { return lastWins(append(os.Environ(), pairs...)) }

// Getenv gives the last value that env has for name.
func Getenv(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value
		}
	}
	return ""
}

func lastWins(env []string) []string { return (&exec.Cmd{Env: env}).Environ() }

// Environ gives the whole environment of the process.
func (s Spec) Environ() []string {
	return lastWins(append(slices.Clip(s.Env), "PWD="+path.Clean(s.Dir)))
}

// Find looks for a program as the process itself would: on its own PATH, from its own folder.
func (s Spec) Find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, pair := range s.Env {
		if dirs, ok := strings.CutPrefix(pair, "PATH="); ok {
			for dir := range strings.SplitSeq(dirs, ":") {
				if !path.IsAbs(dir) {
					dir = path.Join(s.Dir, dir)
				}
				if info, err := os.Stat(path.Join(dir, name)); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
					return path.Join(dir, name), nil
				}
			}
		}
	}
	return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
}

// CheckDir tells whether a process of that user could start in dir. It makes the
// workspace anew if an earlier command removed it.
func (t *Table) CheckDir(user User, dir string) error {
	look := func() error {
		_, err := os.Stat(dir + "/.")
		return err
	}
	err := user.Do(look)
	if errors.Is(err, fs.ErrNotExist) && path.Clean(dir) == api.Workspace {
		err = t.MakeWorkspace()
	}
	if err != nil {
		return fmt.Errorf("workdir %s: %w", dir, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// MakeWorkspace makes the workspace unless it exists. In the full profile all users may write to it.
func (t *Table) MakeWorkspace() error {
	if err := os.MkdirAll(api.Workspace, 0o755); err != nil || !t.boot.Full {
		return err
	}
	return os.Chmod(api.Workspace, 0o777) //nolint:gosec // With the sticky bit, one could not replace another's file.
}

// Start runs a program as p, in a process group of its own. Only a terminal gets a
// session too: a warm Python can join the group of its caller only within one session.
func (p *Process) Start(spec Spec, stdio *Stdio) error {
	program, err := spec.Find(spec.Argv[0])
	if err != nil {
		return err
	}
	cgroup, err := syscall.Open(string(p.cgroup), syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(cgroup)
	terminal := stdio.stdout.terminal
	attr := &syscall.ProcAttr{
		Dir: spec.Dir,
		Env: spec.Environ(),
		Sys: &syscall.SysProcAttr{Setpgid: !terminal, Setsid: terminal, Setctty: terminal, UseCgroupFD: true, CgroupFD: cgroup, Credential: p.User.credential()},
	}
	for _, file := range stdio.Files {
		attr.Files = append(attr.Files, file.Fd())
	}
	if p.first, err = p.watch(func() (int, error) { return syscall.ForkExec(program, spec.Argv, attr) }); err != nil {
		return fmt.Errorf("start %s: %w", spec.Argv[0], err)
	}
	return nil
}

// Adopt moves a process that runs already into p. Its parent must Report how it ends.
func (p *Process) Adopt(pid int) (*Child, error) {
	return p.watch(func() (int, error) { return pid, p.cgroup.take(pid) })
}

// StartedAs is Start for a child that p has adopted.
func (p *Process) StartedAs(child *Child) { p.first = child }

// NotStarted answers as a shell does for a command that it cannot start.
func NotStarted(cause error) (exit link.Exit, note string) {
	if errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist) {
		return link.Exit{Code: 127, Status: api.StatusExited}, cause.Error()
	}
	return link.Exit{Code: 126, Status: api.StatusExited}, cause.Error()
}
