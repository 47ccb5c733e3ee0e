// Package guest is PID 1 of a sandbox. It serves the daemon's calls over the link.
//
// The guest gives well-meant code good answers, such as a deadline that spares
// the session. It is no wall: code in the sandbox can subvert it.
package guest

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"path"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

type guest struct {
	reaper *reaper
	groups *groups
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
	g := &guest{reaper: newReaper(), groups: groups}
	for {
		_ = link.Serve(dial(), g.handle) // The daemon will listen again.
	}
}

var fatalSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT, syscall.SIGBUS,
	syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGSTKFLT, syscall.SIGSYS,
}

// dial waits for the daemon, which may be restarting.
func dial() net.Conn {
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if conn, err := net.Dial("unix", path.Join(link.SocketDir, link.SocketName)); err == nil {
			return conn
		}
		time.Sleep(pause)
	}
}

func (g *guest) handle(req link.Request, s *link.Stream) error {
	switch req.Op {
	case link.OpHello:
		return s.Send(link.Hello{Version: link.Version})
	case link.OpExec:
		return g.exec(req.Command, s)
	case link.OpWrite:
		return fileError(req.File.Path, writeFile(req.File, s))
	case link.OpRead:
		return fileError(req.File.Path, readFile(req.File, s))
	case link.OpList:
		return fileError(req.File.Path, listFiles(req.File, s))
	}
	return fmt.Errorf("this session's guest has no %q call: make a new session", req.Op)
}
