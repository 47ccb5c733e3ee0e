package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// launch says how to start a process.
type launch struct {
	argv, env []string
	dir       string
	// files become its descriptors, from 0 on.
	files []int
	// terminal makes the first of them its controlling terminal.
	terminal bool
}

func newLaunch(cmd link.Command, files []int) launch {
	return launch{dir: resolve(link.Path(cmd.Workdir)), env: withEnv(withEnv(os.Environ(), cmd.Env...), cmd.CallEnv...), files: files}
}

// withEnv gives env with these NAME=value pairs in force.
func withEnv(env []string, pairs ...string) []string {
	env = slices.Clone(env)
	for _, pair := range pairs {
		name := pair[:strings.IndexByte(pair, '=')+1]
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name) }), pair)
	}
	return env
}

func (l launch) pwd() string { return path.Clean(l.dir) }

// find looks for a program as the process itself would: on its own PATH, from its own folder.
func (l launch) find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, pair := range l.env {
		if dirs, ok := strings.CutPrefix(pair, "PATH="); ok {
			for dir := range strings.SplitSeq(dirs, ":") {
				if !path.IsAbs(dir) {
					dir = path.Join(l.dir, dir)
				}
				var stat syscall.Stat_t
				if file := path.Join(dir, name); syscall.Stat(file, &stat) == nil && stat.Mode&syscall.S_IFMT == syscall.S_IFREG && stat.Mode&0o111 != 0 {
					return file, nil
				}
			}
		}
	}
	return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
}

// spawn starts a process in group, in a session of its own.
func (g *guest) spawn(group *group, l launch) (process, error) {
	program, err := l.find(l.argv[0])
	if err != nil {
		return process{}, err
	}
	files := make([]uintptr, len(l.files))
	for i, fd := range l.files {
		files[i] = uintptr(fd)
	}
	cgroup, err := syscall.Open(group.dir(), syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return process{}, err
	}
	defer syscall.Close(cgroup)
	child, err := g.reaper.start(program, l.argv, &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   withEnv(l.env, "PWD="+l.pwd()),
		Files: files,
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: l.terminal, Credential: g.credential(), UseCgroupFD: true, CgroupFD: cgroup},
	})
	if err != nil {
		return process{}, fmt.Errorf("start %s: %w", l.argv[0], err)
	}
	return child, nil
}

// checkWorkdir makes the workspace anew if an earlier command removed it.
func (g *guest) checkWorkdir(dir string) error {
	return g.asUser(func() error {
		_, err := os.Stat(dir + "/.")
		if errors.Is(err, fs.ErrNotExist) && path.Clean(dir) == api.Workspace {
			err = os.MkdirAll(dir, 0o755)
		}
		if err != nil {
			return fmt.Errorf("workdir %s: %w", dir, errors.Unwrap(err))
		}
		return nil
	})
}

// spool puts a call's input in a file in memory, so that a command that does
// not read it holds nothing up.
func (g *guest) spool(input io.Reader) (fd int, err error) {
	err = g.asUser(func() (err error) {
		fd, err = unix.MemfdCreate("stdin", unix.MFD_CLOEXEC)
		return err
	})
	if err != nil {
		return -1, err
	}
	if _, err = io.Copy(descriptor(fd), input); err == nil {
		_, err = syscall.Seek(fd, 0, io.SeekStart)
	}
	return fd, err
}

// descriptor writes to a file that takes all that it is given.
type descriptor int

func (d descriptor) Write(p []byte) (int, error) {
	n, err := syscall.Write(int(d), p)
	return max(n, 0), err
}

// rehearse runs the shell once, so that a caller's first command finds it cached.
func (g *guest) rehearse(shell string) {
	l := newLaunch(link.Command{}, []int{g.devNull, g.devNull, g.devNull})
	l.argv = []string{shell, "-c", ":"}
	if child, err := g.spawn(g.warm.group, l); err == nil {
		<-child.exited
	}
}
