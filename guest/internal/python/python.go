// Package python runs scripts and cells: in a fork of a Python that has started
// already where a script could not tell, and else in a plain one.
package python

import (
	"cmp"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/client"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const program = "python3"

// Runner starts Pythons, and keeps the fork servers. In any doubt a script gets
// a plain Python, without waiting.
type Runner struct {
	table *process.Table
	boot  link.Boot
	// hasClient says that shells can start a warm Python.
	hasClient bool

	mu sync.Mutex
	// sessionEnv is what the fork servers are started with.
	sessionEnv []string
	// users has the servers of each user who has lately run Python, the latest last.
	users []*servers
}

// NewRunner listens for clients, and starts no Python until one is wanted.
func NewRunner(table *process.Table, boot link.Boot) *Runner {
	if slices.Contains(boot.Preload, "pandas") {
		boot.Preload = append(slices.Clip(boot.Preload), "matplotlib.pyplot") // With which it plots.
	}
	r := &Runner{table: table, boot: boot}
	// In the strict profile the servers are isolated, which a shell's Python is not. Others
	// would run the user's startup files outside the limits of a call.
	r.hasClient = len(boot.Preload) > 0 && !boot.Strict && client.Linked() && r.listen() == nil
	return r
}

// Environ gives the environment of a call that sets these variables. The client
// is first on its PATH, unless the call has a PATH of its own or has turned it off.
func (r *Runner) Environ(pairs []string) []string {
	if r.hasClient && !turnedOff(pairs) {
		pairs = slices.Concat([]string{"PATH=" + client.Dir + ":" + os.Getenv("PATH")}, pairs)
	}
	return process.Environ(pairs...)
}

// withoutClient gives spec as a plain Python needs it, which would else take the client for itself.
func withoutClient(spec process.Spec) process.Spec {
	spec.Env = append(slices.Clip(spec.Env), "PATH="+strings.ReplaceAll(process.Getenv(spec.Env, "PATH"), client.Dir+":", ""))
	spec.Env = spec.Environ()
	return spec
}

// Start runs the script that spec.Argv names as p.
func (r *Runner) Start(p *process.Process, spec process.Spec, stdio *process.Stdio) error {
	return r.start(p, spec, stdio, func() needs { return r.needsOf(sourceOf(spec.Argv[0]), spec.Dir) })
}

// StartContext starts context.py as p, and gives the socket on which that takes cells.
func (r *Runner) StartContext(p *process.Process, spec process.Spec) (*net.UnixConn, error) {
	spec.Argv = []string{sourceDir + "/context.py"}
	conn, _, err := startServing(p.User, process.Input{}, func(stdio *process.Stdio) error {
		return r.start(p, spec, stdio, func() needs { return mayNeedPackages }) // Its cells may import anything.
	})
	return conn, err
}

func (r *Runner) start(p *process.Process, spec process.Spec, stdio *process.Stdio, guess func() needs) error {
	if err := Install(); err != nil {
		return err
	}
	plain := plainSpec(spec, r.boot.Strict, runFile)
	if folder, err := syscall.Open(spec.Dir, syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0); err == nil {
		defer syscall.Close(folder)
		o := order{mode: modeRun, command: commandLine(r.boot.Strict, spec.Argv...), env: spec.Environ(), umask: 0o022, fds: append(stdio.FDs(), folder)}
		o.first = len(o.command) - 1
		o.executable, _ = plain.Find(program) // No fork server suits one that is missing.
		if script := r.runWarm(p, o, guess); script != nil {
			p.StartedAs(script)
			return nil
		}
	}
	return p.Start(plain, stdio)
}

// plainSpec gives the spec of a new Python whose arguments are first and then spec.Argv.
func plainSpec(spec process.Spec, isolated bool, first ...string) process.Spec {
	spec.Argv = commandLine(isolated, slices.Concat(first, spec.Argv)...)
	return withoutClient(spec)
}

func commandLine(isolated bool, args ...string) []string {
	if isolated {
		// Isolated mode ignores the variables that -u and -B stand for.
		return append([]string{program, "-I", "-u", "-B"}, args...)
	}
	return append([]string{program}, args...)
}

// startServing starts a Python that takes the guest's orders on descriptor 3. What it prints is dropped.
func startServing(user process.User, input process.Input, start func(*process.Stdio) error) (*net.UnixConn, *process.Stdio, error) {
	stdio, err := user.Open(input)
	if err != nil {
		return nil, nil, err
	}
	defer stdio.Discard()
	conn, far, err := process.SocketPair()
	if err != nil {
		return nil, nil, err
	}
	stdio.Files = append(stdio.Files, far)
	if err := start(stdio); err != nil {
		return nil, nil, cmp.Or(err, conn.Close())
	}
	return conn, stdio, nil
}
