package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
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

	script, err := receive(group, cmd.Shell == "", s.Data())
	defer script.remove()
	if err != nil {
		return err
	}
	l := launch{argv: script.shell(cmd.Shell), dir: resolve(link.Path(cmd.Workdir)), env: os.Environ()}
	var head string
	var suitsWarm bool
	if cmd.Shell == "" {
		if l.argv, err = g.python(script.file); err != nil {
			return err
		}
		if head, suitsWarm = g.warm.suits(script.text); suitsWarm {
			// Afterwards, so that it takes no CPU from the script.
			defer func() { go g.warmUp(l.env) }()
		}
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
	var child process
	var warm bool
	l.files = []int{g.devNull, stdout.child, stderr.child}
	if err = g.asUser(func() error { return checkWorkdir(l.dir) }); err == nil {
		if suitsWarm {
			child, err = g.startWarm(group, head, script.file, l)
			warm = err == nil
		}
		if !warm {
			child, err = g.spawn(group, l)
		}
	}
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
	exit.Background, exit.Warm = group.hasBackground(), warm
	exit.StdoutDropped, exit.StderrDropped = stdout.finish(), stderr.finish()
	return s.Send(exit)
}

// launch says how to start a process.
type launch struct {
	argv, env []string
	dir       string
	// files become its descriptors, from 0 on.
	files []int
}

func (l launch) pwd() string { return path.Clean(l.dir) }

// spawn starts a process in group, in a session of its own.
func (g *guest) spawn(group *group, l launch) (process, error) {
	program, err := exec.LookPath(l.argv[0])
	if err != nil {
		return process{}, fmt.Errorf("%s: %w", l.argv[0], errors.Unwrap(err))
	}
	files := make([]uintptr, len(l.files))
	for i, fd := range l.files {
		files[i] = uintptr(fd)
	}
	cgroup, err := syscall.Open(group.dir(), syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return process{}, err
	}
	defer syscall.Close(cgroup)

	child, err := g.reaper.start(program, l.argv, &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   append(slices.Clip(l.env), "PWD="+l.pwd()),
		Files: files,
		Sys:   &syscall.SysProcAttr{Setsid: true, Credential: g.credential(), UseCgroupFD: true, CgroupFD: cgroup},
	})
	if err != nil {
		return process{}, fmt.Errorf("start %s: %w", l.argv[0], err)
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

// rehearse runs the shell once, so that a caller's first command finds it cached.
func (g *guest) rehearse(shell string) {
	child, err := g.spawn(g.warm.group, launch{argv: []string{shell, "-c", ":"}, dir: "/", env: os.Environ(), files: []int{g.devNull, g.devNull, g.devNull}})
	if err == nil {
		<-child.exited
	}
}
