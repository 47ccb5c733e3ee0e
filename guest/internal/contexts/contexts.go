// Package contexts keeps the Pythons, shells and Nodes that run one step after another in the same state.
package contexts

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/python"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Contexts are those of a session, by name.
type Contexts struct {
	table  *process.Table
	python *python.Runner

	mu     sync.Mutex
	byName map[string]*entry
}

// entry is one context. It outlives its interpreter, which the next step starts anew.
type entry struct {
	name, user string
	kind       api.ContextKind
	// dir is where its interpreter starts, or empty for the workspace.
	dir string
	// life ends when the context is deleted.
	life   context.Context
	delete context.CancelFunc
	// forked says that its random numbers are still those of the snapshot.
	forked  atomic.Bool
	running atomic.Pointer[running]

	// turn is held while a step runs, and guards the rest.
	turn *semaphore.Weighted
	// process and interpreter are nil while there is none.
	process     *process.Process
	interpreter interpreter
	// steps counts those of the interpreter.
	steps int
	// shell is the program of a context that is no Python.
	shell string
	// serviceEnv is the services' part of the interpreter's variables.
	serviceEnv []string
	// lost is an interpreter whose state has gone, of which no caller has been told.
	lost *process.Process
}

// running is how Interrupt reaches a step.
type running struct {
	// interrupt and kill have room for one request, and done is closed at the step's end.
	interrupt, kill, done chan struct{}
}

// Step is a cell or a command.
type Step struct {
	link.Command
	User process.User
	// File holds its source, and Dir is its Workdir, resolved.
	File, Dir string
	// Stdio must be named, beside File, for a shell.
	Stdio          *process.Stdio
	Stdout, Stderr io.Writer
	Meter          *process.Meter
	// Accepted is called once the context is known to exist, and what it gives at the step's end.
	Accepted func() (ended func() bool)
	// LinkLost tells a daemon that has gone from a caller who has hung up.
	LinkLost func() bool
}

// New gives none yet: each is made at its first step.
func New(table *process.Table, runner *python.Runner) *Contexts {
	return &Contexts{table: table, python: runner, byName: map[string]*entry{}}
}

func (cs *Contexts) open(step Step) (*entry, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	kind, notebook := step.kind(), *cmp.Or(step.Notebook, &link.Notebook{})
	switch e := cs.byName[step.Context]; {
	case e != nil && e.kind != kind:
		return nil, e.conflict("is a " + string(e.kind) + " context")
	case e != nil && e.user != step.User.Name:
		return nil, e.conflict("runs as " + e.user)
	case e != nil:
		return e, nil
	case notebook.Existing:
		return nil, api.Errorf(api.CodeContextNotFound, "no such context: %s", step.Context)
	case len(cs.byName) >= api.MaxContexts:
		return nil, api.Errorf(api.CodeLimitReached, "a session has at most %d contexts: delete one", api.MaxContexts)
	}
	if notebook.JavaScript {
		if _, err := (process.Spec{Env: cs.environ(step)}).Find(step.Shell); err != nil {
			return nil, api.Errorf(api.CodeNotSupported, "JavaScript needs an image with Node.js, and this one has no %s on its PATH", step.Shell)
		}
	}
	e := &entry{name: step.Context, user: step.User.Name, kind: kind, dir: notebook.Dir, turn: semaphore.NewWeighted(1)}
	e.life, e.delete = context.WithCancel(context.Background())
	cs.byName[e.name] = e
	return e, nil
}

func (s Step) kind() api.ContextKind {
	switch {
	case s.IsPython():
		return api.ContextPython
	case s.Notebook != nil && s.Notebook.JavaScript:
		return api.ContextJavaScript
	}
	return api.ContextShell
}

func (e *entry) conflict(because string) error {
	return api.Errorf(api.CodeContextConflict, "%s %s: choose another name, or delete it", e.name, because)
}

func (e *entry) describe() *api.Context {
	return &api.Context{Name: e.name, Kind: e.kind, User: e.user, Workdir: e.dir, Running: e.running.Load() != nil}
}

// List describes the contexts.
func (cs *Contexts) List() (all link.Contexts) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for i, name := range slices.Sorted(maps.Keys(cs.byName)) {
		all[i] = cs.byName[name].describe()
	}
	return all
}

