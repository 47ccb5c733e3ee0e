// Package python runs scripts and cells: in a fork of a Python that has imported
// the slow packages where a script could not tell, and else in a plain one.
package python

import (
	"cmp"
	"embed"
	"errors"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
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
	runFile   = sourceDir + "/run.py"
)

// Runner starts Pythons, and keeps the fork server. In any doubt a script gets
// a plain Python, without waiting.
type Runner struct {
	table  *process.Table
	boot   link.Boot
	wanted *regexp.Regexp
	// helper is the fork server's process, with its spare.
	helper *process.Process

	// mu also keeps a stop from killing a spare that is being given its script.
	mu       sync.Mutex
	server   *forkServer
	starting bool
	failures int
}

// maxFailures allows for starts of the fork server that a command has disturbed.
// After that many, the image is taken to have no such Python.
const maxFailures = 3

// NewRunner starts nothing until WarmUp.
func NewRunner(table *process.Table, boot link.Boot) *Runner {
	return &Runner{table: table, boot: boot, wanted: importOf(boot.Preload), helper: table.Helper()}
}

// Start runs the script that spec.Argv names as p, and reports whether a spare
// took it. One may if the script has a Head.
func (r *Runner) Start(p *process.Process, head string, spec process.Spec, stdio *process.Stdio) (warm bool, err error) {
	if err := install(); err != nil {
		return false, err
	}
	if head != "" && r.startWarm(p, head, spec, stdio) {
		return true, nil
	}
	var flags []string
	if r.boot.Strict {
		flags = []string{"-I", "-u", "-B"} // Isolated mode ignores the variables that -u and -B stand for.
	}
	spec.Argv = slices.Concat([]string{program}, flags, []string{runFile}, spec.Argv)
	return false, p.Start(spec, stdio)
}

func (r *Runner) startWarm(p *process.Process, head string, spec process.Spec, stdio *process.Stdio) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server == nil {
		return false
	}
	current := r.server.current(spec.Env)
	if current && r.server.shadowed(spec.Dir, head) {
		return false
	}
	if !current || r.server.run(p, spec, stdio) != nil {
		r.stopLocked()
	}
	return r.server != nil
}

// WarmUp gets a spare ready for the next script, and reports whether one is coming.
func (r *Runner) WarmUp(env []string) bool {
	// These may name folders relative to a script's own.
	if len(r.boot.Preload) == 0 || slices.ContainsFunc(env, func(pair string) bool {
		return (strings.HasPrefix(pair, "PYTHON") || strings.HasPrefix(pair, "LD_")) && !slices.Contains(os.Environ(), pair)
	}) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server == nil && !r.starting && r.failures < maxFailures {
		r.starting = true
		r.mu.Unlock()
		server, err := r.startForkServer(env)
		r.mu.Lock()
		r.starting, r.server = false, server
		if err == nil {
			r.failures = 0
		} else if r.stopLocked(); !errors.Is(err, errChanged) {
			r.failures++
		}
	}
	if r.server != nil && r.server.fork() != nil {
		r.stopLocked()
	}
	return r.server != nil
}

// StopForkServer gives its memory back, and reports whether there was one.
// Scripts that were forked from it go on.
func (r *Runner) StopForkServer() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.stopLocked()
	if r.starting {
		r.failures-- // The start will fail, which is not the image's doing.
	}
	return r.server != nil || r.starting
}

func (r *Runner) stopLocked() {
	if r.server != nil {
		r.server.close()
		r.server = nil
	}
	r.helper.Signal(syscall.SIGKILL) // One that this misses ends at the close of its socket.
}

var installing sync.Mutex

// install puts the guest's Python files in place, also after a command has removed them.
func install() error {
	installing.Lock()
	defer installing.Unlock()
	if _, err := os.Stat(runFile); err == nil {
		return nil
	}
	return cmp.Or(os.RemoveAll(sourceDir), os.CopyFS(sourceDir, sources))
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

// startServer is Start for a Python that takes the guest's orders on descriptor 3.
// Its output goes to pipes, as a script's does, since Python decides at its
// start how to treat its output. What it prints is dropped.
func (r *Runner) startServer(p *process.Process, head string, spec process.Spec) (*net.UnixConn, *process.Stdio, error) {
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
	if warm, err := r.Start(p, head, spec, stdio); err != nil {
		return nil, nil, cmp.Or(err, conn.Close())
	} else if warm {
		go r.WarmUp(spec.Env)
	}
	return conn, stdio, nil
}
