package python

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Contexts are Pythons that keep their variables, by name. See context.py.
type Contexts struct {
	runner *Runner

	mu     sync.Mutex
	byName map[string]*interpreter
}

// interpreter is one context.
type interpreter struct {
	// life ends when the context is deleted.
	life   context.Context
	delete context.CancelFunc
	// forked says that its random numbers are still those of the snapshot.
	forked atomic.Bool

	// turn is held while a cell runs, and guards the rest.
	turn *semaphore.Weighted
	// process is nil while there is no Python.
	process *process.Process
	conn    *net.UnixConn
	// lost is a Python whose variables have gone, of which no caller has been told.
	lost *process.Process
}

// Cell is a call that runs in a context.
type Cell struct {
	link.Command
	// File holds its source, and Dir is its Workdir, resolved.
	File, Dir      string
	Stdio          *process.Stdio
	Stdout, Stderr io.Writer
	// LinkLost tells a daemon that has gone from a caller who has hung up.
	LinkLost func() bool
}

// NewContexts gives none yet: each is made at its first cell.
func NewContexts(runner *Runner) *Contexts {
	return &Contexts{runner: runner, byName: map[string]*interpreter{}}
}

func (cs *Contexts) open(name string) (*interpreter, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byName[name] == nil {
		if len(cs.byName) >= api.MaxContexts {
			return nil, api.Errorf(api.CodeLimitReached, "a session has at most %d contexts: delete one", api.MaxContexts)
		}
		life, cancel := context.WithCancel(context.Background())
		cs.byName[name] = &interpreter{life: life, delete: cancel, turn: semaphore.NewWeighted(1)}
	}
	return cs.byName[name], nil
}

// Delete ends a context, if it exists, and any cell that runs in it.
func (cs *Contexts) Delete(name string) {
	cs.mu.Lock()
	in := cs.byName[name]
	delete(cs.byName, name)
	cs.mu.Unlock()
	if in != nil {
		in.delete()
		_ = in.turn.Acquire(context.Background(), 1)
		defer in.turn.Release(1)
		in.stop()
	}
}

// Reseed has each context draw new random numbers before its next cell.
func (cs *Contexts) Reseed() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, in := range cs.byName {
		in.forked.Store(true)
	}
}

// Run runs a cell until it ends or ctx does, and gives its link.CellReport as JSON.
func (cs *Contexts) Run(ctx context.Context, cell Cell) (exit link.Exit, report []byte, err error) {
	in, err := cs.open(cell.Context)
	if err != nil {
		cell.Stdio.Discard()
		return exit, nil, err
	}
	// The daemon sends one cell at a time, but an abandoned one may still run.
	deadline := time.Now().Add(cmp.Or(cell.Timeout, process.Forever))
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if in.turn.Acquire(waiting, 1) != nil {
		cell.Stdio.Relay(cell.Stdout, cell.Stderr, cell.Command)
		return cell.Stdio.Finish(process.ExitTimedOut, "not run: an earlier run still holds the context: wait for it, or delete the context"), nil, nil
	}
	defer in.turn.Release(1)
	code, err := os.Open(cell.File)
	if err == nil {
		defer code.Close()
		err = cs.runner.table.CheckDir(cell.Dir)
	}
	if err == nil {
		err = in.start(cs.runner, cell.Env)
	}
	if err == nil {
		_ = sendFDs(in.conn, []byte{0}, cell.Stdio.FDs()...) // A Python that has gone is seen by its exit.
	}
	cell.Stdio.Relay(cell.Stdout, cell.Stderr, cell.Command)
	if err != nil {
		return cell.Stdio.Finish(process.NotStarted(err)), nil, nil
	}
	exit, report = in.run(ctx, cell, code, deadline)
	exit.Background, exit.ContextReset = true, in.lost != nil
	var note string
	if in.lost != nil && in.lost.Note() != "" {
		note = "the context was " + in.lost.Note()
	}
	if ctx.Err() == nil {
		in.lost = nil
	}
	return cell.Stdio.Finish(exit, note), report, nil
}

// start starts the context's Python unless it lives.
func (in *interpreter) start(r *Runner, env []string) error {
	if in.process != nil {
		select {
		case <-in.process.Exited():
			in.stop()
		default:
			return nil
		}
	}
	spec := process.Spec{Argv: []string{sourceDir + "/context.py"}, Env: r.Environ(env), Dir: api.Workspace}
	if err := r.table.CheckDir(spec.Dir); err != nil {
		return err
	}
	r.table.MakeRoom()
	p, err := r.table.New()
	if err != nil {
		return err
	}
	defer p.Detach()
	p.Resident.Store(true)
	// Its cells may import anything.
	in.conn, _, err = r.startServing(process.Input{}, func(stdio *process.Stdio) error {
		return r.start(p, spec, stdio, func() needs { return mayNeedPackages })
	})
	if err == nil {
		in.process = p
	}
	return err
}

func (in *interpreter) stop() {
	if in.process != nil {
		in.process.Kill("")
		_ = in.conn.Close()
		in.process, in.lost = nil, in.process
	}
}

func (in *interpreter) run(ctx context.Context, cell Cell, code *os.File, deadline time.Time) (link.Exit, []byte) {
	p := in.process
	p.Attach()
	defer p.Detach()
	defer context.AfterFunc(in.life, func() { p.Kill("deleted") })()
	reported, exit := in.order(cell, code), link.Exit{Status: api.StatusExited}
	hungUp, interrupt := ctx.Done(), time.After(time.Until(deadline))
	const maxInterrupts = 4
	for interrupts := 0; ; interrupts++ {
		select {
		case report := <-reported:
			return exit, report
		case <-p.Exited():
			defer in.stop()
			if interrupts > 0 {
				return process.ExitKilledLate, nil
			}
			return p.Wait(context.Background(), 0), nil
		case <-hungUp:
		case <-interrupt:
		}
		// The daemon's crash is no deadline. A cell may be stuck just because of it, as in a DNS lookup.
		if interrupts >= maxInterrupts && (!cell.LinkLost() || time.Since(deadline) >= link.InterruptGrace) {
			p.Kill("killed: a run did not stop when it was interrupted")
			in.stop()
			return process.ExitKilledLate, nil
		}
		// Again and again: the first may come before the cell has begun.
		p.Interrupt()
		exit, hungUp, interrupt = process.ExitTimedOut, nil, time.After(link.InterruptGrace/maxInterrupts)
	}
}

// order sends the Python a cell, and gives a channel for its report.
func (in *interpreter) order(cell Cell, code *os.File) <-chan []byte {
	size, _ := code.Seek(0, io.SeekEnd)
	order := map[string]any{"size": size, "env": cell.CallEnv, "room": min(cell.MaxOutput, link.MaxResultBytes), "reseed": in.forked.Swap(false)}
	if cell.Workdir != "" {
		order["workdir"] = cell.Dir
	}
	reported, conn := make(chan []byte, 1), in.conn
	go func() {
		_ = json.NewEncoder(conn).Encode(order)
		_, _ = io.Copy(conn, io.NewSectionReader(code, 0, size))
		if line, err := bufio.NewReader(io.LimitReader(conn, cell.MaxReport())).ReadBytes('\n'); err == nil && json.Valid(line) {
			reported <- line
		}
	}()
	return reported
}
