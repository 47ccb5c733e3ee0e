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
	"github.com/llm-sandbox/llm-sandbox/guest/internal/contexts"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/python"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

type guest struct {
	boot     link.Boot
	table    *process.Table
	python   *python.Runner
	contexts *contexts.Contexts
	jobs     jobs
	spawns   spawns
	watches  keptWatches
	services *services
	// expires is the session's deadline, once the daemon has given one.
	expires atomic.Pointer[time.Time]
}

// Run serves calls for as long as the sandbox lives.
func Run(boot link.Boot) error {
	// gVisor shields PID 1 only from signals that have no handler, and Go
	// installs one for each. Ignoring them instead would be inherited.
	signal.Notify(make(chan os.Signal, 1), fatalSignals...)
	syscall.Umask(0o022)
	table, err := process.NewTable(boot)
	if err != nil {
		return fmt.Errorf("set up cgroups: %w", err)
	}
	if err := table.MakeWorkspace(); err != nil {
		return err
	}
	if boot.Full {
		_ = setUpAccounts(table) // Root needs none of it, and a call as a missing user says so.
	} else if !boot.Strict {
		makeWritable(os.Getenv("HOME"), api.Workspace)
	}
	runner := python.NewRunner(table, boot)
	g := &guest{boot: boot, table: table, python: runner, contexts: contexts.New(table, runner), services: newServices()}
	for {
		conn, err := g.dial()
		if err != nil {
			return err
		}
		_ = link.Serve(conn, func(req link.Request, s *link.Stream) error { return g.handle(conn, req, s) }) // The daemon will listen again.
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

// handle serves a call. Those that do not return from the switch are answered with an empty message.
func (g *guest) handle(conn net.Conn, req link.Request, s *link.Stream) error {
	switch req.Op {
	case link.OpLease:
		g.expires.Store(&req.Expires)
	case link.OpRelieve:
		g.table.KillLargest()
	case link.OpTidy:
		g.table.MakeRoom()
	case link.OpSampleMemory:
		g.table.SampleMemory()
	case link.OpForked:
		g.contexts.Reseed()
		g.services.close()
	case link.OpDeleteContext:
		g.contexts.Delete(req.Command.Context)
	case link.OpPart:
		// A copy may be restored long after this deadline. The daemon gives a new one.
		g.expires.Store(nil)
		g.python.DropSpares()
		return conn.Close()
	case link.OpHello:
		return s.Send(link.Hello{Version: link.Version, Level: link.Level})
	case link.OpDiskUsed:
		return s.Send(g.diskUsed())
	case link.OpWarmUp:
		return s.Send(g.warmUp(req.Command.Shell))
	case link.OpContexts:
		return s.Send(g.contexts.List())
	case link.OpInterrupt:
		described, err := g.contexts.Interrupt(req.Command.Context)
		if err != nil {
			return err
		}
		return s.Send(described)
	case link.OpShed:
		return s.Send(g.python.StopForkServers())
	case link.OpBusy:
		return s.Send(g.table.Busy())
	case link.OpBackground:
		return s.Send(g.table.Background())
	case link.OpAwaitExit:
		return g.awaitExit(req, s)
	case link.OpExec:
		return g.exec(req.Command, s, conn)
	case link.OpStartProcess:
		return g.startJob(req, s)
	case link.OpProcesses:
		return s.Send(g.jobs.describe())
	case link.OpPoke:
		return g.controlJob(req.Job, s)
	case link.OpOutput:
		return g.sendOutput(req.Job, s)
	case link.OpSpawn:
		return g.spawn(req, s)
	case link.OpAttach:
		return g.spawns.attach(req.Control, s)
	case link.OpControl:
		return g.spawns.control(req.Control, s)
	case link.OpSpawned:
		return g.spawns.list(s)
	case link.OpResetContext:
		return g.resetContext(req.Command, s)
	case link.OpKeepWatch:
		return g.fileCall(g.watches.keep, req.File, s)
	case link.OpPollWatch:
		return g.watches.poll(req.File.Watch, s)
	case link.OpDropWatch:
		return g.watches.drop(req.File.Watch, s)
	case link.OpTerminal:
		return g.terminal(req, s)
	case link.OpDial:
		return relay(req.Port, s)
	case link.OpServices:
		ports, err := g.services.listen(req.Services)
		if err != nil {
			return err
		}
		return s.Send(ports)
	case link.OpAccept:
		return g.services.relay(s)
	default:
		if call := fileCalls[req.Op]; call != nil {
			return g.fileCall(call, req.File, s)
		}
		return fmt.Errorf("this session's guest has no %q call: make a new session", req.Op)
	}
	return s.Send(struct{}{})
}