// Interrupt is Ctrl-C for the step that runs in a context, if one does. It gives that time to stop.
func (cs *Contexts) Interrupt(name string) (*api.Context, error) {
	cs.mu.Lock()
	e := cs.byName[name]
	cs.mu.Unlock()
	if e == nil {
		return nil, api.Errorf(api.CodeContextNotFound, "no such context: %s", name)
	}
	if step := e.running.Load(); step != nil {
		select {
		case step.interrupt <- struct{}{}:
		default:
		}
		select {
		case <-step.done:
		case <-time.After(link.InterruptGrace):
		}
	}
	return e.describe(), nil
}

// Delete ends a context, if it exists, and any step that runs in it.
func (cs *Contexts) Delete(name string) {
	cs.mu.Lock()
	e := cs.byName[name]
	delete(cs.byName, name)
	cs.mu.Unlock()
	if e != nil {
		e.delete()
		_ = e.turn.Acquire(context.Background(), 1)
		defer e.turn.Release(1)
		e.stop()
	}
}

// Reset makes the context of a step, or else ends its interpreter and any step that runs in it.
func (cs *Contexts) Reset(step Step) error {
	e, err := cs.open(step)
	if err != nil {
		return err
	}
	reset := make(chan struct{})
	go func() {
		_ = e.turn.Acquire(context.Background(), 1)
		defer e.turn.Release(1)
		e.stop()
		e.lost = nil
		reset <- struct{}{} // The turn is held until this is taken, so no later step is killed.
	}()
	for {
		select {
		case <-reset:
			return nil
		case <-time.After(5 * time.Millisecond):
		}
		if now := e.running.Load(); now != nil {
			select {
			case now.kill <- struct{}{}:
			default:
			}
		}
	}
}

// Reseed has each context draw new random numbers before its next step.
func (cs *Contexts) Reseed() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, e := range cs.byName {
		e.forked.Store(true)
	}
}

// Run runs a step until it ends or ctx does. For a cell it also gives the link.CellReport, as JSON.
func (cs *Contexts) Run(ctx context.Context, step Step) (exit link.Exit, report []byte, err error) {
	e, err := cs.open(step)
	if err != nil {
		step.Stdio.Abandon()
		return exit, nil, err
	}
	if step.Notebook != nil {
		defer step.Accepted()()
	}
	// The daemon sends one step at a time, but an abandoned one may still run.
	deadline := time.Now().Add(cmp.Or(step.Timeout, process.Forever))
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if e.turn.Acquire(waiting, 1) != nil {
		step.relay()
		return step.Stdio.Finish(process.ExitTimedOut, "not run: an earlier run still holds the context: wait for it, or delete the context"), nil, nil
	}
	defer e.turn.Release(1)
	if e.alive() && !step.SessionShell && step.Shell != e.shell {
		step.Stdio.Abandon()
		return exit, nil, e.conflict("runs " + e.shell)
	}
	now := &running{interrupt: make(chan struct{}, 1), kill: make(chan struct{}, 1), done: make(chan struct{})}
	e.running.Store(now)
	defer close(now.done)
	defer e.running.Store(nil)

	progress, err := cs.begin(e, step)
	if step.relay(); err != nil {
		return step.Stdio.Finish(process.NotStarted(err)), nil, nil
	}
	p := e.process
	e.steps++
	exit, report = e.await(ctx, step, progress, deadline)
	if step.Notebook != nil {
		exit.Step = e.steps
	}
	exit.Background, exit.Warm, exit.ContextReset = true, p.Warm.Swap(false), e.lost != nil
	var note string
	if exit.Status == api.StatusOutOfMemory {
		note = p.Explain(exit)
	} else if e.lost != nil && e.lost.Note() != "" {
		note = "the context was " + e.lost.Note()
	}
	if _, passed := process.PassedLimit(ctx); passed || ctx.Err() == nil { // The caller is there to be told.
		e.lost = nil
	}
	return step.Stdio.Finish(exit, note), report, nil
}

func (s Step) relay() { s.Stdio.Relay(s.Stdout, s.Stderr, s.Command) }
