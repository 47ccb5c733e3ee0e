package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// process is one run of the llm-sandbox binary. It writes to files, not pipes, so that a child
// that outlives it holds nothing up.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

const systemPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

// spawn runs a program in ns and dir, with env as nearly all of its environment.
func spawn(ns *Namespace, dir string, env []string, program string, args ...string) (*process, error) {
	stdout, err := os.Create(filepath.Join(dir, "stdout"))
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	stderr, err := os.OpenFile(filepath.Join(dir, "stderr"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer stderr.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, stdout, stderr
	cmd.Env = append(baseEnv(dir), env...)
	if err := ns.do(cmd.Start); err != nil {
		return nil, err
	}
	return watch(cmd), nil
}

// watch reaps a command that has been started.
func watch(cmd *exec.Cmd) *process {
	p := &process{cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(p.done)
	}()
	return p
}

// Running reports whether the process has been started and has not ended.
func (p *process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Pid gives the process id.
func (p *process) Pid() int { return p.cmd.Process.Pid }

// Signal sends sig, say SIGSTOP or SIGHUP, and does not wait.
func (p *process) Signal(sig syscall.Signal) error { return p.cmd.Process.Signal(sig) }

// end sends sig and waits for the process to go.
func (p *process) end(sig syscall.Signal) error {
	if err := p.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-time.After(Patience):
		return errors.Join(fmt.Errorf("%v still runs %v after signal %d", p.cmd.Args, Patience, sig), p.cmd.Process.Kill())
	}
}

// await waits until ready stops returning an error.
func (p *process) await(ready func() error) (err error) {
	poll(importPatience, func() bool {
		if !p.Running() {
			err = fmt.Errorf("%v ended: %v", p.cmd.Args, p.cmd.ProcessState)
			return true
		}
		err = ready()
		return err == nil
	})
	return err
}

// readText gives a file's content, or nothing if it is gone, as a process's files may be at any time.
func readText(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return string(content)
}

// tail keeps a failure's log short enough to read.
func tail(log string) string { return log[max(0, len(log)-6000):] }
