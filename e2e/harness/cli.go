package harness

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"
	"syscall"
)

// Invocation is a command of the binary, run on the daemon's host and with its settings.
type Invocation struct {
	// Program is today's binary, unless it is set.
	Program string
	Args    []string
	// Env wins over the daemon's settings.
	Env   []string
	Stdin io.Reader
	// UID is who runs it.
	UID uint32
}

// Outcome is how an [Invocation] ended.
type Outcome struct {
	Stdout, Stderr string
	// Code is -1 if the command did not start or did not end, and Stderr then says why.
	Code int
}

// Invoke runs a command to its end. Any goroutine may call it.
func (d *Daemon) Invoke(in Invocation) Outcome {
	ctx, cancel := context.WithTimeout(d.t.Context(), Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	in.Program = cmp.Or(in.Program, Bin("llm-sandbox"))
	cmd := d.command(ctx, in.Program, in.Args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Env, in.Env...), in.Stdin, &stdout, &stderr
	if in.UID != 0 {
		// That user may be unable to enter the checkout or the daemon's folder.
		cmd.Dir, cmd.Path = "/", "/proc/self/fd/3"
		cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0") // A race then shows in stderr and the exit code.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: in.UID, Gid: in.UID}}
		program, err := os.Open(in.Program)
		if err != nil {
			return Outcome{Stderr: err.Error(), Code: -1}
		}
		defer program.Close()
		cmd.ExtraFiles = []*os.File{program}
	}
	if err := d.host.do(cmd.Run); cmd.ProcessState.ExitCode() < 0 {
		stderr.WriteString(err.Error())
	}
	return Outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
