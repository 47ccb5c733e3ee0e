package python

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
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

// Start runs a script as p, and reports whether a spare took it. One may if the script has a Head.
func (r *Runner) Start(p *process.Process, script, head string, spec process.Spec, stdio *process.Stdio) (warm bool, err error) {
	if spec.Argv, err = r.argv(script); err != nil {
		return false, err
	}
	if head != "" && r.startWarm(p, script, head, spec, stdio) {
		return true, nil
	}
	return false, p.Start(spec, stdio)
}

func (r *Runner) startWarm(p *process.Process, script, head string, spec process.Spec, stdio *process.Stdio) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server == nil {
		return false
	}
	current := r.server.current(spec.Env)
	if current && r.server.shadowed(spec.Dir, head) {
		return false
	}
	if !current || r.server.run(p, script, spec.Dir, stdio) != nil {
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
