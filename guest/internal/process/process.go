package process

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Exits, with the codes of shells and timeout(1).
var (
	ExitTimedOut    = link.Exit{Code: link.CodeTimedOut, Status: api.StatusTimedOut}
	ExitKilledLate  = link.Exit{Code: link.CodeKilled, Status: api.StatusTimedOut}
	exitOutOfMemory = link.Exit{Code: link.CodeKilled, Status: api.StatusOutOfMemory}
)

const (
	// Forever stands in for a timeout of 0.
	Forever  = 100 * 365 * 24 * time.Hour
	killWait = 30 * time.Second
)

// Process is a program that the guest has started, with all that it starts in turn.
type Process struct {
	// ID is never used twice in a session.
	ID   string
	User User
	// Resident marks one that only waits for calls, and so does not keep the session busy.
	Resident atomic.Bool
	// Warm says that a Python in it has come from a fork server.
	Warm atomic.Bool

	table    *Table
	cgroup   cgroup
	first    *Child
	detached atomic.Bool
	label    string
	began    time.Time
	// note says why the guest has killed it, and holders what else held memory if that is why.
	note, holders atomic.Pointer[string]

	// While a Meter follows it, peak has the most bytes that it was seen to hold.
	metered               atomic.Bool
	peak, interpreterPeak atomic.Int64
}

// Limit is the cause with which a call's context ends when the call has passed one. It is the call's status.
type Limit api.Status

func (l Limit) Error() string { return string(l) }

// PassedLimit gives the Limit that has ended ctx, if one has.
func PassedLimit(ctx context.Context) (Limit, bool) { return errors.AsType[Limit](context.Cause(ctx)) }

// Exited is closed when the program itself has exited.
func (p *Process) Exited() <-chan struct{} { return p.first.exited }

// PID is that of the program itself.
func (p *Process) PID() int { return p.first.pid }

// Wait waits for the program to exit. After timeout, unless that is 0, or when
// ctx ends, it ends all of p.
func (p *Process) Wait(ctx context.Context, timeout time.Duration) link.Exit {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(timeout, Forever))
	defer cancel()
	var exit link.Exit
	select {
	case <-p.Exited():
		exit = link.Exit{Code: p.first.status.ExitStatus(), Status: api.StatusExited}
		if p.first.status.Signaled() {
			exit = link.Exit{Code: 128 + int(p.first.status.Signal()), Status: api.StatusSignaled}
		}
	case <-ctx.Done():
		if _, passed := PassedLimit(ctx); passed {
			p.Kill("")
		}
		exit = p.timeOut()
	}
	// A shell may see its child killed, and exit, before its own KILL lands.
	if p.Note() == outOfMemory {
		p.cgroup.awaitEmpty(killWait)
		exit = exitOutOfMemory
	}
	exit.Warm = p.Warm.Load()
	exit.Background = slices.ContainsFunc(p.cgroup.pids(), func(pid int) bool { return pid != p.first.pid })
	return exit
}

// Terminate sends TERM to all of p, and KILL if that is not enough. The exit says which it took.
func (p *Process) Terminate() link.Exit {
	p.sampleMemory()
	// A stopped process would not see TERM without CONT.
	p.Signal(syscall.SIGTERM, syscall.SIGCONT)
	p.table.Helper().Signal(syscall.SIGCONT) // Nor would a stopped fork server report an exit.
	if p.cgroup.awaitEmpty(link.KillGrace) {
		return ExitTimedOut
	}
	p.Kill("")
	return ExitKilledLate
}

// timeOut is Terminate, with the exit of the program itself.
func (p *Process) timeOut() link.Exit {
	p.Terminate()
	select {
	case <-p.Exited():
	case <-time.After(100 * time.Millisecond):
		_ = syscall.Kill(p.first.pid, syscall.SIGKILL) // It has slipped out of its cgroup.
		<-p.Exited()
	}
	if p.first.status.Signal() == syscall.SIGKILL {
		return ExitKilledLate
	}
	return ExitTimedOut
}

// Signal sends signals to all of p.
func (p *Process) Signal(signals ...syscall.Signal) {
	for _, pid := range p.cgroup.pids() {
		for _, signal := range signals {
			_ = syscall.Kill(pid, signal) // It may have ended by itself.
		}
	}
}

// Kill ends all of p, and waits until it is gone. A note that says why is kept for the caller.
func (p *Process) Kill(note string) {
	p.sendKill(note)
	p.cgroup.awaitEmpty(killWait)
}

func (p *Process) sendKill(note string) {
	if note != "" {
		p.note.Store(&note)
	}
	p.sampleMemory()                       // A child that dies with its parent tells nobody its peak.
	_ = p.cgroup.write("cgroup.kill", "1") // It may have ended by itself.
}

// Note says why the guest has killed p, if that needs saying.
func (p *Process) Note() string { return *cmp.Or(p.note.Load(), new("")) }

// Explain is Note for the caller whose call has ended so. Its status tells of a kill for memory, but not who else held that.
func (p *Process) Explain(exit link.Exit) string {
	if exit.Status == api.StatusOutOfMemory {
		return *cmp.Or(p.holders.Load(), new(""))
	}
	return p.Note()
}
