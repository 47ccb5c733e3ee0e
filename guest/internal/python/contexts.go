package python

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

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
	turn sync.Mutex
	// process is nil while there is no Python.
	process *process.Process
	conn    *net.UnixConn
	// lost says that variables have gone, and no caller has been told.
	lost bool
}

// Cell is a call that runs in a context.
type Cell struct {
	link.Command
	// Dir is its Workdir, resolved, and DirErr says why it cannot start there.
	Dir            string
	DirErr         error
	Stdio          *process.Stdio
	Stdout, Stderr io.Writer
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
		cs.byName[name] = &interpreter{life: life, delete: cancel}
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
		in.turn.Lock()
		defer in.turn.Unlock()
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
		cell.Stdio.Close()
		return exit, nil, err
	}
	in.turn.Lock()
	defer in.turn.Unlock()
	if err = in.start(cs.runner, cell); err == nil {
		_ = cell.Stdio.Send(in.conn, "\x00") // A Python that has gone is seen by its exit.
	}
	cell.Stdio.Relay(cell.Stdout, cell.Stderr, cell.Command)
	var note string
	if err == nil {
		exit, report = in.run(ctx, cell)
	} else {
		exit, note = process.NotStarted(err)
	}
	exit = cell.Stdio.Finish(exit, note)
	exit.Background, exit.ContextReset = true, in.lost
	in.lost = in.lost && ctx.Err() != nil
	return exit, report, nil
}

// start starts the context's Python unless it lives.
func (in *interpreter) start(r *Runner, cell Cell) error {
	if cell.DirErr != nil {
		return cell.DirErr
	}
	if in.process != nil {
		select {
		case <-in.process.Exited():
			in.stop()
		default:
			return nil
		}
	}
	p, err := r.table.New()
	if err != nil {
		return err
	}
	defer p.Detach()
	p.Resident.Store(true)
	spec := process.Spec{Env: process.Environ(cell.Env...), Dir: api.Workspace}
	in.conn, _, err = r.startServer(func(stdio *process.Stdio) error {
		warm, err := r.Start(p, Script{File: sourceDir + "/context.py", Warm: true}, spec, stdio)
		if warm {
			go r.WarmUp(spec.Env)
		}
		return err
	})
	if err == nil {
		in.process = p
	}
	return err
}

func (in *interpreter) stop() {
	if in.process != nil {
		in.process.Kill()
		_ = in.conn.Close()
		in.process, in.lost = nil, true
	}
}

func (in *interpreter) run(ctx context.Context, cell Cell) (link.Exit, []byte) {
	p, reported := in.process, in.order(cell)
	defer context.AfterFunc(in.life, p.Kill)()
	select {
	case report := <-reported:
		return link.Exit{Status: api.StatusExited}, report
	case <-p.Exited():
		defer in.stop()
		return p.Wait(context.Background(), 0), nil
	case <-ctx.Done():
	case <-time.After(cmp.Or(cell.Timeout, math.MaxInt64)):
	}
	// Again and again: the first may come before the cell has begun.
	for range 4 {
		p.Interrupt()
		select {
		case report := <-reported:
			return process.ExitTimedOut, report
		case <-time.After(link.InterruptGrace / 4):
		}
	}
	in.stop()
	return process.ExitKilledLate, nil
}

// order sends the Python a cell, and gives a channel for its report.
func (in *interpreter) order(cell Cell) <-chan []byte {
	order := map[string]any{"size": len(cell.Source), "env": cell.CallEnv, "room": min(cell.MaxOutput, link.MaxResultBytes), "reseed": in.forked.Swap(false)}
	if cell.Workdir != "" {
		order["workdir"] = cell.Dir
	}
	reported, conn := make(chan []byte, 1), in.conn
	go func() {
		_ = json.NewEncoder(conn).Encode(order)
		_, _ = io.WriteString(conn, cell.Source)
		if line, err := bufio.NewReader(io.LimitReader(conn, cell.MaxReport())).ReadBytes('\n'); err == nil && json.Valid(line) {
			reported <- line
		}
	}()
	return reported
}
