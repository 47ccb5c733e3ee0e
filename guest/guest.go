// Package guest is PID 1 of a sandbox. It serves the daemon's calls over the link.
//
// The guest gives well-meant code good answers, such as a deadline that spares
// the session. It is no wall: code in the sandbox can subvert it.
package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

type guest struct {
	boot     link.Boot
	reaper   *reaper
	groups   *groups
	warm     *warmPython
	devNull  int
	contexts contexts
	jobs     jobs
	conn     atomic.Pointer[net.Conn]
	// expires is the session's deadline, once the daemon has given one.
	expires atomic.Pointer[time.Time]
	// lastRelief is when memory last ran out, in Unix seconds.
	lastRelief atomic.Int64
}

// Run serves calls for as long as the sandbox lives.
func Run(boot link.Boot) error {
	// gVisor shields PID 1 only from signals that have no handler, and Go
	// installs one for each. Ignoring them instead would be inherited.
	signal.Notify(make(chan os.Signal, 1), fatalSignals...)
	syscall.Umask(0o022)
	if err := os.MkdirAll(api.Workspace, 0o755); err != nil {
		return err
	}

	groups, err := newGroups(boot.MaxPids)
	if err != nil {
		return fmt.Errorf("set up cgroups: %w", err)
	}
	g := &guest{boot: boot, reaper: newReaper(), groups: groups, contexts: contexts{byName: map[string]*pyContext{}}}
	if g.warm, err = newWarmPython(boot.Preload); err != nil {
		return err
	}
	if g.devNull, err = syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err != nil {
		return err
	}
	for {
		conn, err := g.dial()
		if err != nil {
			return err
		}
		g.conn.Store(&conn)
		_ = link.Serve(conn, g.handle) // The daemon will listen again.
	}
}

var fatalSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT, syscall.SIGBUS,
	syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGSTKFLT, syscall.SIGSYS,
}

// dial waits for the daemon, which may be restarting. While there is none to
// end the session in time, the guest does.
func (g *guest) dial() (net.Conn, error) {
	// The pause grows slowly, since a restored guest goes on from where it was.
	for pause := time.Millisecond; ; pause = min(pause+pause/16, 250*time.Millisecond) {
		if conn, err := net.Dial("unix", path.Join(link.SocketDir, link.SocketName)); err == nil {
			return conn, nil
		}
		if expires := g.expires.Load(); expires != nil && time.Now().After(*expires) {
			return nil, errors.New("the session has expired")
		}
		time.Sleep(pause)
	}
}

func (g *guest) handle(req link.Request, s *link.Stream) error {
	switch req.Op {
	case link.OpHello:
		return s.Send(link.Hello{Version: link.Version})
	case link.OpLease:
		g.expires.Store(&req.Expires)
		return s.Send(struct{}{})
	case link.OpRelieve:
		g.relieve()
		return s.Send(struct{}{})
	case link.OpTidy:
		g.groups.makeRoom()
		return s.Send(struct{}{})
	case link.OpDiskUsed:
		return s.Send(g.diskUsed())
	case link.OpWarmUp:
		g.rehearse(req.Command.Shell)
		return s.Send(g.warmUp(os.Environ()))
	case link.OpShed:
		return s.Send(g.warm.drop())
	case link.OpPart:
		g.part()
		return nil
	case link.OpForked:
		g.forked()
		return s.Send(struct{}{})
	case link.OpBusy:
		return s.Send(g.busy())
	case link.OpExec:
		return g.exec(req.Command, s)
	case link.OpDeleteContext:
		g.contexts.delete(req.Command.Context)
		return s.Send(struct{}{})
	case link.OpStartProcess:
		return g.startJob(req, s)
	case link.OpProcesses:
		return s.Send(g.jobs.describe())
	case link.OpPoke:
		return g.pokeJob(req.Job, s)
	case link.OpOutput:
		return g.sendOutput(req.Job, s)
	case link.OpTerminal:
		return g.terminal(req, s)
	case link.OpDial:
		return relay(req.Port, s)
	case link.OpRemove:
		return g.fileCall(removeFile, req.File, s)
	case link.OpUnpack:
		return g.fileCall(unpack, req.File, s)
	case link.OpPack:
		return g.fileCall(pack, req.File, s)
	case link.OpWrite:
		return g.fileCall(writeFile, req.File, s)
	case link.OpRead:
		return g.fileCall(readFile, req.File, s)
	case link.OpList:
		return g.fileCall(listFiles, req.File, s)
	}
	return fmt.Errorf("this session's guest has no %q call: make a new session", req.Op)
}
