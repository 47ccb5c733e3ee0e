package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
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

// exec runs one command to its end, its deadline, or the daemon's hanging up.
func (g *guest) exec(cmd link.Command, s *link.Stream) error {
	group, err := g.groups.open()
	if err != nil {
		return err
	}
	defer g.groups.finish(group)

	script := script{dir: path.Join(link.ScratchDir, group.name)}
	defer script.remove()
	argv, err := script.prepare(cmd, s.Data(), g.boot.Strict)
	if err != nil {
		return err
	}
	hungUp := make(chan struct{})
	go func() {
		s.AwaitClose()
		close(hungUp)
	}()

	stdout, err := g.newOutput(s.Stdout(), cmd.MaxOutput)
	if err != nil {
		return err
	}
	stderr, err := g.newOutput(s.Stderr(), cmd.MaxOutput)
	if err != nil {
		stdout.release()
		return err
	}
	var exit link.Exit
	child, err := g.spawn(group, argv, cmd.Workdir, stdout.child, stderr.child)
	if err != nil {
		exit = reportNotStarted(err, stderr.child)
	}
	stdout.release()
	stderr.release()
	if err == nil {
		exit = supervise(child, group, cmd.Timeout, hungUp)
	}
	// A shell may see its child killed, and exit, before its own KILL lands.
	if group.outOfMemory.Load() {
		group.kill()
		exit = link.Exit{Code: exitKilled, Status: api.StatusOutOfMemory}
	}
	exit.Background = countTasks(group.dir()) > 0
	exit.StdoutDropped, exit.StderrDropped = stdout.finish(), stderr.finish()
	return s.Send(exit)
}

// spawn starts argv in group, in a session of its own and with stdin at its end.
func (g *guest) spawn(group *group, argv []string, workdir string, stdout, stderr int) (process, error) {
	dir := resolve(link.Path(workdir))
	if err := g.asUser(func() error { return checkWorkdir(dir) }); err != nil {
		return process{}, err
	}
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return process{}, fmt.Errorf("%s: %w", argv[0], errors.Unwrap(err))
	}
	stdin, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return process{}, err
	}
	defer syscall.Close(stdin)
	cgroup, err := syscall.Open(group.dir(), syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return process{}, err
	}
	defer syscall.Close(cgroup)

	child, err := g.reaper.start(program, argv, &syscall.ProcAttr{
		Dir:   dir,
		Env:   append(os.Environ(), "PWD="+path.Clean(dir)),
		Files: []uintptr{uintptr(stdin), uintptr(stdout), uintptr(stderr)},
		Sys:   &syscall.SysProcAttr{Setsid: true, Credential: g.credential(), UseCgroupFD: true, CgroupFD: cgroup},
	})
	if err != nil {
		return process{}, fmt.Errorf("start %s: %w", argv[0], err)
	}
	return child, nil
}

// checkWorkdir makes the workspace anew if an earlier command removed it.
func checkWorkdir(dir string) error {
	_, err := os.Stat(dir + "/.")
	if errors.Is(err, fs.ErrNotExist) && path.Clean(dir) == api.Workspace {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return fmt.Errorf("workdir %s: %w", dir, errors.Unwrap(err))
	}
	return nil
}

// reportNotStarted answers as a shell does for a command that it cannot start.
func reportNotStarted(cause error, stderr int) link.Exit {
	_, _ = syscall.Write(stderr, fmt.Appendf(nil, "llm-sandbox: %v\n", cause))
	if errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist) {
		return link.Exit{Code: exitNotFound, Status: api.StatusExited}
	}
	return link.Exit{Code: exitCannotRun, Status: api.StatusExited}
}

// supervise waits for child. At the deadline, or if nobody waits for the
// answer any more, it ends everything in the group.
func supervise(child process, group *group, timeout time.Duration, hungUp <-chan struct{}) link.Exit {
	deadline := time.NewTimer(timeout)
	defer deadline.Stop()
	select {
	case status := <-child.exited:
		return exitOf(status)
	case <-hungUp:
	case <-deadline.C:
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
