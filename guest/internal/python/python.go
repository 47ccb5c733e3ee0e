// Package python runs scripts and cells: in a fork of a Python that has imported
// the slow packages where a script could not tell, and else in a plain one.
package python

import (
	"cmp"
	"embed"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

//go:embed *.py
var sources embed.FS

const (
	program   = "python3"
	sourceDir = link.ScratchDir + "/python"
)

var installing sync.Mutex

// argv gives the arguments that start run.py with args. It puts the guest's
// Python files in place, also after a command has removed them.
func (r *Runner) argv(args ...string) ([]string, error) {
	const runner = sourceDir + "/run.py"
	installing.Lock()
	defer installing.Unlock()
	if _, err := os.Stat(runner); err != nil {
		if err := cmp.Or(os.RemoveAll(sourceDir), os.CopyFS(sourceDir, sources)); err != nil {
			return nil, err
		}
	}
	if r.boot.Strict {
		// Isolated mode ignores the variables that -u and -B stand for.
		return append([]string{program, "-I", "-u", "-B", runner}, args...), nil
	}
	return append([]string{program, runner}, args...), nil
}

// socketPair gives the guest's end of a new socket, and a child's.
func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	near, far := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer near.Close()
	conn, err := net.FileConn(near)
	if err != nil {
		return nil, nil, cmp.Or(err, far.Close())
	}
	return conn.(*net.UnixConn), far, nil
}

// startServer has start run a Python that takes the guest's orders on descriptor 3.
// Its output goes to pipes, as a script's does, since Python decides at its
// start how to treat its output. What it prints is dropped.
func (r *Runner) startServer(start func(*process.Stdio) error) (*net.UnixConn, *process.Stdio, error) {
	stdio, err := r.table.Open(process.Input{})
	if err != nil {
		return nil, nil, err
	}
	defer stdio.Discard()
	conn, far, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	stdio.Files = append(stdio.Files, far)
	if err := start(stdio); err != nil {
		return nil, nil, cmp.Or(err, conn.Close())
	}
	return conn, stdio, nil
}
