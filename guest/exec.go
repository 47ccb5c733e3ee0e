package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Exit codes, as shells and timeout(1) have them.
const (
	exitTimedOut  = 124
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignaled  = 128
	exitKilled    = exitSignaled + int(syscall.SIGKILL)
)

// call is a command that has been taken in, with its cgroup and its pipes.
type call struct {
	link.Command
	group          *group
	script         script
	stdin          int
	stdout, stderr *output
}

// receiveCall takes in the source and the input that follow a request. The call must be closed.
func (g *guest) receiveCall(cmd link.Command, s *link.Stream, stdout, stderr io.Writer) (c *call, err error) {
	c = &call{Command: cmd, stdin: g.devNull}
	if c.group, err = g.groups.open(); err != nil {
		return nil, err
	}
	if c.script, err = receive(c.group, cmd.IsPython(), s.Data()); err == nil && cmd.HasStdin {
		c.stdin, err = g.spool(s.Data())
	}
	if err == nil {
		c.stdout, err = g.newOutput(stdout, cmd.MaxOutput, cmd.KeepTail)
	}
	if err == nil {
		c.stderr, err = g.newOutput(stderr, cmd.MaxOutput, cmd.KeepTail)
	}
	if err != nil {
		g.closeCall(c)
		return nil, err
	}
	return c, nil
}

// releaseFiles gives up the guest's copies of the call's descriptors.
func (g *guest) releaseFiles(c *call) {
	if c.stdin != g.devNull && c.stdin > 0 {
		_ = syscall.Close(c.stdin)
	}
	c.stdin = g.devNull
	c.stdout.release()
	c.stderr.release()
}

func (g *guest) closeCall(c *call) {
	g.releaseFiles(c)
	c.script.remove()
	g.groups.finish(c.group)
}

func (c *call) files() []int { return []int{c.stdin, c.stdout.child, c.stderr.child} }

// awaitHangUp tells when the daemon, which has sent all of a call, closes it.
func awaitHangUp(s *link.Stream) <-chan struct{} {
	hungUp := make(chan struct{})
	go func() {
		s.AwaitClose()
		close(hungUp)
	}()
	return hungUp
}

// exec runs one command to its end, its deadline, or the daemon's hanging up.
func (g *guest) exec(cmd link.Command, s *link.Stream) error {
	c, err := g.receiveCall(cmd, s, s.Stdout(), s.Stderr())
	if err != nil {
		return err
	}
	defer g.closeCall(c)
	if cmd.Context != "" {
		return g.runCell(c, s)
	}
	l := newLaunch(cmd, c.files())
	var child process
	var warm bool
	if cmd.IsPython() {
		head, suits := g.warm.suits(c.script.text)
		if suits = suits && len(cmd.CallEnv) == 0; suits {
			// Afterwards, so that it takes no CPU from the script.
			defer func() { go g.warmUp(l.env) }()
		}
		child, warm, err = g.startPython(c.group, l, c.script.file, suits, head)
	} else {
		child, err = g.startCommand(c, l)
	}
	exit := g.await(c, child, err, awaitHangUp(s))
	exit.Warm = warm
	return s.Send(exit)
}

func (g *guest) startCommand(c *call, l launch) (process, error) {
	if l.argv = c.Argv; l.argv == nil {
		l.argv = c.script.shell(c.Shell)
	}
	if err := g.checkWorkdir(l.dir); err != nil {
		return process{}, err
	}
	return g.spawn(c.group, l)
}

// await gives the exit of a call whose start gave child and startErr.
func (g *guest) await(c *call, child process, startErr error, hungUp <-chan struct{}) (exit link.Exit) {
	if startErr != nil {
		exit = reportNotStarted(startErr, c.stderr.child)
	}
	g.releaseFiles(c)
	if startErr == nil {
		exit = c.group.judge(supervise(child, c.group, c.Timeout, hungUp))
	}
	exit.Background = c.group.hasBackground()
	exit.StdoutDropped, exit.StderrDropped = c.stdout.finish(), c.stderr.finish()
	return exit
}

// judge corrects the exit of a group that was killed for its memory. A shell
// may see its child killed, and exit, before its own KILL lands.
func (g *group) judge(exit link.Exit) link.Exit {
	if !g.outOfMemory.Load() {
		return exit
	}
	g.kill()
	return link.Exit{Code: exitKilled, Status: api.StatusOutOfMemory}
}

// reportNotStarted answers as a shell does for a command that it cannot start.
func reportNotStarted(cause error, stderr int) link.Exit {
	_, _ = syscall.Write(stderr, fmt.Appendf(nil, "llm-sandbox: %.4000v\n", cause))
	if errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist) {
		return link.Exit{Code: exitNotFound, Status: api.StatusExited}
	}
	return link.Exit{Code: exitCannotRun, Status: api.StatusExited}
}

// after is time.After, but never for a timeout of 0.
func after(timeout time.Duration) <-chan time.Time {
	if timeout == 0 {
		return nil
	}
	return time.After(timeout)
}

// supervise waits for child. At the deadline, or if nobody waits for the
// answer any more, it ends everything in the group.
func supervise(child process, group *group, timeout time.Duration, hungUp <-chan struct{}) link.Exit {
	select {
	case status := <-child.exited:
		return exitOf(status)
	case <-hungUp:
	case <-after(timeout):
	}
	// A stopped process would not see TERM without CONT.
	group.signal(syscall.SIGTERM, syscall.SIGCONT)
	if !group.awaitEmpty(link.KillGrace) {
		group.kill()
	}
	exit := link.Exit{Code: exitTimedOut, Status: api.StatusTimedOut}
	if status := child.end(); status.Signaled() && status.Signal() == syscall.SIGKILL {
		exit.Code = exitKilled
	}
	return exit
}

// end collects a child whose group has been emptied. It kills one that has
// slipped out of its group.
func (p process) end() syscall.WaitStatus {
	select {
	case status := <-p.exited:
		return status
	case <-time.After(100 * time.Millisecond):
		_ = syscall.Kill(p.pid, syscall.SIGKILL)
		return <-p.exited
	}
}

func exitOf(status syscall.WaitStatus) link.Exit {
	if status.Signaled() {
		return link.Exit{Code: exitSignaled + int(status.Signal()), Status: api.StatusSignaled}
	}
	return link.Exit{Code: status.ExitStatus(), Status: api.StatusExited}
}
