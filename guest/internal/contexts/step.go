package contexts

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// interpreter is the guest's end of a context's Python, shell or Node.
type interpreter interface {
	// begin hands it a step. One that has gone is seen by its exit.
	begin(step Step, changes changes) (progress, error)
	interrupt()
	close()
}

// startConnected starts an interpreter with a socket to the guest. files puts that and /dev/null at its descriptors.
func startConnected(p *process.Process, spec process.Spec, files func(socket, null *os.File) []*os.File) (*net.UnixConn, error) {
	conn, far, err := process.SocketPair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err == nil {
		defer null.Close()
		err = p.Start(spec, &process.Stdio{Files: files(far, null)})
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// changes is what an interpreter must catch up on in a copy of its session.
type changes struct {
	reseed bool
	// env holds NAME=value to set a variable for good, and NAME to remove it.
	env []string
}

// progress is what an interpreter says of a step. Each channel has room for its one value.
type progress struct {
	// begun says that SIGINT now stops the step.
	begun chan struct{}
	ended chan outcome
}

type outcome struct {
	code   int
	report []byte
}

func newProgress() progress { return progress{make(chan struct{}, 1), make(chan outcome, 1)} }

// begin hands a step to the context's interpreter, which it starts unless that lives.
func (cs *Contexts) begin(e *entry, step Step) (progress, error) {
	if err := cs.table.CheckDir(step.User, step.Dir); err != nil {
		return progress{}, err
	}
	if !e.alive() {
		if err := cs.start(e, step); err != nil {
			return progress{}, err
		}
	}
	e.process.Attach()
	step.Meter.Follow(e.process)
	begun, err := e.interpreter.begin(step, changes{e.forked.Swap(false), cs.followServices(e, step)})
	if err != nil {
		step.Meter.Stop(false)
		e.process.Detach()
	}
	return begun, err
}

func (cs *Contexts) environ(step Step) []string {
	return cs.python.Environ(slices.Concat(step.User.Environ(), step.ServiceEnv, step.Env))
}

// followServices gives the changes to an interpreter's variables, if its session has other services than at its last step.
func (cs *Contexts) followServices(e *entry, step Step) (env []string) {
	for _, pair := range slices.Concat(e.serviceEnv, step.ServiceEnv) {
		if slices.Contains(e.serviceEnv, pair) && slices.Contains(step.ServiceEnv, pair) {
			continue
		}
		name, _, _ := strings.Cut(pair, "=")
		if value := process.Getenv(cs.environ(step), name); value != "" {
			name += "=" + value
		}
		env = append(env, name)
	}
	e.serviceEnv = step.ServiceEnv
	return env
}

func (cs *Contexts) start(e *entry, step Step) error {
	spec := process.Spec{Env: cs.environ(step), Dir: cmp.Or(e.dir, api.Workspace)}
	if e.dir != "" {
		_ = step.User.Do(func() error { return os.MkdirAll(e.dir, 0o755) }) // The check says what is wrong.
	}
	if err := cs.table.CheckDir(step.User, spec.Dir); err != nil {
		return err
	}
	cs.table.MakeRoom()
	p, err := cs.table.New(step.User, "context "+e.name)
	if err != nil {
		return err
	}
	defer p.Detach()
	p.Resident.Store(true)
	var started interpreter
	switch e.kind {
	case api.ContextPython:
		started, err = startPython(cs.python, p, spec)
	case api.ContextShell:
		started, err = startShell(p, spec, step.Shell)
	case api.ContextJavaScript:
		started, err = startNode(p, spec, step.Shell)
	}
	if err == nil {
		e.process, e.interpreter, e.steps, e.shell, e.serviceEnv = p, started, 0, step.Shell, step.ServiceEnv
	}
	return err
}

// alive reports whether there is an interpreter, and notes the loss of one that has exited.
func (e *entry) alive() bool {
	if e.process != nil {
		select {
		case <-e.process.Exited():
			e.stop()
		default:
		}
	}
	return e.process != nil
}

func (e *entry) stop() {
	if e.process != nil {
		e.process.Kill("")
		e.interpreter.close()
		e.process, e.interpreter, e.lost = nil, nil, e.process
	}
}

// await waits for the end of a step. It interrupts one whose ctx has ended, and a cell whose time has run out.
func (e *entry) await(ctx context.Context, step Step, progress progress, deadline time.Time) (link.Exit, []byte) {
	const maxInterrupts = 4
	p := e.process
	defer p.Detach()
	defer step.Meter.Stop(true)
	defer context.AfterFunc(e.life, func() { p.Kill("deleted") })()
	hungUp, timer := ctx.Done(), time.After(time.Until(deadline))
	var asked chan struct{} // nil until the step has begun
	interrupt := func() {
		// A shell would lose its order. A Python may be held up by an earlier cell's task.
		if asked != nil || e.kind == api.ContextPython {
			e.interpreter.interrupt()
		}
	}
	for interrupts := 0; ; {
		select {
		case <-progress.begun:
			if asked = e.running.Load().interrupt; interrupts > 0 {
				interrupt()
			}
			continue
		case <-asked:
			interrupt()
			continue
		case <-e.running.Load().kill:
			p.Kill("restarted")
			continue
		case end := <-progress.ended:
			if interrupts > 0 {
				return process.ExitTimedOut, end.report
			}
			return link.Exit{Status: api.StatusExited, Code: end.code}, end.report
		case <-p.Exited():
			defer e.stop()
			if interrupts > 0 {
				return process.ExitKilledLate, nil
			}
			return p.Wait(context.Background(), 0), nil
		case <-hungUp:
		case <-timer:
		}
		if e.kind == api.ContextShell && time.Until(deadline) <= 0 {
			defer e.stop()
			_ = syscall.Kill(p.PID(), syscall.SIGKILL) // It would ignore TERM, and run the next command.
			return p.Terminate(), nil
		}
		// The daemon's crash is no deadline. A step may be stuck just because of it, as in a DNS lookup.
		if interrupts >= maxInterrupts && (!step.LinkLost() || time.Since(deadline) >= link.InterruptGrace) {
			p.Kill("killed: a run did not stop when it was interrupted")
			e.stop()
			return process.ExitKilledLate, nil
		}
		interrupt() // Again and again, since code may catch one.
		interrupts, hungUp, timer = interrupts+1, nil, time.After(link.InterruptGrace/maxInterrupts)
	}
}
